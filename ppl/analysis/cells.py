"""Sort rows into cells that agree on some integer columns, and reduce each cell's numbers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ppl.ir.graph import Array, Shape

_BLOCK = 2048


@dataclass(frozen=True)
class Cells:
    """`of_row` numbers the cell of each flattened row, and `members` holds one row of each cell."""

    shape: Shape
    of_row: Array
    members: Array

    @staticmethod
    def find(shape: Shape, columns: Iterable[Array], most: float) -> "Cells | None":
        """None if there would be more than `most` cells. Columns broadcast to `shape` and are not negative."""
        rows = math.prod(shape)
        of_row, count = np.zeros(rows, np.intp), 1
        for column in columns:
            if column.size > 1:
                span = int(column.max()) + 1
                keys = of_row * span + np.broadcast_to(column, shape).ravel()
                if count * span <= 4 * rows:
                    of_row = (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
                else:
                    of_row = np.unique(keys, return_inverse=True)[1]
                count = int(of_row.max()) + 1
            if count > most:
                return None
        members = np.zeros(count, np.intp)
        if count > 1:
            members[of_row] = np.arange(rows)
        return Cells(shape, of_row, members) if count <= most else None

    def common(self, values: Array) -> Array:
        """(cell, k): the values, of shape (*rows, k), that all rows of a cell share."""
        full = np.broadcast_to(values, (*self.shape, values.shape[-1]))
        return np.asarray(full[np.unravel_index(self.members, self.shape)])

    def total(self, values: Array) -> Array:
        return np.bincount(self.of_row, np.broadcast_to(values, self.shape).ravel())

    def triangles(self, matrix: Array) -> Array:
        """(cell, k, k): each cell's R of the QR decomposition of its rows of `matrix`.

        Unlike sums of squares, R loses nothing to a large mean or to collinear columns.
        """
        width = matrix.shape[1]
        if len(self.members) == 1:
            return _triangle(matrix[None])
        order, sizes = np.argsort(self.of_row, kind="stable"), np.bincount(self.of_row)
        starts = np.cumsum(sizes) - sizes
        result = np.zeros((len(sizes), width, width))
        # Cells of about one size go to LAPACK together, padded with zero rows.
        classes = np.ceil(np.log2(sizes))
        for size_class in np.unique(classes):
            chosen = np.flatnonzero(classes == size_class)
            within = np.arange(sizes[chosen].max())
            present = within < sizes[chosen, None]
            padded = matrix[order[np.where(present, starts[chosen, None] + within, 0)]]
            padded[~present] = 0
            result[chosen] = _triangle(padded)
        return result


def _triangle(stack: Array) -> Array:
    """Square R factors of a stack of matrices. Tall ones go block by block, which stays in cache."""
    count, rows, width = stack.shape
    block = max(_BLOCK, 8 * width)
    if rows > 2 * block:
        return _triangle(np.concatenate([_triangle(stack[:, k : k + block]) for k in range(0, rows, block)], axis=1))
    result = np.zeros((count, width, width))
    result[:, : min(rows, width)] = np.linalg.qr(stack, mode="r")
    return result
