"""Log likelihoods, LOO against exact refits, and drawing until the ESS is enough."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.results import pointwise
from tests.backend.checks import GAMMA, assert_moments, gamma

TIMES = np.random.default_rng(0).exponential(2, 40)
DIED = TIMES < 3
SEEN = np.where(np.arange(40) % 9 == 4, np.nan, np.minimum(TIMES, 3))
KEPT = ~np.isnan(SEEN)


def survival(prior_rate=1.0, seen=SEEN):
    m = ppl.Model()
    lives = ppl.Exponential(rate=m.prior("rate", ppl.Gamma(2, rate=prior_rate)))
    m.observe("y", lives, ppl.between(seen, np.where(DIED, seen, np.inf)), missing="skip")
    return m.fit(seed=1)


def test_censored_rows_have_their_intervals_probability_and_missing_rows_none():
    fit = survival()
    found, rate = fit.log_likelihood(), fit["rate"].values[..., None]
    assert found["y_row"].values.tolist() == np.flatnonzero(KEPT).tolist()
    np.testing.assert_allclose(found, DIED[KEPT] * np.log(rate) - rate * SEEN[KEPT])


def test_loo_agrees_with_exact_refits_however_many_rows_it_holds(monkeypatch):
    fit, time, died = survival(), SEEN[KEPT], DIED[KEPT]
    shape, rate = 2 + died.sum() - died, 1 + time.sum() - time
    exact = (
        special.gammaln(shape + died)
        - special.gammaln(shape)
        + shape * np.log(rate)
        - (shape + died) * np.log(rate + time)
    )
    whole = fit.loo()
    np.testing.assert_allclose(whole.elpd_i, exact, atol=0.02)
    assert whole.se == pytest.approx(exact.std() * len(exact) ** 0.5, rel=0.02)
    monkeypatch.setattr(pointwise, "_AT_ONCE", 40_000)
    parts = fit.loo()
    assert (parts.elpd, parts.p) == pytest.approx((whole.elpd, whole.p))
    np.testing.assert_allclose(parts.pareto_k, whole.pareto_k)


def test_integrated_effects_are_in_the_likelihood_of_each_labelled_row():
    m, y = ppl.Model(), np.array([[1.0, 2.0], [0.5, 4.0], [3.0, 1.0]])
    effect = m.prior("effect", ppl.Normal(0, m.prior("sd", ppl.HalfNormal(1))), dims={"side": ["left", "right"]})
    m.observe("y", ppl.Normal(effect, 2), y)
    m.observe("other", ppl.Normal(effect.sum(), 1), 0.0)
    fit = m.fit(seed=1)
    assert fit.log_likelihood("y").dims[-1] == "side"
    np.testing.assert_allclose(fit.log_likelihood("y"), stats.norm.logpdf(y, fit["effect"].values[:, :, None], 2))
    with pytest.raises(ppl.ModelError, match=r"\['y', 'other'\]"):
        fit.loo()
    with pytest.raises(ppl.ModelError, match="single value"):
        fit.loo("other")


def test_compare_ranks_fits_of_the_same_rows_and_refuses_others():
    fit = survival()
    assert ppl.compare({"slow": survival(500.0), "fair": fit}).index.tolist() == ["fair", "slow"]
    for seen in (np.where(np.arange(40) == 0, np.nan, SEEN), SEEN / 2):
        with pytest.raises(ppl.ModelError, match="'a' and 'b' were not fitted to the same rows"):
            ppl.compare({"a": fit, "b": survival(seen=seen)})


@pytest.mark.parametrize("method", ["auto", "nuts", "ensemble"])
def test_drawing_goes_on_until_the_ess_is_enough(method):
    fit = gamma().fit(200, seed=1, method=method, until_ess=5000)
    assert 5000 <= fit.summary()[["ess_bulk", "ess_tail"]].min(axis=None) < 15_000
    assert fit.to_datatree().sample_stats["diverging"].shape == fit["x"].shape
    assert_moments(fit["x"], *GAMMA)


def test_an_ess_that_is_out_of_reach_is_reported():
    with pytest.warns(ppl.ConvergenceWarning, match="limit of 1,000 draws"):
        assert gamma().fit(10, seed=1, until_ess=10**6)["x"].shape == (4, 1000)
    with pytest.raises(ppl.ModelError, match="until_ess"):
        gamma().fit(method="smc", until_ess=100)
