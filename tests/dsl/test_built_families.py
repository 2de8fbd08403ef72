"""Mixtures, hidden Markov models, series and tied vectors, against SciPy and sums over every path."""

import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import ppl
from tests.backend.checks import assert_moments
from tests.backend.kernels.scores import LIMIT, count_z, mean_z

A = np.array([[0.8, 0.1, 0.1], [0.3, 0.6, 0.1], [0.25, 0.25, 0.5]])
ONE_WAY = np.array([[0.5, 0.5, 0], [0, 0.9, 0.1], [0, 0, 1]])
START, MEANS, SERIES = np.array([0.5, 0.2, 0.3]), np.array([-1.0, 0.5, 2.0]), np.array([0.3, -1.2, 2.5, 1.9, 0.1])


def paths(start, matrix, logs):
    """Every path, and its log chance jointly with the values. `logs` is (time, state)."""
    every = np.array(list(itertools.product(range(len(start)), repeat=len(logs))))
    with np.errstate(divide="ignore"):
        steps = np.log(start)[every[:, 0]] + np.log(matrix)[every[:, :-1], every[:, 1:]].sum(axis=1)
    return every, steps + logs[np.arange(len(logs)), every].sum(axis=1)


def hmm(start, matrix, logs):
    return special.logsumexp(paths(start, matrix, logs)[1])


def mixed(weights, logs):
    return special.logsumexp(logs, b=weights, axis=-1).sum()


def ar(x, coefficients, sd, mean=0.0, constant=0.0, skip=0):
    gaps = np.r_[np.zeros(len(coefficients)), x - mean]
    return stats.norm.logpdf(np.convolve(gaps, np.r_[1, -np.array(coefficients)], "valid"), constant, sd)[skip:].sum()


def ordinal(eta, cuts, y):
    edges = np.r_[-np.inf, cuts, np.inf]
    return np.log(stats.logistic.cdf(edges[y + 1] - eta) - stats.logistic.cdf(edges[y] - eta)).sum()


norm, COUNTS, RAMP, MANY = (
    stats.norm.logpdf,
    np.array([0, 3, 0, 1, 7]),
    np.linspace(0.5, 1.5, 5),
    np.linspace(-3, 3, 12),
)
PANEL = np.stack([SERIES, SERIES[::-1] + 1])

# The family, given an unknown t near 0.6; the values; and their log density.
CASES = {
    "two normals": (
        lambda t: ppl.Mixture([t, 1 - t], ppl.Normal([0, 3 * t], [1, t])),
        SERIES,
        lambda t: mixed([t, 1 - t], norm(SERIES[:, None], [0, 3 * t], [1, t])),
    ),
    "far in the tail": (
        lambda t: ppl.Mixture(START, ppl.Normal(MEANS * t, 1)),
        [400.0],
        lambda t: mixed(START, norm(400, MEANS * t)),
    ),
    "many components": (
        lambda t: ppl.Mixture(np.full(12, 1 / 12), ppl.Normal(MANY, t)),
        SERIES,
        lambda t: mixed(1 / 12, norm(SERIES[:, None], MANY, t)),
    ),
    "weights by row": (
        lambda t: ppl.Mixture(ppl.softmax(t * RAMP[:, None] * MEANS), ppl.Normal(MEANS, 1)),
        SERIES,
        lambda t: mixed(special.softmax(t * RAMP[:, None] * MEANS, 1), norm(SERIES[:, None], MEANS)),
    ),
    "different supports": (
        lambda t: ppl.Mixture([0.3, 0.7], [ppl.Normal(t, 1), ppl.Gamma(2, rate=t)]),
        SERIES,
        lambda t: mixed([0.3, 0.7], np.c_[norm(SERIES, t), stats.gamma.logpdf(SERIES, 2, scale=1 / t)]),
    ),
    "nested": (
        lambda t: ppl.Mixture([0.5, 0.5], [ppl.Poisson(t), ppl.ZeroInflated(t, ppl.Poisson(4))]),
        COUNTS,
        lambda t: np.log(
            0.5 * (stats.poisson.pmf(COUNTS, t) + t * (COUNTS == 0) + (1 - t) * stats.poisson.pmf(COUNTS, 4))
        ).sum(),
    ),
    "vector components": (
        lambda t: ppl.Mixture([t, 1 - t], ppl.Dirichlet([[1, 2, 3], [4, 1, t]])),
        A,
        lambda t: mixed(
            [t, 1 - t], np.c_[stats.dirichlet.logpdf(A.T, [1, 2, 3]), stats.dirichlet.logpdf(A.T, [4, 1, t])]
        ),
    ),
    "inflated binomial": (
        lambda t: ppl.ZeroInflated(ppl.sigmoid(t * RAMP), ppl.Binomial(7, p=t)),
        COUNTS,
        lambda t: np.log(
            special.expit(t * RAMP) * (COUNTS == 0) + special.expit(-t * RAMP) * stats.binom.pmf(COUNTS, 7, t)
        ).sum(),
    ),
    "inflated and continuous": (
        lambda t: ppl.ZeroInflated(t, ppl.Exponential(rate=t)),
        COUNTS,
        lambda t: 2 * np.log(t) + 3 * np.log(t * (1 - t)) - 11 * t,
    ),
    "ordinal": (
        lambda t: ppl.OrderedLogistic(t * SERIES, [-t, 0.2, 2 * t]),
        [0, 1, 2, 3, 3],
        lambda t: ordinal(t * SERIES, [-t, 0.2, 2 * t], np.array([0, 1, 2, 3, 3])),
    ),
    "ordinal far out": (
        lambda t: ppl.OrderedLogistic(-900 * t, [0, 1]),
        [1, 2],
        lambda t: -1800 * t - 1 + np.log(1 - np.exp(-1)),
    ),
    "hmm": (
        lambda t: ppl.HiddenMarkov(START, A * t + (1 - t) / 3, ppl.Normal(MEANS, t)),
        SERIES,
        lambda t: hmm(START, A * t + (1 - t) / 3, norm(SERIES[:, None], MEANS, t)),
    ),
    "hmm of one value": (
        lambda t: ppl.HiddenMarkov(START, A, ppl.Normal(MEANS, t)),
        [1.0],
        lambda t: mixed(START, norm(1, MEANS, t)),
    ),
    "hmm with a sure start, far out": (
        lambda t: ppl.HiddenMarkov([1, 0, 0], A, ppl.Normal(MEANS, t)),
        300 * SERIES,
        lambda t: hmm([1, 0, 0], A, norm(300 * SERIES[:, None], MEANS, t)),
    ),
    "hmm that cannot go back": (
        lambda t: ppl.HiddenMarkov([1, 0, 0], ONE_WAY, ppl.Normal(MEANS, t)),
        [0, 300, 0, -900],
        lambda t: hmm([1, 0, 0], ONE_WAY, norm(np.c_[[0, 300, 0, -900]], MEANS, t)),
    ),
    "hmm with predictors": (
        lambda t: ppl.HiddenMarkov(START, A, ppl.Poisson(t * RAMP[:, None] * [1, 2, 5])),
        COUNTS,
        lambda t: hmm(START, A, stats.poisson.logpmf(COUNTS[:, None], t * RAMP[:, None] * [1, 2, 5])),
    ),
    "hmm of a list, for two series": (
        lambda t: ppl.HiddenMarkov(START, A, [ppl.Normal(mean * RAMP, t) for mean in MEANS]),
        PANEL,
        lambda t: sum(hmm(START, A, norm(y[:, None], RAMP[:, None] * MEANS, t)) for y in PANEL),
    ),
    "hmm of categories": (
        lambda t: ppl.HiddenMarkov([t, 1 - t], [[t, 1 - t], [0.5, 0.5]], ppl.Categorical(p=A[:2])),
        [0, 2, 1],
        lambda t: hmm([t, 1 - t], [[t, 1 - t], [0.5, 0.5]], np.log(A[:2].T[[0, 2, 1]])),
    ),
    "walk": (
        lambda t: ppl.GaussianRandomWalk(t * RAMP, drift=t),
        SERIES,
        lambda t: ar(SERIES, [1], t * RAMP, constant=t),
    ),
    "walks from a start": (
        lambda t: ppl.GaussianRandomWalk(precision=t, initial=ppl.Laplace(t, 2)),
        PANEL,
        lambda t: sum(ar(y, [1], t**-0.5, skip=1) + stats.laplace.logpdf(y[0], t, 2) for y in PANEL),
    ),
    "autoregression": (
        lambda t: ppl.AutoRegressive([t, -0.2], t, mean=t * RAMP),
        SERIES,
        lambda t: ar(SERIES, [t, -0.2], t, t * RAMP),
    ),
    "stationary": (
        lambda t: ppl.AutoRegressive(t, 1, initial=ppl.Normal(0, variance=1 / (1 - t**2))),
        SERIES,
        lambda t: stats.multivariate_normal(
            cov=t ** np.abs(np.subtract.outer(range(5), range(5))) / (1 - t * t)
        ).logpdf(SERIES),
    ),
    "own coefficients": (
        lambda t: ppl.AutoRegressive([[t], [-t]], 1, constant=2),
        PANEL,
        lambda t: ar(PANEL[0], [t], 1, constant=2) + ar(PANEL[1], [-t], 1, constant=2),
    ),
    "sorted": (lambda t: ppl.Ordered(ppl.Normal(t, 2)), MEANS, lambda t: norm(MEANS, t, 2).sum() + math.log(6)),
    "zero sum": (
        lambda t: ppl.ZeroSumNormal(t),
        MEANS - 0.5,
        lambda t: stats.multivariate_normal(cov=t * t * (np.eye(3) - 1 / 3), allow_singular=True).logpdf(MEANS - 0.5),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_density_and_gradient(case):
    family, values, exact = CASES[case]
    m = ppl.Model()
    m.observe("y", family(m.prior("t", ppl.Uniform(0, 1))), m.data("values", values))
    m = pickle.loads(pickle.dumps(m))
    assert m.log_density({"t": 0.6}) == pytest.approx(exact(0.6), rel=1e-11)
    assert np.sum(family(0.6).log_density(values)) == pytest.approx(exact(0.6), rel=1e-11)
    assert m.gradient({"t": 0.6})["t"] == pytest.approx((exact(0.6 + 1e-6) - exact(0.6 - 1e-6)) / 2e-6, rel=1e-6)
    assert "y" in m._repr_latex_()


@pytest.mark.parametrize("case", [case for case in CASES if "far" not in case and "back" not in case])
def test_draws_have_a_score_of_zero(case):
    """The mean slope of the log density in a parameter is 0 only if the draws follow that density."""
    family, values, _ = CASES[case]
    draws = family(0.6).sample((20_000, *np.shape(values)), seed=1)
    scores = (family(0.6 + 1e-5).log_density(draws) - family(0.6 - 1e-5).log_density(draws)).reshape(len(draws), -1)
    assert abs(mean_z(scores.sum(axis=1))) < LIMIT
    wrong = (family(0.5 + 1e-5).log_density(draws) - family(0.5 - 1e-5).log_density(draws)).reshape(len(draws), -1)
    assert abs(mean_z(wrong.sum(axis=1))) > LIMIT


@pytest.mark.parametrize("method", ["auto", "nuts", "smc"])
@pytest.mark.parametrize(
    ("inner", "reference"),
    [
        (ppl.Normal(1, 2), stats.norm(1, 2)),
        (ppl.Exponential(rate=2), stats.expon(scale=0.5)),
        (ppl.Uniform(-1, 3), stats.uniform(-1, 4)),
    ],
    ids=["real", "positive", "bounded"],
)
def test_an_ordered_prior_is_that_of_sorted_draws(inner, reference, method):
    m = ppl.Model()
    m.prior("x", ppl.Ordered(inner), shape=(2, 3))
    exact = np.sort(reference.rvs((1_000_000, 3), random_state=0))
    fit = m.fit(seed=1, method=method, check=False)
    assert_moments(fit["x"], exact.mean(axis=0), exact.std(axis=0))
    assert abs(fit.evidence().log) < 1e-9


def test_an_ordered_vector_below_a_bound():
    m = ppl.Model()
    m.potential("rise", m.prior("x", ppl.Ordered(ppl.Flat(upper=1)), shape=2))
    assert_moments(m.fit(seed=1, init={"x": [-1, 0]})["x"], [-0.5, 0.5], [1.25**0.5, 0.5])


def test_zero_sum_effects_have_their_posterior_and_evidence():
    y, m = np.array([1.0, -2.0, 0.5, 3.0]), ppl.Model()
    sd = m.prior("sd", ppl.HalfNormal(1))
    m.observe("y", ppl.Normal(m.prior("effect", ppl.ZeroSumNormal(sd), shape=4), 1), y)

    def density(s):
        return stats.halfnorm.pdf(s) * stats.multivariate_normal(cov=s * s * (np.eye(4) - 0.25) + np.eye(4)).pdf(y)

    total, first, second = (integrate.quad(lambda s, k=k: s**k * density(s), 0, 9)[0] for k in range(3))
    fit = m.fit(seed=1)
    assert fit.warnings == []
    np.testing.assert_allclose(fit["effect"].sum("effect_dim_0"), 0, atol=1e-12)
    assert_moments(fit["sd"], first / total, math.sqrt(second / total - (first / total) ** 2))
    assert abs(fit.evidence().log - math.log(total)) < LIMIT * fit.evidence().error


@pytest.mark.parametrize("matrix", [A, ONE_WAY], ids=["dense", "one way"])
def test_hidden_states_are_recovered_jointly(matrix):
    m = ppl.Model()
    m.prior("unused", ppl.Normal(0, 1))
    dist = ppl.HiddenMarkov(START, matrix, ppl.Normal(MEANS, 1.5))
    m.derive("chances", dist.probabilities(m.observe("y", dist, m.table({"y": SERIES[:4]}, dim="day")["y"])))
    fit, (every, logs) = m.fit(5000, seed=1), paths(START, matrix, norm(SERIES[:4, None], MEANS, 1.5))
    states, chances = fit.labels("y"), special.softmax(logs)
    assert states.dims == fit["chances"].dims[:3] == ("chain", "draw", "day")
    counts = np.bincount(states.values.reshape(-1, 4) @ 3 ** np.arange(4)[::-1], minlength=81)
    assert count_z(counts, 20_000, chances).max() < LIMIT
    np.testing.assert_allclose(
        fit["chances"][0, 0], np.tensordot(chances, every[..., None] == np.arange(3), 1), atol=1e-12
    )


def test_a_mixtures_labels_are_those_of_the_model_with_explicit_labels():
    summed, explicit = ppl.Model(), ppl.Model()
    summed.observe("y", ppl.Mixture(summed.prior("w", ppl.Dirichlet([2, 1, 1])), ppl.Normal(MEANS, 1)), SERIES)
    label = explicit.prior("label", ppl.Categorical(p=explicit.prior("w", ppl.Dirichlet([2, 1, 1]))), shape=5)
    explicit.observe("y", ppl.Normal(explicit.data("means", MEANS)[label], 1), SERIES)
    assert "summed out" in str(explicit.plan())
    shares = (explicit.fit(20_000, seed=1)["label"].values == 1).mean(axis=(0, 1))
    fit = summed.fit(seed=1)
    assert_moments(fit.labels("y") == 1, shares, np.sqrt(shares * (1 - shares)))
    with pytest.raises(ppl.ModelError, match="Those that have are: 'y'"):
        fit.labels("w")


@pytest.mark.parametrize(
    "prior", [ppl.GaussianRandomWalk, lambda sd: ppl.AutoRegressive([0.6, 0.3], sd, mean=1)], ids=["walk", "ar"]
)
def test_a_latent_series_is_integrated_out(prior):
    m, y = ppl.Model(), np.random.default_rng(0).normal(size=300).cumsum()
    level = m.prior("level", prior(m.prior("sd", ppl.HalfNormal(2))), dims=m.table({"y": y}).dim)
    m.observe("y", ppl.Normal(level, 0.7), y)
    assert "A Gaussian block of size 300" in str(m.plan())
    steps = np.linalg.inv(
        np.eye(300)
        - sum(c * np.eye(300, k=-k) for k, c in ([(1, 1)] if prior is ppl.GaussianRandomWalk else [(1, 0.6), (2, 0.3)]))
    )
    variances, vectors = np.linalg.eigh(steps @ steps.T)
    sds = np.linspace(0.3, 2.5, 500)
    logs = norm(
        (y - (prior is not ppl.GaussianRandomWalk)) @ vectors, 0, np.sqrt(sds[:, None] ** 2 * variances + 0.49)
    ).sum(axis=1)
    weights = special.softmax(logs + norm(sds, 0, 2))
    assert_moments(m.fit(seed=1)["sd"], weights @ sds, math.sqrt(weights @ sds**2 - (weights @ sds) ** 2))


def test_mixtures_can_be_truncated_and_censored():
    lives = ppl.Mixture([0.3, 0.7], ppl.Exponential(rate=[1, 0.1]))
    m = ppl.Model()
    m.prior("t", ppl.Uniform(0, 1))
    m.observe("censored", lives, ppl.between([2, 3], [2, np.inf]))
    m.observe("counts", ppl.Truncated(ppl.ZeroInflated(0.2, ppl.Poisson(3)), upper=2), 0)
    exact = np.log([0.3 * np.exp(-2) + 0.07 * np.exp(-0.2), 0.3 * np.exp(-3) + 0.7 * np.exp(-0.3)]).sum()
    exact += np.log((0.2 + 0.8 * np.exp(-3)) / (0.2 + 0.8 * stats.poisson.cdf(2, 3)))
    assert m.log_density({"t": 0.5}) == pytest.approx(exact)
    cut = ppl.Truncated(lives, lower=5).sample((4, 2000), seed=1)
    share = special.softmax(np.log([0.3, 0.7]) - [5, 0.5])
    assert_moments(cut, 5 + share @ [1, 10], math.sqrt(share @ [2, 200] - (share @ [1, 10]) ** 2))


REFUSED = [
    (lambda m: m.observe("y", ppl.Mixture([0.5, 0.6], ppl.Normal([0, 1], 1)), 1.0), "sums to 1"),
    (lambda m: m.observe("y", ppl.Mixture([0.5, 0.5], ppl.Normal([0, 1, 2], 1)), 1.0), "2 components, but 3"),
    (lambda m: m.observe("y", ppl.Mixture(0.5, ppl.Normal([0, 1], 1)), 1.0), "last axis"),
    (lambda m: m.observe("y", ppl.Mixture([0.5, 0.5], [ppl.Normal(0, 1), ppl.Poisson(1)]), 1.0), "one kind"),
    (lambda m: m.observe("y", ppl.Mixture([0.5, 0.5], ppl.Normal(0, [1, -1])), 1.0), "sd of Normal.*row 1"),
    (lambda m: m.observe("y", ppl.Mixture([0.5, 0.5], ppl.Poisson([1, 2])), [1, -1]), "at least 0.*row 1"),
    (lambda m: m.observe("y", ppl.HiddenMarkov(START, A.T, ppl.Normal(MEANS, 1)), SERIES), "transition.*sums to 1"),
    (lambda m: m.observe("y", ppl.HiddenMarkov([0.5, 0.5], A, ppl.Normal(MEANS, 1)), SERIES), "K by K"),
    (lambda m: m.observe("y", ppl.HiddenMarkov(START, A, ppl.Normal(MEANS, 1)), 1.0), "shape"),
    (lambda m: m.observe("y", ppl.OrderedLogistic(0, [1, 0]), 1), "increasing"),
    (lambda m: m.observe("y", ppl.OrderedLogistic(0, [0, 1]), [1, 2, 3]), "at most 2.*row 2"),
    (lambda m: m.observe("y", ppl.ZeroSumNormal(1), [1, 2]), "sums to 0"),
    (lambda m: m.prior("x", ppl.Ordered(ppl.Normal(0, 1))), "needs shape="),
    (lambda m: m.prior("x", ppl.Ordered(ppl.Uniform([0, 1], 3))), "same bounds"),
    (lambda m: m.prior("x", ppl.ZeroSumNormal([1, 2])), "same along the last axis"),
    (lambda m: m.prior("x", ppl.GaussianRandomWalk(1, initial=ppl.HalfNormal(1)), shape=3), "whole real line"),
]


@pytest.mark.parametrize(("declare", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_wrong_declaration_says_why(declare, message):
    with pytest.raises(ppl.ModelError, match=message):
        declare(ppl.Model())
