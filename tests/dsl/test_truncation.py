"""Truncation, censoring, and families that users define."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy import integrate, special, stats

import ppl
from ppl.backend import build
from ppl.dsl.model import statements
from ppl.dsl.replace import with_data

INF = np.inf


def assert_mean(draws, mean, sd, effective=None):
    draws = np.ravel(draws)
    assert abs(draws.mean() - mean) < 4.5 * sd / np.sqrt(effective or draws.size)


def test_forty_deviations_out():
    assert ppl.Truncated(ppl.Normal(0, 1), lower=40, upper=41).log_density(40.5) == pytest.approx(-16.43549651945)
    assert_mean(ppl.Truncated(ppl.Normal(0, 1), lower=40).sample(4000, seed=1), 40.02496884721, 0.024953324)
    assert_mean(ppl.Truncated(ppl.Normal(0, 1), -41, -40).sample(4000, seed=1), -40.02496884721, 0.024953324)
    # So far out, the density is exponential with a rate of 1 - 2 / 800.
    assert_mean(ppl.Truncated(ppl.Gamma(3, rate=1), lower=800).sample(1000, seed=1), 801.0025, 1)
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("mu", ppl.Flat()), 1), ppl.between(45, INF))
    assert m.log_density({"mu": 5.0}) == pytest.approx(-804.6084420138)
    assert m.gradient({"mu": 5.0})["mu"] == pytest.approx(40.02496884721)


def test_bounds_that_differ_by_row_are_nested_or_are_very_close():
    lower, upper = np.array([-INF, 0, -INF, -1, 50]), np.array([INF, INF, 2, 3, 60])
    x, mean = np.array([0.5, 0.5, 0.5, 0.5, 51]), np.arange(2.0)[:, None]
    dist, frozen = ppl.Truncated(ppl.Normal(mean, 2), lower, upper), stats.truncnorm
    args = ((lower - mean) / 2, (upper - mean) / 2, mean, 2)
    nested = ppl.Truncated(ppl.Truncated(ppl.Normal(mean, 2), lower, upper + 1), lower - 1, upper)
    for each in (dist, nested):
        np.testing.assert_allclose(each.log_density(x), frozen.logpdf(x, *args), rtol=1e-11)
        np.testing.assert_allclose(each.log_cdf(x), frozen.logcdf(x, *args), rtol=1e-7)
        np.testing.assert_allclose(each.log_survival(x), frozen.logsf(x, *args), rtol=1e-9)
        error = each.sample((2000, 2, 5), seed=1).mean(axis=0) - frozen.mean(*args)
        assert (abs(error) < 4.5 * frozen.std(*args) / 2000**0.5).all()
    assert ppl.Truncated(ppl.Normal(0, 1e15), 0, 2).log_density(1) == pytest.approx(-np.log(2), rel=1e-12)
    assert dist.log_density(-5)[0].tolist()[1::2] == [-INF, -INF]


@pytest.mark.parametrize(("lower", "upper"), [(1, None), (2, 5), (1.5, 5.5), (None, 0), (4, 4), (-7, 3)])
def test_a_discrete_family_keeps_its_bounds(lower, upper):
    k = np.arange(60)
    chances = stats.poisson.pmf(k, 3) * (k >= (lower or 0)) * (k <= (INF if upper is None else upper))
    dist = ppl.Truncated(ppl.Poisson(3), lower, upper)
    np.testing.assert_allclose(np.exp(dist.log_density(k)), chances / chances.sum(), rtol=1e-11)
    assert (chances[dist.sample(200, seed=1)] > 0).all()


def test_unknown_bounds_have_gradients():
    m, y = ppl.Model(), np.array([1.0, 2.5])
    a, b = m.prior("a", ppl.Flat()), m.prior("b", ppl.Flat())
    m.observe("y", ppl.Truncated(ppl.Gamma(3, rate=1), a, b), y)
    frozen = stats.gamma(3)
    for low in (0.5, -1.0):
        mass = frozen.cdf(4) - frozen.cdf(low)
        assert m.log_density({"a": low, "b": 4}) == pytest.approx(frozen.logpdf(y).sum() - 2 * np.log(mass))
        expected = {"a": 2 * frozen.pdf(low) / mass, "b": -2 * frozen.pdf(4) / mass}
        assert m.gradient({"a": low, "b": 4}) == pytest.approx(expected)
    assert m.log_density({"a": 1.5, "b": 4}) == m.log_density({"a": 5, "b": 4}) == -INF


def test_a_students_t_has_its_slope_at_its_centre():
    m = ppl.Model()
    m.observe("y", ppl.StudentT(4, m.prior("loc", ppl.Flat())), ppl.between(0, None))
    assert m.gradient({"loc": 0.0})["loc"] == pytest.approx(2 * stats.t.pdf(0, 4))


def survival_frame(rows, seed):
    rng = np.random.default_rng(seed)
    entry, kind = rng.uniform(size=rows) * rng.integers(2, size=rows), rng.integers(4, size=rows)
    time = entry + rng.exponential(size=rows)
    lower, upper = np.where(kind == 1, -INF, time), np.choose(kind, [time, time, INF, time + 1])
    return pd.DataFrame({"x": rng.normal(size=rows), "entry": entry, "lower": lower, "upper": upper})


def test_truncated_and_censored_columns_are_replaced_by_new_data():
    m = ppl.Model()
    d = m.table(survival_frame(3, 0).assign(entry=0.0))
    dist = ppl.Gamma(m.prior("k", ppl.Flat()), scale=ppl.exp(m.prior("b", ppl.Flat()) * d["x"]))
    m.observe("t", ppl.Truncated(dist, lower=d["entry"]), ppl.between(d["lower"], d["upper"]))
    m.potential("again", dist.log_survival(d["entry"]))
    new = survival_frame(101, 1)
    frozen = stats.gamma(1.5, 0, np.exp(0.3 * new.x))
    mass = frozen.sf(np.maximum(new.lower, new.entry)) - frozen.sf(new.upper)
    expected = np.log(np.where(new.lower == new.upper, frozen.pdf(new.upper.clip(0, 99)), mass)).sum()
    replaced = with_data(pickle.loads(pickle.dumps(m)), new)
    assert replaced.log_density({"k": 1.5, "b": 0.3}) == pytest.approx(expected, rel=1e-11)


def test_a_row_with_a_missing_bound_is_refused_skipped_or_imputed():
    def model(**options):
        m = ppl.Model()
        bounds = ppl.between([1.0, 9.0, np.nan, 2.0], [1.0, np.nan, 0.0, INF])
        m.observe("y", ppl.Normal(m.prior("mu", ppl.Flat()), 1), bounds, **options)
        return m

    with pytest.raises(ppl.ModelError, match=r"'y'.*NaN.*row [12]"):
        model()
    expected = stats.norm.logpdf(1) + stats.norm.logsf(2)
    assert model(missing="skip").log_density({"mu": 0}) == pytest.approx(expected)
    imputed = model(missing="impute").log_density({"mu": 0, "y_missing": [0, 0]})
    assert imputed == pytest.approx(expected + 2 * stats.norm.logpdf(0))


@pytest.mark.parametrize(
    ("dist", "value", "message"),
    [
        (ppl.Truncated(ppl.Normal(0, 1), [0, 2], 1), [0.5, 0.5], "upper of Truncated must be above 2.*row 1"),
        (ppl.Truncated(ppl.Normal(0, 1), 0), [1, -1], "at least 0.*row 1"),
        (ppl.Truncated(ppl.Normal(0, 1), INF), 1, "lower of Truncated"),
        (ppl.Truncated(ppl.Beta(1, 1), 2), 1, "lower of Truncated must be below 1"),
        (ppl.Truncated(ppl.Gamma(1, rate=1), upper=0), 1, "upper of Truncated must be above 0"),
        (ppl.Truncated(ppl.LogNormal(0, 1), upper=2), [1, 0], "above 0.*row 1"),
        (ppl.Truncated(ppl.Poisson(1), 1.2, 1.8), 1, "upper of Truncated must be at least 2"),
        (ppl.Truncated(ppl.Poisson(0), 1), 1, "between the bounds"),
        (ppl.Normal(0, 1), ppl.between([0, 3], [1, 2]), "upper bound.*at least 3.*row 1"),
        (ppl.Normal(0, 1), ppl.between([0, INF], INF), "infinite.*row 1"),
        (ppl.Gamma(1, rate=1), ppl.between(-1, [1, 0]), "above 0.*row 1"),
        (ppl.Gamma(1, rate=1), ppl.between([1, 0], [1, 0]), "above 0.*row 1"),
        (ppl.Poisson(1), ppl.between([1, 1.5], [1, 1.5]), "whole number.*row 1"),
        (ppl.Poisson(1), ppl.between([1, 1.2], [2, 1.8]), "whole number.*row 1"),
        (ppl.Flat(), ppl.between(0, 1), "normalised"),
        (ppl.Geometric([0.5, 0]), [1, 1], "above 0.*row 1"),
    ],
)
def test_what_is_impossible_is_named_with_its_row(dist, value, message):
    with pytest.raises(ppl.ModelError, match=f"'y'.*{message}"):
        ppl.Model().observe("y", dist, value)


def test_the_formula_shows_the_tails():
    m = ppl.Model()
    k = m.prior("k", ppl.Flat(lower=0))
    m.observe("y", ppl.Truncated(ppl.Gamma(k, rate=1), upper=9), ppl.between([1, 2], [1, INF]))
    m.observe("z", ppl.NegativeBinomial(mean=k, dispersion=3), 2)
    value = m.symbolic().doit().subs(sympy.Symbol("k", real=True), 2.5)
    assert float(value) == pytest.approx(m.log_density({"k": 2.5}))


def written(density, support=None):
    """A user's family of two parameters, with nothing but a formula and a support."""

    class Family(ppl.Distribution):
        def formula(self, x):
            return density(x, self["a"], self["b"])

    Family.support = support or ppl.Support()
    return Family


def normal(x, a, b):
    return -0.5 * ((x - a) / b) ** 2 - ppl.log(b * np.sqrt(2 * np.pi))


def gamma(x, a, b):
    return (a - 1) * ppl.log(x / b) - x / b - ppl.gammaln(a) - ppl.log(b)


def poisson(x, a, _):
    return x * ppl.log(a) - a - ppl.gammaln(x + 1)


POSITIVE, COUNT = ppl.Support(0.0, open=True), ppl.Support(0.0, whole=True)


@pytest.mark.parametrize(
    ("family", "a", "b", "frozen", "tolerance"),
    [
        (written(normal), 1e4, 0.5, stats.norm(1e4, 0.5), 1e-7),
        (written(normal), 0, 1e-40, stats.norm(0, 1e-40), 1e-8),
        (written(gamma, POSITIVE), 0.2, 1e30, stats.gamma(0.2, 0, 1e30), 1e-8),
        (written(lambda x, a, b: -ppl.log1p((x - a) ** 2) - np.log(np.pi)), 3, 1, stats.cauchy(3), 1e-7),
        (written(lambda x, a, b: -abs(x - a) / b - ppl.log(2 * b)), 3, 2, stats.laplace(3, 2), 1e-8),
        (written(lambda x, a, b: ppl.where((x > a) & (x < b), -ppl.log(b - a), -INF)), 3, 5, stats.uniform(3, 2), 1e-8),
        (written(lambda x, a, b: -abs(ppl.log(x)) - ppl.log(2 * x), POSITIVE), 0, 0, stats.loglaplace(1), 1e-4),
        (written(poisson, COUNT), 4, 0, stats.poisson(4), 1e-10),
        (written(poisson, COUNT), 260, 0, stats.poisson(260), 1e-5),
        (written(poisson, COUNT), 50_000, 0, stats.poisson(50_000), 1e-7),
        (written(lambda x, a, b: -a * ppl.log(x + 1) - b, COUNT), 2, np.log(special.zeta(2)), stats.zipf(2, -1), 1e-8),
    ],
)
def test_a_formula_alone_is_integrated_wherever_its_mass_lies(family, a, b, frozen, tolerance):
    x, dist = frozen.ppf([1e-6, 0.1, 0.7, 0.999]), family(a=a, b=b)
    np.testing.assert_allclose(np.exp(dist.log_cdf(x)), frozen.cdf(x), rtol=tolerance)
    np.testing.assert_allclose(np.exp(dist.log_survival(x)), frozen.sf(x), rtol=tolerance)
    mass = frozen.cdf(x[3]) - frozen.cdf(x[0] - dist.support.whole)
    assert np.exp(float(dist.log_mass(x[0], x[3]))) == pytest.approx(mass, rel=tolerance)


def test_a_users_own_tail_is_used_and_an_inherited_one_is_not():
    class Lomax(ppl.Distribution):
        support = ppl.Support(0.0)

        def formula(self, x):
            return ppl.log(self["shape"]) - (self["shape"] + 1) * ppl.log1p(x)

        def log_survival_formula(self, x):
            return -self["shape"] * ppl.log1p(x)

    class Wider(ppl.Normal):
        def formula(self, x):
            return super().formula(x / 2) - np.log(2)

    assert Wider(0, 1).log_cdf(-3) == pytest.approx(stats.norm.logcdf(-1.5))
    assert Lomax(shape=2).log_cdf(1e-30) == pytest.approx(np.log(2e-30), rel=1e-14)
    m = ppl.Model()
    dist = ppl.Truncated(Lomax(shape=m.prior("a", ppl.Gamma(2, rate=1))), lower=0.5)
    m.observe("y", dist, ppl.between([1, 2, 3], [1, 2, INF]))
    rate = 1 + np.log(2 * 3 * 4 / 1.5**3)
    assert m.plan().steps[0].conditional == "Gamma"
    assert_mean(m.fit(seed=1, cores=1)["a"], 4 / rate, 2 / rate)


def test_truncated_priors_are_drawn_in_compiled_code():
    m = ppl.Model()
    m.prior("gamma", ppl.Truncated(ppl.Gamma(3, rate=1), 2, 5))
    m.prior("own", ppl.Truncated(written(normal)(a=0, b=1), lower=1))
    m.prior("count", ppl.Truncated(ppl.Poisson(0.5), lower=1))
    m.prior("angle", ppl.VonMises(0, 1e8))
    fit = m.fit(250, seed=1, cores=1)
    mean = integrate.quad(lambda x: x * stats.gamma.pdf(x, 3), 2, 5)[0] / np.diff(stats.gamma.cdf([2, 5], 3))[0]
    assert_mean(fit["gamma"], mean, 0.85)
    assert_mean(fit["own"], stats.truncnorm.mean(1, INF), 0.45)
    assert_mean(fit["count"], 0.5 / -np.expm1(-0.5), 0.54)
    assert_mean(fit["angle"] ** 2, 1e-8, 1.42e-8)


def test_exact_rows_are_compressed_beside_censored_ones():
    def operations(rows):
        m, y = ppl.Model(), np.sin(np.arange(rows))
        mean = m.prior("a", ppl.Flat()) + np.cos(np.outer(np.arange(rows), [1, 2])) @ m.prior("b", ppl.Flat(), shape=2)
        m.observe("y", ppl.Normal(mean, 1), ppl.between(y, np.where(np.arange(rows) % (rows // 5), y, INF)))
        compiler = build.Compiler(statements(m))
        return build.gradient_program(compiler.layout, compiler.addends()).operations

    assert operations(10_000) == operations(100)


def test_an_angle_whose_peak_lies_at_pi():
    m = ppl.Model()
    m.observe("y", ppl.VonMises(m.prior("x", ppl.VonMises(np.pi, 20)), 30), -3.1)
    turns = np.angle(np.exp(1j * m.fit(seed=1, cores=1)["x"].values) / (30 * np.exp(-3.1j) - 20))
    assert_mean(turns, 0, 50**-0.5, 1500)


def test_a_corner_that_moves_has_a_gradient():
    m = ppl.Model()
    laplace = written(lambda x, a, b: -abs(x - a) / b - ppl.log(2 * b))(a=m.prior("a", ppl.Flat()), b=[1, 2])
    m.observe("y", laplace, ppl.between([0, 4], INF))
    expected = stats.laplace.pdf(0, 1) / stats.laplace.sf(0, 1) + 1 / 2
    assert m.gradient({"a": 1.0})["a"] == pytest.approx(expected, rel=1e-7)
    draws = ppl.Truncated(written(normal)(a=[0, 9], b=1), lower=[[0], [9]]).sample((2000, 2, 2), seed=1)
    exact = stats.truncnorm([[0, -9], [9, 0]], INF, [0, 9])
    assert (abs(draws.mean(axis=0) - exact.mean()) < 4.5 * exact.std() / 2000**0.5).all()
