"""The values that a variable or a parameter may take, declared as data."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ppl.dsl.expression import Expr, as_expr, call
from ppl.ir.graph import Array, Node, Range, Shape
from ppl.ir.ranges import value_range
from ppl.ir.whole import whole_range


@dataclass(frozen=True, eq=False)
class Support:
    """An interval of reals or of whole numbers. A bound is a number, an expression, or None for no bound.

    `open` leaves the bounds out. `infinite` admits infinities, as the bounds of an interval may be.
    `total` is what the values must add up to along their last axis.
    """

    lower: Any = None
    upper: Any = None
    open: bool = False
    whole: bool = False
    infinite: bool = False
    total: Any = None

    def conditions(self, x: Expr) -> list[tuple[Expr, str, Any]]:
        """What must hold of `x`: each test, its wording, and the bound that ends the wording."""
        tests: list[tuple[Expr, str, Any]] = []
        if self.lower is not None:
            tests.append(
                (x > self.lower, "above", self.lower) if self.open else (x >= self.lower, "at least", self.lower)
            )
        if self.upper is not None:
            tests.append(
                (x < self.upper, "below", self.upper) if self.open else (x <= self.upper, "at most", self.upper)
            )
        if self.whole:
            tests.append((call("floor", x) == x, "a whole number", None))
        if self.total is not None:
            gap = abs(x.sum(-1, keepdims=True) - self.total)
            # An error names one element, so a known row fails at each of them.
            gap = gap + np.zeros(x.shape) if gap.node.known else gap
            tests.append((gap < 1e-6, "part of a row that sums to", self.total))
        return tests

    @property
    def is_interval(self) -> bool:
        """Whether each element may take any value between its bounds, whatever the others are."""
        return self.total is None

    def fixed(self, shape: Shape) -> Array:
        """Which elements of a value of this shape can only ever be one number."""
        return np.zeros(shape, bool)

    def inputs(self) -> frozenset[Hashable]:
        """The unknowns that move its bounds."""
        return frozenset().union(*(as_expr(x).node.inputs for x in (self.lower, self.upper) if x is not None))

    def range(self) -> Range:
        """Bounds on the values that hold whatever the unknowns are."""
        ends = [(-math.inf, math.inf) if x is None else _range(as_expr(x).node) for x in (self.lower, self.upper)]
        return ends[0][0], ends[1][1]


@dataclass(frozen=True)
class Mapped:
    """A support as the image of free coordinates, one for each of its elements. All are functions of one input.

    `log_jacobian` is summed. `inverse` reads the input as a value in the support. If there are more coordinates than
    the support has dimensions, `spare` projects them, orthogonally, onto the directions that `value` ignores and that
    `inverse` leaves at 0. `log_jacobian` then includes a standard normal density over those.
    """

    value: Node
    log_jacobian: Node
    inverse: Node
    spare: Node | None = None


class Structured(Support):
    """A support that ties the elements of a value together. Its bounds, if any, hold for every element.

    `name` finishes the sentence "Its support is ...".
    """

    name: ClassVar[str]

    @property
    def is_interval(self) -> bool:
        return False

    def mapped(self, free: Node, lower: Node | None, upper: Node | None) -> Mapped:
        """The bounds are given in the free coordinates of whatever they depend on."""
        raise NotImplementedError


def _range(node: Node) -> Range:
    return whole_range(node) or value_range(node)


REAL = Support()
BOUND = Support(infinite=True)
POSITIVE = Support(0.0, open=True)
NON_NEGATIVE = Support(0.0)
PROBABILITY = Support(0.0, 1.0)
SIMPLEX = Support(0.0, 1.0, total=1.0)
COUNT = Support(0.0, whole=True)
