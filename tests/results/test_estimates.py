"""Expectations, covariances, autocorrelations and thinning."""

import numpy as np
import pytest

import ppl
from tests.backend.kernels.scores import LIMIT

RHO = 0.8


def autoregression(seed=1, draws=5000):
    """Standard normal draws, whose autocorrelation is RHO to the power of the lag."""
    m = ppl.Model()
    x = m.prior("x", ppl.Normal(0, 1), dims={"side": ["left", "right"]})
    m.derive("total", x.sum())
    step = ppl.Conditional(lambda state, rng: {"x": RHO * state["x"] + 0.6 * rng.normal(size=2)})
    return m.fit(draws, seed=seed, method=step, check=False)


@pytest.fixture(scope="module")
def fit():
    return autoregression()


def test_an_expectations_error_counts_the_autocorrelation(fit):
    found = fit.expect(lambda draws: draws["x"])
    np.testing.assert_allclose(found.error, np.sqrt((1 + RHO) / (1 - RHO) / 20_000), rtol=0.15)
    assert abs(found.value.sel(side="left")) < LIMIT * found.error.sel(side="left")
    chance = fit.expect(lambda draws: np.asarray(draws["total"]) > 0)
    assert abs(chance.value - 0.5) < LIMIT * chance.error < 0.05
    assert fit.expect(lambda draws: draws["total"].T).value == pytest.approx(float(fit["total"].mean()))
    assert fit.expect(lambda draws: 0 * draws["total"] + 2).error == 0


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda d: d["x"].mean(), "for each draw"), (lambda d: d["total"].where(d["total"] > 0), "NaN at draw")],
)
def test_a_function_with_no_value_for_each_draw_is_refused(fit, function, message):
    with pytest.raises(ppl.ModelError, match=message):
        fit.expect(function)


def test_covariances_are_labelled(fit):
    found = fit.cov("total", "x")
    assert found["row"].values.tolist() == found["column"].values.tolist() == ["total", "x[left]", "x[right]"]
    np.testing.assert_allclose(found, [[2, 1, 1], [1, 1, 0], [1, 0, 1]], atol=0.15)
    np.testing.assert_allclose(fit.cov(), found[1:, 1:])
    assert fit.cov("total").shape == (1, 1)


def test_autocorrelations_fall_as_they_should(fit):
    found = fit.autocorrelation("x", max_lag=10)
    assert found.dims == ("lag", "side")
    np.testing.assert_allclose(found.sel(side="right"), RHO ** np.arange(11), atol=0.06)
    assert fit.autocorrelation("total").shape == (5000,)


def test_thinning_leaves_nearly_independent_draws(fit):
    thinned = fit.thin()
    assert 250 < thinned["x"].sizes["draw"] < 600
    assert np.abs(thinned.autocorrelation("x")[1]).max() < 0.15
    assert np.array_equal(fit.thin(7)["total"], fit["total"][:, ::7])
    with pytest.raises(ppl.ModelError, match="step"):
        fit.thin(0)


def test_thinning_leaves_independent_draws_alone_and_hides_no_steps():
    m = ppl.Model()
    m.prior("x", ppl.Normal(0, 1))
    assert m.fit(seed=1).thin()["x"].shape == (4, 1000)
    fit = m.fit(seed=1, method="nuts")
    assert fit.thin(7).to_datatree().sample_stats["n_steps"].sum() == fit.to_datatree().sample_stats["n_steps"].sum()


def test_an_empty_variable_has_an_empty_covariance():
    m = ppl.Model()
    m.prior("none", ppl.Normal(0, 1), shape=0)
    m.prior("x", ppl.Normal(0, 1))
    assert m.fit(50, seed=1, check=False).cov("none").shape == (0, 0)
