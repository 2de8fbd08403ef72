"""Stationary weights by the state reduction of Grassmann, Taksar and Heyman (GTH).

Removing a state reroutes the moves into it along the moves out of it. Nothing is subtracted, so even the smallest
weight keeps its relative accuracy, however weakly the chain's parts are joined.
"""

import numpy as np

from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.markov.matrices import MAX_DENSE, Matrix, edges, moves, normalised
from ppl.markov.structure import closed_classes, search
from ppl.markov.weights import Weights

_PANEL = 96  # states removed for each matrix product
_FEW = 300  # states, for which sparsity is not worth using
_MAX_STORED = 60_000_000  # rates kept for the way back
_TRAP = 1e-100  # states this hard to leave go last, or the ways out of their neighbours would underflow


def eliminate(rates: Matrix) -> Weights | None:
    """The weights of an irreducible chain, given without its diagonal. None if it would fill in too far.

    Scattered states go first, many at a time, for as long as that keeps the matrix sparse. A front sweeps up the rest.
    """
    size, most = rates.shape[0], 4 * rates.nnz
    alive = np.arange(size)
    rounds = []
    rng = np.random.default_rng(0)
    while len(alive) > _FEW and 0 < rates.nnz < len(alive) ** 2 / 20:
        exits: Array = rates.sum(axis=1)
        chosen = _cheap_and_apart(rates, exits, rng)
        kept_rows = rates[~chosen]
        inward, outward = kept_rows[:, chosen], normalised(rates[chosen][:, ~chosen])
        if chosen.mean() < 0.02 or rates.nnz + np.diff(outward.indptr)[inward.indices].sum() > most:
            break
        sources, targets, values = edges(inward)
        rounds.append((alive[chosen], exits[chosen], alive[~chosen][sources], targets, values))
        rates, alive = moves(kept_rows[:, ~chosen] + inward @ outward), alive[~chosen]

    if (rest := _sweep(rates)) is None:
        return None
    weights = Weights.of(np.zeros(size))
    weights[alive] = rest
    for removed, exits, sources, targets, values in reversed(rounds):
        weights[removed] = _balancing(weights[sources], values, targets, exits)
    return weights


def _sweep(rates: Matrix) -> Weights | None:
    """Remove the states in order. Only the front, the neighbours of those removed so far, is held as a dense matrix."""
    classes = closed_classes(rates)
    if len(classes.roots) > 1:
        raise ModelError(
            "The stationary distribution cannot be computed: the chain is not reversible, "
            "and the chance of crossing between its parts is below the smallest float."
        )
    # Farthest from the root first: then each state has a direct move to a later one, and no exit underflows.
    order = np.argsort(-search(rates.T.tocsr(), classes.recurrent[:1])[0], kind="stable")
    size, outgoing = len(order), rates[order][:, order]
    incoming = outgoing.T.tocsr()
    rows, columns, _ = edges(outgoing)
    joins = np.arange(size, dtype=rows.dtype)
    np.minimum.at(joins, np.maximum(rows, columns), np.minimum(rows, columns))
    joins //= _PANEL  # the panel at which each state joins the front
    widths = np.cumsum(np.bincount(joins) - _PANEL) + _PANEL
    if widths.sum() * _PANEL > _MAX_STORED + rates.nnz or widths.max() ** 2 > MAX_DENSE**2 + 4 * rates.nnz:
        return None

    panels = []
    front, dense = np.arange(0), np.zeros((0, 0))
    for first in range(0, size - 1, _PANEL):
        count = min(_PANEL, size - 1 - first)
        wider = first + np.flatnonzero(joins[first:] <= first // _PANEL)
        if len(wider) > len(front):
            places, narrower = np.searchsorted(wider, front), dense
            front, dense = wider, np.zeros((len(wider), len(wider)))
            dense[np.ix_(places, places)] = narrower
        dense[:count] += outgoing[first : first + count][:, front].toarray()
        dense[count:, :count] += incoming[first : first + count][:, front[count:]].toarray().T
        exits = _remove_leading(dense, count)
        panels.append((front, dense[:, :count].T.copy(), exits))
        front, dense = front[count:], dense[count:, count:]

    weights = Weights.of(np.ones(size))
    for front, inward, exits in reversed(panels):
        near, group = weights[front], np.zeros(len(front), np.intp)
        for state in reversed(range(len(exits))):
            own, later = slice(state, state + 1), slice(state + 1, None)
            near[own] = _balancing(near[later], inward[state, later], group[later], exits[own])
        weights[front] = near
    return weights[np.argsort(order)]


def _remove_leading(dense: Array, count: int) -> Array:
    """Returns the removed states' exit rates, and leaves the rates into each of them below its diagonal."""
    exits = np.zeros(count)
    for state in range(count):
        done, later = slice(state), slice(state + 1, None)
        dense[later, state] += dense[later, done] @ dense[done, state]
        dense[state, later] += dense[state, done] @ dense[done, later]
        exits[state] = dense[state, later].sum()
        dense[state, later] /= exits[state]
    dense[count:, count:] += dense[count:, :count] @ dense[:count, count:]
    return exits


def _balancing(sources: Weights, rates: Array, targets: Array, exits: Array) -> Weights:
    """The weights at which as much flows out of removed states as into them."""
    return (sources * Weights.of(rates)).sums(targets, len(exits)) / Weights.of(exits)


def _cheap_and_apart(rates: Matrix, exits: Array, rng: np.random.Generator) -> Array:
    """States with no move between them, so that they can go together, and which add few entries when they go."""
    rows, columns, _ = edges(rates)
    cost = np.diff(rates.indptr) * np.bincount(columns, minlength=len(exits)) + rng.random(len(exits))
    free = exits >= min(_TRAP, exits.max())
    free &= cost <= max(np.median(cost[free]), 2 * cost[free].min() + 2)
    chosen = np.zeros(len(exits), bool)
    while free.any():
        between = free[rows] & free[columns]
        rows, columns = rows[between], columns[between]
        best = free.copy()
        best[np.where(cost[rows] > cost[columns], rows, columns)] = False
        chosen |= best
        free &= ~best
        free[columns[best[rows]]] = free[rows[best[columns]]] = False
    return chosen
