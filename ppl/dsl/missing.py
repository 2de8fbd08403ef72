"""Observations with gaps: which rows they spoil, and what stands in for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.dsl.arrays import first_true, row_of
from ppl.dsl.axes import PLAIN, Axes, Axis
from ppl.dsl.checks import DataChecks, check_support
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.distributions.hidden_markov import HiddenMarkov
from ppl.dsl.distributions.mixtures import hull
from ppl.dsl.expression import Expr, as_expr, replay
from ppl.dsl.math import concatenate
from ppl.dsl.supports import REAL, Support
from ppl.errors import ModelError
from ppl.ir.graph import Array, Node, Shape, walk
from ppl.ir.interpret import compute, evaluate

WAYS = ("error", "skip", "impute")


class Gap(Distribution):
    """Missing elements of a vector that was partly seen. The vector's own term holds their density."""

    drawable = False

    def __init__(self, within: Support) -> None:
        super().__init__()
        self._support = hull([within])

    @property
    def support(self) -> Support:
        return self._support

    def formula(self, x: Expr) -> Expr:
        return as_expr(0.0)


@dataclass(frozen=True)
class Gaps:
    """An observation whose `dist` and `value` have harmless numbers in their gaps.

    A row is one value of the distribution. `kept` are the flat offsets in `batch` of those that count. The `imputed`
    elements become unknowns: whole rows, or if some row was `partly` seen, single elements of the rows that count.
    """

    dist: Distribution
    value: Expr
    batch: Shape
    kept: Array
    imputed: Array
    partly: bool
    impute: bool

    @staticmethod
    def find(dist: Distribution, value: Expr, *, impute: bool) -> "Gaps":
        absent = _spoilt([value.node]).get(value.node, np.zeros(value.shape, bool))
        batch, value = value.shape[: value.ndim - dist.event_rank], filled(value, absent)
        events = tuple(range(len(batch), absent.ndim))
        # Censoring keeps its bounds as parameters, which are missing where the value is.
        clean, unusable = _without_gaps(dist, batch)
        dropped = absent.all(axis=events) | unusable
        if impute and _without_gaps(dist.unseen(), batch)[1].any():
            dist.unseen().check(DataChecks())
        if not impute and dropped.all() and dropped.size:
            raise ModelError("every row has a missing value or predictor, so skipping them would leave nothing")
        partial = absent & ~np.expand_dims(dropped, events)
        if not impute and isinstance(clean, HiddenMarkov) and partial.any() and (masked := clean.skipping(absent)):
            clean, partial = masked, partial & False
        if partial.any() and not clean.support.is_interval:
            at = row_of(first_true(partial))
            raise ModelError(f"a value of {type(dist).__name__} must be missing whole or not at all, but has a gap{at}")
        # To leave an element out of a vector is to integrate over it, and sampling it does the same.
        if partial.any() and impute:
            return Gaps(clean, value, batch, np.arange(dropped.size), absent, True, impute)
        return Gaps(
            clean, value, batch, np.flatnonzero(~dropped), absent if impute else partial, bool(partial.any()), impute
        )

    @property
    def drops(self) -> bool:
        return self.kept.size < math.prod(self.batch)

    def rows(self, whole: Expr) -> Expr:
        return whole.reshape(math.prod(self.batch), *whole.shape[len(self.batch) :])[self.kept] if self.drops else whole

    def check(self, checks: DataChecks) -> None:
        """As for any observation. Errors number the rows as the user does."""
        checks.check(self.value, finite=True)
        self.dist.check(checks)
        seen = np.zeros(self.batch, bool)
        seen.flat[self.kept] = True
        seen = seen.reshape(self.batch + (1,) * self.dist.event_rank) & ~self.imputed
        check_support(
            self.value, _Excusing(inner=self.dist.support, excused=~seen), f"a value of {type(self.dist).__name__}"
        )

    def unknown(self, name: str, axes: Axes) -> tuple[Distribution, Shape, Axes] | None:
        """The prior, shape and axes of what is imputed."""
        if self.partly:
            offsets = np.flatnonzero(self.imputed)
            return Gap(self.dist.support), offsets.shape, (_places(name, self.imputed.shape, axes, offsets),)
        if not self.impute:
            return None
        rows, rank = np.setdiff1d(np.arange(math.prod(self.batch)), self.kept), len(self.batch)
        along = _places(name, self.batch, axes[:rank], rows)
        return (
            self.dist.unseen().selected(self.batch, rows),
            rows.shape + self.value.shape[rank:],
            (along, *axes[rank:]),
        )


@dataclass(frozen=True, eq=False)
class _Excusing(Support):
    """Another support, except at the elements that are `excused`."""

    inner: Support = REAL
    excused: Any = False

    def conditions(self, x: Expr) -> list[tuple[Expr, str, Any]]:
        tests = self.inner.conditions(x)
        return [(test | self.excused if test.shape == x.shape else test, words, bound) for test, words, bound in tests]


def refuse(value: Expr, checks: DataChecks) -> None:
    """Missing values, with the ways to keep them."""
    try:
        checks.check(value, finite=False)
    except ModelError as error:
        raise ModelError(f"{error}, or pass missing='skip' or missing='impute'") from None


def _spoilt(roots: Sequence[Node]) -> dict[Node, Array]:
    """For each node that a missing value reaches, the elements that it reaches."""
    found: dict[Node, Array] = {}
    for node in walk(roots):
        if node.op == "constant" and (absent := np.isnan(node.detail)).any():
            found[node] = absent
        elif any(arg in found for arg in node.args):
            args = [found.get(arg, np.zeros(arg.shape, bool)) for arg in node.args]
            if node.op in ("equal", "not_equal") and node.args[0] == node.args[1]:
                continue  # a test for NaN
            if node.op == "where" and node.args[0].known:
                reached = args[0] | np.where(evaluate(node.args[0]), args[1], args[2])
            elif node.elementwise:
                reached = np.logical_or.reduce(np.broadcast_arrays(*args))
            elif node.op in ("take", "sum", "max", "cumsum", "concatenate"):
                reached = np.asarray(compute(node, [arg * 1.0 for arg in args])) > 0
            else:
                reached = np.ones(node.shape, bool)
            if reached.any():
                found[node] = reached
    return found


def _without_gaps(dist: Distribution, batch: Shape) -> tuple[Distribution, Array]:
    """The rows in which a parameter reads a missing value, and `dist` with some other value put in each such place."""
    spoilt, rows = _spoilt([p.node for p in dist.parameters.values()]), np.zeros(batch, bool)
    for name, p in dist.parameters.items():
        if p.node in spoilt:
            rows |= spoilt[p.node].any(axis=tuple(range(-min(dist.rank(name), p.ndim), 0)))
    if not rows.any():
        return dist, rows
    known = walk(dist.parameters.values(), lambda x: x.node.known)
    done = {id(x): filled(x, spoilt[x.node]) if x.node in spoilt else x for x in known if x.node.known}
    return dist.replaced(lambda p: replay(p, lambda leaf: leaf, done)), rows


def filled(x: Expr, absent: Array) -> Expr:
    """Each absent element becomes a neighbour from its column, so that it passes any check that the others do."""
    values = evaluate(x.node)
    rows = np.where(absent, 0, np.indices(x.shape, sparse=True)[0]) if x.ndim else None
    if rows is not None:
        rows = np.maximum(np.maximum.accumulate(rows, axis=0), absent.argmin(axis=0))
        values, absent = (np.take_along_axis(a, rows, axis=0) for a in (values, absent))
    result = as_expr(np.where(absent, values[~absent][0] if not absent.all() else 1.0, values))
    result.axes = x.axes
    return result


def merged(value: Expr, absent: Array, unknown: Expr) -> Expr:
    """`value`, with the elements of `unknown` in its gaps."""
    order = np.argsort(np.argsort(absent.ravel(), kind="stable")).reshape(absent.shape)
    return concatenate([evaluate(value.node)[~absent], unknown.ravel()])[order]


def _places(name: str, shape: Shape, axes: Axes, offsets: Array) -> Axis:
    """An axis that says where each missing value was: its row, or its position as text."""
    index = np.unravel_index(offsets, shape or (1,))
    parts = [at if axis.labels is None else axis.labels[at] for at, axis in zip(index, axes or (PLAIN,), strict=True)]
    labels = (
        parts[0] if len(parts) == 1 else np.array([", ".join(map(str, at)) for at in zip(*parts, strict=True)], object)
    )
    return Axis(f"{name}_row", labels)
