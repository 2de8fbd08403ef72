"""A bend is a change of variables: its graph, its arrays and their inverse agree with differences."""

import numpy as np
import pytest

from ppl.analysis import bends
from ppl.ir.graph import variable
from ppl.ir.interpret import evaluate

W = np.linspace(-6, 6, 25)


@pytest.mark.parametrize("parameters", [(0, 0, 0), (0.25, 1.0, 0.5), (2.5, -2.0, 0.1), (-1.2, 0.5, 3.0)])
def test_slopes_gradients_and_inverse(parameters):
    free = variable("w", W.shape)
    given = {node.detail: np.full(W.shape, x) for node, x in zip(bends.inputs(free), parameters, strict=True)}

    def at(w):
        u, log_slope = (evaluate(node, {"w": w, **given}) for node in bends.bent(free))
        return np.array([u, log_slope, np.sin(u) + log_slope])

    (u, log_slope, _), (slope, _, gradient) = at(W), (at(W + 1e-6) - at(W - 1e-6)) / 2e-6
    np.testing.assert_allclose(np.exp(log_slope), slope, rtol=1e-7)
    bend = bends.Bend(*map(np.array, parameters))
    np.testing.assert_allclose(bend.do(u, np.cos(u)), (W, gradient), atol=1e-6)
    np.testing.assert_allclose(bend.undo(W, gradient), (u, np.cos(u)), atol=1e-6)
