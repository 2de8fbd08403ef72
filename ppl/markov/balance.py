"""Detailed balance: whether it holds, and the stationary weights that it then gives without a linear solve."""

import numpy as np

from ppl.ir.graph import Array
from ppl.markov.matrices import TINY, edges, reverse_values, with_values
from ppl.markov.structure import Classes, search
from ppl.markov.weights import Weights

_UNDERFLOW = 1e-320  # the rounding of a subnormal probability


def balance(classes: Classes) -> tuple[Weights, Array]:
    """Weights that balance a spanning tree of each class, and the worst relative imbalance in each class.

    By Kolmogorov's criterion, a class is reversible exactly if those weights balance its other edges too.
    """
    matrix = classes.matrix
    rows, columns, forward = edges(matrix)
    backward = reverse_values(matrix)
    depth, parent = search(with_values(matrix, forward * (np.minimum(forward, backward) >= TINY)), classes.roots)
    tree = parent[columns] == rows
    weights = Weights.of(np.ones(len(parent)))
    weights[columns[tree]] = Weights.of(forward[tree]) / Weights.of(backward[tree])
    # Each weight is relative to `parent`, which doubles its reach until it is the root.
    while (parent != parent[parent]).any():
        weights, parent = weights * weights[parent], parent[parent]

    implied = (weights[rows] * Weights.of(forward) / weights[columns]).floats()
    with np.errstate(over="ignore"):
        error = (np.abs(implied - backward) - _UNDERFLOW) / np.maximum(backward, _UNDERFLOW)
    worst = np.zeros(len(classes.roots))
    np.maximum.at(worst, classes.label[rows], np.where(forward >= TINY, error, 0))
    worst[classes.label[np.isinf(depth)]] = np.inf
    return weights, worst
