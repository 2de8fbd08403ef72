"""Every family, in every spelling, against SciPy."""

from functools import partial

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import ppl


class Rayleigh(ppl.Distribution):
    domains = {"scale": ppl.Support(0.0, open=True)}
    support = ppl.Support(0.0, open=True)

    def __init__(self, scale):
        super().__init__(scale=scale)

    def formula(self, x):
        return np.log(x / self["scale"] ** 2) - 0.5 * (x / self["scale"]) ** 2

    def draw(self, noise):
        return self["scale"] * ppl.sqrt(-2 * ppl.log(noise.uniform()))


class HalfT(stats.rv_continuous):
    def _logpdf(self, x, df):
        return np.log(2) + stats.t.logpdf(x, df)

    def _cdf(self, x, df):
        return 2 * stats.t.cdf(x, df) - 1

    def _ppf(self, q, df):
        return stats.t.ppf((1 + q) / 2, df)


# The family, its parameters, and SciPy's distribution as a function of them.
CONTINUOUS = [
    (ppl.Normal, {"mean": 1.5, "sd": 2.5}, stats.norm),
    (ppl.Normal, {"mean": 1.5, "variance": 2.5}, lambda m, v: stats.norm(m, v**0.5)),
    (ppl.Normal, {"mean": 1.5, "precision": 2.5}, lambda m, p: stats.norm(m, p**-0.5)),
    (ppl.StudentT, {"df": 3.5, "loc": -1.0, "scale": 2.0}, stats.t),
    (ppl.StudentT, {"df": 1500.0, "loc": -1.0, "scale": 2.0}, stats.t),
    (ppl.Cauchy, {"loc": -1.0, "scale": 2.0}, stats.cauchy),
    (ppl.Laplace, {"loc": -1.0, "scale": 2.0}, stats.laplace),
    (ppl.Logistic, {"loc": -1.0, "scale": 2.0}, stats.logistic),
    (ppl.HalfNormal, {"scale": 2.5}, partial(stats.halfnorm, 0)),
    (ppl.HalfCauchy, {"scale": 2.5}, partial(stats.halfcauchy, 0)),
    (ppl.HalfStudentT, {"df": 4.0, "scale": 2.5}, lambda df, s: HalfT(a=0)(df, 0, s)),
    (ppl.LogNormal, {"mu": 0.5, "sigma": 0.7}, lambda m, s: stats.lognorm(s, 0, np.exp(m))),
    (ppl.Exponential, {"rate": 2.5}, lambda r: stats.expon(0, 1 / r)),
    (ppl.Exponential, {"scale": 2.5}, partial(stats.expon, 0)),
    (ppl.Gamma, {"shape": 0.6, "rate": 2.5}, lambda a, r: stats.gamma(a, 0, 1 / r)),
    (ppl.Gamma, {"shape": 30.0, "scale": 2.5}, lambda a, s: stats.gamma(a, 0, s)),
    (ppl.InverseGamma, {"shape": 3.0, "scale": 2.5}, lambda a, s: stats.invgamma(a, 0, s)),
    (ppl.Uniform, {"lower": -1.0, "upper": 2.5}, lambda a, b: stats.uniform(a, b - a)),
    (ppl.Beta, {"a": 0.7, "b": 3.0}, stats.beta),
    (Rayleigh, {"scale": 2.5}, partial(stats.rayleigh, 0)),
]
DISCRETE = [
    (ppl.Bernoulli, {"p": 0.3}, stats.bernoulli),
    (ppl.Bernoulli, {"logit": 0.8}, lambda x: stats.bernoulli(special.expit(x))),
    (partial(ppl.Binomial, 40), {"p": 0.3}, partial(stats.binom, 40)),
    (partial(ppl.Binomial, 40), {"logit": 0.8}, lambda x: stats.binom(40, special.expit(x))),
    (ppl.Poisson, {"mean": 6.5}, stats.poisson),
]
LEVELS = np.array([1e-9, 0.01, 0.2, 0.45, 0.8, 0.99, 1 - 1e-9])


def each(cases):
    ids = [f"{getattr(family, 'func', family).__name__}-{'-'.join(given)}" for family, given, _ in cases]
    return pytest.mark.parametrize(("family", "given", "oracle"), cases, ids=ids)


def log_density(frozen, x):
    with np.errstate(all="ignore"):
        return frozen.logpmf(x) if hasattr(frozen, "logpmf") and hasattr(frozen.dist, "pmf") else frozen.logpdf(x)


@each(CONTINUOUS + DISCRETE)
def test_log_density_in_the_bulk_in_the_tails_and_outside(family, given, oracle):
    frozen, dist = oracle(*given.values()), family(**given)
    x = np.r_[frozen.ppf(LEVELS), -1000, -1, -1e-30, 1e-30, 0.5, 1.5, 41, 1000]
    expected = log_density(frozen, x)
    assert isinstance(dist.log_density(x), np.ndarray)
    np.testing.assert_allclose(dist.log_density(x), expected, rtol=1e-11)
    np.testing.assert_equal(dist.log_density([-np.inf, np.inf, np.nan]), [-np.inf, -np.inf, np.nan])
    m = ppl.Model()
    m.prior("x", dist)
    np.testing.assert_allclose([m.log_density({"x": value}) for value in x], expected, rtol=1e-11)


@each(CONTINUOUS + DISCRETE)
def test_gradient_in_every_parameter(family, given, oracle):
    x = oracle(*given.values()).ppf(LEVELS[1:-1])
    m, point = ppl.Model(), dict(given)
    dist = family(**{name: m.prior(name, ppl.Flat()) for name in given})
    m.observe("y", dist, x)
    if not dist.support.whole:
        m.prior("x", dist)
        point["x"] = x[1]

    def expected(at):
        return log_density(oracle(*map(at.get, given)), np.r_[x, [at["x"]] if "x" in at else []]).sum()

    assert m.log_density(point) == pytest.approx(expected(point), rel=1e-11)
    for name, value in point.items():
        step = 1e-5 * abs(value)
        slope = (expected({**point, name: value + step}) - expected({**point, name: value - step})) / (2 * step)
        assert m.gradient(point)[name] == pytest.approx(slope, rel=1e-6, abs=1e-8), name
    for name in set(given) - {"mean", "loc", "mu", "logit", "lower"}:
        assert m.log_density({**point, name: -2.0}) == -np.inf, name


@each(CONTINUOUS + DISCRETE)
def test_draws_follow_the_distribution_function(family, given, oracle):
    frozen, dist = oracle(*given.values()), family(**given)
    draws, at = dist.sample(40_000, seed=1), frozen.ppf(np.linspace(0.01, 0.99, 50))
    # By the Dvoretzky-Kiefer-Wolfowitz inequality, a gap this wide has a chance below 1e-4.
    np.testing.assert_allclose((draws[:, None] <= at).mean(axis=0), frozen.cdf(at), atol=0.0112)
    assert draws.dtype.kind == ("i" if dist.support.whole else "f")
    np.testing.assert_array_equal(draws, dist.sample(40_000, seed=1))
    rows = family(**{name: [value] * 3 for name, value in given.items()})
    assert (dist.sample().shape, rows.sample().shape, rows.sample((2, 3)).shape) == ((), (3,), (2, 3))


def assert_uniform(levels):
    """The errors allow for an effective sample size of 1,000, at 4.5 standard errors."""
    for p in (0.05, 0.25, 0.5, 0.75, 0.95):
        np.testing.assert_allclose((levels <= p).mean(axis=(0, 1)), p, atol=4.5 * (p * (1 - p) / 1000) ** 0.5)


@each(CONTINUOUS)
def test_a_prior_alone_is_sampled(family, given, oracle):
    m = ppl.Model()
    m.prior("x", family(**given))
    fit = m.fit(2000, seed=1, method="nuts", check=False, cores=1)
    assert_uniform(oracle(*given.values()).cdf(fit["x"].values))


def test_bounds_that_are_arrays_open_ended_or_unknown():
    m, lower, upper = ppl.Model(), np.array([-3.0, 0.0, 10.0]), np.array([3.0, 1e-6, 1e6])
    a = m.prior("a", ppl.Uniform(lower, upper))
    m.prior("b", ppl.Uniform(a, a + m.prior("width", ppl.Gamma(3, rate=1))))
    low, high = np.array([-np.inf, 1.0, -np.inf, -1.0]), np.array([np.inf, np.inf, -1.0, 0.5])
    m.potential("cut", ppl.Normal(0, 1).log_density(m.prior("c", ppl.Flat(lower=low, upper=high))))
    fit = m.fit(seed=1, method="nuts", check=False, cores=1)
    assert_uniform((fit["a"].values - lower) / (upper - lower))
    assert_uniform((fit["b"].values - fit["a"].values) / fit["width"].values[..., None])
    assert_uniform(stats.gamma(3).cdf(fit["width"].values))
    assert_uniform(stats.truncnorm(low, high).cdf(fit["c"].values))


def student(df, x):
    with mpmath.workdps(400):
        df, x = mpmath.mpf(df), mpmath.mpf(x)
        scale = mpmath.loggamma((df + 1) / 2) - mpmath.loggamma(df / 2) - mpmath.log(df * mpmath.pi) / 2
        return float(scale - (df + 1) / 2 * mpmath.log1p(x * x / df))


@pytest.mark.parametrize(
    ("dist", "x", "expected"),
    [
        *((ppl.StudentT(df), x, student(df, x)) for df, x in [(1e-3, 2), (999, 2), (1e15, 2), (1e200, 2), (3, 1e100)]),
        (ppl.Cauchy(0, 1), 1e150, student(1, 1e150)),
        (ppl.Logistic(0, 1), -1e4, -1e4),
        (ppl.Normal(0, 1e-200), 0, stats.norm.logpdf(0, 0, 1e-200)),
        (ppl.Normal(0, precision=1e300), 0, stats.norm.logpdf(0, 0, 1e-150)),
        (ppl.HalfNormal(2), 0, stats.halfnorm.logpdf(0, 0, 2)),
        (ppl.Exponential(rate=2), 0, np.log(2)),
        (ppl.Uniform(1, 3), 3, -np.log(2)),
        (ppl.Beta(1, 1e6), 1e-20, np.log(1e6)),
        (ppl.Bernoulli(p=0), 0, 0),
        (ppl.Bernoulli(p=1), 0, -np.inf),
        (ppl.Bernoulli(logit=800), 0, -800),
        (ppl.Bernoulli(logit=np.inf), 1, 0),
        (ppl.Binomial(0, p=0.3), 0, 0),
        (ppl.Binomial(5, p=1), 5, 0),
        (ppl.Poisson(0), 0, 0),
        (ppl.Poisson(0), 1, -np.inf),
        (ppl.Flat(lower=1, upper=5), 2, 0),
        (ppl.Flat(lower=1), 0, -np.inf),
    ],
    ids=str,
)
def test_extremes(dist, x, expected):
    m = ppl.Model()
    m.prior("x", dist)
    assert [dist.log_density(x), m.log_density({"x": x})] == pytest.approx([expected] * 2, rel=1e-11, abs=1e-13)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ppl.Normal(0),
        lambda: ppl.Normal(0, 1, variance=1),
        lambda: ppl.Gamma(2),
        lambda: ppl.Normal(0, -1).sample(),
        lambda: ppl.Normal(0, -1).log_density(0),
        lambda: ppl.Normal([0, 0], 1).sample(3),
        lambda: ppl.Flat().sample(),
        lambda: ppl.Normal(ppl.Model().prior("a", ppl.Flat()), 1).sample(),
    ],
)
def test_what_a_distribution_cannot_do_names_the_family(call):
    with pytest.raises(ppl.ModelError, match=r"Normal|Gamma|Flat"):
        call()
