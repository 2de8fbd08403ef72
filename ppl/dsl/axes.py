"""What is known of an axis besides its length, and the checks when two axes meet row by row."""

import datetime
import decimal
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ppl.errors import ModelError
from ppl.ir.graph import Array, Node, Shape

# Compiled code holds offsets in 32 bits.
MAX_ELEMENTS = 2**31 - 1
MAX_RANK = 16


@dataclass(frozen=True, eq=False)
class Axis:
    """A dimension's name, its labels if it is a group, and the pandas index of the rows that it came from."""

    name: str | None = None
    labels: Array | None = None
    index: Any = None

    def __reduce__(self) -> Any:
        # PLAIN is recognised by identity, which a copy must keep.
        return "PLAIN" if self is PLAIN else (Axis, (self.name, self.labels, self.index))


PLAIN = Axis()
Axes = tuple[Axis, ...]


class Labelled(Protocol):
    node: Node
    axes: Axes
    boolean: bool
    levels: Axis | None


def check_size(shape: Shape) -> None:
    if math.prod(filter(None, shape)) > MAX_ELEMENTS or len(shape) > MAX_RANK:
        raise ModelError(f"shape {shape} is past the limits of {MAX_ELEMENTS:,} elements and {MAX_RANK} axes")


def fits(inner: Shape, outer: Shape) -> bool:
    """Whether `inner` broadcasts up to `outer`."""
    return len(inner) <= len(outer) and all(a in (1, b) for a, b in zip(inner[::-1], outer[::-1], strict=False))


def first_few(items: Iterable[Any]) -> str:
    """For a message."""
    shown = list(map(repr, itertools.islice(items, 7)))
    return ", ".join(shown[:6] + ["..."] * (len(shown) > 6))


def as_label(item: Any) -> Any:
    """One Python value for a label, whichever library held it. Whole floats are integers that met a NaN."""
    if type(item) in (str, int):
        return item
    if isinstance(item, np.datetime64):
        return item.astype("datetime64[us]").item()
    if type(item) is datetime.date:
        return datetime.datetime.combine(item, datetime.time())
    if isinstance(item, datetime.datetime) and item.tzinfo:
        # A fixed offset, since a time in a zone's repeated hour equals no time in any other zone.
        zone = datetime.timezone(item.utcoffset() or datetime.timedelta())
        return datetime.datetime.combine(item.date(), item.time().replace(fold=0), zone)
    if isinstance(item, np.timedelta64):
        return item.astype("timedelta64[us]").item()
    if isinstance(item, datetime.timedelta):
        return datetime.timedelta(item.days, item.seconds, item.microseconds)
    if isinstance(item, decimal.Decimal) and item.is_finite():
        item = int(item) if item == int(item) else float(item)
    item = item.item() if isinstance(item, np.number | np.bool_ | np.str_) else item
    return int(item) if isinstance(item, float) and item.is_integer() else item


def same_labels(a: Any, b: Any) -> bool:
    return a is b or list(map(as_label, a)) == list(map(as_label, b))


def merge(a: Axis, b: Axis) -> Axis:
    """The axis on which `a` and `b`, of one length, are paired."""
    if a is b or b is PLAIN:
        return a
    if a is PLAIN:
        return b
    if a.index is not None and b.index is not None and not a.index.equals(b.index):
        raise ModelError(
            "two Series meet row by row, but their index differs. Align them first, "
            "or call .to_numpy() to pair them by position"
        )
    for group, other in ((a, b), (b, a)):
        if group.labels is None:
            continue
        if other.labels is not None and same_labels(group.labels, other.labels):
            continue
        if other.name not in (None, group.name):
            raise ModelError(
                f"values for each {group.name!r} meet values for each {other.name!r}. "
                "Index by the group first, as in effect[group]"
            )
        index, labels = other.index, group.labels
        if index is not None and set(map(as_label, index)) == set(labels.tolist()) and not same_labels(index, labels):
            raise ModelError(
                f"a Series has the labels of {group.name!r} as its index, but in another order. "
                "Reorder it with .reindex(group.labels)"
            )
    return Axis(a.name or b.name, b.labels if a.labels is None else a.labels, b.index if a.index is None else a.index)


def broadcast(items: Sequence[tuple[Shape, Axes]]) -> tuple[Shape, Axes]:
    """The shape and axes of arrays that meet under NumPy's rules."""
    arrays = [item for item in items if item[0]]
    if len(arrays) < 2:
        return arrays[0] if arrays else ((), ())
    shape: list[int] = []
    merged: list[Axis] = []
    for k in range(-max(len(own) for own, _ in arrays), 0):
        present = [(own[k], axes[k]) for own, axes in arrays if len(own) >= -k]
        lengths = {length for length, _ in present} - {1} or {1}
        if len(lengths) > 1:
            raise ModelError(f"shapes {' and '.join(str(own) for own, _ in arrays)} do not broadcast together")
        shape.append(lengths.pop())
        along = [axis for length, axis in present if length == shape[-1]]
        merged.append(along[0])
        for axis in along[1:]:
            merged[-1] = merge(merged[-1], axis) if shape[-1] > 1 or merged[-1] is PLAIN else merged[-1]
    check_size(tuple(shape))
    return tuple(shape), tuple(merged)


def positions_of(labels: Array, among: Array, what: str) -> Array:
    """Where each of `labels` stands in `among`."""
    places = {label: k for k, label in enumerate(among.tolist())}
    for label in labels.tolist():
        if label not in places:
            raise ModelError(
                f"{what} has no label {label!r}, only {first_few(places)}. Give every label to group(levels=...)"
            )
    return np.array([places[label] for label in labels.tolist()], dtype=np.intp)
