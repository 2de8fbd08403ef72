"""A Gaussian block at one value of the other unknowns, as least squares."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from ppl.analysis.conditionals import Declined
from ppl.analysis.quadratic import Columns, Form
from ppl.analysis.sparsity import elimination_order
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate

COLLINEAR = "its columns are too nearly collinear to factor accurately"
_RIDGE = 1e-14

Point = Mapping[Hashable, Array]


def as_sparse(size: int, columns: Sequence[Columns], values: Sequence[Array] | None) -> sparse.csr_array:
    """The rows as a sparse matrix of the given values, or of ones where they can be other than zero."""
    entries = np.hstack([c.coefficients != 0 for c in columns] if values is None else values).astype(float)
    rows, kept = np.broadcast_to(np.arange(len(entries))[:, None], entries.shape), entries != 0
    indices = np.hstack([c.indices for c in columns])
    return sparse.csr_array((entries[kept], (rows[kept], indices[kept])), (len(entries), size))


def stacked(blocks: Sequence[sparse.csr_array], size: int) -> sparse.csr_array:
    return sparse.csr_array(sparse.vstack([sparse.csr_array((1, size)), *blocks]))


@dataclass(frozen=True)
class Problem:
    """Minimise |Z u + r|, where Z is `scaled` with its columns divided by `scales`."""

    scaled: sparse.csr_array
    scales: Array
    residuals: Array

    @staticmethod
    def at(squares: Sequence[Form], size: int, point: Point, boost: Callable[[Form], float]) -> "Problem":
        """Columns are scaled by the size of their terms before any cancel, since rounding errors go by that."""
        designs, residuals, norms = [], [np.zeros(1)], np.zeros(size)
        for form in squares:
            root = np.sqrt(boost(form) * evaluate(form.scale, point) * evaluate(form.varying, point) * form.data)
            values = [root[:, None] * c.coefficients * evaluate(c.factor, point) for c in form.columns]
            designs.append(as_sparse(size, form.columns, values))
            residuals.append(root * evaluate(form.offset, point))
            for c, value in zip(form.columns, values, strict=True):
                norms += np.bincount(c.indices.ravel(), value.ravel() ** 2, size)
        if not (np.isfinite(norms).all() and norms.all() and all(np.isfinite(r).all() for r in residuals)):
            raise Declined("its terms vanish or are not finite at typical values of the other unknowns")
        scales = norms**-0.5
        return Problem(stacked(designs, size) @ sparse.diags_array(scales), scales, np.concatenate(residuals))

    @cached_property
    def _factored(self) -> tuple[SuperLU, Array]:
        matrix = sparse.csr_array(self.scaled.T @ self.scaled + _RIDGE * sparse.eye_array(len(self.scales)))
        order = elimination_order(matrix)
        return splu(matrix[order][:, order].tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0), order

    def _solve(self, vector: Array) -> Array:
        factor, order = self._factored
        return np.asarray(factor.solve(vector[order])[np.argsort(order)])

    @cached_property
    def solution(self) -> Array:
        """By the normal equations, with refinement."""
        found = np.zeros(len(self.scales))
        for _ in range(3):
            found -= self._solve(self.scaled.T @ (self.residuals + self.scaled @ found))
        return np.asarray(self.scales * found)

    @property
    def log_determinant(self) -> float:
        """Of Z'Z."""
        return float(np.log(np.abs(self._factored[0].U.diagonal())).sum() - 2 * np.log(self.scales).sum())

    @cached_property
    def weakest(self) -> Array:
        """The unit vector, in scaled coordinates, that changes the residuals least."""
        direction = np.cos(np.arange(len(self.scales)) * 1.7)
        for _ in range(4):
            direction = self._solve(direction)
            direction /= np.linalg.norm(direction)
        return direction

    @property
    def curvature(self) -> float:
        """Along `weakest`. Elimination loses about 1e-16 of the log density divided by this."""
        return float(np.linalg.norm(self.scaled @ self.weakest) ** 2)

    def whitened(self) -> tuple[Array, Array]:
        """T with T'Z'ZT = I, and the solution. This is dense, and squares no condition number."""
        left, singular, right = np.linalg.svd(self.scaled.toarray(), full_matrices=False)
        if len(singular) < len(self.scales) or singular[-1] < 1e-14 * singular[0]:
            raise Declined(COLLINEAR)
        whitener = self.scales[:, None] * right.T / singular
        centre = -whitener @ (left.T @ self.residuals)
        return whitener, centre - whitener @ (left.T @ (self.residuals + self.scaled @ (centre / self.scales)))
