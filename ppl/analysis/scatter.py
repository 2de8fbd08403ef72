"""Spread a scatter-add over several copies of its target when neighbouring rows share an index.

Rows sorted by group would otherwise each wait for the last one's addition to reach memory and come back.
"""

from dataclasses import replace

import numpy as np

from ppl.ir.plates import Access, Buffer, Loop, Plate, Program, Store

_COPIES = 4


def spread_scatters(program: Program) -> Program:
    plates: list[Plate | Loop] = []
    for plate in program.plates:
        if isinstance(plate, Loop) or plate.sequential:
            plates.append(plate)
            continue
        spread = list(map(_spread, plate.stores))
        plates += [replace(plate, stores=[store for store, _ in spread]), *(total for _, total in spread if total)]
    return replace(program, plates=plates)


def _spread(store: Store) -> tuple[Store, Plate | None]:
    """The store into the copies, and the plate that adds them to the real target."""
    access, table = store.access, store.access.table
    if store.mode != "add" or table is None or any(access.strides):
        return store, None
    flat, lowest = table.ravel(), int(table.min())
    span = int(table.max()) - lowest + 1
    if 4 * _COPIES * span > flat.size or np.mean(flat[1:] == flat[:-1]) < 0.2:
        return store, None
    copies = Buffer("work", _COPIES * span)
    offsets = flat - lowest + np.arange(flat.size, dtype=np.int32) % _COPIES * np.int32(span)
    total = Plate((_COPIES, span))
    target = Access(access.buffer, access.start + lowest, (0, 1))
    total.stores.append(Store(target, total.append(Access.whole(copies, total.shape)), "add"))
    return replace(store, access=Access(copies, 0, access.strides, offsets.reshape(table.shape))), total
