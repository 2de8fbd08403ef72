"""NUTS is reversible on each leapfrog orbit, over all choices of direction.

A wrong stopping rule biases draws too little for the invariance test to see, but it shows here exactly.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from ppl.backend.kernels import nuts
from ppl.backend.metric import Metric
from tests.backend.kernels import harness
from tests.backend.kernels.scores import LIMIT, count_z
from tests.backend.kernels.targets import Skewed, Target

ORBITS, DEPTH, REPEATS = 42, 4, 100
# Transitions start from each of `WINDOW` neighbouring points, and end at most `REACH` steps away.
WINDOW, REACH = 24, 2**DEPTH - 1


@dataclass(frozen=True)
class Orbit:
    """`starts` indexes the other arrays."""

    target: Target
    metric: Metric
    step: float
    positions: np.ndarray
    momenta: np.ndarray
    energies: np.ndarray
    starts: np.ndarray

    def grow(self, repeats, rng, replacement):
        x, momenta = self.positions[self.starts], self.momenta[self.starts]
        return harness.grow_trees(self.target, self.metric, self.step, DEPTH, x, momenta, repeats, rng, replacement)


def integrate(target, metric, step, x, momentum, count):
    """Leapfrog in NumPy: a (position, momentum, energy) for the start and for each step."""
    root, points = metric.scale[:, None] * metric.rotation(1), []
    for _ in range(count + 1):
        log_density, gradient = target.evaluate(x)
        points.append((x, momentum, momentum @ momentum / 2 - log_density))
        half = momentum + step / 2 * gradient @ root
        x = x + step * root @ half
        momentum = half + step / 2 * target.evaluate(x)[1] @ root
    return points


@cache
def orbits():
    """Through exact draws, with each kind of metric. Half of the targets have a wall, and no orbit blows up."""
    rng, found = np.random.default_rng(1), []
    while len(found) < ORBITS:
        target = Skewed(wall=-1.5 if len(found) % 2 else -np.inf)
        metric = harness.metric(target, ("diagonal", "low-rank", "dense")[len(found) % 3])
        step, x, momentum = rng.uniform(0.2, 0.7), target.draw(rng, 1)[0], rng.normal(size=target.size)
        with np.errstate(all="ignore"):
            back, front = (integrate(target, metric, s, x, momentum, WINDOW // 2 + REACH) for s in (-step, step))
        positions, momenta, energies = map(np.array, zip(*back[:0:-1], *front, strict=True))
        if (np.abs(momenta) < 10).all():
            starts = REACH + np.flatnonzero(np.isfinite(energies[REACH : REACH + WINDOW]))
            found.append(Orbit(target, metric, step, positions, momenta, energies, starts))
    return found


def trajectories(orbit, replacement=None):
    """How many direction choices lead from each start to each (first point, length)."""
    depths = orbit.grow(1, np.random.default_rng(2), replacement).depths[..., 0]
    lengths = 2**depths
    # Doubling k adds 2**k points, behind the start if bit k is 0.
    firsts = orbit.starts[:, None] - (~np.arange(2**DEPTH) & (lengths - 1))
    return {
        start: Counter(zip(first.tolist(), length.tolist(), strict=True))
        for start, first, length in zip(orbit.starts.tolist(), firsts, lengths, strict=True)
    }


def lopsided_trajectories(replacement=None):
    """The trajectories that are not equally likely from each of their points."""
    return [
        (number, first, length)
        for number, orbit in enumerate(orbits())
        for ways in [trajectories(orbit, replacement)]
        for first, length in set().union(*ways.values())
        if len({ways[start][first, length] for start in range(first, first + length) if start in ways}) > 1
    ]


def imbalance(orbit, rng, replacement=None):
    """The largest |z| of weight(i) P(i to j) = weight(j) P(j to i), among pairs of starts."""
    ends = orbit.grow(REPEATS, rng, replacement).positions.reshape(len(orbit.starts), -1, orbit.target.size)
    order = np.argsort(orbit.positions[:, 1])
    ranked = orbit.positions[order, 1]
    landed = order[np.searchsorted((ranked[1:] + ranked[:-1]) / 2, ends[..., 1])]
    assert np.abs((ends - orbit.positions[landed]) / orbit.metric.scale).max() < 1e-7
    assert np.isfinite(orbit.energies[landed]).all()

    moves = np.array([np.bincount(row, minlength=len(orbit.energies))[orbit.starts] for row in landed])
    i, j = np.triu_indices(len(moves), 1)
    weights = np.exp(orbit.energies.min() - orbit.energies[orbit.starts])
    return count_z(moves[i, j], moves[i, j] + moves[j, i], weights[j] / (weights[i] + weights[j])).max(initial=0)


def test_the_orbits_give_trees_of_every_depth():
    lengths = {length for orbit in orbits() for ways in trajectories(orbit).values() for _, length in ways}
    assert lengths == {2**depth for depth in range(DEPTH + 1)}


def test_a_trajectory_is_equally_likely_from_each_of_its_points():
    assert lopsided_trajectories() == []


def test_detailed_balance():
    rng = np.random.default_rng(3)
    assert max(imbalance(orbit, rng) for orbit in orbits()) < LIMIT


STOPPING_BUGS = {
    "the U-turn test looks at one end": ("min(whole_a, whole_b)", "whole_b"),
    "only one half is tested with its neighbour": ("| head_turns | tail_turns", "| head_turns"),
    "subtrees are not tested": ("turned = _turns(block, (earlier,", "_turns(block, (earlier,"),
}
SELECTION_BUGS = {
    "a subtree offers its last leaf": ("leaf == 0 or uniform(rng) * new_weight < leaf_weight", "True"),
    "the old weight is forgotten": ("        weight += new_weight", "        weight = new_weight"),
}


@pytest.mark.parametrize("bug", STOPPING_BUGS)
def test_planted_stopping_bug_is_caught(bug):
    assert lopsided_trajectories(harness.patched(nuts, *STOPPING_BUGS[bug]))


@pytest.mark.parametrize("bug", SELECTION_BUGS)
def test_planted_selection_bug_is_caught(bug):
    replacement, rng = harness.patched(nuts, *SELECTION_BUGS[bug]), np.random.default_rng(3)
    assert any(imbalance(orbit, rng, replacement) > LIMIT for orbit in orbits())
