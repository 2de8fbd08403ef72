"""Subscripts: NumPy's rules, less the negative array entries that are how missing labels arrive."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.dsl import axes as labelled
from ppl.dsl.arrays import first_true, row_of
from ppl.dsl.axes import PLAIN, Axes, Axis, Labelled
from ppl.errors import ModelError
from ppl.ir.graph import Array, Node, constant, positions
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import apply, gather, move
from ppl.ir.whole import whole_range

# Stands in a key for an array, which is an argument so that new data can replace it.
ARRAY = "array"
# A text label stands in a key as a tuple of one, so that it is found again when new data moves it.


def expand(key: Sequence[Any], rank: int, arrays: Sequence[Labelled]) -> list[Any]:
    """The key with its arrays in place and with one entry for every axis."""
    supply = iter(arrays)
    parts = [next(supply) if part == ARRAY else part for part in key]
    used = sum(map(_axes_used, parts))
    if used > rank or sum(part is ... for part in parts) > 1:
        raise ModelError(f"the subscript has too many entries for an array of {rank} axes")
    at = next((k for k, part in enumerate(parts) if part is ...), len(parts))
    return parts[:at] + [slice(None)] * (rank - used) + parts[at + 1 :]


def _axes_used(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return len(part.node.shape) if getattr(part, "boolean", False) else 1


def resolve(source: Labelled, parts: Sequence[Any]) -> tuple[list[Any], Axes, slice]:
    """A checked key for NumPy, the axes of the result, and which of them the index arrays span."""
    shape = source.node.shape
    key: list[Any] = []
    kept: list[Axis] = []
    advanced: list[tuple[tuple[int, ...], Axes]] = []
    places = set()
    axis = 0
    for part in parts:
        if part is None or isinstance(part, slice):
            whole = part is not None and part.indices(shape[axis]) == (0, shape[axis], 1)
            kept.append(source.axes[axis] if whole else PLAIN)
            key.append(part)
        elif isinstance(part, tuple | list):
            key.append(_place_of(part[0], source.axes[axis]))
            places.add(len(kept))
        elif isinstance(part, int):
            if not -shape[axis] <= part < shape[axis]:
                raise ModelError(f"index {part} is out of range for length {shape[axis]}. Indices start at 0")
            key.append(part)
            places.add(len(kept))
        else:
            if not part.node.known:
                _check_unknown(part, shape[axis])
                key.append(np.zeros(part.node.shape, np.intp))
                advanced.append((part.node.shape, part.axes))
            elif part.boolean:
                key += _mask(part, shape[axis:], source.axes[axis:])
                advanced.append((key[-1].shape, (PLAIN,)))
            else:
                key.append(_positions(part, shape[axis], source.axes[axis]))
                advanced.append((part.node.shape, part.axes))
            places.add(len(kept))
        axis += _axes_used(part)
    at = places.pop() if len(places) == 1 else 0
    gathered_shape, gathered = labelled.broadcast(advanced)
    lengths = np.broadcast_to(0, shape)[tuple(0 if isinstance(k, np.ndarray) and k.size else k for k in key)].shape
    labelled.check_size(lengths + gathered_shape)
    return key, (*kept[:at], *gathered, *kept[at:]), slice(at, at + len(gathered))


def index(source: Labelled, *arrays: Labelled, key: Sequence[Any]) -> tuple[Node, Axes]:
    shape = source.node.shape
    parts = expand(key, len(shape), arrays)
    checked, axes, gathered = resolve(source, parts)
    if all(array.node.known for array in arrays):
        return move(source.node, lambda a: a[tuple(checked)]), axes
    # An unknown index stands in the key as zeros, and its steps are added to the offsets that result.
    offsets, axis = constant(positions(shape)[tuple(checked)]), 0
    for part in parts:
        if hasattr(part, "node") and not part.node.known:
            aligned = move(_matched(part, source.axes[axis]), lambda a: a[..., *[None] * (len(axes) - gathered.stop)])
            offsets = apply("add", offsets, apply("multiply", aligned, math.prod(shape[axis + 1 :])))
        axis += _axes_used(part)
    return gather(source.node, offsets), axes


def _place_of(label: str, axis: Axis) -> int:
    if axis.labels is None:
        raise ModelError(f"the index {label!r} is text, but its axis has no labels. Give it a group in dims=")
    return int(labelled.positions_of(np.array([label], object), axis.labels, f"the dimension {axis.name!r}")[0])


def _matches(part: Labelled, axis: Axis) -> Array | None:
    """Where each level of a group stands along `axis`, if that has labels of its own."""
    if not part.levels or part.levels.labels is None or axis.labels is None or axis.labels is part.levels.labels:
        return None
    return labelled.positions_of(part.levels.labels, axis.labels, f"the dimension {axis.name!r}")


def _matched(part: Labelled, axis: Axis) -> Node:
    """An item of a group, in `ppl.scan`, is matched by label as the whole group would be."""
    return part.node if (matches := _matches(part, axis)) is None else gather(constant(matches), part.node)


def _check_unknown(part: Labelled, length: int) -> None:
    if part.boolean:
        raise ModelError("a mask cannot depend on an unknown. Use ppl.where")
    bounds = whole_range(part.node)
    if bounds is None:
        raise ModelError("an index must be whole numbers, but this one depends on a continuous unknown")
    if bounds[0] < 0 or bounds[1] >= length:
        raise ModelError(
            f"the unknown index may be from {bounds[0]:g} to {bounds[1]:g}, which is out of range for length {length}. "
            "Indices start at 0"
        )


def _mask(part: Labelled, lengths: tuple[int, ...], axes: Axes) -> tuple[Array, ...]:
    shape = part.node.shape
    if not shape or shape != lengths[: len(shape)]:
        raise ModelError(
            f"a boolean index of shape {shape} cannot mask an array of shape {lengths}. "
            "To choose element 0 or 1 with it, multiply it by 1"
        )
    labelled.broadcast([(shape, part.axes), (shape, axes[: len(shape)])])
    return evaluate(part.node).nonzero()


def _positions(part: Labelled, length: int, axis: Axis) -> Array:
    values = evaluate(part.node)
    if (matches := _matches(part, axis)) is not None:
        return np.asarray(matches[values.astype(np.intp)])
    if part.levels and part.levels.labels is not None and axis.labels is None:
        if len(part.levels.labels) == length:
            labelled.merge(part.levels, Axis(index=axis.index))
        elif axis.name is not None:
            raise ModelError(f"values for each {axis.name!r} cannot be indexed by the group {part.levels.name!r}")
    one_based = values.size and values.max() == length and values.min() >= 1
    faults = (
        (np.isnan(values), "is missing. Drop or fill that row"),
        (values != np.floor(values), "is not a whole number"),
        (values < 0, "is negative, which is how a missing label arrives. Drop or fill that row"),
        (
            values >= length,
            f"is out of range for length {length}"
            + (". The indices look 1-based, but they start at 0: subtract 1" if one_based else ""),
        ),
    )
    for flags, fault in faults:
        if flags.any():
            at = first_true(flags)
            raise ModelError(f"index {values[at]:.15g}{row_of(at)} {fault}")
    return np.asarray(values.astype(np.intp))
