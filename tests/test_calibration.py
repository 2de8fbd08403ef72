import pytest

import ppl
from tests import calibration
from tests.backend.kernels.scores import LIMIT


@pytest.mark.parametrize("model", calibration.MODELS, ids=lambda model: model.__name__)
def test_default_fits_are_calibrated(model):
    assert calibration.worst(calibration.ranks(model, 50)) < LIMIT


def test_a_fit_that_is_too_wide_is_caught():
    assert calibration.worst(calibration.ranks(calibration.logistic, 50, ppl.HMC(temperature=4))) > LIMIT
