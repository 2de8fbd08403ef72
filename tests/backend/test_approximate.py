"""Laplace, ADVI and Pathfinder against closed forms and quadrature, and the Pareto fit against arviz-stats."""

import math

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import integrate, optimize, special, stats

import ppl
from ppl.backend.approximate import pareto
from ppl.backend.approximate.gaussians import matched_noise
from ppl.backend.approximate.lbfgs import Memory

MEAN_FIELD, FULL_RANK = ppl.ADVI(full_rank=False), ppl.ADVI(full_rank=True)
each_method = pytest.mark.parametrize("method", ["laplace", "advi", "pathfinder"])
with_and_without_gradient = pytest.mark.parametrize("smooth", [True, False], ids=["grad", "no-grad"])


def fitted(m, method, draws=1000, seed=1):
    return m.fit(draws, method=method, seed=seed, check=False)


def black_box(f, grad, init, method, smooth=True):
    return ppl.sample(f, init, grad=grad if smooth else None, method=method, seed=1, check=False)


def flat(fit, name="x"):
    x = fit[name].values
    return x.reshape(x.shape[0] * x.shape[1], -1)


def assert_moments(x, mean, sd):
    """Within 4.5 standard errors of independent normal draws, or 5.5 for the worst of very many elements."""
    limit = (4.5 if x.shape[1] < 100 else 5.5) / math.sqrt(len(x))
    assert np.abs((x.mean(axis=0) - mean) / sd).max() < limit
    assert np.abs(x.std(axis=0) / sd - 1).max() < limit / math.sqrt(2)


def gamma(shape=3):
    m = ppl.Model()
    m.prior("x", ppl.Gamma(shape, rate=2))
    return m


def schools():
    m = ppl.Model()
    theta = m.prior("theta", ppl.Normal(0, m.prior("tau", ppl.HalfCauchy(5))), shape=8)
    m.observe("y", ppl.Normal(theta, SCHOOL_ERRORS), SCHOOL_EFFECTS)
    return m


SCHOOL_EFFECTS, SCHOOL_ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@pytest.fixture(scope="module")
def cubic():
    """A cubic in calendar years, whose Gaussian posterior has a condition number past 1e30."""
    x = np.vander(np.arange(1950.0, 2020), 4)
    y = np.random.default_rng(0).normal(size=len(x))
    m = ppl.Model()
    m.observe("y", ppl.Normal(x @ m.prior("x", ppl.Flat(), shape=4), 1), y)
    return m, x, y, np.linalg.pinv(x / x.max(axis=0)) / x.max(axis=0)[:, None]


@each_method
def test_an_unscaled_collinear_regression_is_exact(cubic, method):
    m, x, y, inverse = cubic
    fit = fitted(m, method)
    assert_moments(flat(fit), inverse @ y, np.linalg.norm(inverse, axis=1))
    assert_moments(flat(fit) @ x.T, x @ inverse @ y, np.sqrt(np.diag(x @ inverse)))
    assert abs(fit.pareto_k) < 0.1
    (sentence,) = fit.warnings
    assert "approximation" in sentence and method in sentence.lower() and "Pareto k = 0.0" in sentence


def test_mean_field_has_the_conditional_variances_and_says_that_it_is_poor(cubic):
    m, x, y, inverse = cubic
    fit = fitted(m, MEAN_FIELD)
    assert flat(fit).std(axis=0) == pytest.approx(1 / np.linalg.norm(x, axis=0), rel=0.05)
    assert np.abs((flat(fit).mean(axis=0) - inverse @ y) / np.linalg.norm(inverse, axis=1)).max() < 0.01
    assert fit.pareto_k > 0.7
    assert "mean-field" in fit.warnings[0] and "full_rank=True" in fit.warnings[0]


@each_method
@with_and_without_gradient
def test_a_black_box_in_wild_units_and_its_normalising_constant(method, smooth):
    sd, centre = np.array([1e-7, 1, 1e7]), np.array([1e-5, 1e4, -3e8])
    precision = np.linalg.inv([[1, 0.999, 0], [0.999, 1, 0], [0, 0, 1]])
    fit = black_box(
        lambda x: -0.5 * ((x - centre) / sd) @ precision @ ((x - centre) / sd),
        lambda x: -precision @ ((x - centre) / sd) / sd,
        np.zeros(3),
        method,
        smooth,
    )
    assert_moments(flat(fit), centre, sd)
    assert fit.evidence().log == pytest.approx(1.5 * math.log(2 * math.pi) + 0.5 * math.log(1 - 0.999**2), abs=1e-3)


def test_laplace_has_the_mode_and_curvature_of_the_free_scale():
    assert_moments(np.log(flat(fitted(gamma(), "laplace", 10_000))), math.log(3 / 2), 3**-0.5)


@pytest.mark.parametrize("method", [MEAN_FIELD, FULL_RANK])
def test_advi_finds_the_nearest_lognormal_to_a_gamma(method):
    assert_moments(np.log(flat(fitted(gamma(), method, 10_000))), math.log(3 / 2) - 1 / 6, 3**-0.5)


def test_advi_without_a_gradient_finds_it_too():
    fit = black_box(lambda x: 3 * x[0] - 2 * np.exp(x[0]), None, [0.0], "advi")
    assert_moments(flat(fit), math.log(3 / 2) - 1 / 6, 3**-0.5)


@pytest.mark.parametrize(("method", "size"), [(MEAN_FIELD, 1500), (FULL_RANK, 60)])
def test_the_fixed_sample_does_not_bias_advi_in_many_dimensions(method, size):
    m = ppl.Model()
    m.prior("x", ppl.Gamma(3, rate=2), shape=size)
    logs = np.log(flat(fitted(m, method, 250)))
    assert logs.mean() == pytest.approx(math.log(3 / 2) - 1 / 6, abs=0.01)
    assert logs.std(axis=0).mean() == pytest.approx(3**-0.5, rel=0.01)


def test_pathfinder_corrects_skew_by_resampling():
    x = flat(fitted(gamma(10), "pathfinder"))
    assert_moments(np.log(x), special.digamma(10) - math.log(2), math.sqrt(special.polygamma(1, 10)))


def test_a_simplex_and_an_interval():
    m, counts = ppl.Model(), np.array([30, 100, 60])
    m.observe("y", ppl.Multinomial(190, p=m.prior("p", ppl.Dirichlet(np.ones(3)))), counts)
    m.observe("z", ppl.Binomial(100, p=m.prior("q", ppl.Beta(1, 1))), 30)
    fit, exact = fitted(m, "pathfinder"), stats.dirichlet(counts + 1)
    assert_moments(flat(fit, "p"), exact.mean(), np.sqrt(exact.var()))
    assert_moments(flat(fit, "q"), stats.beta(31, 71).mean(), stats.beta(31, 71).std())
    evidence = fit.evidence()
    assert abs(evidence.log + math.log(101 * math.comb(192, 2))) < 4.5 * evidence.error < 0.05


@pytest.mark.parametrize(("method", "size"), [("laplace", 600), ("advi", 3000), ("pathfinder", 3000)])
def test_many_unknowns_of_many_scales(method, size):
    m, sd = ppl.Model(), np.exp(4 * np.random.default_rng(0).normal(size=size))
    m.prior("x", ppl.Normal(5 * sd, sd))
    fit = fitted(m, method, 250)
    assert_moments(flat(fit), 5 * sd, sd)
    assert fit.pareto_k < 0.5


@each_method
@pytest.mark.parametrize(("size", "smooth"), [(2, True), (2, False), (40, True)])
def test_no_draw_lies_past_a_wall(method, size, smooth):
    fit = black_box(lambda x: -0.5 * x @ x if x[0] > -1 else math.nan, lambda x: -x, np.ones(size), method, smooth)
    exact, evidence = stats.truncnorm(-1, math.inf), fit.evidence()
    assert flat(fit)[:, 0].min() > -1
    assert_moments(flat(fit)[:, :1], exact.mean(), exact.std())
    assert abs(evidence.log - size / 2 * math.log(2 * math.pi) - stats.norm.logcdf(1)) < 4.5 * evidence.error


@with_and_without_gradient
def test_a_mode_on_a_wall(smooth):
    half = (lambda x: -0.5 * (x[0] + 0.5) ** 2 if x[0] > 0 else -math.inf, lambda x: -x - 0.5, [1.0])
    with pytest.raises(ppl.SamplingError, match=r"edge .* 'x'"):
        black_box(*half, "laplace", smooth)
    exact = stats.truncnorm(0.5, math.inf, loc=-0.5)
    assert_moments(flat(black_box(*half, "advi", smooth)), exact.mean(), exact.std())


@pytest.mark.parametrize("seed", range(4))
def test_a_centred_hierarchy_has_no_mode_but_a_nearest_gaussian(seed):
    m = schools()
    with pytest.raises(ppl.SamplingError, match=r"'tau'.*centred hierarchy"):
        fitted(m, "laplace", seed=seed)

    def loss(parameters):
        # Given log tau ~ N(mean, sd), each effect's best Gaussian is conjugate, with the prior precision E[1 / tau^2].
        mean, sd = parameters[0], math.exp(parameters[1])
        precision, (nodes, weights) = math.exp(2 * sd**2 - 2 * mean), special.roots_hermitenorm(40)
        effects = stats.norm(0, np.sqrt(1 / precision + SCHOOL_ERRORS**2)).logpdf(SCHOOL_EFFECTS).sum() - 8 * sd**2
        return -(effects + mean + math.log(sd) - weights @ np.log(25 + np.exp(2 * (mean + sd * nodes))) / weights.sum())

    mean, log_sd = optimize.minimize(loss, [1.0, -1.0]).x
    fit = fitted(m, MEAN_FIELD, seed=seed)
    assert_moments(np.log(flat(fit, "tau")), mean, math.exp(log_sd))
    assert not any("ADVI did not converge" in sentence for sentence in fit.warnings)


def test_what_is_not_named_is_integrated_out():
    m = ppl.Model()
    x = m.prior("x", ppl.Normal(0, m.prior("tau", ppl.HalfNormal(5))), shape=40)
    y = 3 * np.random.default_rng(0).normal(size=40)
    m.observe("y", ppl.Normal(x, 1), y)
    tau = np.linspace(1e-3, 10, 2000)
    density = stats.halfnorm(scale=5).pdf(tau) * stats.norm(0, np.sqrt(1 + tau**2)).pdf(y[:, None]).prod(axis=0)
    total, shrinkage = integrate.trapezoid(density, tau), tau**2 / (1 + tau**2)
    first, second = (integrate.trapezoid(density * shrinkage**k, tau) / total for k in (1, 2))
    fit = fitted(m, {"tau": "pathfinder"})
    assert_moments(flat(fit), first * y, np.sqrt(first + (second - first**2) * y**2))
    assert abs(fit.evidence().log - math.log(total)) < 4.5 * fit.evidence().error


@each_method
def test_a_flat_direction_is_named(method):
    m = ppl.Model()
    a, b, c = m.prior("a", ppl.Flat()), m.prior("b", ppl.Flat()), m.prior("c", ppl.Normal(0, 1))
    m.observe("y", ppl.Normal(a + 3.7 * b + c * np.arange(4), m.prior("s", ppl.HalfNormal(1))), [0.3, -1, 2, 0.5])
    with pytest.raises(ppl.SamplingError, match=r"in 'a', 'b', so .* improper"):
        fitted(m, method)


@each_method
def test_two_modes_are_reported_and_pathfinder_weighs_them(method):
    def density(x):
        return np.logaddexp(-8 * (x[0] - 2) ** 2 + math.log(3), -8 * (x[0] + 2) ** 2)

    fit = black_box(density, None, [[-1.0], [1.0], [-3.0], [3.0]], method)
    assert "different modes of 'x'" in fit.warnings[1]
    assert (flat(fit) > 0).mean() == pytest.approx(0.75 if method == "pathfinder" else 1, abs=0.03)


def test_a_kink_misleads_laplace_but_not_advi():
    kinked = (lambda x: -np.abs(x).sum(), lambda x: -np.sign(x), [1.0, 2.0])
    assert "kink" in black_box(*kinked, "laplace").warnings[1]
    assert_moments(flat(black_box(*kinked, "advi")), 0, math.sqrt(math.pi / 2))


def test_advi_says_when_it_has_not_converged():
    fit = black_box(lambda x: -x[0] if x[0] > 0 else -math.inf, None, [1.0], "advi")
    assert "ADVI did not converge in 'x'" in fit.warnings[1]


def test_a_fit_that_is_far_too_wide_is_not_called_fair():
    fit = black_box(lambda x: -0.5 * x @ x - 1e4 * (x @ x) ** 2, None, [0.1], "laplace")
    assert "far off" in fit.warnings[0]


@each_method
def test_seeds_reproduce_whatever_the_cores(method):
    m = gamma()
    one, two = (m.fit(7, chains=3, seed=5, method=method, cores=cores, check=False) for cores in (1, 2))
    assert one["x"].shape == (3, 7) and one.pareto_k == two.pareto_k
    assert (one["x"] == two["x"]).all() and (
        one["x"] != m.fit(7, chains=3, seed=6, method=method, check=False)["x"]
    ).all()


@each_method
def test_faults_of_a_black_box_reach_the_caller(method):
    with pytest.raises(ppl.ModelError, match="disagrees"):
        black_box(lambda x: -0.5 * x @ x, lambda x: -2 * x, np.zeros(2), method)
    with pytest.raises(Exception, match="table ends"):
        black_box(lambda x: -0.5 * x @ x if x[0] < 2 else {}["table ends"], None, [0.0], method)


@pytest.mark.parametrize(("method", "limit"), [("laplace", "5,000"), (FULL_RANK, "500")])
def test_dense_methods_refuse_large_models(method, limit):
    m = ppl.Model()
    m.prior("x", ppl.Normal(0, 1), shape=5001)
    with pytest.raises(ppl.SamplingError, match=f"at most {limit} values"):
        fitted(m, method, 10)


@pytest.mark.parametrize("k", [0.3, 0.6, 1.2])
def test_smoothing_agrees_with_arviz(k):
    logs = k * np.random.default_rng(0).exponential(size=4000)
    expected, expected_k = array_stats.psislw(-logs)
    found, found_k = pareto.smoothed(logs)
    assert found_k == pytest.approx(float(expected_k), abs=1e-6)
    assert special.log_softmax(found) == pytest.approx(expected, abs=1e-6)


def test_pareto_k_at_the_extremes():
    noise = np.random.default_rng(0).standard_cauchy(4000)
    assert pareto.smoothed(np.full(4000, -3.0))[1] == 0
    assert 0 <= pareto.smoothed(1e-13 * noise)[1] < 1e-6
    assert pareto.smoothed(np.where(noise > 0, 2.0, -np.inf))[1] == 0
    with np.errstate(all="ignore"):
        assert pareto.smoothed(1e3 * noise)[1] > 1


@pytest.mark.parametrize("size", [3, 60])
def test_the_compact_memory_is_the_bfgs_recursion(size):
    rng, memory = np.random.default_rng(0), Memory.blank(np.ones(size))
    hessian = np.cov(rng.normal(size=(size, 2 * size)))
    for step in rng.normal(size=(12, size)):
        memory = memory.after(step, hessian @ step)
    expected = np.diag(memory.diagonal)
    for step, fall in zip(memory.steps, memory.falls, strict=True):
        left = np.eye(size) - np.outer(step, fall) / (step @ fall)
        expected = left @ expected @ left.T + np.outer(step, step) / (step @ fall)
    gaussian, noise = memory.gaussian(np.ones(size)), rng.normal(size=(5, size))
    exact = stats.multivariate_normal(np.ones(size), expected)
    assert memory.times(noise[0]) == pytest.approx(expected @ noise[0])
    assert gaussian.log_density(noise) == pytest.approx(exact.logpdf(gaussian.at(noise)))
    assert gaussian.standardise(gaussian.at(noise)) == pytest.approx(noise)
    assert gaussian.conditional_sd() == pytest.approx(np.diag(np.linalg.inv(expected)) ** -0.5)


@pytest.mark.parametrize("size", [5, 100])
def test_the_fixed_sample_has_exact_moments(size):
    noise = matched_noise(16, size, np.random.default_rng(0))
    moments = noise.T @ noise / 32
    assert noise.mean(axis=0) == pytest.approx(0) and np.diag(moments) == pytest.approx(1)
    assert size > 16 or moments == pytest.approx(np.eye(size))
