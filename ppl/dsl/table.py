"""Tables: columns as replaceable inputs, and labels as indices and dimensions."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set, Sized
from datetime import datetime
from typing import Any

import numpy as np

from ppl.dsl import untidy
from ppl.dsl.arrays import first_true, is_missing, pandas_index, to_numbers
from ppl.dsl.axes import Axis, Labelled, as_label, positions_of, same_labels
from ppl.dsl.checks import locate
from ppl.dsl.dimensions import Dimensions
from ppl.dsl.expression import Expr, make
from ppl.dsl.frames import columns_by_name
from ppl.dsl.operations import Result, operation
from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate


class Columns:
    """A private copy of a frame, or of a dict of columns. A column is looked at only when it is asked for."""

    def __init__(self, frame: Any) -> None:
        self._columns = {name: copy.copy(column) for name, column in columns_by_name(frame).items()}
        self._numbers: dict[Any, tuple[Array, bool]] = {}
        self.names = list(self._columns)
        self.rows = next(map(len, filter(_has_rows, self._columns.values())), 0)
        self.index = pandas_index(frame)

    def __getitem__(self, name: Any) -> Any:
        if name not in self.names:
            raise ModelError(
                f"The table has no column {name!r}. It has {', '.join(map(repr, self.names[:30]))}."
                + untidy.why_absent(name, self.names)
            )
        if not _has_rows(column := self._columns[name]):
            raise ModelError(
                f"The column {name!r} must have one value in each row, and a name of its own. "
                "A single row is a list of one value."
            )
        return column

    def numbers(self, name: Any) -> tuple[Array, bool]:
        """Read only once, since polars and pyarrow can share their memory with an array that later changes."""
        if name not in self._numbers:
            read = to_numbers(self[name], f"The column {name!r}", header=name)
            self._refuse_totals(name, read[0])
            self._numbers[name] = read
        return self._numbers[name]

    def _refuse_totals(self, name: Any, values: Array) -> None:
        """Both signs are needed: a firm may be called Total, and a value may happen to be the sum of the rest."""
        for row in untidy.rows_that_sum_the_rest(values) if values.ndim == 1 else ():
            rows = Axis(index=pandas_index(self[name]))
            cells = [] if rows.index is None else [rows.index[row]]
            cells += [_cell(c, row) for c in self._columns.values() if _has_rows(c) and len(c) == len(values)]
            for cell in filter(untidy.says_total, cells):
                raise ModelError(
                    f"The table has a row of totals{locate((row,), (rows,))}: it says {str(cell)!r}, and its {name!r} "
                    "is the sum of the other rows. Drop that row or, if it is data, call it something else."
                )

    def labels(self, name: Any) -> list[Any]:
        """A column as Python objects, so that every kind of frame gives the same labels."""
        items = _as_list(self[name])
        if datetime in set(map(type, items)):
            # Within one zone, Python takes the hour that repeats at the end of summer time for the first.
            return [as_label(item) if getattr(item, "fold", 0) else item for item in items]
        return items


def _as_list(column: Any) -> list[Any]:
    for method in ("to_list", "to_pylist"):
        if hasattr(column, method):
            return list(getattr(column, method)())
    if hasattr(column, "__array__") and (column := np.asanyarray(column)).dtype.kind != "M":
        return list(column.tolist())
    return list(column)


def _cell(column: Any, row: int) -> Any:
    sliceable = isinstance(column, list | tuple) or hasattr(column, "__array__")
    return _as_list(getattr(column, "iloc", column)[row : row + 1])[0] if sliceable else list(column)[row]


def _has_rows(column: Any) -> bool:
    return (
        isinstance(column, Sized)
        and not isinstance(column, str | bytes | Mapping | Set)
        and getattr(column, "ndim", 1) == 1
    )


def as_labels(items: Iterable[Any]) -> Array:
    """Labels in a plain dtype where they have one."""
    items = list(map(as_label, items))
    if {type(item) for item in items} in ({int}, {float}, {int, float}, {bool}):
        return np.array(items)
    if items and all(isinstance(item, datetime) and not is_missing(item) and not item.tzinfo for item in items):
        return np.array(items, dtype="datetime64[us]")
    return np.fromiter(items, dtype=object, count=len(items))


def _key(use: str, name: Any) -> tuple[str, Any]:
    if not isinstance(name, Hashable) or isinstance(name, slice | Expr):
        raise ModelError(f"A column is asked for by its name, but got {name!r}.")
    return use, name


class Table:
    """The columns of a frame: `table["x"]` for numbers and `table.group("g")` for labels."""

    def __init__(self, columns: Columns, dim: str, dimensions: Dimensions, owner: object) -> None:
        self.columns, self.dim = columns, dim
        self._dimensions, self._owner = dimensions, owner
        self.used: dict[tuple[str, Any], Expr] = {}

    def __getitem__(self, name: Any) -> Expr:
        """A column of numbers. A list of names gives a matrix, with those columns in that order."""
        if isinstance(name, list) and name:
            return make("join", *(self[_key("column", each)[1]] for each in name), axis=1, stacked=True)
        if (key := _key("column", name)) not in self.used:
            values, boolean = self.columns.numbers(name)
            if values.ndim != 1:
                raise ModelError(f"The column {name!r} must have one value in each row, but has shape {values.shape}.")
            axes = (self._rows(name, len(values)),)
            detail = {"name": name, "table": self.dim}
            column = Expr("column", graph.constant(values), axes, detail=detail, owner=self._owner, boolean=boolean)
            self.used[key] = column
        return self.used[key]

    def __iter__(self) -> Iterator[Any]:
        """The names of the columns."""
        return iter(self.columns.names)

    def _rows(self, name: Any, length: int) -> Axis:
        axis = Axis(self.dim, index=pandas_index(self.columns[name]))
        self._dimensions.register(axis, length, f"the column {name!r}")
        return axis

    def group(self, name: Any, *, levels: Any = None, exact: bool = False) -> Group:
        """A column of labels, as an index into the dimension `name`.

        The dimension holds the labels that occur, sorted, or else `levels` in the order given. Labels that look like
        one label spelt in two ways, or like a missing one, are refused unless `levels` lists them or `exact` is set.
        """
        levels = None if levels is None else tuple(levels)
        if (key := _key("group", name)) not in self.used:
            self.used[key] = self._new_group(name, levels, exact)
        group = self.used[key]
        assert isinstance(group, Group)
        if levels is not None and not same_labels(levels, group.labels):
            raise ModelError(f"The group {name!r} already has other levels.")
        return group

    def _new_group(self, name: Any, levels: tuple[Any, ...] | None, exact: bool) -> Group:
        items = self.columns.labels(name)
        rows = self._rows(name, len(items))
        try:
            codes: dict[Any, int] = {}
            seen = np.array([codes.setdefault(item, len(codes)) for item in items], dtype=np.intp)
            for item, code in codes.items():
                if is_missing(item):
                    where = locate(first_true(seen == code), (rows,))
                    raise ModelError(f"The column {name!r} has a missing label{where}. Drop or fill that row.")
            found = as_labels(codes)
            labels = self._dimensions.labels(str(name)) if levels is None else levels
            if labels is None and not exact:
                check_spelling(name, items, rows)
            labels = np.unique(found) if labels is None else labels
        except TypeError as error:
            kinds = " and ".join(sorted({type(item).__name__ for item in items}))
            raise ModelError(
                f"The labels in {name!r} cannot be sorted: they are {kinds}. Make them all text."
            ) from error
        first = str(name) not in self._dimensions.groups
        axis = self._dimensions.register_labels(str(name), as_labels(labels))
        assert axis.labels is not None
        index = positions_of(found, axis.labels, f"The dimension {axis.name!r}")[seen]
        detail = {"name": name, "table": self.dim, "levels": levels, "exact": exact}
        group = Group("group", graph.constant(index), (rows,), detail=detail, owner=self._owner)
        group.levels, group.table, group.sets_labels = axis, self, first
        return group

    def has_table_of_levels(self, name: Any) -> bool:
        """Whether the model has a table whose rows are this group's levels, and so sets their order."""
        return str(name) in self._dimensions.row_labels

    def reread(self, leaf: Expr) -> Expr:
        """What `leaf`, of a table with other rows, is in this one."""
        name = leaf.detail["name"]
        if leaf.op == "column":
            return self[name]
        if leaf.op == "group":
            return self.group(name, levels=leaf.detail["levels"], exact=leaf.detail["exact"])
        return self.group(leaf.detail["group"]).column(name)

    def __repr__(self) -> str:
        return f"<table along {self.dim!r}: {', '.join(map(str, self.columns.names))}>"


def check_spelling(name: Any, items: list[Any], rows: Axis, known: Iterable[Any] = ()) -> None:
    """Refuse a label that would become a level by accident. Those that are `known` are levels already."""
    known = dict.fromkeys(map(as_label, known))
    distinct = {as_label(item): item for item in dict.fromkeys(items) if not is_missing(item)}
    for blank in (x for x in distinct if isinstance(x, str) and not x.strip() and x not in known):
        raise ModelError(
            f"The column {name!r} has a blank{locate((items.index(blank),), (rows,))}, which looks like a missing "
            f"label. Drop or fill that row or, if it is a label, declare group({name!r}, exact=True)."
        )
    if pair := untidy.lookalikes(distinct, known):
        raise untidy.lookalike_error(name, *pair, locate((items.index(distinct[pair[1]]),), (rows,)))


def refuse_new_labels(old: Expr, new: Expr) -> None:
    """A test such as `sex == "f"` would be false, in silence, for a label that the fit has not seen."""
    assert isinstance(old, Group) and isinstance(new, Group)
    # New labels follow the old.
    if (unseen := (codes := evaluate(new.node)) >= len(old.labels)).any():
        at = first_true(unseen)
        raise ModelError(
            f"{new.detail['name']!r} has the new level {new.labels.tolist()[int(codes[at])]!r}{locate(at, new.axes)}. "
            "Pass new_levels='sample' or 'mean'"
        )


@operation("has_label")
def _has_label(group: Labelled, *, labels: tuple[Any, ...]) -> Result:
    assert group.levels is not None and group.levels.labels is not None
    flags = np.zeros(len(group.levels.labels))
    flags[positions_of(as_labels(labels), group.levels.labels, f"the dimension {group.levels.name!r}")] = 1
    return graph.constant(flags[evaluate(group.node).astype(np.intp)]), group.axes


class Group(Expr):
    """For each row, the position of its label. Pass it as `dims=`, and use it as an index."""

    table: Table
    levels: Axis
    sets_labels: bool

    @property
    def labels(self) -> Array:
        """The labels of the dimension, in order."""
        return np.array(self.levels.labels)

    def isin(self, labels: Iterable[Any]) -> Expr:
        """For each row, whether its label is one of these. `group == label` tests for one."""
        wanted = [labels] if isinstance(labels, str) else labels
        return make("has_label", self, labels=tuple(map(as_label, wanted))) != 0

    def __eq__(self, other: Any) -> Expr:  # type: ignore[override]
        single = isinstance(other, Hashable) and not isinstance(other, Expr)
        return self.isin([other]) if single else super().__eq__(other)

    def __ne__(self, other: Any) -> Expr:  # type: ignore[override]
        return ~(self == other)

    __hash__ = Expr.__hash__

    def column(self, name: Any) -> Expr:
        """A column that is constant within each level, with one value for each level."""
        rows, codes = self.table[name], evaluate(self.node).astype(np.intp)
        values, labels = evaluate(rows.node), self.labels.tolist()
        per_level = np.full(len(labels), np.nan)
        per_level[codes[::-1]] = values[::-1]
        for flags, fault in ((np.isnan(values), "is missing"), (values != per_level[codes], "varies")):
            if flags.any():
                at = first_true(flags)
                raise ModelError(
                    f"The column {name!r} must be constant within each {self.levels.name!r}, "
                    f"but {fault} within {labels[codes[at]]!r}{locate(at, rows.axes)}."
                )
        detail = {"name": name, "table": self.table.dim, "group": self.detail["name"]}
        return Expr("level_column", graph.constant(per_level), (self.levels,), detail=detail, owner=self.owner)
