"""Gaussians on the free scale, as affine maps of standard noise. Points and noises run along the last axis."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl.ir.graph import Array


@dataclass(frozen=True)
class Gaussian(ABC):
    """The law of `centre + A z` for a standard normal z. `log_volume` is log |det A|."""

    centre: Array
    log_volume: float

    @abstractmethod
    def spread(self, noise: Array) -> Array:
        """A z"""

    @abstractmethod
    def pull(self, gradient: Array) -> Array:
        """A' g: a gradient in the point, as one in the noise."""

    @abstractmethod
    def standardise(self, points: Array) -> Array:
        """The noise that gives these points."""

    @abstractmethod
    def conditional_sd(self) -> Array:
        """Of each coordinate, given the others."""

    def at(self, noise: Array) -> Array:
        return self.centre + self.spread(noise)

    def log_density(self, noise: Array) -> Array:
        """At the points that `noise` gives."""
        squares = np.einsum("...i,...i", noise, noise)
        return -0.5 * (squares + self.centre.size * math.log(2 * math.pi)) - self.log_volume

    def transformed(self, matrix: Array, log_determinant: float) -> "Dense":
        """With the noise z replaced by `z @ matrix`."""
        return Dense(self.centre, self.log_volume + log_determinant, self.spread(matrix))


@dataclass(frozen=True)
class Dense(Gaussian):
    """The rows of `axes` are the columns of A."""

    axes: Array

    def spread(self, noise: Array) -> Array:
        return noise @ self.axes

    def pull(self, gradient: Array) -> Array:
        return gradient @ self.axes.T

    def standardise(self, points: Array) -> Array:
        return (points - self.centre) @ self._inverse()

    def conditional_sd(self) -> Array:
        return 1 / np.linalg.norm(self._inverse(), axis=1)

    def _inverse(self) -> Array:
        sd = np.abs(self.axes).max(axis=0)
        return np.linalg.inv(self.axes / sd) / sd[:, None]


@dataclass(frozen=True)
class LowRank(Gaussian):
    """Noise is stretched along the orthonormal rows of `basis`, and then scaled. Its memory is linear in the size."""

    scale: Array
    basis: Array
    stretches: Array

    @staticmethod
    def of(centre: Array, scale: Array, basis: Array | None = None, stretches: Array | None = None) -> "LowRank":
        if basis is None or stretches is None:
            basis, stretches = np.empty((0, centre.size)), np.empty(0)
        return LowRank(centre, float(np.log(scale).sum() + np.log(stretches).sum()), scale, basis, stretches)

    def _stretched(self, x: Array, by: Array) -> Array:
        return x + (x @ self.basis.T * (by - 1)) @ self.basis if by.size else x

    def spread(self, noise: Array) -> Array:
        return self.scale * self._stretched(noise, self.stretches)

    def pull(self, gradient: Array) -> Array:
        return self._stretched(self.scale * gradient, self.stretches)

    def standardise(self, points: Array) -> Array:
        return self._stretched((points - self.centre) / self.scale, 1 / self.stretches)

    def conditional_sd(self) -> Array:
        shares = np.square(self.basis)
        return self.scale / np.sqrt(np.maximum(1 - shares.sum(axis=0), 0) + self.stretches**-2 @ shares)


def is_unresolved(centre: Array, sd: Array) -> bool:
    """Whether rounding would swallow most of a move by `sd`."""
    return bool((sd < 1e-14 * np.abs(centre)).any())


def matched_noise(pairs: int, size: int, rng: np.random.Generator) -> Array:
    """A sample that averages better than chance: `pairs` rows, and then their negatives.

    Each column has one value from each stratum of the normal, and a variance of 1. If there are at least as many
    pairs as columns, those are uncorrelated too, so that the sample's mean of any quadratic is exact.
    """
    # The root mean square of each stratum, which keeps more of the tails than its median would.
    edges = special.ndtri(0.5 + 0.5 * np.arange(pairs) / pairs)
    levels = np.sqrt(1 - 2 * pairs * np.diff(edges * np.exp(-0.5 * edges**2), append=0) / math.sqrt(2 * math.pi))
    half = rng.permuted(np.tile(levels, (size, 1)), axis=1).T * (2.0 * rng.integers(2, size=(pairs, size)) - 1)
    if pairs >= size:
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = math.sqrt(pairs) * left @ right
    return np.concatenate([half, -half])
