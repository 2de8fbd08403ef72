"""What a chain's graph decides: its closed classes and their periods."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph

from ppl.ir.graph import Array
from ppl.markov.matrices import Matrix, edges


@dataclass(frozen=True)
class Classes:
    """The closed classes: sets of states that all reach each other and are never left. Other states are transient."""

    recurrent: Array  # the states in closed classes, in order
    label: Array  # the class of each of those, from 0
    roots: Array  # each class's first state, as a position in `recurrent`
    matrix: Matrix  # the chain on the recurrent states


def closed_classes(matrix: Matrix) -> Classes:
    count, component = csgraph.connected_components(matrix, connection="strong")
    rows, columns, _ = edges(matrix)
    closed = np.ones(count, bool)
    closed[component[rows[component[rows] != component[columns]]]] = False
    recurrent = np.flatnonzero(closed[component])
    _, roots, label = np.unique(component[recurrent], return_index=True, return_inverse=True)
    return Classes(recurrent, label, roots, matrix if closed.all() else matrix[recurrent][:, recurrent])


def search(matrix: Matrix, roots: Array) -> tuple[Array, Array]:
    """Each state's fewest steps from a root (infinite if none reaches it), and the state before it (or itself)."""
    depth, parent, _ = csgraph.dijkstra(matrix, indices=roots, unweighted=True, min_only=True, return_predecessors=True)
    return depth, np.where(parent < 0, np.arange(len(parent)), parent)


def period(classes: Classes) -> int:
    """The least common multiple of the closed classes' periods."""
    depth = search(classes.matrix, classes.roots)[0].astype(np.int64)
    rows, columns, _ = edges(classes.matrix)
    # Around a cycle these gaps add up to its length, and a class's period divides each of them.
    gaps = depth[rows] + 1 - depth[columns]
    periods = np.zeros(len(classes.roots), np.int64)
    np.gcd.at(periods, classes.label, np.gcd.reduceat(gaps, classes.matrix.indptr[:-1]))
    return math.lcm(*np.unique(periods).tolist())
