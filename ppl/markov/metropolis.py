"""The Metropolis-Hastings transition matrix."""

import numpy as np

from ppl.ir.graph import Array
from ppl.markov.matrices import Matrix, edges, from_edges, reverse_values
from ppl.markov.weights import Weights


def metropolis_matrix(target: Array, proposal: Matrix) -> Matrix:
    """T[i, j] = min(Q[i, j], Q[j, i] target[j] / target[i]), and what is rejected stays at i."""
    rows, columns, proposed = edges(proposal)
    possible = target[rows] > 0  # every move from an impossible state is accepted, so that the chain can leave
    ratio = Weights.of(target[columns]) / Weights.of(np.where(possible, target[rows], 1))
    balanced = (ratio * Weights.of(reverse_values(proposal))).floats()
    # A rejection that is only rounding would make a periodic chain aperiodic.
    accepted = np.where(possible & (balanced < proposed * (1 - 1e-15)), balanced, proposed)
    size = len(target)
    rejected = np.bincount(rows, proposed - accepted, size)
    diagonal = np.arange(size)
    return from_edges(np.append(rows, diagonal), np.append(columns, diagonal), np.append(accepted, rejected), size)
