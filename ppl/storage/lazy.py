"""Draws that stay on disk until a part of them is asked for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ppl.backend.job import check_memory
from ppl.ir.graph import Array
from ppl.storage.folder import undamaged

_AT_ONCE = 2**24


def _brief(index: Array) -> Array | slice:
    """Zarr reads a slice much faster than a list."""
    steps = np.diff(index)
    step = int(steps[0]) if steps.size else 1
    return slice(int(index[0]), int(index[-1]) + 1, step) if step > 0 and (steps == step).all() else index


@dataclass(frozen=True, eq=False)
class StoredDraws:
    """A (chain, draw, value) array: the rows and columns of a Zarr `array` that `index` lists for each axis.

    A subscript gives another, with each axis taken apart and none dropped. `np.asarray` reads it.
    """

    path: Path
    array: Any
    index: tuple[Array, Array, Array]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.index))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> "StoredDraws":
        key = (slice(None), slice(None), key[1]) if key[0] is ... else (*key, slice(None))
        chains, draws, values = (own[part] for own, part in zip(self.index, key, strict=False))
        return replace(self, index=(chains, draws, values))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        check_memory(self.size, "These stored draws", "Select a part of them, or use fit.thin or fit.summary.")
        if not self.size:
            return np.empty(self.shape)
        with undamaged(self.path):
            return np.asarray(self.array.oindex[tuple(map(_brief, self.index))], dtype)

    def by_value(self) -> Iterator[Array]:
        """All the draws of some values at a time, read so that each chunk is read about once."""
        width, most = self.array.chunks[2], max(_AT_ONCE // (self.shape[0] * self.shape[1]), 1)
        step = most // width * width or most
        for part in np.split(np.arange(self.shape[2]), np.flatnonzero(np.diff(self.index[2] // step)) + 1):
            yield np.asarray(self[..., part])

    def by_draw(self) -> Iterator[Array]:
        """All the values of some draws at a time."""
        step = max(_AT_ONCE // max(self.shape[0] * self.shape[2], 1), 1)
        for start in range(0, self.shape[1], step):
            yield np.asarray(self[:, start : start + step])
