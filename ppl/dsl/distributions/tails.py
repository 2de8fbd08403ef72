"""The probability of an interval, from a family's two tails. Each row computes only the tails that it needs."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.axes import PLAIN
from ppl.dsl.distributions import quadrature
from ppl.dsl.expression import Expr, as_expr, call, make
from ppl.dsl.math import concatenate, exp, log, maximum, minimum, sqrt, where
from ppl.dsl.operations import Result, operation
from ppl.dsl.recurrence import scan
from ppl.dsl.special import LOG_HALF, ceil, log_complement, shown_as
from ppl.errors import ModelError
from ppl.ir.graph import Array, Shape, positions
from ppl.ir.interpret import evaluate
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import broadcast, move
from ppl.ir.selection import narrowed

if TYPE_CHECKING:
    from ppl.dsl.distributions.base import Distribution

_LARGEST, _SMALLEST = 1e300, 1e-300


def log_mass(dist: Distribution, lower: Any, upper: Any) -> Expr:
    """As one operation, since the form that it takes depends on data that may be replaced."""
    if dist.event_rank or not dist.proper:
        reason = "its values are not single numbers" if dist.proper else "it is not normalised"
        raise ModelError(f"{type(dist).__name__} has no CDF, as {reason}.")
    bounds = as_expr(-math.inf if lower is None else lower), as_expr(math.inf if upper is None else upper)
    return make("log_mass", *bounds, *dist.parameters.values(), family=dist)


def _with(family: Distribution, parameters: tuple[Expr, ...]) -> Distribution:
    return family.with_parameters(dict(zip(family.parameters, parameters, strict=True)))


def written_out(lower: Expr, upper: Expr, *parameters: Expr, family: Distribution) -> Expr:
    """What the operation "log_mass" stands for."""
    dist = _with(family, parameters)
    if dist.support.whole:
        lower, upper = ceil(lower), call("floor", upper)
    return dist.mass_formula(lower, upper)


@operation("log_mass")
def _log_mass(lower: Expr, upper: Expr, *parameters: Expr, family: Distribution) -> Result:
    dist = _with(family, parameters)
    shape, axes = labelled.broadcast([(lower.shape, lower.axes), (upper.shape, upper.axes), dist.batch()])
    return broadcast(written_out(lower, upper, *parameters, family=family).node, shape), axes


def by_kind(dist: Distribution, kinds: Array, term: Callable[..., Expr], *arrays: Expr) -> Expr:
    """`term(kind, dist, *arrays)` for the rows of each kind, put back in the rows' order."""
    if len(present := np.unique(kinds)) < 2:
        return term(int(present[0]) if present.size else 0, dist, *arrays)
    shape = np.broadcast_shapes(kinds.shape, dist.batch()[0], *(x.shape for x in arrays))
    groups = [np.flatnonzero(np.broadcast_to(kinds, shape) == kind) for kind in present]

    def alone(x: Expr) -> Expr:
        twin = copy.copy(x)
        twin.node = narrowed(x.node, math.prod(shape))
        return twin

    parts = [
        term(int(kind), dist.selected(shape, rows).replaced(alone), *(_rows(x, shape, rows) for x in arrays))
        for kind, rows in zip(present, groups, strict=True)
    ]
    filled = [
        part if part.shape == rows.shape else part + np.zeros(rows.shape)
        for part, rows in zip(parts, groups, strict=True)
    ]
    return concatenate(filled)[np.argsort(np.concatenate(groups)).reshape(shape)]


def _rows(x: Expr, shape: Shape, rows: Array) -> Expr:
    if not x.shape:
        return x

    def picked(values: Array) -> Array:
        return np.broadcast_to(values, shape).ravel()[rows]

    return Expr("constant", move(x.node, picked), (PLAIN,)) if x.node.known else x.ravel()[picked(positions(x.shape))]


def _extremes(x: Expr) -> tuple[Any, Any]:
    """The least and the most that each element may be."""
    return (evaluate(x.node),) * 2 if x.node.known else value_range(x.node)


def ends(dist: Distribution) -> tuple[Expr, Expr]:
    """Those of the support."""
    support = dist.support
    return (
        as_expr(-math.inf if support.lower is None else support.lower),
        as_expr(math.inf if support.upper is None else support.upper),
    )


def _unless(test: Expr, value: float, otherwise: Expr) -> Expr:
    never = test.node.known and not evaluate(test.node).any()
    return otherwise if never else where(test, value, otherwise)


def from_tails(dist: Distribution, lower: Expr, upper: Expr) -> Expr:
    """The default of `Distribution.mass_formula`."""
    first, last = ends(dist)
    cuts_below = ~np.asarray(_extremes(lower)[1] <= _extremes(first)[0])
    cuts_above = ~np.asarray(_extremes(upper)[0] >= _extremes(last)[1])
    return by_kind(dist, cuts_below + 2 * cuts_above, _of_kind, lower, upper)


def _of_kind(kind: int, dist: Distribution, lower: Expr, upper: Expr) -> Expr:
    if not kind:
        return as_expr(0.0)
    first, last = ends(dist)
    whole = dist.support.whole
    if not has_tails(dist):
        lower = first if kind == 2 else where(lower < first, first, lower)
        upper = last if kind == 1 else where(upper > last, last, upper)
        return _unless(upper < lower if whole else upper <= lower, -math.inf, dist.integral(lower, upper))
    before = lower - 1 if whole else lower
    if kind < 3:
        return tail(dist, before, above=True) if kind == 1 else tail(dist, upper, above=False)
    between = dist.interval_formula if is_own(dist, "interval_formula") else partial(difference, dist)
    plain = log(exp(tail(dist, upper, above=False)) - exp(tail(dist, before, above=False)))
    return _unless(upper <= before, -math.inf, shown_as(between(before, upper), plain))


def has_tails(dist: Distribution) -> bool:
    return is_own(dist, "log_cdf_formula") or is_own(dist, "log_survival_formula")


def is_own(dist: Distribution, name: str) -> bool:
    """Whether the family has this method. One inherited from above a user's density belongs to another density."""
    for family in type(dist).__mro__:
        if name in vars(family):
            return family.__module__ != "ppl.dsl.distributions.base"
        if not family.__module__.startswith("ppl.") and {"formula", "standard_formula"} & vars(family).keys():
            return False
    return False


def tail(dist: Distribution, x: Expr, *, above: bool) -> Expr:
    """log P(X > x) or log P(X <= x), at any x if the family is continuous, and otherwise at any whole x."""
    first, last = ends(dist)
    whole = dist.support.whole
    names = ("log_survival_formula", "log_cdf_formula")[:: 1 if above else -1]
    if whole and value_range((x == first).node)[0] == 1 and not (above and dist.simple_survival):
        # As when zeros are cut off: the lower tail is a single value.
        inside = log_complement(dist.formula(x)) if above else dist.formula(x)
    elif is_own(dist, names[0]):
        inside = getattr(dist, names[0])(x)
    else:
        inside = log_complement(getattr(dist, names[1])(x))
    low, high = (0.0, -math.inf) if above else (-math.inf, 0.0)
    under = (x < first) | (x == -math.inf) if whole else x <= first
    return _unless(under, low, _unless(x >= last, high, inside))


def difference(dist: Distribution, lower: Expr, upper: Expr) -> Expr:
    """log P(lower < X <= upper), from whichever pair of tails does not round to 1."""
    below = tail(dist, lower, above=False)
    low = below < LOG_HALF
    larger = where(low, tail(dist, upper, above=False), tail(dist, lower, above=True))
    return log_difference(larger, where(low, below, tail(dist, upper, above=True)))


def log_difference(larger: Expr, smaller: Expr) -> Expr:
    return where(smaller == -math.inf, larger, larger + log_complement(smaller - larger))


def both(dist: Distribution, x: Expr) -> tuple[Expr, Expr]:
    """log P(X <= x) and log P(X > x)."""
    return dist.log_mass(None, x), dist.log_mass(call("floor", x) + 1 if dist.support.whole else x, None)


def quantile(dist: Distribution, below: Expr, above: Expr) -> Expr:
    return dist.quantile(below, above) if is_own(dist, "quantile") else bisected(dist, below, above)


def is_integrated(dist: Distribution) -> bool:
    """Whether all that is known of its tails is the numerical integral of its formula."""
    own = (is_own(dist, name) for name in ("mass_formula", "quantile", "integral"))
    return not (dist.support.whole or has_tails(dist) or any(own))


def bisected(dist: Distribution, below: Expr, above: Expr) -> Expr:
    """The default of `Distribution.quantile`. Halving the exponent first, 64 steps resolve any double."""

    def step(state: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        low, high = state
        size = sqrt(maximum(abs(low), _SMALLEST)) * sqrt(maximum(abs(high), _SMALLEST))
        middle = where(high <= 0, -size, where(low < 0, 0.0, size))
        under, over = both(dist, middle)
        reached = where(below < above, under >= below, over <= above)
        return where(reached, low, middle), where(reached, middle, high)

    first, last = ends(dist)
    zeros = np.zeros(np.broadcast_shapes(below.shape, above.shape, dist.batch()[0]))
    start = maximum(first, -_LARGEST) + zeros, minimum(last, _LARGEST) + zeros
    found: Expr = scan(step, start, length=64)[1][-1]
    return call("floor", found) if dist.support.whole else found


def numerical(dist: Distribution, lower: Expr, upper: Expr) -> Expr:
    """The default of `Distribution.integral`."""
    shape = np.broadcast_shapes(lower.shape, upper.shape, dist.batch()[0])
    if not dist.support.whole:
        return quadrature.log_integral(dist.formula, lower, upper, shape)
    least, most = dist.support.range()
    longest = min(value_range((upper - lower).node)[1], most - least)
    return quadrature.log_sum(dist.formula, lower, upper, shape, longest)
