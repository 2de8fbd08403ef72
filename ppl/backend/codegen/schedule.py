"""Order a plate's loops: merge the axes that act as one, and put the best one to vectorise last."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ppl.ir.graph import Array, Shape
from ppl.ir.plates import Access, Plate, widen


def schedule(plate: Plate, lanes: int) -> Plate:
    """An equal plate with no axis of length 1, in which every constant array has the plate's rank."""
    plate = _transposed(plate, [axis for axis, n in enumerate(plate.shape) if n > 1])
    if plate.sequential:
        return plate
    for axis in reversed(range(len(plate.shape) - 1)):
        if _mergeable(plate, axis):
            plate = _merged(plate, axis)
    axes = list(range(len(plate.shape)))
    if len(axes) < 2:
        return plate
    best = min(reversed(axes), key=lambda axis: _cost(plate, axis, lanes))
    return _transposed(plate, [axis for axis in axes if axis != best] + [best])


def _cost(plate: Plate, axis: int, lanes: int) -> float:
    """Operations per element if `axis` is the vector axis."""
    accesses = plate.accesses()
    scattered = sum(access.gathers(axis) or access.strides[axis] not in (0, 1) for access in accesses)
    reduced = sum(not store.access.varies(axis) for store in plate.stores)
    vectors = math.ceil(plate.shape[axis] / lanes)
    return (vectors * (len(plate.steps) + 2 * lanes * scattered) + 8 * reduced + 4) / plate.shape[axis]


def _remapped(plate: Plate, shape: Shape, strides: Callable[[Shape], Shape], array: Callable[[Array], Array]) -> Plate:
    def access(old: Access) -> Access:
        return replace(old, strides=strides(old.strides), table=None if old.table is None else array(old.table))

    steps = [
        access(step)
        if isinstance(step, Access)
        else array(widen(step, len(plate.shape)))
        if isinstance(step, np.ndarray) and step.ndim
        else step
        for step in plate.steps
    ]
    return Plate(shape, steps, [replace(s, access=access(s.access)) for s in plate.stores], plate.sequential)


def _transposed(plate: Plate, axes: list[int]) -> Plate:
    def pick(values: Shape) -> Shape:
        return tuple(values[axis] for axis in axes)

    order = axes + [axis for axis in range(len(plate.shape)) if axis not in axes]
    return _remapped(plate, pick(plate.shape), pick, lambda a: a.transpose(order).reshape(pick(a.shape)))


def _mergeable(plate: Plate, axis: int) -> bool:
    accesses = plate.accesses()
    arrays = [step for step in plate.steps if isinstance(step, np.ndarray) and step.ndim]
    arrays += [access.table for access in accesses if access.table is not None]
    return all(a.strides[axis] == a.strides[axis + 1] * plate.shape[axis + 1] for a in accesses) and all(
        (array.shape[axis] > 1) == (array.shape[axis + 1] > 1) for array in arrays
    )


def _merged(plate: Plate, axis: int) -> Plate:
    def join(shape: Shape) -> Shape:
        return (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])

    return _remapped(plate, join(plate.shape), lambda s: s[:axis] + s[axis + 1 :], lambda a: a.reshape(join(a.shape)))
