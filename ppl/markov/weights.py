"""Unnormalised probabilities with exponents of their own, because a long chain's span more than a float can."""

from dataclasses import dataclass

import numpy as np

from ppl.ir.graph import Array

_LOWEST = -(2**30)


@dataclass(frozen=True)
class Weights:
    """State i weighs `fraction[i] * 2**exponent[i]`."""

    fraction: Array
    exponent: Array

    @staticmethod
    def of(values: Array, exponent: Array | int = 0) -> "Weights":
        fraction, own = np.frexp(values)
        return Weights(fraction, own.astype(np.int64) + exponent)

    def __getitem__(self, states: Array | slice) -> "Weights":
        return Weights(self.fraction[states], self.exponent[states])

    def __setitem__(self, states: Array | slice, other: "Weights") -> None:
        self.fraction[states], self.exponent[states] = other.fraction, other.exponent

    def __mul__(self, other: "Weights") -> "Weights":
        return Weights.of(self.fraction * other.fraction, self.exponent + other.exponent)

    def __truediv__(self, other: "Weights") -> "Weights":
        return Weights.of(self.fraction / other.fraction, self.exponent - other.exponent)

    def floats(self) -> Array:
        with np.errstate(over="ignore"):
            return np.ldexp(self.fraction, self.exponent.clip(-2000, 2000).astype(np.int32))

    def sums(self, group: Array, count: int) -> "Weights":
        top = np.full(count, _LOWEST, np.int64)
        np.maximum.at(top, group, np.where(self.fraction > 0, self.exponent, _LOWEST))
        return Weights.of(np.bincount(group, Weights(self.fraction, self.exponent - top[group]).floats(), count), top)

    def shares(self, group: Array) -> Array:
        """Each weight over its group's total."""
        return (self / self.sums(group, group.max() + 1)[group]).floats()
