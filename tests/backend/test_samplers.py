"""The samplers that `method=` asks for: their posteriors, their settings, published figures and refusals."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import ppl
from tests.backend.checks import GAMMA, Y, assert_fit, assert_moments, gamma, normal_gamma

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")


def label(method):
    return str(method).partition(" at 0x")[0]


def statistics(fit):
    return fit.to_datatree().sample_stats


def normal(sd, **options):
    m = ppl.Model()
    m.prior("x", ppl.Normal(0, sd), **options)
    return m


def two_modes():
    """The upper one holds 0.8 of the mass, and only half of the prior's."""
    m = ppl.Model()
    x = m.prior("x", ppl.Normal(0, 5))
    m.potential("modes", ppl.logsumexp(ppl.stack([-50 * (x + 4) ** 2, np.log(4) - 50 * (x - 4) ** 2])))
    return m


METHODS = [
    *("hmc", "lookahead", "population", "ensemble", "smc"),
    ppl.HMC(steps=5),
    ppl.HMC(step_size=0.3),
    ppl.HMC(mass={"mean": 400, "precision": 30}),
    ppl.HMC(mass=[[4, 1], [1, 5]], step_size=0.3, steps=5),
    ppl.LookAhead(steps=3, refresh=1),
    ppl.Ensemble(walkers=5, moves="stretch"),
    ppl.Ensemble(moves="differential"),
    ppl.Population(size=3000),
    ppl.Population(proposal=lambda x: ppl.Normal(x, 0.7)),
    ppl.SMC(particles=300),
    ppl.SMC(particles=2500),
    {"mean": "ensemble", "precision": "gibbs"},
    {"mean": "population", "precision": "nuts"},
    {"mean": "ensemble", "precision": "ensemble"},
    {"precision": "ensemble"},
    {"precision": "smc"},
    {"mean": "smc"},
    {"mean": "lookahead", "precision": "hmc"},
]


@pytest.mark.parametrize("method", METHODS, ids=label)
def test_a_method_finds_the_posterior(method):
    m, moments = normal_gamma()
    fit = m.fit(seed=1, method=method)
    assert fit["mean"].shape == (4, 1000)
    assert_fit(fit, moments)


@pytest.mark.parametrize(
    "method", ["smc", "population", ppl.Metropolis(proposal=lambda x: ppl.Poisson(x + 1))], ids=label
)
def test_a_count_is_sampled(method):
    m = ppl.Model()
    m.observe("seen", ppl.Binomial(m.prior("n", ppl.Poisson(6)), p=0.5), 4)
    assert_moments(m.fit(4000, seed=1, method=method)["n"], 7, 3**0.5)


def test_an_unknown_drawn_from_its_prior_reads_its_parents_as_declared():
    m = gamma()
    x = m._statements["x"].value
    share = m.prior("share", ppl.Beta(x, x))
    m.prior("copy", ppl.Normal(x, 1e-6))
    m.prior("other", ppl.Normal(share, 1e-6))
    m.prior("count", ppl.Poisson(x))
    for method in ("auto", {"x": "nuts"}):
        fit = m.fit(seed=1, method=method, check=False)
        np.testing.assert_allclose(fit["copy"], fit["x"], atol=1e-5)
        np.testing.assert_allclose(fit["other"], fit["share"], atol=1e-5)
        assert_moments(fit["count"], 1.5, 1.5)


def test_temperature_acts_on_the_declared_scale():
    # x^2 exp(-2x) to the power 1/4 is Gamma(1.5, rate 0.5).
    assert_moments(gamma().fit(seed=1, method=ppl.HMC(temperature=4))["x"], 3, 6**0.5)


def test_chosen_settings_are_kept():
    fit = normal([1, 10]).fit(seed=1, method=ppl.HMC(step_size=0.2, steps=7, mass=[1, 0.01]))
    assert set(np.unique(statistics(fit)["step_size"])) == {0.2}
    assert set(np.unique(statistics(fit)["n_steps"])) == {7}
    # Under the right mass, both values turn through 1.4 radians.
    np.testing.assert_allclose(fit.autocorrelation("x")[1], np.cos(1.4), atol=0.06)


@pytest.mark.parametrize(
    ("size", "shares", "plain_flips"),
    [(2, [0.000, 0.921, 0.035, 0.044, 0.000], 0.079), (100, [0.047, 0.852, 0.059, 0.035, 0.006], 0.147)],
)
def test_the_look_ahead_papers_first_table(size, shares, plain_flips):
    m, settings = normal(np.logspace(3, 0, size)), {"step_size": 1, "steps": 10, "mass": 1}
    ends = statistics(m.fit(25_000, seed=1, method=ppl.LookAhead(**settings, looks=4), check=False))["tree_depth"]
    np.testing.assert_allclose(np.bincount(ends.values.ravel(), minlength=5) / ends.size, shares, atol=0.005)
    plain = statistics(m.fit(25_000, seed=1, method=ppl.HMC(**settings), check=False))["acceptance_rate"]
    assert 1 - plain.mean() == pytest.approx(plain_flips, abs=0.005)


def test_the_stretch_move_has_emcees_acceptance_and_autocorrelation_time():
    m, steps = ppl.Model(), 10_000
    x = m.prior("x", ppl.Flat(), shape=5)
    m.potential("skew", -0.5 * (np.random.default_rng(0).normal(size=(5, 5)) @ x) ** 2)
    fit = m.fit(32 * steps, chains=1, seed=1, method=ppl.Ensemble(walkers=32, moves="stretch", steps=1), check=False)
    assert statistics(fit)["acceptance_rate"].mean() == pytest.approx(0.552, abs=0.005)
    ess = array_stats.ess(fit["x"].values.reshape(32, steps, 5), chain_axis=0, draw_axis=1, method="mean")
    assert (32 * steps / ess).mean() == pytest.approx(57, rel=0.1)
    # Since draws lie walker by walker, the summary does not count them as more than they are.
    np.testing.assert_allclose(fit.summary()["ess_bulk"], ess, rtol=0.15)


def test_a_population_without_warm_up_shows_its_way_from_the_prior():
    sampler = ppl.Population(size=2000, proposal=lambda x: ppl.Normal(x, 0.3), steps=1)
    paths = (
        gamma().fit(2000 * 300, chains=1, warmup=0, seed=1, method=sampler, check=False)["x"].values.reshape(2000, 300)
    )
    assert paths[:, 0].mean() == pytest.approx(2, abs=0.12)
    assert stats.kstest(paths[:, -1], stats.gamma(3, scale=0.5).cdf).pvalue > 1e-4


@pytest.mark.parametrize("method", ["smc", "ensemble"])
def test_separate_modes_get_their_weights(method):
    init = [{"x": x} for x in (-4, 4)] if method == "ensemble" else None
    assert_moments(two_modes().fit(seed=1, method=method, init=init)["x"] > 0, 0.8, 0.4)


def test_a_population_that_cannot_weigh_modes_says_so():
    with pytest.warns(ppl.ConvergenceWarning):
        fit = two_modes().fit(seed=1, method=ppl.Population(size=1000, proposal=lambda x: ppl.Normal(x, 0.2)))
    assert "walkers have not mixed" in fit.warnings[0]


def test_smc_says_when_the_prior_never_meets_the_data():
    m = ppl.Model()
    m.observe("y", ppl.Uniform(0, m.prior("top", ppl.HalfNormal(1))), 9.0)
    with pytest.raises(ppl.SamplingError, match="draws from the prior"):
        m.fit(seed=1, method="smc")


def draw_mean(state, rng):
    return {"mean": rng.normal(Y.sum() / 7, (7 * state["precision"]) ** -0.5)}


def test_the_users_conditional_takes_turns_with_gibbs():
    m, moments = normal_gamma()
    method = {"mean": ppl.Conditional(draw_mean)}
    assert [step.method for step in m.plan(method).steps] == ["gibbs", "gibbs"]
    fit = m.fit(seed=1, method=method)
    assert_fit(fit, moments)
    assert np.array_equal(m.fit(seed=1, method=method, cores=1)["mean"], fit["mean"])


def test_the_users_conditional_of_a_block_sees_its_own_last_values():
    m = ppl.Model()
    m.prior("k", ppl.DiscreteUniform(0, 4))
    m.prior("p", ppl.Dirichlet([1, 1]))

    def step(state, rng):
        assert isinstance(state["k"], int)
        state["p"][:] = np.nan
        return {"k": (state["k"] + 1) % 5, "p": [0.25, 0.75]}

    fit = m.fit(10, seed=1, method=ppl.Conditional(step), check=False)
    assert (np.diff(fit["k"]) % 5 == 1).all()
    np.testing.assert_allclose(fit["p"], np.broadcast_to([0.25, 0.75], (4, 10, 2)))


def test_the_users_conditional_of_a_bound_leaves_what_it_bounds():
    m = ppl.Model()
    m.prior("x", ppl.Uniform(0, m.prior("top", ppl.Gamma(2, rate=1))))
    # The joint density is exp(-top) for x below top.
    fit = m.fit(4000, seed=1, method={"top": ppl.Conditional(lambda s, rng: {"top": s["x"] + rng.exponential()})})
    assert_fit(fit, {"top": (2, 2**0.5), "x": (1, 1)})


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (1.0, ppl.ModelError, r"dict with \['x'\]"),
        ({"y": 1.0}, ppl.ModelError, r"has \['y'\]"),
        ({"x": [1.0, 2.0]}, ppl.ModelError, "'x' is numbers of shape"),
        ({"x": -1.0}, ppl.SamplingError, "'x' returned -1.0, outside"),
        ({"x": np.nan}, ppl.SamplingError, "'x' returned nan"),
    ],
)
def test_a_conditionals_wrong_result_is_named(result, error, message):
    with pytest.raises(error, match=message):
        gamma().fit(seed=1, method=ppl.Conditional(lambda state, rng: result))


def test_a_proposal_may_read_another_unknown():
    m, moments = normal_gamma()
    precision = m._statements["precision"].value
    method = {"mean": ppl.Metropolis(proposal=ppl.Normal(Y.sum() / 7, precision=7 * precision))}
    fit = m.fit(seed=1, method=method)
    assert_fit(fit, moments)
    assert statistics(fit)["acceptance_rate"].min() == pytest.approx(1)


def test_a_proposal_is_read_afresh_for_each_fit():
    m, width = gamma(), 1e-9
    sampler = ppl.Metropolis(proposal=lambda x: ppl.Normal(x, width))
    assert np.ptp(m.fit(seed=1, method=sampler, check=False)["x"].values[0]) < 1e-6
    width = 2.0
    assert_moments(m.fit(4000, seed=1, method=sampler)["x"], *GAMMA)


REFUSED = [
    (lambda: ppl.Metropolis(proposal=ppl.Uniform(0, 5)), "never reach"),
    (lambda: ppl.Metropolis(proposal=ppl.Poisson(3)), "same kind"),
    (lambda: ppl.Metropolis(proposal=ppl.Normal([0, 0], 1)), r"shape \(2,\)"),
    (lambda: ppl.Metropolis(proposal=ppl.Flat()), "can be drawn from"),
    (lambda: ppl.Metropolis(proposal=lambda x: x + 1), "proposal for 'precision'"),
    (lambda: ppl.Metropolis(proposal=0.5), "A proposal is"),
    (lambda: ppl.HMC(step_size=0), "step_size"),
    (lambda: ppl.HMC(steps=2.5), "steps"),
    (lambda: ppl.HMC(temperature=np.nan), "temperature"),
    (lambda: ppl.HMC(mass=[1, 2, 3]), r"shape \(2,\)"),
    (lambda: ppl.HMC(mass=[[1, 2], [2, 1]]), "positive definite"),
    (lambda: ppl.HMC(mass={"mean": 1}), "must name"),
    (lambda: {"mean": ppl.HMC(temperature=2)}, "whole posterior"),
    (lambda: ppl.LookAhead(refresh=0), "refresh"),
    (lambda: ppl.Ensemble(moves="walk"), "moves"),
    (lambda: ppl.SMC(particles=True), "particles"),
    (lambda: {"mean": "smc", "precision": "nuts"}, "'precision' cannot be integrated out"),
    (lambda: ppl.Conditional({}), "takes a function"),
    (lambda: ppl.HMC, "method must be"),
]


@pytest.mark.parametrize(("method", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_an_impossible_request_says_why(method, message):
    with pytest.raises(ppl.ModelError, match=message):
        normal_gamma()[0].fit(seed=1, method=method())


def test_too_few_or_too_many_walkers_are_refused():
    with pytest.raises(ppl.ModelError, match="at least 22"):
        normal(1, shape=20).plan(ppl.Ensemble(walkers=10))
    with pytest.raises(ppl.SamplingError, match="GB"):
        normal(1, shape=1000).fit(method=ppl.SMC(particles=10**7))
