"""Supports made of matrices. Each has a free coordinate for every element; those that it does not need are spare."""

import math
from typing import Any

import numpy as np

from ppl.dsl import linalg
from ppl.dsl.axes import Labelled
from ppl.dsl.expression import Expr, make
from ppl.dsl.operations import Result, operation
from ppl.dsl.special import HALF_LOG_TWO_PI
from ppl.dsl.supports import Mapped, Structured
from ppl.ir import graph
from ppl.ir.graph import Array, Node, Shape
from ppl.ir.matrices import cholesky, diagonal, masked, outer_square, part, total
from ppl.ir.rewrite import apply

_Tests = list[tuple[Expr, str, Any]]


@operation("factor")
def _factor(a: Labelled) -> Result:
    """The Cholesky factor, which is NaN rather than an error where data have none."""
    return cholesky(a.node), a.axes


def _everywhere(test: Expr, x: Expr) -> Expr:
    """An error names one element, so a test of known values is made at each of them."""
    return test & np.ones(x.shape) if test.node.known else test


def has_factor(x: Expr) -> Expr:
    return make("factor", x)[..., -1:, -1:] > 0


def _with_spare(free: Node, spare: Array, value: Node, log_jacobian: Node, inverse: Node) -> Mapped:
    normal = apply("subtract", apply("multiply", -0.5, apply("square", free)), HALF_LOG_TWO_PI)
    return Mapped(value, masked(spare, normal, log_jacobian), masked(spare, 0.0, inverse), masked(spare, free))


class PositiveDefinite(Structured):
    """L L', where row i of L is exp(x_ii) times (x_i0, ..., 1). So units change only the diagonal coordinates."""

    name = "the positive definite matrices"

    def conditions(self, x: Expr) -> _Tests:
        squares = abs(linalg.diagonal(x))
        allowed = linalg.ASYMMETRY**2 * squares[..., None] * squares[..., None, :]
        return [
            ((x - linalg.matrix_transpose(x)) ** 2 <= allowed, "part of a symmetric matrix", None),
            (_everywhere(has_factor(x), x), "part of a positive definite matrix", None),
        ]

    def mapped(self, free: Node, lower: Node | None, upper: Node | None) -> Mapped:
        n = free.shape[-1]
        unit = masked(np.tri(n, k=-1), free, graph.constant(np.eye(n)))
        value = outer_square(apply("multiply", part(apply("exp", diagonal(free)), None), unit))
        log_jacobian = masked(np.eye(n), apply("add", apply("multiply", n + 1.0, free), math.log(2)))
        return _with_spare(free, 1 - np.tri(n), value, log_jacobian, self.coordinates(cholesky(free)))

    @staticmethod
    def coordinates(factor: Node) -> Node:
        """Of the matrix with this Cholesky factor."""
        pivots = part(diagonal(factor), None)
        return masked(np.eye(factor.shape[-1]), apply("log", pivots), apply("divide", factor, pivots))


def correlation_factor(free: Node) -> tuple[Node, Node]:
    """The factor whose partial correlations are tanh of the coordinates below the diagonal, and their log Jacobian."""
    n = free.shape[-1]
    below = np.tri(n, k=-1)
    # The logarithm of sqrt(1 - tanh^2), and its sum over the elements before each one in its row.
    shrink = apply("subtract", math.log(2), apply("add", free, apply("softplus", apply("multiply", -2.0, free))))
    shrink = masked(below, shrink)
    before = apply("subtract", graph.cumsum(shrink, len(free.shape) - 1), shrink)
    value = apply("multiply", masked(below, apply("tanh", free), graph.constant(np.eye(n))), apply("exp", before))
    return value, apply(
        "multiply", graph.constant(below * (below.sum(axis=1, keepdims=True) - np.arange(n) + 1)), shrink
    )


class CorrelationFactor(Structured):
    """Its densities are over the elements below the diagonal."""

    name = "the Cholesky factors of correlation matrices"

    def conditions(self, x: Expr) -> _Tests:
        n = x.shape[-1]
        return [
            ((x == 0) | np.tri(n), "0 above the diagonal", None),
            ((x > 0) | (1 - np.eye(n)), "positive on the diagonal", None),
            (_everywhere(abs((x * x).sum(-1, keepdims=True) - 1) < 1e-6, x), "part of a row of length 1", None),
        ]

    def fixed(self, shape: Shape) -> Array:
        rows, columns = np.indices(shape[-2:])
        return np.broadcast_to((rows < columns) | (rows == 0), shape)

    def mapped(self, free: Node, lower: Node | None, upper: Node | None) -> Mapped:
        n = free.shape[-1]
        # The coordinate is arcsinh of an element over the length of the rest of its row.
        later = masked(np.tri(n, k=-1).T, part(apply("square", free), None, slice(None)))
        ratio = apply("divide", free, apply("sqrt", total(later)))
        size = apply("log", apply("add", apply("abs", ratio), apply("sqrt", apply("add", apply("square", ratio), 1.0))))
        inverse = apply("where", apply("less", ratio, 0.0), apply("negative", size), size)
        return _with_spare(free, np.tri(n).T, *correlation_factor(free), inverse)
