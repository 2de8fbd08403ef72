"""LOO and K-fold against exact leave-out densities, and the log likelihood of new rows."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.results import integrals, pointwise
from tests.results.test_comparison import DIED, KEPT, SEEN, survival

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(3)
GROUP = np.array(list("aaabbbbccddddeeefg"))
Y = RNG.normal(size=7)[np.unique(GROUP, return_inverse=True)[1]] + RNG.normal(0, 0.5, GROUP.size)


def on_a_grid(likelihood, prior):
    """Each row's exact leave-one-out density, from its (grid, row) likelihood given one shared unknown."""
    joint = prior + likelihood.sum(axis=1)
    return special.logsumexp(joint) - special.logsumexp(joint[:, None] - likelihood, axis=0)


def gaussian(y, cov, folds, less=0.0):
    """Each row's density given the rows of the other folds, with `less` taken off its variance."""
    found = []
    for i, fold in enumerate(folds):
        rest = np.asarray(folds) != fold
        weights = np.linalg.solve(cov[np.ix_(rest, rest)], cov[rest, i])
        found.append(stats.norm.logpdf(y[i], weights @ y[rest], np.sqrt(cov[i, i] - less - weights @ cov[rest, i])))
    return np.array(found)


def grouped(pooled=False):
    m = ppl.Model()
    d = m.table({"g": GROUP, "y": Y})
    mean = m.prior("mu", ppl.Normal(0, 1))
    if not pooled:
        mean = m.prior("effect", ppl.Normal(mean, 1), dims=d.group("g"))[d.group("g")]
    m.observe("y", ppl.Normal(mean, 0.5), d["y"])
    return m.fit(2000, seed=1), d


COV = 1 + (GROUP[:, None] == GROUP) + 0.25 * np.eye(GROUP.size)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("noise", [1.0, 1e-3])
def test_loo_integrates_out_a_normal_effect_for_each_row(centred, noise, monkeypatch):
    monkeypatch.setattr(pointwise, "_AT_ONCE", 30_000)
    m, sd = ppl.Model(), noise * np.linspace(0.5, 2, Y.size)
    mu = m.prior("mu", ppl.Normal(0, 1))
    effect = m.prior("effect", ppl.Normal(mu, 2) if centred else ppl.Normal(0, 1), shape=Y.size)
    m.observe("y", ppl.Normal(effect if centred else mu + 2 * effect, sd), Y)
    found = m.fit(seed=1).loo()
    np.testing.assert_allclose(found.elpd_i, gaussian(Y, 1 + np.diag(4 + sd**2), range(Y.size)), atol=0.015)
    assert not found.warning


def test_loo_integrates_out_two_effects_and_those_of_groups_with_one_row():
    with pytest.warns(ppl.ConvergenceWarning, match=r"for y\[2\] \("):  # an outlier in a group of three
        found = grouped()[0].loo()
    np.testing.assert_allclose(found.elpd_i[-2:], gaussian(Y, COV, range(Y.size))[-2:], atol=0.04)
    m = ppl.Model()
    upper = m.prior("upper", ppl.Normal(m.prior("mu", ppl.Normal(0, 1)), 2), shape=4)
    m.observe("y", ppl.Normal(m.prior("lower", ppl.Normal(upper, 0.5)), 0.3), Y[:4])
    np.testing.assert_allclose(m.fit(seed=1).loo().elpd_i, gaussian(Y[:4], 1 + 4.34 * np.eye(4), range(4)), atol=0.02)


COUNTS = np.array([0, 0, 1, 3, 7, 12, 2, 0, 20, 5, 4, 9])


@pytest.mark.parametrize(
    ("leaf", "outcome", "marginal"),
    [
        (lambda a: ppl.Beta(a, 1), lambda x: ppl.Binomial(20, p=x), lambda a: stats.betabinom(20, a, 1)),
        (lambda a: ppl.Gamma(a, rate=0.1), ppl.Poisson, lambda a: stats.nbinom(a, 1 / 11)),
        (lambda a: ppl.Poisson(20 * a), lambda x: ppl.Binomial(x, p=0.5), None),
    ],
)
def test_loo_integrates_out_leaves(leaf, outcome, marginal):
    m, grid = ppl.Model(), np.linspace(0.2, 0.6, 2001)[:, None]
    counts = COUNTS if marginal else np.clip(COUNTS, 1, 9)
    m.observe("y", outcome(m.prior("x", leaf(m.prior("a", ppl.Uniform(0.2, 0.6))), shape=COUNTS.size)), counts)
    exact = on_a_grid((marginal(grid) if marginal else stats.poisson(10 * grid)).logpmf(counts), 0)
    np.testing.assert_allclose(m.fit(2000, seed=1).loo().elpd_i, exact, atol=0.04)


def test_loo_sums_over_the_label_of_each_row():
    m, y, grid = ppl.Model(), Y / 2 + 6 * (COUNTS > 4).repeat(2)[: Y.size], np.linspace(0, 1, 2001)[1:-1, None]
    label = m.prior("label", ppl.Bernoulli(p=m.prior("share", ppl.Uniform(0, 1))), shape=y.size)
    m.observe("y", ppl.Normal(ppl.stack([0.0, 6.0])[label], 1), y)
    exact = on_a_grid(np.log((1 - grid) * stats.norm.pdf(y) + grid * stats.norm.pdf(y, 6)), 0)
    np.testing.assert_allclose(m.fit(seed=1).loo().elpd_i, exact, atol=0.025)


def test_loo_integrates_out_the_frailty_of_censored_rows():
    m, grid = ppl.Model(), np.linspace(0.05, 2, 2001)[:, None]
    rate = m.prior("rate", ppl.Uniform(0.05, 2)) * m.prior("frailty", ppl.Gamma(2, rate=2), shape=SEEN.size)
    m.observe("y", ppl.Exponential(rate=rate), ppl.between(SEEN, np.where(DIED, SEEN, np.inf)), missing="skip")
    lives = stats.lomax(2, scale=2 / grid)
    exact = on_a_grid(np.where(DIED[KEPT], lives.logpdf(SEEN[KEPT]), lives.logsf(SEEN[KEPT])), 0)
    np.testing.assert_allclose(m.fit(seed=1).loo().elpd_i, exact, atol=0.025)


def test_loo_of_a_discrete_unknown_whose_weights_take_few_values():
    m, rows = ppl.Model(), np.arange(Y.size)
    m.observe("y", ppl.Normal(ppl.where(rows < m.prior("change", ppl.DiscreteUniform(0, Y.size)), 0, 0.5), 1.5), Y)
    exact = on_a_grid(stats.norm.logpdf(Y, 0.5 * (rows >= np.arange(Y.size + 1)[:, None]), 1.5), 0)
    np.testing.assert_allclose(m.fit(seed=1).loo().elpd_i, exact, atol=0.03)


def test_loo_scores_what_was_seen_of_a_vector_or_refuses():
    def fitted(gaps):
        m, y = ppl.Model(), Y.reshape(6, 3).copy()
        y[1, :gaps] = np.nan
        mean = m.prior("mu", ppl.Normal(0, 1e-3))
        m.observe("y", ppl.MvNormal(mean + np.zeros(3), cov=1 + np.eye(3)), y, missing="skip")
        return m.fit(seed=1)

    exact = stats.multivariate_normal.logpdf(Y[4:6], cov=1 + np.eye(2))
    assert fitted(1).loo().elpd_i[1].item() == pytest.approx(exact, abs=1e-3)
    with pytest.raises(ppl.ModelError, match="Row 1 of 'y' is only partly seen"):
        fitted(2).loo()


def test_an_effect_that_something_else_reads_is_not_integrated_out():
    m = ppl.Model()
    effect = m.prior("effect", ppl.Normal(0, 1), shape=4)
    m.observe("y", ppl.Normal(effect, 2), Y[:4])
    m.observe("z", ppl.Normal(effect[:2], 0.5), [2.0, -2.0])
    found = m.fit(seed=1).loo("y").elpd_i
    np.testing.assert_allclose(found[:2], stats.norm.logpdf(Y[:2], [1.6, -1.6], 4.2**0.5), atol=0.03)
    np.testing.assert_allclose(found[2:], stats.norm.logpdf(Y[2:4], 0, 5**0.5), atol=1e-3)


@pytest.mark.parametrize(
    "shape",
    [
        stats.norm(300, 1e-4),
        stats.norm(0, 1e4),
        stats.cauchy(5),
        stats.loggamma(0.01),
        stats.laplace(9),
        stats.expon(-1),
    ],
)
def test_integrals_of_awkward_densities_are_one(shape):
    with np.errstate(all="ignore"):
        found = integrals.over_reals(lambda _, x: shape.logpdf(x), np.array([[0.0, 3.0], [-0.5, 1.0]]))
    np.testing.assert_allclose(found, 0, atol=integrals.TOLERANCE)


def test_a_high_pareto_k_is_told_once_with_its_row(monkeypatch):
    monkeypatch.setattr(pointwise, "_AT_ONCE", 8000)
    m = ppl.Model()
    m.observe("y", ppl.Normal(0, m.prior("sd", ppl.LogNormal(0, 2))), [np.nan, *Y[:9], 500], missing="skip")
    with pytest.warns(ppl.ConvergenceWarning, match=r"for y\[10\] \(") as caught:
        assert m.fit(seed=1).loo().warning
    assert [each.filename for each in caught] == [__file__]


def test_loo_agrees_with_refits_of_a_censored_weibull():
    m, time, died = ppl.Model(), SEEN[KEPT][:12], DIED[KEPT][:12]
    lives = ppl.Weibull(1.5, scale=m.prior("scale", ppl.LogNormal(0, 0.3)))
    m.observe("y", lives, ppl.between(time, np.where(died, time, np.inf)))
    fit, grid = m.fit(seed=1), np.linspace(0.2, 8, 2001)
    exact = stats.weibull_min(1.5, scale=grid[:, None])
    exact = on_a_grid(np.where(died, exact.logpdf(time), exact.logsf(time)), stats.lognorm.logpdf(grid, 0.3))
    refitted, estimated = fit.kfold(12), fit.loo()
    assert not died.all()
    for found in (refitted, estimated):
        np.testing.assert_allclose(found.elpd_i, exact, atol=0.05)
    assert refitted.p == pytest.approx(estimated.p, abs=0.1)


def test_kfold_by_row_skips_missing_rows_and_agrees_with_closed_forms():
    found, time, died = survival().kfold(3), SEEN[KEPT], DIED[KEPT]
    rest = found.elpd_i["fold"].values[:, None] != found.elpd_i["fold"].values
    shape, rate = 2 + rest @ died.astype(int), 1 + rest @ time
    exact = died * np.log(shape) + shape * np.log(rate) - (shape + died) * np.log(rate + time)
    np.testing.assert_allclose(found.elpd_i, exact, atol=0.025)
    assert found.elpd_i["row"].values.tolist() == np.flatnonzero(KEPT).tolist()
    assert np.bincount(found.elpd_i["fold"]).tolist() == [12, 12, 12]
    assert "3-fold" in str(found)


def test_kfold_by_group_draws_its_effect_from_the_prior_and_can_be_compared():
    (fit, d), pooled = grouped(), grouped(pooled=True)[0]
    found = fit.kfold(3, by=d.group("g"), draws=20_000)
    folds = found.elpd_i["fold"].values
    assert len(set(zip(GROUP, folds, strict=True))) == 7
    # The mean square of a Normal likelihood with an sd of 0.5 gives the Monte Carlo error of each score.
    exact, square = gaussian(Y, COV, folds), np.exp(gaussian(Y, COV, folds, less=0.125)) / np.pi**0.5
    errors = np.sqrt((square / np.exp(2 * exact) - 1) / 80_000)
    assert np.abs((found.elpd_i - exact) / errors).max() < 4.5
    labelled = fit.kfold(np.array(["x", "y", "z"])[folds], draws=20_000)
    assert labelled.elpd == found.elpd
    table = ppl.compare({"pooled": pooled.kfold(3, by="g"), "groups": found, "again": labelled})
    assert table.index[-1] == "pooled"
    for other in (pooled, pooled.loo(), pooled.kfold(3)):
        with pytest.raises(ppl.ModelError, match="same folds"):
            ppl.compare({"groups": found, "pooled": other})
    with pytest.raises(ppl.ModelError, match="same rows"):
        ppl.compare({"a": survival().loo(), "b": pooled})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": [0, 1]}, "a label for each row"),
        ({"folds": np.zeros(18)}, "in one fold"),
        ({"by": [None, *GROUP[1:]]}, r"no label for y\[0\]"),
        ({"by": "h"}, "not a column"),
        ({"folds": GROUP, "by": "g"}, "must be a number"),
        ({"drawz": 5}, "drawz"),
    ],
)
def test_bad_folds_are_refused(arguments, message):
    with pytest.raises(ppl.ModelError, match=message):
        grouped(pooled=True)[0].kfold(**arguments)


def test_kfold_tells_of_refits_that_have_not_converged_and_of_leaks():
    with pytest.warns(ppl.ConvergenceWarning) as caught:
        assert grouped()[0].kfold(2, draws=30, warmup=0, method="metropolis").warning
    assert "without fold 0, 1 (of 2) may not have converged" in str(caught[0].message)
    for outcome, centre, message in ((ppl.standardize, lambda y: 0, "statistic"), (abs, ppl.mean, "'mu' reads")):
        m = ppl.Model()
        y = m.data("given", Y)
        m.observe("y", ppl.Normal(m.prior("mu", ppl.Normal(centre(y), 1)), 1), outcome(y))
        with pytest.warns(UserWarning, match=message):
            m.fit(seed=1).kfold(2)


def test_compare_says_which_fit_has_no_rows():
    box = ppl.sample(lambda x: -0.5 * x @ x, [0.0], draws=50, seed=1, check=False)
    with pytest.raises(ppl.ModelError, match=r"In 'box': .* no observed variable.*evidence"):
        ppl.compare({"model": survival(), "box": box})
    with pytest.raises(ppl.ModelError, match="'b' must be a fit"):
        ppl.compare({"a": survival(), "b": 3.0})


def test_the_log_likelihood_of_new_rows():
    fit = grouped()[0]
    found = fit.log_likelihood(data={"g": ["c", "a"], "y": [0.3, -1.0]})
    np.testing.assert_allclose(found, stats.norm.logpdf([0.3, -1.0], fit["effect"].values[..., [2, 0]], 0.5))
    new = {"g": ["z"], "y": [0.3]}
    expected = stats.norm.pdf(0.3, fit["mu"], 1.25**0.5).mean()
    assert np.exp(fit.log_likelihood(data=new, new_levels="sample", seed=1)).mean() == pytest.approx(expected, rel=0.05)
    for data, message in ((new, "new level 'z'"), ({"g": ["a"]}, "no column 'y'")):
        with pytest.raises(ppl.ModelError, match=message):
            fit.log_likelihood(data=data)


def test_old_outcomes_are_not_scored_against_new_predictors():
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("b", ppl.Normal(0, 1)) * m.data("x", Y), 1), Y[::-1])
    with pytest.raises(ppl.ModelError, match="not replaced"):
        m.fit(seed=1).log_likelihood(data={"x": Y + 1})
