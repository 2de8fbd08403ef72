"""Default fits of posteriors that are hard to reach, scale or cross, against closed forms and quadrature."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import ppl

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")


def assert_moments(draws, mean, sd):
    z = (np.asarray(draws) - mean) / sd
    for values, expected in ((z, 0), (z**2, 1)):
        error = array_stats.mcse(values, method="mean")
        assert error < 0.1
        assert abs(values.mean() - expected) < 4.5 * error


def moments(grid, log_density):
    weights = special.softmax(log_density)
    mean = weights @ grid
    return mean, np.sqrt(weights @ (grid - mean) ** 2)


def gaussian(scales, stretches=()):
    """Mean 3, with these scales, and stretched along some directions. Returns the model and each element's sd."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(scales), len(stretches)))
    directions, stretches = np.linalg.qr(signs)[0], np.array(stretches)
    m = ppl.Model()
    x = (m.prior("x", ppl.Flat(), shape=len(scales)) - 3) / scales
    m.potential("energy", -0.5 * (x + directions @ ((1 / stretches - 1) * (x @ directions))) ** 2)
    return m, scales * np.sqrt(1 + directions**2 @ (stretches**2 - 1))


@pytest.mark.parametrize(
    ("scales", "stretches", "metric"),
    [
        (np.logspace(-6, 6, 40), [], "diagonal"),
        (np.ones(6), [1e3, 30, 1e-2, 1e-3], "dense"),
        (np.logspace(-1, 1, 300), [40], "low-rank"),
    ],
)
def test_the_metric_suits_the_posterior(scales, stretches, metric):
    m, sds = gaussian(scales, stretches)
    fit = m.fit(seed=1, method="nuts")
    assert fit.kernels[0].metric == metric
    assert fit.to_datatree().sample_stats["n_steps"].mean() < 20
    for k in (0, -1):
        assert_moments(fit["x"][..., k], 3.0, sds[k])


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize(("centre", "spread"), [(1e9, 1.0), (0.0, 1e-8), (-3e5, 1e6)])
def test_data_far_from_the_start_and_at_any_scale(centre, spread, method):
    y = centre + spread * np.random.default_rng(1).normal(size=40)
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("mu", ppl.Flat()), ppl.exp(m.prior("log_sd", ppl.Flat()))), y)
    assert_moments(m.fit(seed=1, method=method)["mu"], y.mean(), y.std(ddof=1) / 40**0.5 * (39 / 37) ** 0.5)


def test_raw_years_under_a_log_link():
    years = np.arange(1950, 2020)
    counts = np.random.default_rng(1).poisson(np.exp(3 + 0.02 * (years - 1950)))
    m = ppl.Model()
    m.observe("y", ppl.Poisson(ppl.exp(m.prior("a", ppl.Flat()) + m.prior("b", ppl.Flat()) * years)), counts)
    grid = np.linspace(0.01, 0.03, 4001)
    log_density = grid * (counts @ years) - counts.sum() * special.logsumexp(np.outer(grid, years), axis=1)
    assert_moments(m.fit(seed=1)["b"], *moments(grid, log_density))


def test_chains_leave_a_local_mode_of_negligible_mass():
    m = ppl.Model()
    x = m.prior("x", ppl.Flat())
    m.potential("modes", np.logaddexp(-50 * (x - 1) ** 2, -50 * (x + 1) ** 2 - 25))
    assert_moments(m.fit(seed=1, init=[{"x": -1}, {"x": 1}, {"x": -1}, {"x": 1}])["x"], 1, 0.1)


def test_chains_in_modes_that_matter_stay_and_are_reported():
    m = ppl.Model()
    x = m.prior("x", ppl.Flat())
    # The second mode is 1,000 times as wide and as much lower, so it holds half the mass.
    m.potential("modes", np.logaddexp(-0.5 * (x / 1e-3) ** 2, -0.5 * (x - 50) ** 2 - np.log(1e3)))
    with pytest.warns(ppl.ConvergenceWarning) as caught:
        m.fit(seed=1, init=[{"x": 0}, {"x": 50}, {"x": 0}, {"x": 50}])
    assert any("R-hat" in str(each.message) for each in caught)


@pytest.mark.parametrize("trials", [2, 30, 30_000])
def test_centred_logistic_effects_have_no_funnel(trials):
    rng = np.random.default_rng(1)
    successes = rng.binomial(trials, special.expit(rng.normal(0, 0.3, 12)))
    m = ppl.Model()
    effect = m.prior("effect", ppl.Normal(0, m.prior("tau", ppl.HalfNormal(1))), shape=12)
    m.observe("y", ppl.Binomial(trials, logit=effect), successes)
    taus, u = np.linspace(0.004, 4, 1000), np.linspace(-12, 12, 24001)
    likelihoods = stats.binom.pmf(successes[:, None], trials, special.expit(u))
    log_density = np.log(likelihoods @ stats.norm.pdf(u[:, None], 0, taus) + 1e-300).sum(axis=0) - taus**2 / 2
    assert_moments(m.fit(seed=1)["tau"], *moments(taus, log_density))


@pytest.mark.parametrize("prior", [ppl.HalfNormal(1), ppl.Uniform(0, 5), ppl.LogNormal(-2, 0.5)])
def test_a_level_for_each_row_beside_an_intercept(prior):
    counts = np.random.default_rng(1).poisson(200, 25)
    m = ppl.Model()
    effect = m.prior("effect", ppl.Normal(0, m.prior("tau", prior)), shape=25)
    m.observe("y", ppl.Poisson(ppl.exp(m.prior("a", ppl.Uniform(-20, 20)) + effect)), counts)
    fit = m.fit(seed=1)

    taus, a, z = np.linspace(0.0005, 0.2, 200), np.linspace(5.15, 5.45, 121), np.linspace(-6, 6, 101)
    rates = np.exp(a[:, None, None] + taus[:, None] * z)
    log_density = prior.log_density(taus) + sum(
        special.logsumexp(y * np.log(rates) - rates - z**2 / 2, axis=2) for y in counts
    )
    assert_moments(fit["tau"], *moments(taus, special.logsumexp(log_density, axis=0)))
    assert_moments(fit["a"], *moments(a, special.logsumexp(log_density, axis=1)))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("mean_prior", [ppl.Normal(0, 5), ppl.StudentT(30, 0, 5)])
@pytest.mark.parametrize("third_scale", [False, True])
def test_rounding_at_a_vanishing_scale_traps_no_chain(seed, mean_prior, third_scale):
    y, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    m = ppl.Model()
    theta = m.prior("theta", ppl.Normal(m.prior("mu", mean_prior), m.prior("tau", ppl.HalfCauchy(5))), shape=8)
    m.observe("y", ppl.Normal(theta, errors * m.prior("s", ppl.LogNormal(0, 0.01)) if third_scale else errors), y)
    tau = m.fit(8000, seed=seed, check=False)["tau"]
    # The posterior puts 1.6e-5 of its mass below 1e-4.
    assert (tau < 1e-4).mean() < 5e-4


@pytest.mark.parametrize(("size", "kernel"), [(3, "independence metropolis"), (60, "hmc")])
def test_a_cheaper_kernel_takes_over_where_it_wins(size, kernel):
    m = ppl.Model()
    m.observe("y", ppl.StudentT(40, m.prior("x", ppl.Flat(), shape=size), 1), np.zeros(size))
    fit = m.fit(seed=1)
    assert fit.kernels[0].name == kernel
    assert_moments(fit["x"][..., 0], 0, (40 / 38) ** 0.5)
    assert m.fit(seed=1, method="nuts").kernels[0].name == "nuts"


def test_a_ring_that_no_metric_can_straighten_keeps_nuts():
    m = ppl.Model()
    x = m.prior("x", ppl.Flat(), shape=2)
    m.observe("radius", ppl.Normal(ppl.sqrt(ppl.sum(x**2)), 0.2), 10.0)
    fit = m.fit(30_000, seed=1)
    assert fit.kernels[0].name == "nuts"
    assert_moments(fit["x"][..., 0], 0, np.sqrt((100 + 3 * 0.2**2) / 2))


@pytest.mark.parametrize("length", [0, 1, 7, 60, 500])
def test_a_given_warm_up_is_run_exactly(length):
    assert gaussian(np.ones(2))[0].fit(5, warmup=length, seed=1, method="nuts", check=False).warmup == length


def test_an_intercept_beside_small_factors_has_no_funnel():
    rng = np.random.default_rng(1)
    first, second, x = rng.integers(4, size=600), rng.integers(5, size=600), rng.normal(3, 1, 600)
    y = 2 + 0.05 * rng.normal(size=4)[first] + rng.normal(size=5)[second] + x + rng.normal(size=600)

    def fit(likelihood, **options):
        m = ppl.Model()
        mean = m.prior("intercept", ppl.Normal(0, 100)) + m.prior("slope", ppl.Normal(0, 100)) * x
        for name, index, levels in (("a", first, 4), ("b", second, 5)):
            mean += m.prior(name, ppl.Normal(0, m.prior(f"tau_{name}", ppl.HalfNormal(2))), shape=levels)[index]
        m.observe("y", likelihood(mean), y)
        return m.fit(seed=1, **options)

    # With so many degrees of freedom the likelihood is the normal one, but nothing can be integrated out.
    sampled = fit(lambda mean: ppl.StudentT(1e9, mean, 1), draws=2000, init={"intercept": 2, "a": 0.1})
    exact = fit(lambda mean: ppl.Normal(mean, 1), draws=100_000, check=False)
    assert (sampled.plan.method_of("a"), exact.plan.method_of("a")) == ("nuts", "gibbs")
    for pick in (
        lambda f: f["intercept"],
        lambda f: f["b"][..., 0],
        lambda f: np.log(f["tau_a"]),
        lambda f: f["tau_b"],
    ):
        assert_moments(pick(sampled), float(pick(exact).mean()), float(pick(exact).std()))


@pytest.mark.parametrize("seed", range(12))
def test_chains_start_on_both_sides_of_a_symmetry(seed):
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("x", ppl.Normal(0, 3)) ** 2, 0.5), 9.0)
    assert any("R-hat" in warning for warning in m.fit(seed=seed, check=False).warnings)


def test_a_gaussian_takes_few_steps_however_many_values_it_has():
    m = ppl.Model()
    m.prior("x", ppl.Normal(3, np.geomspace(0.1, 10, 3000)))
    fit = m.fit(method="nuts", seed=1, check=False)
    # Plain leapfrog would need steps of 3000 ** -0.25, and 15 or more of them.
    assert fit.to_datatree()["sample_stats"]["n_steps"].mean() < 8
    for k, sd in ((0, 0.1), (-1, 10)):
        assert_moments(fit["x"][..., k], 3, sd)
