"""Pathfinder's search: of the Gaussians that L-BFGS implies on its way up from each start, find the best."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ppl.backend.approximate import modes
from ppl.backend.approximate.density import Density
from ppl.backend.approximate.gaussians import Gaussian, LowRank, is_unresolved, matched_noise
from ppl.backend.approximate.lbfgs import Position
from ppl.errors import SamplingError
from ppl.ir.graph import Array

_PAIRS, _FEWEST_INSIDE = 16, 4
# Successive Gaussians of a long path differ little, so the gaps between those that are tried grow by this factor.
_SPACING = 1.15
# Up to this size, the measured curvature at the end of a path is a candidate too.
_LARGEST_MEASURED, _LARGEST_MEASURED_WITHOUT_GRADIENT = 300, 40
# A Gaussian whose ELBO is this far under the best would only waste draws.
_NEGLIGIBLE = 10.0


@dataclass(frozen=True)
class Candidate:
    """`elbo` and `scatter` are the mean and the sd of its log weights."""

    gaussian: Gaussian
    elbo: float
    scatter: float


@dataclass(frozen=True)
class Exploration:
    """`candidates` has the best of each path, the best first. All were judged on `noise`, so that luck picks none."""

    candidates: list[Candidate]
    noise: Array
    summits: list[modes.Summit]


def judged(density: Density, gaussian: Gaussian, noise: Array) -> Candidate:
    """Draws past a wall are thrown away, so this is the ELBO of the Gaussian cut off there."""
    ratios = density.values(gaussian.at(noise)) - gaussian.log_density(noise)
    inside = ratios[np.isfinite(ratios)]
    if inside.size < _FEWEST_INSIDE or is_unresolved(gaussian.centre, gaussian.conditional_sd()):
        return Candidate(gaussian, -math.inf, math.inf)
    return Candidate(gaussian, float(inside.mean()) + math.log(inside.size / ratios.size), float(inside.std()))


def worthwhile(candidates: Iterable[Candidate]) -> list[Candidate]:
    ranked = sorted(candidates, key=lambda candidate: -candidate.elbo)
    return [candidate for candidate in ranked if candidate.elbo - ranked[0].elbo > -_NEGLIGIBLE]


class _Path:
    def __init__(self, density: Density, noise: Array, start: Array, rng: np.random.Generator) -> None:
        self._density, self._noise, self._steps, self._due = density, noise, 0, 0.0
        self.best = Candidate(LowRank.of(start, np.ones(density.size)), -math.inf, math.inf)
        self.summit = modes.ascend(density, start, rng, self._visit)
        self._consider_implied(self._last)
        self.consider(LowRank.of(self.summit.point, self.summit.scale))

    def _visit(self, position: Position) -> None:
        self._steps, self._last = self._steps + 1, position
        if self._steps >= self._due:
            self._due = self._steps * _SPACING
            self._consider_implied(position)

    def _consider_implied(self, position: Position) -> None:
        if gaussian := position.memory.gaussian(position.point + position.memory.times(position.gradient)):
            self.consider(gaussian)

    def consider(self, gaussian: Gaussian) -> None:
        self.best = max(self.best, judged(self._density, gaussian, self._noise), key=lambda candidate: candidate.elbo)


def explore(density: Density, starts: Array, rng: np.random.Generator) -> Exploration:
    noise = matched_noise(_PAIRS, density.size, rng)
    paths = [_Path(density, noise, start, rng) for start in starts]
    summits = [path.summit for path in paths]
    if density.size <= (_LARGEST_MEASURED if density.smooth else _LARGEST_MEASURED_WITHOUT_GRADIENT):
        found, failed = modes.distinct(density, summits)
        flat = [error for _, error in failed if isinstance(error, modes.FlatError)]
        # Deep in a funnel, rounding can make a proper posterior look flat.
        if flat and not found and not any(summit.collapsed.any() for summit in summits):
            raise flat[0]
        for mode in found:
            for path in (path for path in paths if modes.is_near(density, path.summit.point, mode.summit.point)):
                path.consider(mode.gaussian)
        summits = [mode.summit for mode in found] + [summit for summit, _ in failed if summit.blocked.any()]
    if not (candidates := worthwhile(path.best for path in paths)):
        raise SamplingError(
            f"No Gaussian on the way to a mode of {density.names()} has enough draws where the density is finite. "
            "Declare bounds in the priors, or use method='auto'."
        )
    return Exploration(candidates, noise, summits)
