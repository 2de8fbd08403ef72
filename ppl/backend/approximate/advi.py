"""ADVI: the Gaussian with the highest ELBO (Kucukelbir and others 2017), found without stochastic gradients.

The expectation is taken over a fixed sample, so L-BFGS can maximise it (Giordano, Ingram and Broderick 2024). A fit to
a small sample is biased, so larger ones follow until the fit stops changing.
"""

import math
from dataclasses import replace

import numpy as np

from ppl.backend.approximate import modes, paths, regression
from ppl.backend.approximate.density import Density
from ppl.backend.approximate.gaussians import Dense, Gaussian, LowRank, matched_noise
from ppl.backend.approximate.lbfgs import Memory, climb
from ppl.errors import SamplingError
from ppl.ir.graph import Array

LARGEST_FULL_RANK = 500
_FEWEST_PAIRS, _ENOUGH_PAIRS, _MOST_PAIRS, _GROWTH = 16, 256, 4096, 4
# What one evaluation of the ELBO may take: memory always, and operations once there are enough pairs.
_MOST_DOUBLES, _MOST_OPERATIONS = 4_000_000, 5_000_000
_TOLERANCE, _MOST_STEPS, _MOST_ROUNDS = 1e-4, 100, 10
# In sds of the fit, or as the logarithm of a ratio of sds.
_SETTLED, _LEVEL = 0.02, 0.1


def _check_size(size: int, full_rank: bool) -> None:
    if full_rank and size > LARGEST_FULL_RANK:
        raise SamplingError(
            f"Full-rank ADVI takes at most {LARGEST_FULL_RANK:,} values, but there are {size:,}. "
            "Use ppl.ADVI(full_rank=False), or method='laplace' or 'pathfinder'."
        )


class _MeanField:
    """Parameters: the shift of the mean, and each sd's log ratio to that of `gaussian`.

    The shift is along the axes of `guide`, since correlations that the fit ignores would still slow the search.
    """

    def __init__(self, guide: Gaussian) -> None:
        self._guide, self._size = guide, guide.centre.size
        self.gaussian = LowRank.of(guide.centre, guide.conditional_sd())
        self.memory = Memory.blank(np.repeat([1.0, 0.5], self._size))

    def moved(self, parameters: Array) -> LowRank:
        shift, logs = parameters[: self._size], parameters[self._size :]
        return LowRank.of(self.gaussian.centre + self._guide.spread(shift), self.gaussian.scale * np.exp(logs))

    def gradient(self, parameters: Array, noise: Array, gradients: Array, total: Array) -> Array:
        scale = self.gaussian.scale * np.exp(parameters[self._size :])
        return np.concatenate([self._guide.pull(total), scale * np.einsum("ij,ij->j", noise, gradients) + 1])

    def move(self, parameters: Array, memory: Memory) -> None:
        self.gaussian, self.memory = self.moved(parameters), memory

    def narrowing(self, log_ratio: float) -> Array:
        return np.repeat([0.0, log_ratio], self._size)

    def by_coordinate(self, parameters: Array) -> Array:
        shift = self._guide.spread(parameters[: self._size]) / self._guide.conditional_sd()
        return np.maximum(np.abs(shift), np.abs(parameters[self._size :]))


class _FullRank:
    """Parameters, all in the noise of `gaussian`: the shift of the mean, and a triangle with a logarithmic diagonal."""

    def __init__(self, guide: Gaussian) -> None:
        self._size = guide.centre.size
        self.gaussian = guide.transformed(np.eye(self._size), 0.0)
        self._upper = np.triu_indices(self._size, 1)
        self.memory = Memory.blank(np.repeat([1.0, 0.5, 1.0], [self._size, self._size, len(self._upper[0])]))

    def moved(self, parameters: Array) -> Dense:
        logs = parameters[self._size : 2 * self._size]
        triangle = np.diag(np.exp(logs))
        triangle[self._upper] = parameters[2 * self._size :]
        turned = self.gaussian.transformed(triangle, float(logs.sum()))
        return replace(turned, centre=self.gaussian.at(parameters[: self._size]))

    def gradient(self, parameters: Array, noise: Array, gradients: Array, total: Array) -> Array:
        moments = self.gaussian.pull(noise.T @ gradients)
        logs = moments.diagonal() * np.exp(parameters[self._size : 2 * self._size]) + 1
        return np.concatenate([self.gaussian.pull(total), logs, moments[self._upper]])

    def move(self, parameters: Array, _: Memory) -> None:
        """The memory stays blank: in the new noise the curvature is near the identity, which is a better guess."""
        self.gaussian = self.moved(parameters)

    def narrowing(self, log_ratio: float) -> Array:
        return np.repeat([0.0, log_ratio, 0.0], [self._size, self._size, len(self._upper[0])])

    def by_coordinate(self, parameters: Array) -> Array:
        shares = np.square(self.gaussian.axes)
        return np.abs(parameters[: 2 * self._size]).reshape(2, -1).max(axis=0) @ shares / shares.sum(axis=0)


Family = _MeanField | _FullRank


class _Elbo:
    """The ELBO over a fixed sample, up to a constant, as a function of a family's parameters.

    A pair of draws that comes near a wall is drawn in to a share t of its distance. Its fall from the centre then
    counts 1 / t**2 times, which continues the density past the wall as a quadratic.
    """

    def __init__(self, density: Density, family: Family, noise: Array, walled: bool) -> None:
        self._density, self._family = density, family
        shares = np.ones(len(noise))
        for _ in range(12 if walled else 0):
            outside = density.values(family.gaussian.at(1.5 * shares[:, None] * noise)) == -math.inf
            if not outside.any():
                break
            shares[outside | np.roll(outside, len(noise) // 2)] /= 2
        weights = shares**-2 / len(noise)
        self._noise = np.concatenate([shares[:, None] * noise, np.zeros((1, density.size))]) if walled else noise
        self._weights = np.append(weights, 1 - weights.sum()) if walled else weights

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        gaussian = self._family.moved(parameters)
        values, gradients = self._density.at_each(gaussian.at(self._noise))
        gradients *= self._weights[:, None]
        gradient = self._family.gradient(parameters, self._noise, gradients, gradients.sum(axis=0))
        value = float(self._weights @ values) + gaussian.log_volume
        return value if math.isfinite(value + gradient.sum()) else -math.inf, gradient


def fit(density: Density, starts: Array, rng: np.random.Generator, full_rank: bool) -> tuple[list[Gaussian], list[str]]:
    """From Pathfinder's best Gaussian, which exists even where a mode does not."""
    _check_size(density.size, full_rank)
    explored = paths.explore(density, starts, rng)
    gaussian, unsettled = refine(density, explored.candidates[0].gaussian, rng, full_rank)
    findings = modes.several_modes(density, explored.summits, "The draws describe only the one that fits best.")
    if unsettled.any():
        findings.append(
            f"ADVI did not converge in {density.names(unsettled)}, so the draws may be far from the posterior. "
            "Check that it is proper, and that any bounds are declared in the priors, or use method='auto'."
        )
    return [gaussian], findings


def refine(density: Density, guide: Gaussian, rng: np.random.Generator, full_rank: bool) -> tuple[Gaussian, Array]:
    """The fit that is reached from `guide`, and blame for the coordinates in which it has not converged."""
    walled = bool(density.values(guide.at(2 * matched_noise(64, density.size, rng))).min() == -math.inf)
    if density.size <= regression.LARGEST and (walled or not density.smooth):
        return regression.fit(density, guide, rng, full_rank)
    return _maximise(density, _FullRank(guide) if full_rank else _MeanField(guide), rng, walled)


def _sample_sizes(density: Density, full_rank: bool) -> list[int]:
    """In pairs. With fewer than there are values, a full-rank fit could grow without limit where none of them lies."""
    sizes = [max(_FEWEST_PAIRS, 2 * density.size) if full_rank else _FEWEST_PAIRS]
    cost = density.cost * (1 if density.smooth else 2 * density.size)
    while (pairs := _GROWTH * sizes[-1]) * density.size <= _MOST_DOUBLES or len(sizes) == 1:
        enough = sizes[-1] >= max(_ENOUGH_PAIRS, 8 * density.size * full_rank)
        if enough and (pairs > _MOST_PAIRS or 2 * pairs * cost > _MOST_OPERATIONS):
            break
        sizes.append(pairs)
    return sizes


def _maximise(density: Density, family: Family, rng: np.random.Generator, walled: bool) -> tuple[Gaussian, Array]:
    origin, first = family.narrowing(0.0), family.gaussian
    for stage, pairs in enumerate(_sample_sizes(density, isinstance(family, _FullRank))):
        noise, change = matched_noise(pairs, density.size, rng), origin
        for _ in range(_MOST_ROUNDS):
            elbo = _Elbo(density, family, noise, walled)
            end = climb(elbo, _best_narrowing(elbo, family), family.memory, _TOLERANCE, _MOST_STEPS)
            family.move(end.point, end.memory)
            change, far = change + end.point, np.abs(end.point).max() > 1
            converged = end.value > -math.inf and (end.level or np.abs(end.gradient).max() < _LEVEL)
            walled = walled or (end.walled and not converged)
            if converged and not far:
                break
        else:
            better = max(first, family.gaussian, key=lambda gaussian: paths.judged(density, gaussian, noise).elbo)
            return better, family.by_coordinate(end.point if end.point.any() else np.ones(origin.size))
        if (stage or pairs >= density.size) and np.abs(change).max() < _SETTLED:
            break
    return family.gaussian, np.zeros(density.size)


def _best_narrowing(elbo: _Elbo, family: Family) -> Array:
    """A Gaussian that is much too wide has draws where the density overflows, and its gradient there is no guide."""
    log_ratio, (value, gradient) = 0.0, elbo(family.narrowing(0.0))
    while (value == -math.inf or np.abs(gradient).max() > 100) and log_ratio > -20:
        narrower, gradient = elbo(family.narrowing(log_ratio - 1))
        if narrower < value:
            break
        log_ratio, value = log_ratio - 1, narrower
    return family.narrowing(log_ratio)
