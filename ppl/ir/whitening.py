"""The spread of a vector, however it is given: its quadratic form, its determinant and its factor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.ir import matrices
from ppl.ir.graph import Node, constant
from ppl.ir.interpret import evaluate
from ppl.ir.matrices import TINY, cholesky, log_diagonal, part, total, transposed
from ppl.ir.rewrite import ONE, add_all, apply, move

# Up to this length a few vectors stay linear in their mean. With many rows of data for each of its elements, each
# whitened element is also a sum of its own with scalar weights, so that the rows compress.
LONGEST_WRITTEN, _MANY_ROWS = 12, 20


@dataclass(frozen=True)
class Spread:
    """`kind` says what `matrix` is: a "cov", its lower factor "chol", or a "precision"."""

    kind: str
    matrix: Node

    @staticmethod
    def of(kind: str, matrix: Node) -> "Spread":
        whole = matrices.factored(matrix) if kind == "chol" else None
        return Spread("cov", whole) if whole else Spread(kind, matrix)

    @property
    def n(self) -> int:
        return self.matrix.shape[-1]

    def separated(self) -> tuple[Node, "Spread"]:
        """A variance and the spread that it multiplies. That one is known if only a scalar in this one is not."""
        scalar, core = matrices.scalar_and_matrix(self.matrix)
        rest = Spread(self.kind, core)
        if scalar == ONE or not core.known or not np.isfinite(evaluate(rest._whitener[1])).all():
            return ONE, self
        if self.kind == "chol":
            return apply("square", scalar), rest
        return scalar if self.kind == "cov" else apply("divide", 1.0, scalar), rest

    def covariance(self) -> Node:
        return self.matrix if self.kind == "cov" else matrices.outer_square(self.root())

    def root(self, *, nudged: bool = False) -> Node:
        """The lower Cholesky factor of the covariance."""
        if self.kind == "chol":
            return matrices.masked(np.tri(self.n), self.matrix)
        if self.kind == "cov":
            return cholesky(self.matrix, nudged=nudged)
        return matrices.lower_inverse(self._whitener[0])

    @cached_property
    def _whitener(self) -> tuple[Node, Node]:
        """The inverse of `root`, and the log determinant of `root`."""
        if self.kind == "precision":
            # Factoring from the last row up gives a lower triangle W with W'W equal to the precision.
            factor = cholesky(_reversed(self.matrix))
            return transposed(_reversed(factor)), apply("negative", log_diagonal(factor))
        factor = self.matrix if self.kind == "chol" else cholesky(self.matrix)
        return matrices.lower_inverse(factor), log_diagonal(factor)

    def squares(self, residuals: Node, *, linear: bool = False) -> tuple[Node, Node]:
        """r' cov^-1 r for the vectors along the last axis, and half the log determinant of cov.

        With `linear`, the residuals never go into a routine, where the planner could not follow them.
        """
        variance, rest = self.separated()
        squares, log = rest._squares(residuals, variance, linear)
        if rest != self:
            log = apply("add", log, apply("multiply", 0.5 * self.n, apply("log", variance)))
        return squares, log

    def _squares(self, residuals: Node, variance: Node, linear: bool) -> tuple[Node, Node]:
        n, count = self.n, self.matrix.size // self.n**2
        batch = np.broadcast_shapes(self.matrix.shape[:-2], residuals.shape[:-1])
        if not np.prod(batch):
            return constant(np.zeros(batch)), constant(0.0)
        few = np.prod(batch) <= n * count and not linear
        of_data = residuals.op == "subtract" and residuals.args[0].known and np.prod(batch) > _MANY_ROWS * n * count
        written = n <= TINY or (n <= LONGEST_WRITTEN and of_data and not self.matrix.known)
        few = few and (n > LONGEST_WRITTEN or residuals.known)
        repeated = self.matrix.op == "take" and self.matrix.size > self.matrix.args[0].size
        if few and not (written or repeated or self.matrix.known):
            if self.kind == "cov":
                return matrices.gaussian_parts(self.matrix, residuals)
            if self.kind == "chol":
                return total(apply("square", matrices.solve_lower(self.matrix, residuals))), log_diagonal(self.matrix)
            log = matrices.gaussian_parts(self.matrix, constant(np.zeros(n)))[1]
            return total(apply("multiply", residuals, matrices.times(self.matrix, residuals))), apply("negative", log)
        whitener, log = self._whitener
        weight = ONE if variance == ONE else apply("divide", 1.0, variance)

        def weighted(white: Node) -> Node:
            return apply("multiply", weight, apply("square", white))

        if not written:
            return total(weighted(matrices.times(whitener, residuals))), log
        columns = [_column(residuals, j) for j in range(n)]
        rows = (add_all(apply("multiply", part(whitener, i, j), columns[j]) for j in range(i + 1)) for i in range(n))
        return add_all(map(weighted, rows)), log


def _reversed(matrix: Node) -> Node:
    return move(matrix, lambda a: a[..., ::-1, ::-1])


def _column(residuals: Node, j: int) -> Node:
    """Taken before the subtraction, so that data stay apart from unknowns."""
    if residuals.op != "subtract" or residuals.known:
        return part(residuals, j)
    return apply("subtract", *(part(x, min(j, x.shape[-1] - 1)) if x.shape else x for x in residuals.args))
