"""Every Markov kernel leaves its target alone: exact draws are still exact after a few transitions."""

from functools import cache

import numpy as np
import pytest
from scipy import special

import ppl
from ppl.backend.kernels import ensemble, lookahead, metropolis, nuts, state
from tests.backend.kernels import harness
from tests.backend.kernels.scores import LIMIT, mean_z
from tests.backend.kernels.targets import Skewed, Tabled, Thinned

STARTS, TRANSITIONS = 50_000, 3
TARGETS = {"smooth": Skewed, "walled": lambda: Skewed(wall=-1.0, cliff=1.2), "tabled": Tabled, "thinned": Thinned}
METRICS = ("diagonal", "low-rank", "dense")

# The kind, then (step size, width of the metric) when fine and when coarse.
KERNELS = {
    "nuts": (state.NUTS, (0.25, 1), (0.8, 1)),
    "hmc": (state.HMC, (0.25, 1), (0.8, 1)),
    "hmc of set steps": (state.HMC, (0.25, 1), (0.8, 1)),
    "nuts at a frequency": (state.NUTS, (0.25, 1), (0.8, 1)),
    "hmc at a frequency": (state.HMC, (0.25, 1), (0.8, 1)),
    "lookahead": (state.LOOKAHEAD, (0.25, 1), (0.8, 1)),
    "stretch": (state.ENSEMBLE, (0.7, 1), (1.5, 1)),  # the size is the spread of the other walkers
    "differential": (state.ENSEMBLE, (0.3, 1), (1.2, 1)),
    "independence": (state.INDEPENDENCE, (0.5, 0.8), (0.3, 1.8)),
    "random walk": (state.METROPOLIS, (0.3, 1), (1.2, 1)),
    "slice": (state.SLICE, (1, 0.03), (1, 3)),  # the fine one often reaches the limit on stepping out
    "enumerate": (state.ENUMERATE, (1, 1), None),
    "walk": (state.WALK, (0.4, 1), (3, 1)),
}
SETTINGS = {
    "hmc of set steps": {"leaps": 3, "jitter": 0.0},
    "nuts at a frequency": {"frequency": 1.2},
    "hmc at a frequency": {"frequency": 1.2},
    "stretch": {"stretch_share": 1.0},
    "differential": {"stretch_share": 0.0},
}
ONE_METRIC = {
    "independence": "dense",
    "hmc of set steps": "low-rank",
    "nuts at a frequency": "low-rank",
    "hmc at a frequency": "diagonal",
    "stretch": "diagonal",
    "differential": "diagonal",
}
CASES = [
    *(
        (kernel, target, metric, step)
        for kernel in ("nuts", "hmc", "lookahead", "random walk", "slice", *ONE_METRIC)
        for target in ("smooth", "walled")
        for metric in ([ONE_METRIC[kernel]] if kernel in ONE_METRIC else METRICS)
        for step in ("fine", "coarse")
    ),
    ("enumerate", "tabled", "diagonal", "fine"),
    *(("walk", target, "diagonal", step) for target in ("tabled", "thinned") for step in ("fine", "coarse")),
]


@cache
def exact(name):
    target = TARGETS[name]()
    starts = target.draw(np.random.default_rng(1), STARTS)
    log_densities = harness.log_densities(target, starts)
    return target, starts, np.column_stack([target.features(starts), log_densities])


def drift(kernel, name, metric, step, replacement=None):
    """The largest |z| among the changes in the features' means. Pairing ends with starts removes most noise."""
    target, starts, before = exact(name)
    kind, fine, coarse = KERNELS[kernel]
    size, width = fine if step == "fine" else coarse
    metric, rng = harness.metric(target, metric, width), np.random.default_rng(2)
    ends, held = harness.move(
        target, kind, metric, size, starts, TRANSITIONS, rng, replacement, **SETTINGS.get(kernel, {})
    )

    log_densities = harness.log_densities(target, ends)
    assert np.isfinite(log_densities).all()
    np.testing.assert_allclose(held, log_densities, rtol=1e-12, atol=1e-12)
    # Standing still would be invariant too. The starts share one block, so this also finds a transition that
    # leaves something behind, such as a NaN, to spoil later ones.
    moved = (ends != starts).mean(axis=0).min()
    assert moved > 0.2, "the kernel is stuck"
    if target.bounds:
        np.testing.assert_array_equal(ends, np.clip(ends.round(), *target.bounds))
    return np.abs(mean_z(np.column_stack([target.features(ends), log_densities]) - before)).max()


@pytest.mark.parametrize(("kernel", "target", "metric", "step"), CASES)
def test_exact_draws_stay_exact(kernel, target, metric, step):
    assert drift(kernel, target, metric, step) < LIMIT


def simplex_starts(rng):
    logs = np.log(rng.dirichlet([2, 1, 4], STARTS))
    return logs - logs.mean(axis=1, keepdims=True) + rng.normal(size=(STARTS, 1)) / np.sqrt(3)


# A prior, exact draws of it in free coordinates, and a proposal.
PROPOSALS = {
    "drifting": (
        ppl.Gamma(3, rate=2),
        lambda rng: np.log(rng.gamma(3, 0.5, (STARTS, 1))),
        lambda x: ppl.LogNormal(ppl.log(x) + 0.3, 0.8),
    ),
    "past the support": (
        ppl.Beta([2, 0.5], 3),
        lambda rng: special.logit(rng.beta([2, 0.5], 3, (STARTS, 2))),
        lambda x: ppl.Normal(x, 0.1 + 0.3 * x),
    ),
    "independent": (ppl.Normal([0, 1], 1), lambda rng: rng.normal([0, 1], 1, (STARTS, 2)), ppl.StudentT(3, 1, 1.5)),
    "one way only": (
        ppl.Exponential(rate=1),
        lambda rng: np.log(rng.exponential(1, (STARTS, 1))),
        lambda x: ppl.Uniform(x / 3, 2 * x),
    ),
    "counts": (
        ppl.Binomial(9, p=0.3),
        lambda rng: 1.0 * rng.binomial(9, 0.3, (STARTS, 1)),
        lambda k: ppl.Poisson(k + 1.5),
    ),
    "neighbours": (
        ppl.Poisson(2),
        lambda rng: 1.0 * rng.poisson(2, (STARTS, 1)),
        lambda k: ppl.DiscreteUniform(k - 1, k + 2),
    ),
    "simplex": (ppl.Dirichlet([2, 1, 4]), simplex_starts, lambda p: ppl.Dirichlet(1 + 10 * p)),
}


@pytest.mark.parametrize("case", PROPOSALS)
def test_exact_draws_stay_exact_under_the_users_proposal(case):
    prior, draw, proposal = PROPOSALS[case]
    m, starts = ppl.Model(), draw(np.random.default_rng(1))
    m.prior("x", prior)
    ends = harness.sweep_model(m, ppl.Metropolis(proposal=proposal), starts, TRANSITIONS, np.random.default_rng(2))
    assert (ends != starts).mean() > 0.2
    before, after = (np.tanh(x / 2) for x in (starts, ends))
    assert np.abs(mean_z(np.hstack([after - before, after**2 - before**2]))).max() < LIMIT


BUGS = {
    "nuts always takes the new subtree": ("nuts", nuts, "if uniform(rng) * weight < new_weight:", "if True:"),
    "nuts weighs leaves wrongly": ("nuts", nuts, "min(start - energy, _L", "min(0.5 * (start - energy), _L"),
    "nuts keeps a subtree that turned": ("nuts", nuts, "if turned or diverged:", "if diverged:"),
    "no Hastings correction": ("independence", metropolis, "current - offered)", "0.0)"),
    "stretch forgets a dimension": ("stretch", ensemble, "(block.size - 1)", "(block.size - 2)"),
    "look-ahead ignores the way back": ("lookahead", lookahead, "(1 - back) * odds", "odds"),
    "look-ahead does not flip": ("lookahead", lookahead, "kept[i] = -momentum[i]", "kept[i] = momentum[i]"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_planted_bug_is_caught(bug):
    kernel, *patch = BUGS[bug]
    replacement = harness.patched(*patch)
    cases = [case for case in CASES if case[0] == kernel]
    assert any(drift(*case, replacement) > LIMIT for case in cases)
