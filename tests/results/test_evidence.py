"""The evidence and its error, against closed forms and quadrature."""

import math

import numpy as np
import pytest

import ppl
from tests.backend.kernels.scores import LIMIT
from tests.results import evidences

EXACT = ("regression", "unknown_noise", "shares", "vague_rate", "mixture")
BRIDGED = ("noisy_shares", "schools", "counts_by_group", "change_point", "moving_bound")


@pytest.mark.parametrize("name", EXACT)
def test_a_model_that_integrates_out_has_its_exact_evidence(name):
    m, truth = getattr(evidences, name)()
    found = m.fit(10, seed=1, check=False).evidence()
    assert found.method == "exact"
    assert abs(found.log - truth) < found.error < 1e-9


@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, "auto") for name in BRIDGED), *((name, "smc") for name in (*EXACT[1:], "noisy_shares", "moving_bound"))],
)
def test_two_errors_cover_the_truth(name, method):
    m, truth = getattr(evidences, name)()
    found = [
        m.fit(400, seed=seed, method=ppl.SMC(particles=400) if method == "smc" else method, check=False).evidence()
        for seed in range(50)
    ]
    assert [e.method for e in found].count("smc" if method == "smc" else "bridge sampling") >= 45
    scores = np.array([(e.log - truth) / e.error for e in found])
    assert (np.abs(scores) < 2).sum() >= 42
    assert abs(scores.mean()) * math.sqrt(50) < LIMIT
    assert scores.std() > 0.5, "the error is overstated"


@pytest.mark.parametrize("name", ["regression", "change_point"])
def test_smc_has_the_evidence_of_larger_and_of_mixed_models(name):
    m, truth = getattr(evidences, name)()
    found = m.fit(300, seed=1, method=ppl.SMC(particles=300), check=False).evidence()
    assert abs(found.log - truth) < LIMIT * found.error < 0.5


def test_smc_that_falls_behind_in_a_funnel_still_has_the_evidence():
    m, truth = evidences.narrow_regression()
    found = m.fit(300, seed=1, method=ppl.SMC(particles=300), check=False).evidence()
    assert abs(found.log - truth) < LIMIT * found.error < 0.5


@pytest.mark.parametrize("method", ["auto", "ensemble", "smc"])
def test_a_python_density_has_its_normalising_constant(method):
    fit = ppl.sample(lambda x: 1000 + (2 * np.log(x) - 3 * x).sum(), [1, 1], seed=1, method=method)
    found = fit.evidence()
    assert abs(found.log - 1000 - 2 * math.log(2 / 27)) < LIMIT * found.error < 0.15
    assert fit.evidence() == found


def test_every_improper_prior_is_named():
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("a", ppl.Flat()), m.prior("b", ppl.Flat(lower=1, upper=2))), [0.0, 1.0])
    with pytest.raises(ppl.ModelError, match="'a', 'b'"):
        m.fit(seed=1, method="smc").evidence()


@pytest.mark.parametrize(
    ("options", "message"), [({"method": ppl.HMC(temperature=2)}, "temperature"), ({"draws": 5}, "draws")]
)
def test_draws_that_cannot_give_it_are_refused(options, message):
    with pytest.raises(ppl.SamplingError, match=message):
        evidences.moving_bound()[0].fit(seed=1, check=False, **options).evidence()


def test_an_estimate_from_too_few_draws_warns():
    m = ppl.Model()
    m.observe("y", ppl.StudentT(3, m.prior("x", ppl.Cauchy(0, 1), shape=400), 0.3), np.linspace(-4, 4, 400))
    with pytest.warns(ppl.ConvergenceWarning, match="too few draws"):
        m.fit(50, seed=1, check=False).evidence()
