"""Tables: columns as replaceable inputs, and labels as indices and dimensions."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from ppl.dsl.arrays import first_true, is_missing, pandas_index, to_numbers
from ppl.dsl.axes import Axis, positions_of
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
        if isinstance(frame, Mapping):
            self._columns = {name: copy.copy(column) for name, column in frame.items()}
            self.names = list(frame)
            self.rows = next((len(column) for column in frame.values() if isinstance(column, Sized)), 0)
            return
        import narwhals

        try:
            own = narwhals.from_native(frame, eager_only=True).clone()
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"A table is a pandas, polars or pyarrow frame, or a dict of columns, with distinct names: {error}"
            ) from error
        self.names, self.rows = list(own.columns), len(own)
        self._columns = {name: own.get_column(name) for name in self.names}

    def __getitem__(self, name: Any) -> Any:
        if name not in self.names:
            raise ModelError(f"The table has no column {name!r}. It has {', '.join(map(repr, self.names[:30]))}.")
        column = self._columns[name]
        return column.to_native() if hasattr(column, "to_native") else column

    def labels(self, name: Any) -> list[Any]:
        """A column as Python objects, so that every kind of frame gives the same labels."""
        native = self[name]
        column = self._columns[name]
        if hasattr(column, "to_list"):
            return list(column.to_list())
        return list(native.tolist() if isinstance(native, np.ndarray) and native.dtype.kind != "M" else native)


def as_labels(items: list[Any]) -> Array:
    """Labels in a plain dtype where they have one. Whole floats are integers that met a NaN on their way."""
    items = [item.item() if isinstance(item, np.number | np.bool_ | np.str_) else item for item in items]
    items = [int(item) if isinstance(item, float) and item.is_integer() else item for item in items]
    if {type(item) for item in items} in ({int}, {float}, {int, float}, {bool}):
        return np.array(items)
    return np.fromiter(items, dtype=object, count=len(items))


class Table:
    """The columns of a frame: `table["x"]` for numbers and `table.group("g")` for labels."""

    def __init__(self, columns: Columns, dim: str, dimensions: Dimensions, owner: object) -> None:
        self.columns, self.dim = columns, dim
        self._dimensions, self._owner = dimensions, owner
        self.used: dict[tuple[str, Any], Expr] = {}

    def __getitem__(self, name: Any) -> Expr:
        """A column of numbers."""
        if ("column", name) not in self.used:
            values, boolean = to_numbers(self.columns[name], f"The column {name!r}")
            if values.ndim != 1:
                raise ModelError(f"The column {name!r} must have one value in each row, but has shape {values.shape}.")
            axes = (self._rows(name, len(values)),)
            detail = {"name": name, "table": self.dim}
            column = Expr("column", graph.constant(values), axes, detail=detail, owner=self._owner, boolean=boolean)
            self.used["column", name] = column
        return self.used["column", name]

    def _rows(self, name: Any, length: int) -> Axis:
        axis = Axis(self.dim, index=pandas_index(self.columns[name]))
        self._dimensions.register(axis, length, f"the column {name!r}")
        return axis

    def group(self, name: Any, *, levels: Any = None) -> Group:
        """A column of labels, as an index into the dimension `name`.

        The dimension holds the labels that occur, sorted, or else `levels` in the order given.
        """
        levels = None if levels is None else tuple(levels)
        if ("group", name) not in self.used:
            self.used["group", name] = self._new_group(name, levels)
        group = self.used["group", name]
        assert isinstance(group, Group)
        if levels is not None and levels != tuple(group.labels):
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
            found = as_labels(list(codes))
            labels = self._dimensions.labels(str(name)) if levels is None else levels
            labels = np.sort(found) if labels is None else labels
        except TypeError as error:
            kinds = " and ".join(sorted({type(item).__name__ for item in items}))
            raise ModelError(
                f"The labels in {name!r} cannot be sorted: they are {kinds}. Make them all text."
            ) from error
        axis = self._dimensions.register_labels(str(name), as_labels(list(labels)))
        assert axis.labels is not None
        index = positions_of(found, axis.labels, f"The dimension {axis.name!r}")[seen]
        detail = {"name": name, "table": self.dim, "levels": levels}
        group = Group("group", graph.constant(index), (rows,), detail=detail, owner=self._owner)
        group.levels, group.table = axis, self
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
