"""The continued fractions of the incomplete gamma and beta functions, with their derivatives in the shapes.

They are written over plain arithmetic, so NumPy arrays and compiled vectors run the same steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.ir.graph import Array

# Near the mean, the steps needed grow as the cube root of the shapes. This many serve for shapes of 1e12.
MOST_STEPS = 100_000
_TOLERANCE = 1e-15


@dataclass(frozen=True)
class Dual:
    """A number with its derivatives. None is a derivative of zero."""

    value: Any
    slopes: tuple[Any, ...]

    def __add__(self, other: Any) -> "Dual":
        if not isinstance(other, Dual):
            return Dual(self.value + other, self.slopes)
        return Dual(self.value + other.value, tuple(map(_sum, self.slopes, other.slopes)))

    def __sub__(self, other: Any) -> "Dual":
        return self + other * -1.0

    def __mul__(self, other: Any) -> "Dual":
        if not isinstance(other, Dual):
            return Dual(self.value * other, self._scaled(other))
        return Dual(self.value * other.value, tuple(map(_sum, self._scaled(other.value), other._scaled(self.value))))

    def _scaled(self, factor: Any) -> tuple[Any, ...]:
        return tuple(None if slope is None else slope * factor for slope in self.slopes)

    def inverse(self) -> "Dual":
        value = 1.0 / self.value
        return Dual(value, self._scaled(-(value * value)))


def _sum(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else a + b


@dataclass(frozen=True)
class Fraction:
    """first + a(1) / (b(1) + a(2) / (b(2) + ...)), where `term(m)` gives a(m) and b(m)."""

    first: Dual
    term: Callable[[Any], tuple[Dual, Dual]]

    def start(self, one: Any) -> list[Dual]:
        """Steed's method keeps the sum so far, its last change, and a ratio of denominators."""
        a, b = self.term(one)
        ratio = b.inverse()
        return [self.first + a * ratio, a * ratio, ratio]

    def step(self, state: Sequence[Dual], m: Any) -> list[Dual]:
        total, change, ratio = state
        a, b = self.term(m)
        carried = a * ratio
        ratio = (b + carried).inverse()
        change = change * (carried * ratio) * -1.0
        return [total + change, change, ratio]


def unsettled(state: Sequence[Dual]) -> Any:
    """The derivatives count too: at a whole shape the fraction ends early, but they do not. NaN is settled."""
    total, change, _ = state
    return sum(map(abs, change.slopes), abs(change.value)) > abs(total.value) * _TOLERANCE


def gamma(shape: Any, x: Any, upper: Any, one: Any | None) -> Fraction:
    """x^shape exp(-x) / gamma(shape), over the tail below x or, where `upper` is 1, above it.

    `one` is the derivative of a shape in itself, or None for no derivatives.
    """
    a, lower = Dual(shape, () if one is None else (one,)), 1.0 - upper
    # Legendre's fraction above x. Below it, the limit of `beta` as its second shape grows.
    gap = a - x + 1.0

    def term(m: Any) -> tuple[Dual, Dual]:
        before, after = (a + (m * 2.0 - 1.0)).inverse() * (x * lower), (a + (m * 2.0 + 1.0)).inverse()
        numerator = (a + (m - 1.0)) * before * before + (a - m) * upper
        below = (before + 1.0) * m + (a + m) * after * (gap + m * 2.0)
        return numerator * m, below * lower + (gap - (m * 2.0 + 2.0)) * -upper

    return Fraction(a * (a + 1.0).inverse() * gap * lower + (gap - 2.0) * -upper, term)


def beta(first: Any, second: Any, x: Any, rest: Any, one: Any | None) -> Fraction:
    """x^a rest^b / B(a, b), over the tail below x, where rest is 1 - x. The form is DiDonato and Morris's."""
    a, b = Dual(first, () if one is None else (one, None)), Dual(second, () if one is None else (None, one))
    gap = a * rest - b * x + 1.0

    def term(m: Any) -> tuple[Dual, Dual]:
        before, after = (a + (m * 2.0 - 1.0)).inverse(), (a + (m * 2.0 + 1.0)).inverse()
        shared = (b - m) * (m * x) * before
        numerator = (a + (m - 1.0)) * before * ((a + b + (m - 1.0)) * x) * shared
        return numerator, shared + m + (a + m) * after * (gap + m * (rest + 1.0))

    return Fraction(a * (a + 1.0).inverse() * gap, term)


def logarithm(fraction: Fraction) -> Array:
    """For NumPy arrays."""
    state = fraction.start(1.0)
    for m in range(2, MOST_STEPS):
        if not np.any(unsettled(state)):
            break
        state = fraction.step(state, float(m))
    return np.asarray(np.log(state[0].value))
