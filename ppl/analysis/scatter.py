"""Spread a scatter-add over several copies of its target when neighbouring rows share an index.

Rows sorted by group would otherwise each wait for the last one's addition to reach memory and come back.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl.ir.plates import Access, Buffer, Loop, Plate, Program, Store

_COPIES, _STREAMS, _MANY = 4, 16, 50_000


def spread_scatters(program: Program) -> Program:
    plates: list[Plate | Loop] = []
    for plate in program.plates:
        if isinstance(plate, Loop) or plate.sequential:
            plates.append(plate)
            continue
        plate = _interleaved(plate)
        spread = list(map(_spread, plate.stores))
        plates += [replace(plate, stores=[store for store, _ in spread]), *(total for _, total in spread if total)]
    return replace(program, plates=plates)


def _repeats(store: Store) -> bool:
    table = store.access.table
    return (
        store.mode == "add"
        and table is not None
        and table.size > 1
        and np.mean(table.flat[1:] == table.flat[:-1]) >= 0.2
    )


def _interleaved(plate: Plate) -> Plate:
    """Where nothing is read in order, as along the edges of a graph, the rows can simply take turns from far apart."""
    if len(plate.shape) != 1 or not any(map(_repeats, plate.stores)) or any(a.strides[0] for a in plate.accesses()):
        return plate
    order = np.argsort(np.arange(plate.shape[0]) % -(-plate.shape[0] // _STREAMS), kind="stable")

    def moved(step: Any) -> Any:
        if isinstance(step, Access) and step.table is not None:
            return replace(step, table=moved(step.table))
        return step.ravel()[order] if isinstance(step, np.ndarray) and step.size > 1 else step

    return Plate(plate.shape, list(map(moved, plate.steps)), [replace(s, access=moved(s.access)) for s in plate.stores])


def _spread(store: Store) -> tuple[Store, Plate | None]:
    """The store into the copies, and the plate that adds them to the real target."""
    access, table = store.access, store.access.table
    if table is None or not _repeats(store) or any(access.strides):
        return store, None
    flat, lowest = table.ravel(), int(table.min())
    span = int(table.max()) - lowest + 1
    if 4 * _COPIES * span > flat.size:
        return store, None
    copies = Buffer("work", _COPIES * span)
    # Threads can share many rows only if each finds the copies of its own groups together.
    strides = (1, _COPIES) if flat.size > _MANY else (span, 1)
    offsets = (flat - lowest) * np.int32(strides[1]) + np.arange(flat.size, dtype=np.int32) % _COPIES * strides[0]
    total = Plate((_COPIES, span))
    target = Access(access.buffer, access.start + lowest, (0, 1))
    total.stores.append(Store(target, total.append(Access(copies, 0, strides)), "add"))
    return replace(store, access=Access(copies, 0, access.strides, offsets.reshape(table.shape))), total
