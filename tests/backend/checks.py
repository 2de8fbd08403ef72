"""An assertion on draws, and small models with known posteriors."""

import numpy as np
from arviz_stats.base import array_stats

import ppl
from tests.backend.kernels.scores import LIMIT


def assert_moments(draws, mean, sd):
    """Each element mixes, and has this mean and variance within Monte Carlo error."""
    z = (np.asarray(draws, float) - mean) / sd
    for values in (z, z * z - 1):
        assert np.min(array_stats.ess(values, chain_axis=0, draw_axis=1, method="mean")) > 200
        error = array_stats.mcse(values, chain_axis=0, draw_axis=1, method="mean")
        assert np.abs(values.mean(axis=(0, 1)) / error).max() < LIMIT


def gamma():
    """x is Gamma(3, rate 2)."""
    m = ppl.Model()
    m.observe("y", ppl.Poisson(m.prior("x", ppl.Gamma(2, rate=1))), 1)
    return m


GAMMA = 1.5, 0.75**0.5
Y = np.array([1.2, 0.3, 2.2, 1.9, -0.4, 1.0])


def normal_gamma(likelihood=None):
    """With the moments of each unknown. `likelihood(m, mean, precision)` declares the data's in another way."""
    m = ppl.Model()
    precision = m.prior("precision", ppl.Gamma(3, rate=2))
    mean = m.prior("mean", ppl.Normal(0, precision=precision))
    likelihood(m, mean, precision) if likelihood else m.observe("y", ppl.Normal(mean, precision=precision), Y)
    shape, rate = 3 + len(Y) / 2, 2 + (Y @ Y - Y.sum() ** 2 / 7) / 2
    return m, {"precision": (shape / rate, shape**0.5 / rate), "mean": (Y.sum() / 7, (rate / 7 / (shape - 1)) ** 0.5)}


def assert_fit(fit, moments):
    for name, (mean, sd) in moments.items():
        assert_moments(fit[name], mean, sd)
