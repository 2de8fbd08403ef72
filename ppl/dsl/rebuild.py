"""A fitted model's expressions on new data, in terms of its old unknowns and of fresh draws for what is new."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.arrays import is_missing, pandas_index
from ppl.dsl.axes import Axes, Axis, as_label
from ppl.dsl.checks import DataChecks
from ppl.dsl.distributions.base import Distribution, fits
from ppl.dsl.expression import Expr, as_expr, make, mention, replay
from ppl.dsl.math import where
from ppl.dsl.model import Declarations, Statement, statements
from ppl.dsl.operations import chosen_axes, moments
from ppl.dsl.replace import named_dims, sorted_data
from ppl.dsl.table import Columns, Group, as_labels, check_spelling, refuse_new_labels
from ppl.errors import ModelError
from ppl.ir.graph import Array, Shape, walk
from ppl.ir.interpret import evaluate

NEW_LEVELS = ("error", "sample", "mean")
FROZEN = (
    "A predictor runs along the rows of the fit and was not replaced: either data= leaves it out, or it is an array "
    "that was written into the model. Declare it with m.data or m.table, and pass its new values."
)

# A value of a distribution, of the given shape and axes.
Draw = Callable[[Distribution, Shape, Axes], Expr]


class _WithDraws(Declarations):
    def _own(self, expr: Expr) -> Expr:
        """Its expressions were accepted once already, and may now read fresh draws."""
        return expr


class Rebuilt:
    """`inputs` and `frames` replace the model's `data` and its tables. Nothing is read before it is needed."""

    def __init__(
        self, model: Declarations, inputs: Mapping[str, Any], frames: Mapping[str, Columns], new_levels: str, draw: Draw
    ) -> None:
        self.model, self.inputs, self.frames, self.new_levels, self.draw = model, inputs, frames, new_levels, draw
        self.new, self._checks = _WithDraws(), DataChecks()
        self.new._identity = model._identity
        for dim, table in model._tables.items():
            self.new.table(frames.get(dim, table.columns), dim=dim)
        self._extend_groups()
        for name, value in inputs.items():
            self.new.data(name, value, dims=named_dims(model._statements[name]))
        self._done: dict[int, Expr] = {}
        self._observed = {id(s.written.result): s for s in statements(model).values() if s.written}
        self._outcomes: dict[str, Expr] = {}

    @staticmethod
    def on(model: Declarations, data: Any, new_levels: str, draw: Draw) -> "Rebuilt":
        if not isinstance(new_levels, str) or new_levels not in NEW_LEVELS:
            raise ModelError(f"new_levels must be {', '.join(map(repr, NEW_LEVELS))}, not {new_levels!r}.")
        inputs, frames = ({}, {}) if data is None else sorted_data(model, data)
        return Rebuilt(model, inputs, {dim: Columns(frame) for dim, frame in frames.items()}, new_levels, draw)

    def _lengths(self) -> list[tuple[int, int]]:
        """Of each replacement, and of what it replaces."""
        pairs = [(frame.rows, self.model._tables[dim].columns.rows) for dim, frame in self.frames.items()]
        values = [(s.value, self.model._statements[name].value) for name, s in self.new._statements.items()]
        return pairs + [(len(new), len(old)) for new, old in values if new.ndim and old.ndim]

    @property
    def could_hide_old_rows(self) -> bool:
        return any(new in (1, old) for new, old in self._lengths())

    def longer(self, draw: Draw) -> "Rebuilt":
        """With its first row repeated, so that it has neither one row nor as many as were fitted."""
        extra = min(set(range(1, len(self._lengths()) + 2)) - {old - new for new, old in self._lengths()})
        rows = {s.written.value.shape[:1] for s in self._observed.values() if s.written} - {()}
        inputs, frames = dict(self.inputs), dict(self.frames)
        for name in (name for name in inputs if self.model._statements[name].value.shape[:1] in rows):
            values = evaluate(self.new._statements[name].value.node)
            inputs[name] = np.concatenate([values, *[values[:1]] * extra]) if values.ndim else values
        for dim in frames.keys() - self.model._dimensions.groups.keys():
            names = frames[dim].names
            used = [name for _, name in self.model._tables[dim].used if name in names] or names[:1]
            frames[dim] = Columns({name: (items := frames[dim].labels(name)) + extra * items[:1] for name in used})
        return Rebuilt(self.model, inputs, frames, self.new_levels, draw)

    def _extend_groups(self) -> None:
        """New labels follow the old. Groups that had the same labels keep doing so."""
        groups, found = self.model._dimensions.groups, dict[str, list[Any]]()
        for dim, columns in self.frames.items():
            for used in self.model._tables[dim].used.values():
                if isinstance(used, Group) and used.detail["name"] in columns.names:
                    name = used.detail["name"]
                    items = columns.labels(name)
                    if not used.detail["exact"] and used.levels.name not in self.frames:
                        check_spelling(name, items, Axis(index=pandas_index(columns[name])), used.labels)
                    found.setdefault(str(used.levels.name), []).extend(dict.fromkeys(items))
        for name, axis in groups.items():
            if name not in self.model._tables:
                assert axis.labels is not None
                seen = [
                    x
                    for other, items in found.items()
                    if labelled.same_labels(groups[other].labels, axis.labels)
                    for x in items
                ]
                labels = dict.fromkeys(map(as_label, [*axis.labels, *(x for x in seen if not is_missing(x))]))
                self.new._dimensions.register_labels(
                    name, axis.labels if len(labels) == len(axis.labels) else as_labels(labels)
                )

    def _is_replaced(self, x: Expr) -> bool:
        return (
            x.detail.get("table") in self.frames
            if "table" in x.detail
            else x.op == "data" and x.detail["name"] in self.inputs
        )

    def again(self, root: Expr) -> Expr:
        changed: set[int] = set()
        for x in walk([root], lambda x: x.owner is None or x.op == "standardize" or id(x) in self._observed):
            if id(x) in self._observed:
                if id(x) not in self._done:
                    self._done[id(x)] = self._as_predictor(self._observed[id(x)])
            elif x.op == "standardize":
                self._done[id(x)] = make("standardize", self.again(x.args[0]), moments=moments(x.args[0].node))
            elif self._is_replaced(x) or any(id(arg) in changed for arg in x.args):
                changed.add(id(x))
                if x.op == "has_label" and self.new_levels == "error":
                    refuse_new_labels(x.args[0], self.again(x.args[0]))
                if x.op == "reduce" and x.node.known and _sums_over_rows(x):
                    raise ModelError(
                        f"it takes a {x.detail['function']} over the rows of {mention(x)}, which the new rows would "
                        "change. Use ppl.standardize, which remembers, or work the number out beforehand"
                    )
        return replay(root, self._leaf, self._done)

    def _leaf(self, old: Expr) -> Expr:
        name = old.detail["name"]
        if old.op == "data":
            return self.new._statements[name].value if name in self.inputs else old
        if old.op == "unknown":
            return self._unknown(self.model._statements[name])
        table = self.new._tables[old.detail["table"]]
        if old.op == "column":
            return table[name]
        group = table.group(old.detail.get("group", name))
        if old.op == "group":
            return group
        # The new rows may leave out a level, which then keeps its value.
        column, at = group.column(name), _places(old.axes[0], group.levels)
        return where(np.isnan(evaluate(column.node)), np.where(at < 0, np.nan, evaluate(old.node)[at]), column)

    def _unknown(self, prior: Statement) -> Expr:
        """Its draws, where it had the labels; and elsewhere new ones from its prior."""
        x, dimensions = prior.value, self.new._dimensions
        axes, places = list(x.axes), [np.arange(n) for n in x.shape]
        for k, axis in enumerate(x.axes):
            if axis.labels is not None and axis.name in self.model._dimensions.groups:
                axes[k] = dimensions.register_labels(str(axis.name), as_labels(dimensions.labels(str(axis.name))))
                places[k] = _places(axis, axes[k])
            elif (rows := self._rows_along(axis.name)) is not None:
                axes[k], places[k] = Axis(axis.name), np.full(rows, -1)
        if all(np.array_equal(at, np.arange(n)) for at, n in zip(places, x.shape, strict=True)):
            return x
        value, absent = x[np.ix_(*(np.maximum(at, 0) for at in places))], np.zeros(tuple(map(len, places)), bool)
        for k, at in enumerate(places):
            absent |= (at < 0).reshape(-1, *[1] * (x.ndim - 1 - k))
        if absent.any():
            value = where(absent, _plain(self._fresh(prior, tuple(axes), places)), _plain(value))
        return Expr("unknown", value.node, tuple(axes), detail=x.detail, owner=x.owner)

    def _rows_along(self, dim: str | None) -> int | None:
        if dim is not None and dim in self.frames:
            return self.frames[dim].rows
        replaced = [self.new._statements[name].value for name in self.inputs]
        return next(
            (n for x in replaced for axis, n in zip(x.axes, x.shape, strict=True) if dim and axis.name == dim), None
        )

    def _fresh(self, prior: Statement, axes: Axes, places: list[Array]) -> Expr:
        assert prior.dist is not None
        k = max(k for k, at in enumerate(places) if (at < 0).any())
        axis, shape = axes[k], tuple(map(len, places))
        what = f"new rows of {axis.name!r}"
        if axis.labels is not None:
            what = f"the new level {axis.labels.tolist()[int(np.argmin(places[k]))]!r} of {axis.name!r}"
        if k >= len(shape) - prior.dist.event_rank:
            raise ModelError(
                f"the elements of {prior.name!r} are tied together, so it cannot take {what}. "
                "Fit with those rows included, and their outcomes missing='impute'"
            )
        if self.new_levels == "error" and axis.labels is not None:
            raise ModelError(f"the fit has no {prior.name!r} for {what}. Pass new_levels='sample' or 'mean'")
        dist = prior.dist.replaced(self.again)
        if not fits(dist.frame()[0], shape):
            raise ModelError(f"the prior of {prior.name!r} has no parameters for {what}")
        if self.new_levels != "mean" or axis.labels is None:
            return self.draw(dist, shape, axes)
        if dist.centre() is None or dist.support.whole:
            raise ModelError(f"the prior of {prior.name!r} has no centre to give {what}. Pass new_levels='sample'")
        return as_expr(dist.centre())

    def _as_predictor(self, s: Statement) -> Expr:
        """Where another term reads an observation, it must be given. Only its gaps are drawn, if they were imputed."""
        assert s.written is not None
        if not any(map(self._is_replaced, walk([s.written.value]))):
            return s.written.result
        value = self.again(s.written.value)
        gaps = np.isnan(evaluate(value.node))
        if s.written.missing == "impute" and gaps.any() and not s.written.dist.event_rank:
            return where(gaps, self.outcome(s), np.nan_to_num(evaluate(value.node)))
        return value

    def outcome(self, s: Statement) -> Expr:
        """A draw of an observed variable. Its old values are not needed, only their shape."""
        assert s.written is not None
        if s.name not in self._outcomes:
            dist = s.written.dist.unseen().replaced(self.again)
            if self.inputs or self.frames:
                dist.check(self._checks)
            own, (shape, axes) = dist.frame(), self._frame(s, dist)
            if not fits(own[0], shape):
                raise ModelError(f"shapes {own[0]} and {shape}, of its distribution and its values, do not broadcast")
            self._outcomes[s.name] = self.draw(dist, shape, labelled.broadcast([(shape, axes), own])[1])
        return self._outcomes[s.name]

    def observation(self, s: Statement) -> Statement:
        """An observed variable with its new values. Where they were allowed to be missing, such rows are left out."""
        assert s.written is not None
        try:
            dist, value = s.written.dist.replaced(self.again), self.again(s.written.value)
        except ModelError as error:
            raise ModelError(f"In {s.name!r}: {str(error).rstrip('.')}.") from None
        self.new.observe(s.name, dist, value, missing="error" if s.written.missing == "error" else "skip")
        if not (new := self.new._statements.pop(s.name)).value.node.known:
            raise ModelError(f"Some new rows of {s.name!r} are only partly seen, and so have no likelihood.")
        return new

    def derived(self, s: Statement) -> Expr:
        value = self.again(s.value)
        if self.inputs or self.frames:
            self._checks.check(value, finite=False)
        return value

    def _frame(self, s: Statement, dist: Distribution) -> tuple[Shape, Axes]:
        assert s.written is not None
        old, axes = s.written.value, tuple(Axis(axis.name, axis.labels) for axis in s.written.result.axes)
        sources = [x for x in walk([old]) if x.owner is not None and not x.args]
        if sources and all(x.op == "data" and self._is_replaced(x) for x in sources):
            value = self.again(old)
            return value.shape, value.axes
        own, before = dist.frame()[0], s.written.dist.unseen().frame()[0]
        shape = list(old.shape)
        for k, axis in enumerate(axes):
            if (rows := self._rows_along(axis.name)) is not None:
                shape[k] = rows
            elif (back := k - old.ndim) >= -len(own) and own[back] != before[back]:
                shape[k] = own[back]
        return tuple(shape), tuple(
            a if n == m else Axis(a.name) for a, n, m in zip(axes, shape, old.shape, strict=True)
        )


def _plain(x: Expr) -> Expr:
    return Expr("noise", x.node, (labelled.PLAIN,) * x.ndim, owner=x.owner)


def _places(old: Axis, new: Axis) -> Array:
    """Where each new label stands among the old, or -1."""
    assert old.labels is not None and new.labels is not None
    known = {as_label(label): k for k, label in enumerate(old.labels)}
    return np.array([known.get(as_label(label), -1) for label in new.labels], np.intp)


def _sums_over_rows(x: Expr) -> bool:
    rank = x.args[0].ndim
    return bool(rank) and 0 in chosen_axes(x.detail["axis"], rank)
