"""Cut a large plate into slabs that threads can run side by side.

The cut depends on the plate alone, and so does the order of every sum. A store whose targets lie apart for each slab is
made in place, and slabs that could touch run in different phases. Any other adds into the slab's own copy of its
target, and the copies are added up afterwards.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ppl.backend import abi
from ppl.ir.graph import Array
from ppl.ir.plates import Access, Buffer, Call, Plate, Store

# In operations: the least for which threads pay, and the least in a slab.
LARGE, _SLAB = 400_000, 50_000
_MOST = 64
# How many doubles the copies may take: in all, and as a share of the plate's elements.
ROOM, _SHARE = 2**22, 1 / 8
# The most elements that one turn of a loop takes. The last turn of a row rewrites that many, past its end too.
WIDEST = 16


@dataclass(frozen=True)
class Slabs:
    """`bounds` has the start and the length along `axis` of each slab, phase after phase. `phases` are their ends.

    `plate` adds into `own`, which is a slab's part of `copies`. `totals` then add those to the real targets.
    """

    plate: Plate
    axis: int
    bounds: Array
    phases: list[int]
    own: Buffer
    copies: Buffer
    totals: list[Plate]


def cut(plate: Plate) -> Slabs | None:
    """For a plate that has been scheduled."""
    if plate.operations < LARGE or plate.sequential or any(isinstance(step, Call) for step in plate.steps):
        return None
    for axis in sorted(range(len(plate.shape)), key=lambda axis: -plate.shape[axis]):
        thinnest = 4 * WIDEST if axis == len(plate.shape) - 1 else 3
        most = min(_MOST, plate.operations // _SLAB, plate.shape[axis] // thinnest)
        for doublings in range(most.bit_length() - 1, 0, -1):
            if found := _cut_into(plate, axis, 1 << doublings):
                return found
    return None


def even_bounds(length: int, count: int, unit: int = WIDEST) -> Array:
    edges = np.append(np.arange(count) * length // count // unit * unit, length)
    return np.column_stack([edges[:-1], np.diff(edges)]).astype(np.int32)


def _cut_into(plate: Plate, axis: int, count: int) -> Slabs | None:
    bounds = even_bounds(plate.shape[axis], count, WIDEST if axis == len(plate.shape) - 1 else 1)
    allowed = min(ROOM, math.prod(plate.shape) * (_SHARE if count > 2 else 4 * _SHARE)) / count
    places: dict[tuple[Buffer, int, int], int] = {}
    copied: dict[Store, int] = {}
    direct: list[tuple[Buffer, Array, Array]] = []
    pitch = abi.PADDING
    for store in plate.stores:
        lows, highs = _reach(store.access, plate, axis, bounds)
        key = _, low, high = store.access.buffer, int(lows.min()), int(highs.max())
        if store.mode == "add" and (key in places or pitch + high - low <= max(allowed, 4 * abi.PADDING)):
            if key not in places:
                places[key], pitch = pitch - abi.PADDING, pitch + high - low
            copied[store] = places[key] - low
        elif np.median(highs - lows) * count <= 1.5 * (high - low):
            direct.append((store.access.buffer, lows, highs + WIDEST))
        else:
            return None
    phase = _phases(direct, count)
    if 2 * (phase.max() + 1) > count:
        return None

    own, totals = Buffer("work", -(-pitch // 8) * 8), []
    copies = Buffer("work", count * own.size)
    for (buffer, low, high), start in places.items():
        totals.append(total := Plate((count, high - low)))
        source = total.append(Access(copies, start, (own.size, 1)))
        total.stores.append(Store(Access(buffer, low, (0, 1)), source, "add"))
    stores = [
        replace(s, access=replace(s.access, buffer=own, start=s.access.start + copied[s])) if s in copied else s
        for s in plate.stores
    ]
    ends = np.cumsum(np.bincount(phase)).tolist()
    return Slabs(replace(plate, stores=stores), axis, bounds[phase.argsort(kind="stable")], ends, own, copies, totals)


def _reach(access: Access, plate: Plate, axis: int, bounds: Array) -> tuple[Array, Array]:
    """For each slab, the first offset of an access and the one after its last."""
    across = [
        stride * (n - 1) for k, (stride, n) in enumerate(zip(access.strides, plate.shape, strict=True)) if k != axis
    ]
    along = access.strides[axis] * np.array([bounds[:, 0], bounds.sum(axis=1) - 1], np.int64)
    lows = access.start + sum(min(x, 0) for x in across) + along.min(axis=0)
    highs = access.start + sum(max(x, 0) for x in across) + along.max(axis=0)
    if access.table is not None:
        others = tuple(k for k in range(access.table.ndim) if k != axis)
        starts = bounds[:, 0] if access.table.shape[axis] > 1 else [0]
        lows += np.minimum.reduceat(access.table.min(axis=others), starts)
        highs += np.maximum.reduceat(access.table.max(axis=others), starts)
    return lows, highs + (access.computed[1] if access.computed else 1)


def _phases(reaches: list[tuple[Buffer, Array, Array]], count: int) -> Array:
    """The earliest phase for each slab in which it meets no other."""
    meet = np.zeros((count, count), bool)
    for buffer, lows, highs in reaches:
        for other, other_lows, other_highs in reaches:
            meet |= (other is buffer) & (lows[:, None] < other_highs) & (other_lows < highs[:, None])
    phase = np.zeros(count, int)
    for k in range(count):
        phase[k] = min(set(range(count)) - set(phase[:k][meet[k, :k]].tolist()))
    return phase
