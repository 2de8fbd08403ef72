"""Stationary weights by iteration, for large chains so well connected that elimination would fill them in.

A small change from one step to the next proves nothing in a nearly decomposable chain. So two runs start from random
weights, and must also agree at every state. Where they do not, their ratio is level across each slowly mixing part of
the chain, which shows the parts. The next attempt lumps them, and solves the small chain between them exactly.
"""

import numpy as np

from ppl.ir.graph import Array
from ppl.markov.elimination import eliminate
from ppl.markov.matrices import TINY, Matrix, edges, from_edges, moves, normalised
from ppl.markov.weights import Weights

_STEPS = 40  # between comparisons
_MAX_PARTS = 1000
_CLEAR_GAP = 1e-4  # of the ratio's whole range
_AGREEMENT = 1e-12


def iterate(rates: Matrix, patience: int, attempts: int) -> Weights | None:
    """The weights of an irreducible chain, given without its diagonal, or None if no attempt finds them.

    An attempt ends once `patience` comparisons in a row have not brought the runs ten times closer.
    """
    size = rates.shape[0]
    jumps = normalised(rates)  # the chain that never waits, so that sticky states do not slow the runs
    incoming = jumps.T.tocsr()
    rng = np.random.default_rng(0)
    part = np.zeros(size, np.intp)
    for _ in range(attempts):
        # Fresh runs: parts that were chosen from these same runs could make them agree on a wrong answer.
        runs = list(rng.uniform(1, 2, (2, size)) / size)
        best, waited = np.inf, 0
        while waited < patience:
            runs = [_advance(incoming, _rebalance(jumps, run, part)) for run in runs]
            ratio = np.log(runs[0] / runs[1])
            residual = np.maximum(np.abs(incoming @ runs[0] - runs[0]) - size * TINY, 0) / runs[0]
            error = max(np.ptp(ratio), residual.max())
            if error < _AGREEMENT:
                return Weights.of(runs[0]) / Weights.of(rates.sum(axis=1))
            best, waited = (error, 0) if error < best / 10 else (best, waited + 1)
        part = np.unique(part * size + _levels(ratio), return_inverse=True)[1]
        if part.max() >= _MAX_PARTS:
            break
    return None


def _advance(incoming: Matrix, run: Array) -> Array:
    for _ in range(_STEPS):
        run = 0.75 * (incoming @ run) + 0.25 * run  # holding some back damps a period
    return np.maximum(run / run.sum(), TINY)


def _levels(ratio: Array) -> Array:
    """Numbers the groups of states that clear gaps in the ratio set apart."""
    ordered = np.sort(ratio)
    return np.searchsorted(ordered[:-1][np.diff(ordered) > _CLEAR_GAP * np.ptp(ratio)], ratio)


def _rebalance(jumps: Matrix, run: Array, part: Array) -> Array:
    """Keep the run's shape within each part, and solve for the parts' totals."""
    if not part.any():
        return run
    rows, columns, values = edges(jumps)
    within = run / np.bincount(part, run)[part]
    count = int(part.max()) + 1
    totals = eliminate(moves(from_edges(part[rows], part[columns], within[rows] * values, count)))
    assert totals is not None  # _MAX_PARTS is within its limits
    return within * totals.shares(np.zeros(count, np.intp))[part]
