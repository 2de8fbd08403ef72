"""Diagnostics of made-up chains, against arviz-stats."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from ppl.results.diagnostics import diagnose, interval


def chains(shape):
    rng = np.random.default_rng(1)
    z = rng.normal(size=shape)
    apart = np.arange(shape[0])[:, None]
    kinds = [signal.lfilter([1], [1, -rho], z) for rho in (0, 0.5, 0.99, -0.9)]
    return np.stack([*kinds, z + apart, z * (1 + apart), rng.standard_cauchy(shape), np.round(2 * z)], axis=-1)


@pytest.mark.parametrize("shape", [(4, 1000), (4, 101), (2, 25), (3, 10), (1, 400)])
def test_against_arviz(shape):
    draws = chains(shape)
    x, found = draws.transpose(2, 0, 1), diagnose(draws)
    squares = (x - x.mean(axis=(1, 2), keepdims=True)) ** 2
    of_variance = squares.var(axis=(1, 2)) / array_stats.ess(squares, method="mean")
    expected = {
        "mean": x.mean(axis=(1, 2)),
        "sd": x.std(axis=(1, 2), ddof=1),
        "ess_bulk": array_stats.ess(x, method="bulk"),
        "ess_tail": array_stats.ess(x, method="tail", prob=(0.11, 0.89)),
        "mcse_mean": array_stats.mcse(x, method="mean"),
        # The delta method, as in arviz-stats 1.x. Version 0.8 has another, wrong, formula.
        "mcse_sd": np.sqrt(of_variance / squares.mean(axis=(1, 2)) / 4),
    }
    if shape[0] > 1:
        expected["r_hat"] = array_stats.rhat(x)
    for column, values in expected.items():
        np.testing.assert_allclose(found[column], values, rtol=1e-8, atol=1e-14, err_msg=column)
    for prob in (0.5, 0.89, 0.95):
        flat = x.reshape(len(x), -1)
        np.testing.assert_allclose(interval(draws, prob, "hdi").T, array_stats.hdi(flat, prob))
        tails = np.quantile(flat, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
        np.testing.assert_allclose(interval(draws, prob, "eti"), tails, atol=1e-14)


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**-60, 2.0**900])
def test_scale_does_not_matter(scale):
    draws = chains((4, 200))
    plain, scaled = diagnose(draws), diagnose(scale * draws)
    for column, values in plain.items():
        np.testing.assert_allclose(scaled[column], values * (1 if column[:2] in ("es", "r_") else scale))


def test_constants_and_undefined_draws_do_not_disturb_their_neighbours():
    draws = chains((4, 100))
    alone = diagnose(draws[..., 4:])
    draws[..., 0], draws[0, 0, 1], draws[0, 0, 2], draws[..., 3] = 0.1, np.nan, np.inf, -np.inf
    found = diagnose(draws)
    np.testing.assert_equal(found["mean"][:4], [0.1, np.nan, np.inf, -np.inf])
    assert found["sd"][0] == 0
    assert np.isnan([found["r_hat"][:4], found["ess_bulk"][:4]]).all()
    for column, values in alone.items():
        np.testing.assert_allclose(found[column][4:], values)
    for kind in ("eti", "hdi"):
        np.testing.assert_equal(interval(draws, 0.9, kind)[:, [0, 1, 3]], [[0.1, np.nan, -np.inf]] * 2)
        assert np.isfinite(interval(draws, 0.9, kind)[:, 2]).all()


def test_an_end_between_a_finite_and_an_infinite_draw_is_infinite():
    np.testing.assert_equal(interval(np.array([[[-np.inf], [0], [np.inf]]]), 0.5, "eti"), [[-np.inf], [np.inf]])
