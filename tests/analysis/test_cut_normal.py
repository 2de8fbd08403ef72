"""What the planner makes of bounds, truncation and censoring."""

import numpy as np
import pytest
from scipy import stats

import ppl

INF = np.inf


def assert_mean(draws, mean, sd, effective=4000):
    assert abs(np.mean(draws.values) - mean) < 4.5 * sd / np.sqrt(effective)


def conditional(m, name):
    return next(step.conditional for step in m.plan().steps if name in step.variables)


@pytest.mark.parametrize(
    ("prior", "y", "exact"),
    [
        (ppl.HalfNormal(1), -1, stats.truncnorm(0.5**0.5, INF, -0.5, 0.5**0.5)),
        (ppl.Truncated(ppl.Normal(1, 1), upper=0), 3, stats.truncnorm(-INF, -(8**0.5), 2, 0.5**0.5)),
        (ppl.Uniform(-1, 2), 1.5, stats.truncnorm(-2.5, 0.5, 1.5)),
        (ppl.Uniform(0, 1), 41, stats.truncnorm(-41, -40, 41)),
        (ppl.Uniform(0, 1e-7), 1, stats.uniform(0, 1e-7)),
        (ppl.Exponential(rate=2), 1, stats.truncnorm(1, INF, -1)),
        (ppl.Flat(lower=0), -1e9, stats.expon(0, 1e-9)),
        (ppl.Flat(lower=-1e9), 3, stats.norm(3)),
    ],
    ids=lambda value: str(value).partition(" at 0x")[0],
)
def test_a_bounded_mean_is_drawn_exactly(prior, y, exact):
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("x", prior), 1), y)
    assert conditional(m, "x") == "TruncatedNormal"
    assert stats.kstest(m.fit(seed=1, cores=1)["x"].values.ravel(), exact.cdf).pvalue > 1e-5


@pytest.mark.parametrize("shift", [0, 1e8])
def test_it_is_integrated_out_beside_an_unknown_scale(shift):
    m, y = ppl.Model(), np.random.default_rng(0).normal(-0.3, 1, 15)
    sd = m.prior("sd", ppl.HalfNormal(1))
    m.observe("y", ppl.Normal(m.prior("x", ppl.Truncated(ppl.Flat(), shift, shift + 2)), sd), y + shift)
    assert conditional(m, "x") == "TruncatedNormal"
    x, s = np.meshgrid(np.arange(0.5, 400) / 200, np.arange(0.5, 200) / 50)
    weights = np.exp(stats.norm.logpdf(y[:, None, None], x, s).sum(axis=0) - s**2 / 2)
    fit = m.fit(seed=1, cores=1)
    for draws, grid in ((fit["x"] - shift, x), (fit["sd"], s)):
        mean = np.average(grid, weights=weights)
        assert_mean(draws, mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5, 1500)


def test_positive_group_effects_are_integrated_out():
    m, y = ppl.Model(), np.array([0.1, 2.0, -1.0, 3.0, 0.7])
    x = m.prior("x", ppl.HalfNormal(m.prior("tau", ppl.HalfNormal(2))), shape=6)
    m.observe("y", ppl.Normal(x[:5], 1), y)
    assert conditional(m, "x") == "TruncatedNormal"
    tau = np.arange(0.5, 1000) / 100
    weights = stats.skewnorm.pdf(y[:, None], tau, 0, np.hypot(1, tau)).prod(axis=0) * stats.norm.pdf(tau, 0, 2)
    assert_mean(m.fit(seed=1, cores=1)["tau"], np.average(tau, weights=weights), 0.8, 1500)


def test_an_element_that_nothing_reads_keeps_its_prior():
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("x", ppl.Uniform(3, 5), shape=2)[0], 1), 4)
    m.observe("z", ppl.Normal(m.prior("w", ppl.Exponential(rate=2), shape=2)[0], 1), 4)
    assert conditional(m, "x") == conditional(m, "w") == "TruncatedNormal"
    fit = m.fit(seed=1, cores=1)
    for name, exact in (("x", stats.uniform(3, 2)), ("w", stats.expon(0, 0.5))):
        assert stats.kstest(fit[name].values[..., 1].ravel(), exact.cdf).pvalue > 1e-5


def test_it_declines_where_it_would_be_wrong_or_would_not_help():
    m, t = ppl.Model(), np.linspace(5, 6, 30)
    a, b, c, d = (m.prior(name, ppl.Uniform(-9, 9)) for name in "abcd")
    weights = m.prior("weights", ppl.Gamma(2, rate=2), shape=30)
    m.observe("line", ppl.Normal(a + b * t, 1), t)
    m.potential("convex", c**2)
    m.observe("robust", ppl.Normal(m.prior("e", ppl.Uniform(-9, 9)), precision=weights), t)
    m.potential("slope", d)
    m.observe("plain", ppl.Normal(m.prior("f", ppl.Uniform(-9, 9)), m.prior("g", ppl.HalfNormal(1))), t)
    assert [m.plan().method_of(name) for name in (*"abcdef", "weights")] == ["nuts"] * 6 + ["gibbs"]


def test_a_truncated_or_censored_normal_likelihood_is_not_conjugate():
    m = ppl.Model()
    m.observe("y", ppl.Truncated(ppl.Normal(m.prior("m", ppl.Normal(0, 1)), 1), lower=0), [0.2, 0.5, 1.1])
    m.observe("z", ppl.Normal(m.prior("c", ppl.Normal(0, 1)), 1), ppl.between([0, 1], [0, INF]))
    m.observe("t", ppl.Exponential(rate=m.prior("r", ppl.Gamma(1, rate=1))), ppl.between([1, 0], [1, 2]))
    assert [m.plan().method_of(name) for name in "mcr"] == ["nuts"] * 3
    assert_mean(m.fit(seed=1, cores=1)["m"], -0.369697446, 0.723267943, 1500)


def test_right_censored_waiting_times_are_conjugate():
    m, group = ppl.Model(), np.array([0, 1, 0, 1, 0])
    bounds = ppl.between([1, 2, 3, 4, 5], [1, INF, INF, 4, 5])
    m.observe("t", ppl.Exponential(rate=m.prior("rate", ppl.Gamma(2, rate=1), shape=2)[group]), bounds)
    m.observe("n", ppl.Geometric(m.prior("p", ppl.Beta(1, 1))), bounds)
    assert (conditional(m, "rate"), conditional(m, "p")) == ("Gamma", "Beta")
    fit = m.fit(seed=1, cores=1)
    assert_mean(fit["rate"][..., 0], 4 / 10, 2 / 10)
    assert_mean(fit["rate"][..., 1], 3 / 7, 3**0.5 / 7)
    assert_mean(fit["p"], stats.beta.mean(4, 11), stats.beta.std(4, 11))


def test_only_a_bound_that_moves_is_a_jump():
    m = ppl.Model()
    k, s, edge = (m.prior(name, ppl.LogNormal(0, 1)) for name in ("k", "s", "edge"))
    m.observe("y", ppl.Truncated(ppl.Gamma(k, scale=s), 1, 9), ppl.between([2, 3, 0], [2, 4, 5]))
    m.potential("tail", ppl.StudentT(k, 0, s).log_survival(2) + ppl.Truncated(ppl.Normal(k, s), 0, 3).log_density(1))
    m.observe("z", ppl.Truncated(ppl.Normal(0, 1), lower=edge), 2)
    assert [m.plan().method_of(name) for name in ("k", "s", "edge")] == ["nuts", "nuts", "slice"]
