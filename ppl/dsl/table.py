"""Tables: columns as replaceable inputs, and labels as indices and dimensions."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set, Sized
from datetime import datetime
from typing import Any

import numpy as np

from ppl.dsl.arrays import first_true, is_missing, pandas_index, to_numbers
from ppl.dsl.axes import Axis, as_label, positions_of, same_labels
from ppl.dsl.checks import locate
from ppl.dsl.dimensions import Dimensions
from ppl.dsl.expression import Expr
from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate


class Columns:
    """A private copy of a frame, or of a dict of columns. A column is looked at only when it is asked for."""

    def __init__(self, frame: Any) -> None:
        self._columns = {name: copy.copy(column) for name, column in _by_name(frame).items()}
        self._numbers: dict[Any, tuple[Array, bool]] = {}
        self.names = list(self._columns)
        self.rows = next(map(len, filter(_has_rows, self._columns.values())), 0)

    def __getitem__(self, name: Any) -> Any:
        if name not in self.names:
            raise ModelError(f"The table has no column {name!r}. It has {', '.join(map(repr, self.names[:30]))}.")
        if not _has_rows(column := self._columns[name]):
            raise ModelError(f"The column {name!r} must have one value in each row, and a name of its own.")
        return column

    def numbers(self, name: Any) -> tuple[Array, bool]:
        """Read only once, since polars and pyarrow can share their memory with an array that later changes."""
        if name not in self._numbers:
            self._numbers[name] = to_numbers(self[name], f"The column {name!r}")
        return self._numbers[name]

    def labels(self, name: Any) -> list[Any]:
        """A column as Python objects, so that every kind of frame gives the same labels."""
        column = self[name]
        for method in ("to_list", "to_pylist"):
            if hasattr(column, method):
                return list(getattr(column, method)())
        if hasattr(column, "__array__") and (column := np.asanyarray(column)).dtype.kind != "M":
            return list(column.tolist())
        return list(column)


def _by_name(frame: Any) -> Mapping[Any, Any]:
    if isinstance(frame, Mapping):
        return frame
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return {name: frame[name] for name in frame.dtype.names}
    if pandas_index(frame) is not None and frame.ndim == 2:
        # narwhals refuses a frame in which a name repeats, even one that the model never uses.
        return {name: frame[name] for name in frame.columns}
    import narwhals

    try:
        return {
            column.name: column.to_native() for column in narwhals.from_native(frame, eager_only=True).iter_columns()
        }
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"A table is a pandas, polars or pyarrow frame, or a dict of columns, with distinct names: {error}"
        ) from error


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
        raise ModelError(
            f"A table gives one column at a time, by name, but got {name!r}. "
            "For a matrix, pass its columns to ppl.stack(..., axis=1)."
        )
    return use, name


class Table:
    """The columns of a frame: `table["x"]` for numbers and `table.group("g")` for labels."""

    def __init__(self, columns: Columns, dim: str, dimensions: Dimensions, owner: object) -> None:
        self.columns, self.dim = columns, dim
        self._dimensions, self._owner = dimensions, owner
        self.used: dict[tuple[str, Any], Expr] = {}

    def __getitem__(self, name: Any) -> Expr:
        """A column of numbers."""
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

    def group(self, name: Any, *, levels: Any = None) -> Group:
        """A column of labels, as an index into the dimension `name`.

        The dimension holds the labels that occur, sorted, or else `levels` in the order given.
        """
        levels = None if levels is None else tuple(levels)
        if (key := _key("group", name)) not in self.used:
            self.used[key] = self._new_group(name, levels)
        group = self.used[key]
        assert isinstance(group, Group)
        if levels is not None and not same_labels(levels, group.labels):
            raise ModelError(f"The group {name!r} already has other levels.")
        return group

    def _new_group(self, name: Any, levels: tuple[Any, ...] | None) -> Group:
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
            labels = np.sort(found) if labels is None else labels
        except TypeError as error:
            kinds = " and ".join(sorted({type(item).__name__ for item in items}))
            raise ModelError(
                f"The labels in {name!r} cannot be sorted: they are {kinds}. Make them all text."
            ) from error
        first = str(name) not in self._dimensions.groups
        axis = self._dimensions.register_labels(str(name), as_labels(labels))
        assert axis.labels is not None
        index = positions_of(found, axis.labels, f"The dimension {axis.name!r}")[seen]
        detail = {"name": name, "table": self.dim, "levels": levels}
        group = Group("group", graph.constant(index), (rows,), detail=detail, owner=self._owner)
        group.levels, group.table, group.sets_labels = axis, self, first
        return group

    def reread(self, leaf: Expr) -> Expr:
        """What `leaf`, of a table with other rows, is in this one."""
        name = leaf.detail["name"]
        if leaf.op == "column":
            return self[name]
        if leaf.op == "group":
            return self.group(name, levels=leaf.detail["levels"])
        return self.group(leaf.detail["group"]).column(name)

    def __repr__(self) -> str:
        return f"<table along {self.dim!r}: {', '.join(map(str, self.columns.names))}>"


class Group(Expr):
    """For each row, the position of its label. Pass it as `dims=`, and use it as an index."""

    table: Table
    levels: Axis
    sets_labels: bool

    @property
    def labels(self) -> Array:
        """The labels of the dimension, in order."""
        return np.array(self.levels.labels)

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
