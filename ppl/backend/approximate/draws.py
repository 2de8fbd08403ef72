"""Draws from an approximation, with the importance weights that judge it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl.backend.approximate.density import Density, batches
from ppl.backend.approximate.gaussians import Gaussian
from ppl.backend.approximate.pareto import effective_size, smoothed
from ppl.errors import SamplingError
from ppl.ir.graph import Array

# Pareto k is too noisy to judge by with fewer.
_FEWEST = 2000
_LEAST_INSIDE, _LARGEST_LOG = 0.01, 1e15
# Resampling has this many candidates for each draw, as far as memory allows.
_CANDIDATES, _MOST_DOUBLES = 4, 2_000_000
_LEAST_EFFECTIVE_SHARE = 0.05


@dataclass(frozen=True)
class Draws:
    """`log_weights` are of independent draws from the approximation, with -inf for those past a wall."""

    points: Array
    log_weights: Array
    pareto_k: float
    effective_share: float


def plain(density: Density, mixture: Sequence[Gaussian], count: int, rng: np.random.Generator) -> Draws:
    points, log_weights = _inside(density, mixture, max(count, _FEWEST), count, rng)
    logs, k = smoothed(log_weights)
    return Draws(points, log_weights, k, _share(logs))


def resampled(density: Density, mixture: Sequence[Gaussian], count: int, rng: np.random.Generator) -> Draws:
    """In proportion to the smoothed weights. Systematically, so that few draws repeat, and then in a random order."""
    least = max(count, _FEWEST)
    candidates = max(min(_CANDIDATES * least, _MOST_DOUBLES // density.size), least)
    points, log_weights = _inside(density, mixture, candidates, candidates, rng)
    logs, k = smoothed(log_weights)
    edges = np.cumsum(_flattened(logs[log_weights > -math.inf][:candidates], _LEAST_EFFECTIVE_SHARE * least))
    chosen = np.searchsorted(edges, (np.arange(count) + rng.random()) / count * edges[-1])
    return Draws(points[rng.permutation(chosen)], log_weights, k, _share(logs))


def _share(logs: Array) -> float:
    return effective_size(logs) / np.isfinite(logs).sum()


def _flattened(logs: Array, least: float) -> Array:
    """Weights, to a power that leaves `least` effective draws. A poor fit in many dimensions would leave only one."""
    logs = logs - logs.max()
    while effective_size(logs) < least:
        logs = 0.8 * logs
    return np.exp(logs)


def _inside(
    density: Density, mixture: Sequence[Gaussian], count: int, stored: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The first `stored` of `count` draws at which the density is finite, and the log weights of all that were made."""
    points, log_weights, kept, tried = np.empty((stored, density.size)), [], 0, 0
    while kept < count:
        if tried >= count and kept < _LEAST_INSIDE * tried:
            raise SamplingError(
                f"The density is finite at only {kept:,} of {tried:,} draws from the approximation of "
                f"{density.names()}. Declare bounds in the priors, or use method='auto'."
            )
        wanted = batches(math.ceil((count - kept) * (tried + 1) / (kept + 1)), density.size)[0].stop
        drawn, logs = _weighted(density, mixture, min(wanted, count), rng)
        inside = drawn[logs > -math.inf][: count - kept]
        points[kept : kept + len(inside)] = inside[: max(stored - kept, 0)]
        log_weights.append(logs)
        kept, tried = kept + len(inside), tried + len(logs)
    return points, np.concatenate(log_weights)


def _weighted(
    density: Density, mixture: Sequence[Gaussian], count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    noise = rng.standard_normal((count, density.size))
    if len(mixture) == 1:
        points, own = mixture[0].at(noise), mixture[0].log_density(noise)
    else:
        points, parts = np.empty_like(noise), rng.integers(len(mixture), size=count)
        for k, gaussian in enumerate(mixture):
            points[parts == k] = gaussian.at(noise[parts == k])
        each = np.array([gaussian.log_density(gaussian.standardise(points)) for gaussian in mixture])
        own = np.logaddexp.reduce(each) - math.log(len(mixture))
    logs = density.values(points) - own
    if _LARGEST_LOG < abs(highest := logs.max()) < math.inf:
        raise SamplingError(
            f"The log density of {density.names()} reaches {highest:.3g}, where rounding hides its shape. The "
            "posterior is probably improper: use proper priors of a realistic scale."
        )
    return points, np.where(np.isfinite(logs), logs, -np.inf)
