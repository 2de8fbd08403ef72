"""Integrals and sums of a density between two points, for families whose CDF has no formula.

Nodes run along a new first axis, so the density broadcasts over them and is differentiated like any expression.
"""

import math
from collections.abc import Callable

import numpy as np

from ppl.dsl.axes import PLAIN
from ppl.dsl.expression import COMPARISONS, Expr, as_expr, make
from ppl.dsl.math import concatenate, exp, log, logsumexp, maximum, sigmoid, softplus, where
from ppl.dsl.operations import Result, operation
from ppl.dsl.special import log_add
from ppl.ir import graph
from ppl.ir.graph import Array, Shape
from ppl.ir.ranges import value_range

Density = Callable[[Expr], Expr]

_NODES, _ROUGH_NODES = 192, 3072
_ROUGH = COMPARISONS | {"abs", "minimum", "maximum", "floor", "max"}
# Sums of more terms than this take their middle from an integral.
_LONGEST_SUM, _END_TERMS = 2048, 256


@operation("highest")
def _highest(x: Expr) -> Result:
    """Along the first axis. No gradient flows through it, which keeps the search out of the derivative."""
    return graph.reduce("max", x.node, [0]), x.axes[1:]


def _along(values: Array, shape: Shape) -> Array:
    return values.reshape(-1, *[1] * len(shape))


def _is_rough(density: Density, shape: Shape) -> bool:
    """Whether it may have a kink or, as a mixture does, several peaks."""
    probe = Expr("probe", graph.variable(("probe",), shape), (PLAIN,) * len(shape))
    written = graph.walk([density(probe)], lambda x: not probe.node.inputs <= x.node.inputs)
    reading = [x for x in written if probe.node.inputs <= x.node.inputs]
    mixing = sum(x.detail.get("function") == "exp" for x in reading) > 1
    return mixing or any(x.detail.get("function") in _ROUGH | {"logaddexp", "logsumexp"} for x in reading)


def _stretched(density: Density, lower: Expr, upper: Expr) -> Density:
    """The integrand over the whole real line, each end of which approaches a bound exponentially."""
    from_upper, open_ended, width = lower == -math.inf, upper - lower == math.inf, upper - lower

    def half_line(s: Expr) -> tuple[Expr, Expr]:
        both_open = from_upper & (upper == math.inf)
        start, sign = where(both_open, 0.0, where(from_upper, upper, lower)), where(from_upper, -1.0, 1.0)
        if value_range(both_open.node)[1] == 0:
            return start + sign * exp(s), s
        return start + sign * exp(s) + where(both_open, exp(-s), 0.0), s + where(both_open, softplus(-2 * s), 0.0)

    def bounded(s: Expr) -> tuple[Expr, Expr]:
        x = where(s < 0, lower + width * sigmoid(s), upper - width * sigmoid(-s))
        return x, log(width) - softplus(s) - softplus(-s)

    def integrand(s: Expr) -> Expr:
        least, most = value_range(open_ended.node)
        if least == most:
            x, slope = half_line(s) if least else bounded(s)
        else:
            x, slope = (where(open_ended, a, b) for a, b in zip(half_line(s), bounded(s), strict=True))
        value = density(x) + slope
        # A node may round onto an end where the density is infinite, or lie where its formula overflows.
        return where(value < math.inf, value, -math.inf)

    return integrand


def log_integral(density: Density, lower: Expr, upper: Expr, shape: Shape) -> Expr:
    """Find the integrand's peak and its width on grids, then take the trapezoid rule in asinh of the distance."""
    integrand, zeros = _stretched(density, lower, upper), np.zeros(shape)
    peak, step = as_expr(zeros), 4.0
    for _ in range(5):
        grid = peak + _along(step * np.arange(-16, 17), shape)
        values = integrand(grid)
        top = make("highest", values)
        peak, step = make("highest", where(values == top, grid, -math.inf)), step / 16
    distances = _along(2.0 ** np.arange(-15, 1), shape)
    near = (integrand(peak + distances) > top - 1) & (integrand(peak - distances) > top - 1)
    width = make("highest", where(near, distances, 2.0**-16))
    count = _ROUGH_NODES if _is_rough(density, shape) else _NODES
    # Far enough for a density like x^-0.9 at 0, or x^-1.1 at infinity.
    reach = log(600 / width)
    grown = exp(reach * _along(np.linspace(-1, 1, count), shape))
    terms = integrand(peak + 0.5 * width * (grown - 1 / grown)) + log(grown + 1 / grown)
    return logsumexp(terms, 0) + log(width * reach / (count - 1))


def log_sum(density: Density, lower: Expr, upper: Expr, shape: Shape) -> Expr:
    """Over the whole numbers from `lower` to `upper`."""

    def terms(k: Expr, counted: Expr) -> Expr:
        counted = counted & (abs(k) < math.inf)
        return where(counted, density(where(counted, k, somewhere)), -math.inf) + np.zeros(shape)

    somewhere = where(lower > -math.inf, lower, where(upper < math.inf, upper, 0.0))
    longest = value_range((upper - lower).node)[1]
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
