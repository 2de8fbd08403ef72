"""Paths of a chain."""

from bisect import bisect_right

import numpy as np

from ppl.ir.graph import Array
from ppl.markov.matrices import Matrix


def thresholds(matrix: Matrix) -> Array:
    """Running sums within each row. One sum over all the entries would round away the later rows' small chances."""
    lengths = np.diff(matrix.indptr)
    result = np.empty(matrix.nnz)
    for length in np.unique(lengths):
        positions = matrix.indptr[:-1][lengths == length, None] + np.arange(length)
        result[positions] = matrix.data[positions].cumsum(axis=1)
    return result


def walk(matrix: Matrix, sums: Array, start: Array, length: int, rng: np.random.Generator) -> Array:
    """The positions of `length` states, the first drawn from `start`. `sums` are the matrix's thresholds."""
    path = np.empty(length, np.intp)
    path[:1] = state = int(rng.choice(len(start), p=start))
    # Memoryviews give Python numbers without a copy, several times faster than arrays do.
    bounds, targets, cumulative, visited = matrix.indptr.data, matrix.indices.data, sums.data, path.data
    for step, uniform in enumerate(rng.random(length)[1:].data, 1):
        # A row's last entry takes whatever rounding leaves over.
        visited[step] = state = targets[bisect_right(cumulative, uniform, bounds[state], bounds[state + 1] - 1)]
    return path
