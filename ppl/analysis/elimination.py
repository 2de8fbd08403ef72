"""Integrate out a Gaussian block by sparse elimination."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ppl.analysis.least_squares import as_sparse
from ppl.analysis.levels import Stage, stages
from ppl.analysis.normal_equations import Sums, log_density
from ppl.analysis.quadratic import Form, product
from ppl.analysis.sparsity import Pattern
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant
from ppl.ir.rewrite import apply, move

KERNEL = "ppl_eliminate"
# A pivot that has lost this much of its diagonal entry is rounding error.
_SMALLEST_PIVOT = 1e-15


def by_elimination(forms: Sequence[Form], pattern: Pattern, noise: Node) -> tuple[Node, list[Node]]:
    """The draw of v, and addends of the log integral, less its powers of 2 pi."""
    size, sums = pattern.size, Sums(pattern.entries)
    right_side = pattern.position(np.arange(size), np.array(size))
    for form in forms:
        sums.add_slopes(form, right_side)
        for a, b in ((a, b) for a in form.columns for b in form.columns) if form.squared else ():
            scalars = [form.scale, *(c.factor for c in (a, b) if not c.factor.shape)]
            if not (form.varying.shape or a.factor.shape or b.factor.shape):
                left = as_sparse(size, [a], [form.data[:, None] * a.coefficients])
                block = sparse.coo_array(sparse.tril(left.T @ as_sparse(size, [b], [b.coefficients])))
                sums.add(scalars, constant(block.data), pattern.position(block.row, block.col))
                continue
            data = form.data[:, None, None] * a.coefficients[:, :, None] * b.coefficients[:, None, :]
            k, m, row = np.nonzero(((a.indices[:, :, None] >= b.indices[:, None, :]) & (data != 0)).transpose(1, 2, 0))
            reads = ((form.varying, (row,)), (a.factor, (row, k)), (b.factor, (row, m)))
            parts = [graph.take(n, np.ravel_multi_index(at, n.shape)) for n, at in reads if n.shape]
            values = product([constant(data[row, k, m]), *parts])
            sums.add(scalars, values, pattern.position(a.indices[row, k], b.indices[row, m]))
    values, integral = _Elimination(sums, pattern).solved(noise)
    return values, [*integral, *map(log_density, forms)]


class _Elimination:
    """Columns that can go side by side are eliminated in vector code, and the rest by the kernel."""

    def __init__(self, sums: Sums, pattern: Pattern) -> None:
        self.sums, self.pattern = sums, pattern
        # What is to be subtracted from which entries. The columns of the last axis go whole to one column each.
        self.updates: list[tuple[Node, Array]] = []

    def _current(self, entries: Array) -> Node:
        places = np.full(self.pattern.entries, -1)
        places[entries] = graph.positions(entries.shape)
        node = self.sums.at(entries)
        for values, targets in self.updates:
            if (reaching := np.atleast_2d(places[targets])[0] >= 0).any():
                offsets = constant(places[targets[..., reaching]])
                part = graph.scatter(_part(values, np.s_[..., reaching]), offsets, entries.shape)
                node = apply("subtract", node, part)
        return node

    def _floors(self, diagonal: Array) -> Node:
        return apply("multiply", _SMALLEST_PIVOT, self.sums.at(diagonal))

    def _eliminate(self, stage: Stage) -> tuple[Node, Node]:
        """The stage's pivots and multipliers."""
        columns, rows, own = self._current(stage.entries), self.pattern.rows[stage.entries[1:]], stage.own
        pivots, below = _part(columns, 0), _part(columns, np.s_[1:])
        pivots = apply("where", apply("less", self._floors(stage.entries[0]), pivots), pivots, math.nan)
        multipliers = apply("divide", below, pivots)
        for k in range(own):
            values = apply("multiply", _part(multipliers, k), _part(below, np.s_[k:]))
            self.updates.append((values, self.pattern.entry(rows[k], rows[k:])))
        a, b = (own + k for k in np.triu_indices(len(rows) - own))
        products = apply("multiply", _part(multipliers, a), _part(below, b))
        self.updates.append((graph.reduce("sum", products, [1]), self.pattern.entry(rows[a, 0], rows[b, 0])))
        return pivots, multipliers

    def solved(self, noise: Node) -> tuple[Node, list[Node]]:
        pattern = self.pattern
        side_by_side, left = stages(pattern)
        factors = [self._eliminate(stage) for stage in side_by_side]
        rest, entries = pattern.part(left)
        source = graph.concatenate([self._current(entries), self._floors(pattern.starts[:-1][left])], 0)
        value = graph.extern(KERNEL, source, rest.table(graph.VALUE), 1 + rest.entries)
        integral = [_part(value, 0), *(apply("multiply", -0.5, apply("log", pivots)) for pivots, _ in factors)]

        source = graph.concatenate([source, _part(noise, np.s_[: rest.size])], 0)
        drawn = graph.extern(KERNEL, source, rest.table(graph.DRAW), 2 + rest.entries + rest.size)
        # The values so far, which the 1 of the right-hand side is among, and where each place in the order is.
        pieces, places = [_part(drawn, np.s_[1 + rest.entries :])], np.cumsum(np.append(left, True)) - 1
        for stage, (pivots, multipliers) in zip(side_by_side[::-1], factors[::-1], strict=True):
            known, rows = graph.concatenate(pieces, 0), pattern.rows[stage.entries]
            places[rows[0]] = known.size + np.arange(pivots.size)
            pulled = graph.reduce("sum", apply("multiply", multipliers, _part(known, places[rows[1:]])), [0])
            spread = apply("divide", _part(noise, places[rows[0]] - 1), apply("sqrt", pivots))
            pieces.append(apply("subtract", spread, pulled))
        values = graph.concatenate(pieces, 0) if side_by_side else pieces[0]
        return _part(values, places[pattern.rank[:-1]]), integral


def _part(node: Node, key: Any) -> Node:
    return move(node, lambda a: np.asarray(a[key]))
