"""Integrals and sums of a density between two points, for families whose CDF has no formula.

Nodes run along a new first axis, so the density broadcasts over them and is differentiated like any expression.
"""

import itertools
import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from ppl.dsl.distributions.roughness import corners
from ppl.dsl.expression import Expr, as_expr, make
from ppl.dsl.math import concatenate, exp, log, logsumexp, maximum, sigmoid, softplus, where
from ppl.dsl.operations import Result, operation
from ppl.dsl.recurrence import scan
from ppl.dsl.special import log_add
from ppl.ir import graph
from ppl.ir.graph import Array, Shape
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import gather

Density = Callable[[Expr], Expr]

_NODES, _FINE_NODES = 256, 4096
# Sums of more terms than this take their middle from an integral.
_LONGEST_SUM, _END_TERMS = 2048, 256


@operation("highest")
def _highest(x: Expr) -> Result:
    """Along the first axis. No gradient flows through it, which keeps the search out of the derivative."""
    return graph.reduce("max", x.node, [0]), x.axes[1:]


@operation("entries")
def _entries(table: Expr, offsets: Expr) -> Result:
    return gather(table.node, offsets.node), offsets.axes


def _along(values: Array, shape: Shape) -> Array:
    return values.reshape(-1, *[1] * len(shape))


class _Rule:
    """The trapezoid rule for a density between two points.

    It runs over s, the whole real line, each end of which approaches a bound exponentially. Grids find the
    integrand's peak and its width there, and the nodes are evenly spaced in asinh of the distance from the peak.
    """

    def __init__(self, density: Density, lower: Expr, upper: Expr, shape: Shape, count: int) -> None:
        self.density, self.lower, self.upper, self.count = density, lower, upper, count
        self.shape = shape
        self.peak = scan(self._closer, np.zeros(shape), 44.0 / 16.0 ** np.arange(7))[-1]
        distances = _along(3.0 ** np.arange(-13, 1), shape)
        values = self._integrand(self.peak + np.stack([distances, -distances], 1))
        near = (values > make("highest", values[0]) - 1).sum(1) == 2
        self.width = make("highest", where(near, distances, distances[0]))
        # Far enough for a density like x^-0.9 at 0, or x^-1.1 at infinity.
        self.reach = log(600 / self.width)

    def _closer(self, peak: Expr, step: Expr) -> Expr:
        grid = peak + step * _along(np.arange(-16, 17), self.shape)
        values = self._integrand(grid)
        top = make("highest", values)
        return where(top > -math.inf, make("highest", where(values == top, grid, -math.inf)), peak)

    def _half_line(self, s: Expr) -> tuple[Expr, Expr]:
        from_upper = self.lower == -math.inf
        both_open = from_upper & (self.upper == math.inf)
        start, sign = where(both_open, 0.0, where(from_upper, self.upper, self.lower)), where(from_upper, -1.0, 1.0)
        if value_range(both_open.node)[1] == 0:
            return start + sign * exp(s), s
        return start + sign * exp(s) + where(both_open, exp(-s), 0.0), s + where(both_open, softplus(-2 * s), 0.0)

    def _bounded(self, s: Expr) -> tuple[Expr, Expr]:
        length = self.upper - self.lower
        x = where(s < 0, self.lower + length * sigmoid(s), self.upper - length * sigmoid(-s))
        return x, log(length) - softplus(s) - softplus(-s)

    def point(self, s: Expr) -> tuple[Expr, Expr]:
        """x, and the logarithm of its slope."""
        open_ended = self.upper - self.lower == math.inf
        least, most = value_range(open_ended.node)
        if least == most:
            return self._half_line(s) if least else self._bounded(s)
        (x, slope), (other_x, other_slope) = self._half_line(s), self._bounded(s)
        return where(open_ended, x, other_x), where(open_ended, slope, other_slope)

    def _integrand(self, s: Expr) -> Expr:
        x, slope = self.point(s)
        value = self.density(x) + slope
        # A node may round onto an end where the density is infinite, or lie where its formula overflows.
        return where(value < math.inf, value, -math.inf)

    def place(self, node: Expr) -> tuple[Expr, Expr]:
        """s at a node's number, which need not be whole, and the logarithm of its slope."""
        grown = exp(self.reach * (node * (2 / (self.count - 1)) - 1))
        spacing = log(self.width * self.reach / (self.count - 1))
        return self.peak + 0.5 * self.width * (grown - 1 / grown), log(grown + 1 / grown) + spacing

    def terms(self, nodes: Expr) -> Expr:
        s, slope = self.place(nodes)
        return self._integrand(s) + slope


def log_integral(density: Density, lower: Expr, upper: Expr, shape: Shape) -> Expr:
    """Piece by piece between its corners, or on a fine grid if those are not known."""
    found = corners(density, shape)
    count = _FINE_NODES if found is None else _NODES
    cuts = [where(x > lower, where(x < upper, x, upper), lower) for x in found or ()]
    for i, j in itertools.combinations(range(len(cuts)), 2):
        swap = cuts[j] < cuts[i]
        cuts[i], cuts[j] = where(swap, cuts[j], cuts[i]), where(swap, cuts[i], cuts[j])
    nodes = as_expr(_along(np.arange(count), shape))
    pieces = [_Rule(density, *ends, shape, count).terms(nodes) for ends in itertools.pairwise([lower, *cuts, upper])]
    return reduce(log_add, (logsumexp(terms, 0) for terms in pieces))


def quantile(density: Density, lower: Expr, upper: Expr, shape: Shape, share: Expr) -> Expr:
    """The point below which `share` of the integral lies, by a binary search in a fine table."""
    rule, batch = _Rule(density, lower, upper, shape, _FINE_NODES + 1), math.prod(shape)
    terms = rule.terms(as_expr(_along(np.arange(rule.count), shape)))
    heights = exp(terms - make("highest", terms))
    running = concatenate([np.zeros((1, *shape)), (heights[1:] + heights[:-1]).cumsum(0)])

    def at(node: Expr) -> Expr:
        return make("entries", running, node * batch + graph.positions(shape))

    target, node = share * running[-1], as_expr(0.0)
    for jump in _FINE_NODES >> np.arange(1, _FINE_NODES.bit_length()):
        node = where(at(node + jump) < target, node + jump, node)
    return rule.point(rule.place(node + (target - at(node)) / (at(node + 1) - at(node)))[0])[0]


def log_sum(density: Density, lower: Expr, upper: Expr, shape: Shape, longest: float) -> Expr:
    """Over the whole numbers from `lower` to `upper`, which are at most `longest` apart."""

    def terms(k: Expr, counted: Expr) -> Expr:
        counted = counted & (abs(k) < math.inf)
        return where(counted, density(where(counted, k, somewhere)), -math.inf) + np.zeros(shape)

    somewhere = where(lower > -math.inf, lower, where(upper < math.inf, upper, 0.0))
    if longest < _LONGEST_SUM:
        k = lower + _along(np.arange(max(longest, 0) + 1), shape)
        return logsumexp(terms(k, k <= upper), 0)
    steps = _along(np.arange(_END_TERMS + 1.0), shape)
    start, stop = lower + _END_TERMS, upper - _END_TERMS
    # Euler and Maclaurin's correction to the midpoint rule moves a 24th of a term across each join.
    long = stop - start > 2
    weights = where(long, _along(np.log([1.0] * (_END_TERMS - 1) + [23 / 24, 1 / 24]), shape), 0.0)
    rising, falling = lower + steps, upper - steps
    centre = terms((start + 1)[None] + np.zeros((1, *shape)), stop - start == 2)
    ends = [terms(rising, rising <= upper) + weights, terms(falling, falling > maximum(start, lower)) + weights, centre]
    middle = where(long, log_integral(density, start - 0.5, stop + 0.5, shape), -math.inf)
    return log_add(logsumexp(concatenate(ends), 0), middle)
