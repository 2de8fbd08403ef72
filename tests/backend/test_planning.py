"""What the planner chooses, what it refuses, and where its chains start."""

import numpy as np
import pytest

import ppl
from ppl.backend.assemble import planned
from ppl.backend.initialize import starting_points
from ppl.backend.samplers import read_method
from tests.backend.test_dispatch import (
    COUNTS,
    T,
    Y,
    beta_binomial,
    declared,
    markov_chain,
    mixture,
    normal_inverse_gamma,
    occupancy,
    partly_unobserved,
    prior_only,
    pumps,
    rate_that_bounds,
    spike_and_slab,
    unknown_trials,
    zero_inflation,
)


@pytest.mark.parametrize("declare", [mixture, zero_inflation, occupancy, spike_and_slab, markov_chain, pumps])
def test_gibbs_takes_every_conjugate_conditional(declare):
    assert {step.method for step in declared(declare).plan("gibbs").steps} == {"gibbs"}


@pytest.mark.parametrize("declare", [normal_inverse_gamma, partly_unobserved, prior_only])
def test_a_fully_conjugate_model_needs_no_warm_up(declare):
    assert "independent, with no warm-up" in " ".join(str(declared(declare).plan()).split())


def test_a_dict_gives_each_unknown_its_method():
    plan = declared(mixture).plan({("w", "z"): "metropolis", "mu": "slice"})
    assert [plan.method_of(name) for name in ("w", "z", "mu")] == ["metropolis", "metropolis", "slice"]
    with pytest.raises(ppl.ModelError, match="'y' is not an unknown"):
        plan.method_of("y")


@pytest.mark.parametrize(
    ("declare", "method", "why"),
    [
        (mixture, "nuts", "'z' is discrete"),
        (mixture, {"z": "slice"}, "'z' is discrete"),
        (mixture, {"y": "gibbs"}, "the unknowns are 'w', 'mu', 'z'"),
        (mixture, {"w": "nuts", ("w", "mu"): "slice"}, "'w' twice"),
        (mixture, "gibs", "method must be"),
        (mixture, {"w": ["nuts"]}, "method must be"),
        (unknown_trials, {"n": "gibbs"}, "too many values"),
        (beta_binomial, {"a": "gibbs"}, "'a' has no exact conditional.*'p'"),
        (rate_that_bounds, {"top": "gibbs"}, "a bound of 'x'"),
        (rate_that_bounds, {"x": "gibbs"}, "unknown bound"),
    ],
)
def test_an_impossible_request_says_why(declare, method, why):
    with pytest.raises(ppl.ModelError, match=why):
        declared(declare).plan(method)


def loose(m, **bounds):
    return m.prior("loose", ppl.Flat(**bounds), shape=2)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
@pytest.mark.parametrize(
    "declare",
    [
        loose,
        lambda m: loose(m, lower=1),
        lambda m: m.observe("y", ppl.Poisson(loose(m, lower=0)[0]), COUNTS),
        lambda m: m.observe("y", ppl.Normal(0, variance=loose(m, lower=0)), [1, 2]),
        lambda m: m.observe("y", ppl.Normal(loose(m).sum(), m.prior("s", ppl.HalfNormal(1))), Y),
        lambda m: m.observe("y", ppl.Normal(loose(m)[m.prior("z", ppl.Bernoulli(p=0.5), shape=3)], 1), Y),
        lambda m: m.observe("y", ppl.Bernoulli(logit=loose(m)), [1, 1]),
    ],
)
def test_an_improper_posterior_names_the_unknown(declare, method):
    try:
        complaint = " ".join(declared(declare).fit(300, seed=1, method=method, cores=1, check=False).warnings)
    except (ppl.ModelError, ppl.SamplingError) as error:
        complaint = str(error)
    assert "loose" in complaint


@pytest.mark.parametrize(
    ("prior", "likelihood", "why"),
    [
        (ppl.Gamma(2, rate=1), lambda x: ppl.Poisson(x * T), "'y' is impossible.* 0"),
        (ppl.DiscreteUniform(0, 3), lambda x: ppl.Binomial(x, p=0.5), "No value of 'x'.*'y'"),
    ],
)
def test_impossible_data_are_refused_by_an_exact_draw(prior, likelihood, why):
    m = ppl.Model()
    m.observe("y", likelihood(m.prior("x", prior)), COUNTS)
    with pytest.raises(ppl.ModelError, match=why):
        m.plan()


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_vague_gamma_priors_on_components_that_may_be_empty(method):
    m = ppl.Model()
    rates = m.prior("rates", ppl.Gamma(0.001, rate=0.001), shape=2)
    m.observe("y", ppl.Poisson(rates[1 * (m.prior("k", ppl.DiscreteUniform(1, 30)) <= T)]), COUNTS)
    fit = m.fit(500, seed=1, method=method, cores=1, check=False)
    assert np.isfinite(fit["rates"]).all()


@pytest.mark.parametrize(
    ("mean", "method"),
    [
        (lambda k, b: b * (k < T) * (T - k), "nuts"),
        (lambda k, b: (k > T) * b * T + (k <= T) * b * k, "nuts"),
        (lambda k, b: ppl.where(T - k > 0, b * (T - k), 0), "nuts"),
        (lambda k, b: b * ppl.maximum(T - k, 0), "nuts"),
        (lambda k, b: b * (k < T) * T, "slice"),
        (lambda k, b: (after := k < T) * (T - k) + b * after, "slice"),
        (lambda k, b: ppl.stack([b, 1])[1 * (k < T)], "slice"),
    ],
)
def test_a_jump_gets_a_slice_step_and_a_hinge_does_not(mean, method):
    m = ppl.Model()
    m.observe("y", ppl.Normal(mean(m.prior("k", ppl.Uniform(0, 8)), m.prior("b", ppl.Normal(0, 1))), 1), COUNTS)
    assert m.plan().method_of("k") == method


def test_the_support_tests_in_a_potential_are_no_jumps():
    m = ppl.Model()
    m.potential("y", ppl.Cauchy(0, m.prior("s", ppl.HalfNormal(1))).log_density(m.prior("x", ppl.Normal(0, 1))))
    assert [step.method for step in m.plan().steps] == ["nuts"]


def test_counts_start_just_above_the_data_that_bound_them():
    m, y = ppl.Model(), np.array([[3, 900], [0, 2], [40, 35]])
    n = m.prior("n", ppl.Poisson(m.prior("mean", ppl.Gamma(1, rate=0.01))), shape=3)
    m.observe("y", ppl.Binomial(n[:, None], p=0.5), y)
    target = planned(m._compiler(), read_method("auto", m._compiler().priors)).target
    starts = starting_points(target, [{}], np.random.default_rng(1).spawn(4))
    assert ((y.max(1) <= starts) & (starts <= y.max(1) + 2)).all()


def test_labels_start_where_the_data_allow_them():
    m, y = ppl.Model(), np.tile([0.5, 1.5], 30)
    z = m.prior("z", ppl.Bernoulli(p=m.prior("p", ppl.Beta(1, 1))), shape=60)
    m.observe("y", ppl.Uniform(z, z + 1), y)
    assert (m.fit(20, seed=1, method="gibbs", cores=1, check=False)["z"] == (y > 1)).all()


def test_a_label_that_the_data_decide_is_not_stuck():
    assert not declared(zero_inflation).fit(seed=1, cores=1, check=False).warnings


def test_rates_declared_in_a_loop_and_stacked_are_all_conjugate():
    m = ppl.Model()
    rates = ppl.stack([m.prior(f"rate {k}", ppl.Gamma(1, rate=1)) for k in range(70)])
    m.observe("y", ppl.Poisson(rates[np.arange(140) // 2]), np.arange(140))
    assert {step.conditional for step in m.plan().steps} == {"Gamma"}
