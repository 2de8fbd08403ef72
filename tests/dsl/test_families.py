"""Every family, in every spelling, against SciPy."""

from functools import partial
from types import SimpleNamespace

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


class Circular(stats.rv_continuous):
    """SciPy's von Mises distribution lies about its mean, and not from -pi to pi."""

    def _logpdf(self, x, m, kappa):
        return stats.vonmises.logpdf(x, kappa, m)

    def _cdf(self, x, m, kappa):
        return stats.vonmises.cdf(x, kappa, m) - stats.vonmises.cdf(-np.pi, kappa, m)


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
    (ppl.Gumbel, {"loc": -1.0, "scale": 2.0}, stats.gumbel_r),
    (ppl.SkewNormal, {"loc": -1.0, "scale": 2.0, "alpha": -3.0}, lambda m, s, a: stats.skewnorm(a, m, s)),
    (ppl.VonMises, {"loc": 2.0, "kappa": 1.5}, Circular(a=-np.pi, b=np.pi, shapes="m, kappa")),
    (ppl.Weibull, {"shape": 1.7, "scale": 2.5}, lambda k, s: stats.weibull_min(k, 0, s)),
    (ppl.Pareto, {"shape": 1.7, "scale": 2.5}, lambda k, s: stats.pareto(k, 0, s)),
    (ppl.LogUniform, {"lower": 0.1, "upper": 30.0}, stats.loguniform),
    (Rayleigh, {"scale": 2.5}, partial(stats.rayleigh, 0)),
]
DISCRETE = [
    (ppl.Bernoulli, {"p": 0.3}, stats.bernoulli),
    (ppl.Bernoulli, {"logit": 0.8}, lambda x: stats.bernoulli(special.expit(x))),
    (partial(ppl.Binomial, 40), {"p": 0.3}, partial(stats.binom, 40)),
    (partial(ppl.Binomial, 40), {"logit": 0.8}, lambda x: stats.binom(40, special.expit(x))),
    (ppl.Poisson, {"mean": 6.5}, stats.poisson),
    (ppl.NegativeBinomial, {"mean": 6.5, "dispersion": 1.7}, lambda m, r: stats.nbinom(r, r / (r + m))),
    (ppl.NegativeBinomial, {"mean": 6.5, "dispersion": 45.0}, lambda m, r: stats.nbinom(r, r / (r + m))),
    (partial(ppl.BetaBinomial, 40), {"a": 0.7, "b": 3.0}, partial(stats.betabinom, 40)),
    (ppl.Geometric, {"p": 0.3}, stats.geom),
    (partial(ppl.DiscreteUniform, -3, 11), {}, lambda: stats.randint(-3, 12)),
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
    for name in set(given) - {"mean", "loc", "mu", "logit", "lower", "alpha"}:
        assert m.log_density({**point, name: -2.0}) == -np.inf, name


@each(CONTINUOUS + DISCRETE)
def test_both_tails_inside_and_outside_the_support(family, given, oracle):
    frozen, dist = oracle(*given.values()), family(**given)
    x = np.r_[-np.inf, frozen.ppf(LEVELS[1:-1]), 1.5, np.inf]
    x = np.r_[x, [end for end in np.add(frozen.support(), [-1, 1]) if np.isfinite(end)]]
    np.testing.assert_allclose(np.exp(dist.log_cdf(x)), frozen.cdf(x), rtol=1e-9)
    np.testing.assert_allclose(np.exp(dist.log_survival(x)), frozen.sf(x), rtol=1e-9)
    assert np.isnan([dist.log_cdf(np.nan), dist.log_survival(np.nan)]).all()


@each(CONTINUOUS + DISCRETE)
def test_censored_rows_of_every_kind_with_their_gradient(family, given, oracle):
    a, b, c, d = oracle(*given.values()).ppf([0.1, 0.3, 0.6, 0.9])
    m, whole = ppl.Model(), family(**given).support.whole
    dist = family(**{name: m.prior(name, ppl.Flat()) for name in given})
    m.observe("y", dist, ppl.between([c, -np.inf, b, a, -np.inf], [np.inf, b, b, d, np.inf]))

    def expected(at):
        frozen = oracle(*at.values())
        inside = frozen.cdf(d) - frozen.cdf(a - whole)
        return np.log(frozen.sf(c - whole) * frozen.cdf(b) * inside) + log_density(frozen, b)

    assert m.log_density(given) == pytest.approx(expected(given), rel=1e-9)
    for name, value in given.items():
        step = 1e-5 * abs(value)
        slope = (expected({**given, name: value + step}) - expected({**given, name: value - step})) / (2 * step)
        assert m.gradient(given)[name] == pytest.approx(slope, rel=1e-6, abs=1e-8), name


@each(CONTINUOUS + DISCRETE)
def test_truncated_draws(family, given, oracle):
    frozen, dist = oracle(*given.values()), family(**given)
    lower, upper = frozen.ppf([0.3, 0.9])
    share = np.array([0.01, 0.43, 0.77, 0.99])
    start = frozen.cdf(lower - dist.support.whole)
    expected = frozen.ppf(start + share * (frozen.cdf(upper) - start))
    noise = SimpleNamespace(uniform=lambda: ppl.abs(share))
    # A family with no tails of its own is drawn from a table.
    tolerance = 1e-5 if family is Rayleigh else 1e-8
    np.testing.assert_allclose(ppl.Truncated(dist, lower, upper).draw(noise), expected, rtol=tolerance)


def normal_tail(z):
    return mpmath.ncdf(-z)


def upper_gamma(a, x):
    return mpmath.gammainc(a, x, regularized=True)


def lower_gamma(a, x):
    return mpmath.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


def skewed_tail(x, loc, scale, alpha):
    """Below loc, by Owen's integral."""
    z = (x - loc) / scale
    start, size = alpha, mpmath.exp(-z * z * (1 + max(alpha, 0) ** 2) / 2)
    cuts = [start, 0, 1 / abs(z), mpmath.inf] if alpha < 0 else [start, start + 1 / (z * z * alpha), mpmath.inf]
    return size * mpmath.quad(lambda t: mpmath.exp(-z * z * (1 + t * t) / 2) / size / (1 + t * t), cuts) / mpmath.pi


def circular_tail(x, loc, kappa):
    top = mpmath.exp(kappa * mpmath.cos(x - loc))
    inner = mpmath.quad(lambda t: mpmath.exp(kappa * mpmath.cos(t - loc)) / top, [x, x + 0.05, mpmath.pi])
    return top * inner / (2 * mpmath.pi * mpmath.besseli(0, kappa))


def beta_binomial_tail(x, a, b):
    return sum(mpmath.binomial(60, k) * mpmath.beta(a + k, b + 60 - k) for k in range(int(x) + 1, 61)) / mpmath.beta(
        a, b
    )


# The family, its parameters, a point, which tail of it is tiny, and that tail in mpmath.
FAR = [
    (ppl.Normal, {"mean": 1, "sd": 2}, 900, "above", lambda x, m, s: normal_tail((x - m) / s)),
    (ppl.Normal, {"mean": 1, "sd": 2}, -19, "below", lambda x, m, s: normal_tail((m - x) / s)),
    (ppl.StudentT, {"df": 4}, 1e100, "above", lambda x, n: lower_beta(n / 2, 0.5, n / (n + x * x)) / 2),
    (ppl.StudentT, {"df": 3000}, -50, "below", lambda x, n: lower_beta(n / 2, 0.5, n / (n + x * x)) / 2),
    (ppl.Cauchy, {"loc": 1, "scale": 2}, 1e20, "above", lambda x, m, s: mpmath.atan(s / (x - m)) / mpmath.pi),
    (ppl.Laplace, {"loc": 1, "scale": 2}, 5000, "above", lambda x, m, s: mpmath.exp((m - x) / s) / 2),
    (ppl.Logistic, {"loc": 1, "scale": 2}, -5000, "below", lambda x, m, s: 1 / (1 + mpmath.exp((m - x) / s))),
    (ppl.Gumbel, {"loc": 1, "scale": 2}, 5000, "above", lambda x, m, s: -mpmath.expm1(-mpmath.exp((m - x) / s))),
    (ppl.Gumbel, {"loc": 1, "scale": 2}, -7, "below", lambda x, m, s: mpmath.exp(-mpmath.exp((m - x) / s))),
    (ppl.SkewNormal, {"loc": 1, "scale": 2, "alpha": 5}, -30, "below", skewed_tail),
    (ppl.SkewNormal, {"loc": 1, "scale": 2, "alpha": -0.1}, -30, "below", skewed_tail),
    (ppl.VonMises, {"loc": 0.5, "kappa": 400}, 2, "above", circular_tail),
    (ppl.HalfNormal, {"scale": 2}, 1e-30, "below", lambda x, s: mpmath.erf(x / s / mpmath.sqrt(2))),
    (ppl.HalfNormal, {"scale": 2}, 100, "above", lambda x, s: 2 * normal_tail(x / s)),
    (ppl.HalfCauchy, {"scale": 2}, 1e-30, "below", lambda x, s: 2 * mpmath.atan(x / s) / mpmath.pi),
    (ppl.HalfStudentT, {"df": 3}, 1e-30, "below", lambda x, n: lower_beta(0.5, n / 2, x * x / (n + x * x))),
    (ppl.LogNormal, {"mu": 1, "sigma": 2}, 1e-80, "below", lambda x, m, s: normal_tail((m - mpmath.log(x)) / s)),
    (ppl.Exponential, {"rate": 2}, 1e-30, "below", lambda x, r: -mpmath.expm1(-r * x)),
    (ppl.Gamma, {"shape": 3, "rate": 2}, 1e5, "above", lambda x, a, r: upper_gamma(a, r * x)),
    (ppl.Gamma, {"shape": 0.01, "rate": 2}, 0.9, "above", lambda x, a, r: upper_gamma(a, r * x)),
    (ppl.Gamma, {"shape": 500, "rate": 2}, 1, "below", lambda x, a, r: lower_gamma(a, r * x)),
    (ppl.Gamma, {"shape": 20_000.5, "rate": 2}, 9990, "below", lambda x, a, r: lower_gamma(a, r * x)),
    (ppl.InverseGamma, {"shape": 3, "scale": 2}, 1e40, "above", lambda x, a, s: lower_gamma(a, s / x)),
    (ppl.Weibull, {"shape": 9, "scale": 2}, 1e-50, "below", lambda x, k, s: -mpmath.expm1(-((x / s) ** k))),
    (ppl.Pareto, {"shape": 9, "scale": 2}, 1e50, "above", lambda x, k, s: (s / x) ** k),
    (ppl.Beta, {"a": 30, "b": 2}, 1e-30, "below", lambda x, a, b: lower_beta(a, b, x)),
    (ppl.Beta, {"a": 0.3, "b": 900}, 0.9, "above", lambda x, a, b: lower_beta(b, a, 1 - x)),
    (ppl.Poisson, {"mean": 3}, 900, "above", lambda x, m: lower_gamma(x + 1, m)),
    (ppl.Poisson, {"mean": 3000}, 2, "below", lambda x, m: upper_gamma(x + 1, m)),
    (
        partial(ppl.Binomial, 900),
        {"logit": 40},
        3,
        "below",
        lambda x, t: lower_beta(900 - x, x + 1, 1 / (1 + mpmath.exp(t))),
    ),
    (
        ppl.NegativeBinomial,
        {"mean": 3, "dispersion": 2},
        5000,
        "above",
        lambda x, m, r: lower_beta(x + 1, r, m / (m + r)),
    ),
    (
        ppl.NegativeBinomial,
        {"mean": 3, "dispersion": 1e15},
        30,
        "above",
        lambda x, m, r: lower_beta(x + 1, r, m / (m + r)),
    ),
    (partial(ppl.BetaBinomial, 60), {"a": 2, "b": 900}, 55, "above", beta_binomial_tail),
    (ppl.Geometric, {"p": 1e-20}, 4, "below", lambda x, p: -mpmath.expm1(x * mpmath.log1p(-p))),
    (Rayleigh, {"scale": 2}, 100, "above", lambda x, s: mpmath.exp(-((x / s) ** 2) / 2)),
    (Rayleigh, {"scale": 2}, 1e-20, "below", lambda x, s: -mpmath.expm1(-((x / s) ** 2) / 2)),
]


@pytest.mark.parametrize(("family", "given", "x", "side", "tail"), FAR, ids=lambda x: getattr(x, "__name__", ""))
def test_far_tails_with_their_gradient(family, given, x, side, tail):
    def exact(**changed):
        return mpmath.log(tail(mpmath.mpf(x), *map(mpmath.mpf, {**given, **changed}.values())))

    m = ppl.Model()
    small, large = ("log_cdf", "log_survival")[:: 1 if side == "below" else -1]
    m.potential("tail", getattr(family(**{name: m.prior(name, ppl.Flat()) for name in given}), small)(x))
    with mpmath.workdps(35):
        expected = exact()
        values = [getattr(family(**given), small)(x), m.log_density(given)]
        assert values == pytest.approx([float(expected)] * 2, rel=1e-9)
        rest = float(mpmath.log1p(-mpmath.exp(expected)))
        assert getattr(family(**given), large)(x) == pytest.approx(rest, rel=1e-8, abs=1e-300)
        for name, value in given.items():
            up, down = (exact(**{name: value * (1 + mpmath.mpf(step))}) for step in (1e-9, -1e-9))
            assert m.gradient(given)[name] * value == pytest.approx(float((up - down) / 2e-9), rel=1e-7, abs=1e-10), (
                name
            )


@each(CONTINUOUS + DISCRETE)
def test_draws_follow_the_distribution_function(family, given, oracle):
    frozen, dist = oracle(*given.values()), family(**given)
    draws, at = dist.sample(40_000, seed=1), frozen.ppf(np.linspace(0.01, 0.99, 50))
    # By the Dvoretzky-Kiefer-Wolfowitz inequality, a gap this wide has a chance below 1e-4.
    np.testing.assert_allclose((draws[:, None] <= at).mean(axis=0), frozen.cdf(at), atol=0.0112)
    assert draws.dtype.kind == ("i" if dist.support.whole else "f")
    np.testing.assert_array_equal(draws, dist.sample(40_000, seed=1))
    rows = family(**{name: [value] * 3 for name, value in given.items()})
    assert (dist.sample().shape, rows.sample().shape, rows.sample((2, 3)).shape) == ((), (3,) if given else (), (2, 3))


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
        (ppl.NegativeBinomial(mean=0, dispersion=2), 0, 0),
        (ppl.NegativeBinomial(mean=5, dispersion=1e200), 7, stats.poisson.logpmf(7, 5)),
        (ppl.BetaBinomial(9, 1e15, 3e15), 2, stats.binom.logpmf(2, 9, 0.25)),
        (ppl.Geometric(1), 1, 0),
        (ppl.VonMises(0, 0), 1, -np.log(2 * np.pi)),
        *((ppl.VonMises(7, kappa), 0.7, stats.vonmises.logpdf(0.7, kappa, 7)) for kappa in (49, 51, 1e6)),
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
