"""The one form that a chain's matrix takes, and the limit on making it dense."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from ppl.errors import ModelError
from ppl.ir.graph import Array

# No duplicates and no stored zeros, so that the entries are the edges of the chain's graph.
Matrix: TypeAlias = "sparse.csr_array[np.float64]"

MAX_DENSE = 5000
TINY = float(np.finfo(np.float64).tiny)


def check_dense(size: int, what: str, advice: str = "", limit: int = MAX_DENSE) -> None:
    if size > limit:
        raise ModelError(
            f"{what} needs a dense matrix, so its limit is {limit:,} states, but there are {size:,}. {advice}".strip()
        )


def edges(matrix: Matrix) -> tuple[Array, Array, Array]:
    """The row, column and value of each entry."""
    rows = np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))
    return rows, matrix.indices, matrix.data


def from_edges(rows: Array, columns: Array, values: Array, size: int) -> Matrix:
    """Duplicates are added and zeros dropped."""
    positions = rows.astype(np.int32), columns.astype(np.int32)  # older versions of csgraph take no wider index
    matrix = sparse.csr_array((values, positions), shape=(size, size))
    matrix.eliminate_zeros()
    return matrix


def with_values(matrix: Matrix, values: Array) -> Matrix:
    """The same edges with other values, less those that are now zero."""
    result = matrix.copy()
    result.data[:] = values
    result.eliminate_zeros()
    return result


def reverse_values(matrix: Matrix) -> Array:
    """For each entry (i, j), the value at (j, i)."""
    rows, columns, _ = edges(matrix)
    return np.asarray(matrix.sorted_indices()[columns, rows]).ravel()  # unsorted, each look-up would scan its row


def moves(matrix: Matrix) -> Matrix:
    """The matrix without its diagonal. A row's sum is then the chance to leave, free of the rounding in 1 - T[i, i]."""
    rows, columns, values = edges(matrix)
    return with_values(matrix, np.where(rows == columns, 0.0, values))


def normalised(matrix: Matrix) -> Matrix:
    rows, _, values = edges(matrix)
    return with_values(matrix, values / matrix.sum(axis=1)[rows])
