"""The stationary distribution of each closed class, by the cheapest method that is accurate for it."""

import numpy as np

from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.markov.balance import balance
from ppl.markov.elimination import eliminate
from ppl.markov.iteration import iterate
from ppl.markov.matrices import MAX_DENSE, Matrix, moves
from ppl.markov.structure import Classes
from ppl.markov.weights import Weights

_BALANCED = 1e-12


def class_distributions(classes: Classes, size: int) -> Array:
    """Each state's stationary probability within its own closed class, and 0 for a transient state."""
    weights, imbalance = balance(classes)
    for label in np.flatnonzero(imbalance > _BALANCED):
        members = np.flatnonzero(classes.label == label)
        weights[members] = _solve(moves(classes.matrix[members][:, members]))
    result = np.zeros(size)
    result[classes.recurrent] = weights.shares(classes.label)
    return result


def _solve(rates: Matrix) -> Weights:
    # Chains that fill in mostly mix fast, and a short iteration finds that out sooner than elimination does.
    quick = iterate(rates, patience=2, attempts=1) if rates.shape[0] > MAX_DENSE else None
    weights = quick or eliminate(rates) or iterate(rates, patience=40, attempts=4)
    if weights is None:
        raise ModelError(
            f"The stationary distribution of these {rates.shape[0]:,} states is past the limits: the chain is not "
            "reversible, is too well connected to solve exactly, and mixes too slowly to iterate."
        )
    return weights
