"""A model's named dimensions: each has one length and, if it is a group, one list of labels."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ppl.dsl.arrays import is_missing
from ppl.dsl.axes import Axis, same_labels
from ppl.errors import ModelError
from ppl.ir.graph import Array

RESERVED = ("chain", "draw")


class Dimensions:
    def __init__(self) -> None:
        self.lengths: dict[str, int] = {}
        self.groups: dict[str, Axis] = {}
        # A table whose rows are a group's levels sets their order, from its column of that name.
        self.row_labels: dict[str, Callable[[], Sequence[Any]]] = {}

    def register(self, axis: Axis, length: int, user: str) -> None:
        if axis.name in RESERVED:
            raise ModelError(f"{axis.name!r} names a dimension of every fit. Rename it in {user}")
        if axis.name is not None and self.lengths.setdefault(axis.name, length) != length:
            raise ModelError(
                f"The dimension {axis.name!r} has length {self.lengths[axis.name]}, but {length} in {user}"
            )

    def labels(self, name: str) -> Any:
        """The labels that the dimension must have, or None if it is free."""
        if name in self.groups:
            return self.groups[name].labels
        try:
            return self.row_labels[name]() if name in self.row_labels else None
        except ModelError as error:
            raise ModelError(f"The table along {name!r} must give that dimension's labels. {error}") from None

    def register_labels(self, name: str, labels: Array) -> Axis:
        for label in labels.tolist():
            if is_missing(label) or not isinstance(label, Hashable):
                raise ModelError(f"A label cannot be missing or a list, but the dimension {name!r} has {label!r}")
        if len(set(labels.tolist())) < len(labels):
            raise ModelError(
                f"The labels of the dimension {name!r} repeat. If it is also a table's dim, give the table another"
            )
        if (fixed := self.labels(name)) is not None and not same_labels(fixed, labels):
            raise ModelError(f"The dimension {name!r} already has other labels")
        self.register(Axis(name), len(labels), "its labels")
        return self.groups.setdefault(name, Axis(name, labels))
