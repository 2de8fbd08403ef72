"""Every Markov kernel leaves its target alone: exact draws are still exact after a few transitions."""

from functools import cache

import numpy as np
import pytest

from ppl.backend.kernels import metropolis, nuts, state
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
    "independence": (state.INDEPENDENCE, (0.5, 0.8), (0.3, 1.8)),
    "random walk": (state.METROPOLIS, (0.3, 1), (1.2, 1)),
    "slice": (state.SLICE, (1, 0.03), (1, 3)),  # the fine one often reaches the limit on stepping out
    "enumerate": (state.ENUMERATE, (1, 1), None),
    "walk": (state.WALK, (0.4, 1), (3, 1)),
}
CASES = [
    *(
        (kernel, target, metric, step)
        for kernel in ("nuts", "hmc", "independence", "random walk", "slice")
        for target in ("smooth", "walled")
        for metric in (["dense"] if kernel == "independence" else METRICS)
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
    ends, held = harness.move(target, kind, metric, size, starts, TRANSITIONS, rng, replacement)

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


BUGS = {
    "nuts always takes the new subtree": ("nuts", nuts, "if uniform(rng) * weight < new_weight:", "if True:"),
    "nuts weighs leaves wrongly": ("nuts", nuts, "min(start - energy, _L", "min(0.5 * (start - energy), _L"),
    "nuts keeps a subtree that turned": ("nuts", nuts, "if turned or diverged:", "if diverged:"),
    "no Hastings correction": ("independence", metropolis, "current - offered)", "0.0)"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_planted_bug_is_caught(bug):
    kernel, *patch = BUGS[bug]
    replacement = harness.patched(*patch)
    cases = [case for case in CASES if case[0] == kernel]
    assert any(drift(*case, replacement) > LIMIT for case in cases)
