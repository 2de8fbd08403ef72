"""Shorten the long tail of a group scale, or of another bounded unknown above the groups.

Where the data allow a scale to be 0, its logarithm u has an exponential tail, which chains cross slowly. The sampler
moves w instead, where u = w + |b| e - b sqrt(e^2 + s^2) and e = w - c. The slope of this hyperbola is 1 on one side
of c and 1 + 2 |b| on the other. It is a valid change of variables for any b, c and s; warm-up sets them.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ppl.ir.graph import Array, Node, variable
from ppl.ir.rewrite import apply

# Keeps the root's slope defined while the parameters are still 0.
_TINY = 1e-300


def inputs(free: Node) -> list[Node]:
    """b, c and s. While b is 0, u is w."""
    keys: list[Hashable] = [(part, free.detail) for part in ("bend", "bend centre", "bend width")]
    return [variable(key, free.shape) for key in keys]


def bent(free: Node) -> tuple[Node, Node]:
    """u, and the logarithm of its slope."""
    b, c, s = inputs(free)
    e, size = apply("subtract", free, c), apply("abs", b)
    root = apply("sqrt", apply("add", apply("square", e), apply("add", apply("square", s), _TINY)))
    value = apply("add", free, apply("subtract", apply("multiply", size, e), apply("multiply", b, root)))
    return value, apply("log1p", apply("subtract", size, apply("multiply", b, apply("divide", e, root))))


@dataclass(frozen=True)
class Bend:
    """The same map on arrays, for a position and the gradient there."""

    b: Array
    c: Array
    s: Array

    def _at(self, w: Array) -> tuple[Array, Array, Array]:
        """u, its slope, and the gradient of the slope's logarithm."""
        e, squared = w - self.c, self.s**2 + _TINY
        root = np.sqrt(e * e + squared)
        slope = 1 + np.abs(self.b) - self.b * e / root
        return w + np.abs(self.b) * e - self.b * root, slope, -self.b * (squared / root**2) / (root * slope)

    def undo(self, w: Array, gradient: Array) -> tuple[Array, Array]:
        u, slope, extra = self._at(w)
        return u, (gradient - extra) / slope

    def do(self, u: Array, gradient: Array) -> tuple[Array, Array]:
        d, mean, steep = u - self.c, 1 + np.abs(self.b), 1 + 2 * np.abs(self.b)
        w = self.c + (mean * d + self.b * np.sqrt(d * d + steep * self.s**2)) / steep
        _, slope, extra = self._at(w)
        return w, gradient * slope + extra
