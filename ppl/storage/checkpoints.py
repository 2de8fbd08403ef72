"""What lets a run go on after it was stopped: snapshots of its chains, and a journal of their warm-up.

Warm-up is steered by Python, whose place cannot be stored. But that is quick, and depends only on what the chains did.
So a resumed run does it all again, and is handed the outcome of each leg that the journal has.
"""

import os
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ppl.backend.chains import Chains, Driver, Leg
from ppl.backend.kernels.state import SAMPLE
from ppl.ir.graph import Array
from ppl.storage.folder import Folder, undamaged

# The least time between checkpoints, and how many times as long as writing one it is.
_SECONDS, _SHARE = 0.5, 20
_GROWTH = 8


class Pace:
    """By the clock: how many rounds to run before looking up, and when a checkpoint is due. No draw depends on it."""

    def __init__(self) -> None:
        self.interval, self._sweeps = _SECONDS, 1.0
        self.restart()

    def restart(self) -> None:
        self._since = time.perf_counter()

    @property
    def unsaved(self) -> float:
        return time.perf_counter() - self._since

    def rounds(self, sweeps_per_round: int) -> int:
        return max(int(self._sweeps) // sweeps_per_round, 1)

    def ran(self, sweeps: int, seconds: float) -> None:
        self._sweeps = min(sweeps * self.interval / max(seconds, 1e-6), _GROWTH * max(sweeps, self._sweeps))

    @property
    def is_due(self) -> bool:
        return self.unsaved > 0.7 * self.interval

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.restart()
        self.interval = max(_SECONDS, _SHARE * (self._since - began))


class Checkpoints:
    """Files of arrays beside a folder's group. NumPy's archives have checksums, and are read without pickle."""

    def __init__(self, folder: Folder) -> None:
        self._root, self._path = folder.path, folder.checkpoints

    def has(self, name: str) -> bool:
        return self._file(name).exists()

    def _file(self, name: str) -> Path:
        return self._path / f"{name}.npz"

    def write(self, name: str, chains: Chains, *, settings: bool, more: Mapping[str, Array]) -> None:
        arrays = {
            f"{k}:{key}": x for k in range(chains.count) for key, x in chains.snapshot(k, settings=settings).items()
        }
        self._path.mkdir(exist_ok=True)
        partial = self._path / "next.partial"
        try:
            with partial.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays, **more)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._file(name))
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def reading(self, name: str) -> Iterator[Mapping[str, Array]]:
        with undamaged(self._root), np.load(self._file(name), allow_pickle=False) as arrays:
            yield arrays

    def keep_only(self, name: str) -> None:
        for file in self._path.iterdir():
            if file != self._file(name):
                file.unlink()


def restore(chains: Chains, arrays: Mapping[str, Array]) -> None:
    for k in range(chains.count):
        chains.restore(k, {key.partition(":")[2]: arrays[key] for key in arrays if key.startswith(f"{k}:")})


class Journal:
    """It drives chains as `inner` does, and keeps each leg of warm-up that took long enough to be worth it."""

    def __init__(self, inner: Driver, checkpoints: Checkpoints) -> None:
        self._inner, self._checkpoints, self._pace, self._legs = inner, checkpoints, Pace(), 0

    def drive(self, chains: Chains, leg: Leg, stop: int) -> None:
        if leg.order.mode == SAMPLE:
            self._inner.drive(chains, leg, stop)
            return
        self._legs, pace = self._legs + 1, self._pace
        # On another kind of processor warm-up may take another course, and must not be handed this one's legs.
        name = "-".join(map(str, ["leg", self._legs, chains.count, chains.walkers, *leg.order, _mark(chains)]))
        if self._checkpoints.has(name):
            with self._checkpoints.reading(name) as arrays:
                restore(chains, arrays)
                leg.done[:] = arrays["done"].tolist()
                for k, output in enumerate(leg.outputs):
                    output[:, :, : leg.done[0]] = arrays[f"output{k}"]
        pace.restart()
        while (start := leg.done[0]) < stop:
            began, end = time.perf_counter(), min(start + pace.rounds(leg.sweeps_per_round), stop)
            self._inner.drive(chains, leg, end)
            pace.ran((end - start) * leg.sweeps_per_round, time.perf_counter() - began)
            if pace.is_due or (end == stop and pace.unsaved > 0.3 * pace.interval):
                outputs = {f"output{k}": output[:, :, :end] for k, output in enumerate(leg.outputs)}
                with pace.saving():
                    self._checkpoints.write(name, chains, settings=False, more=outputs | {"done": np.array(leg.done)})


def _mark(chains: Chains) -> str:
    """Where the chains set out from, in brief."""
    checksum = 0
    for k in range(chains.count):
        snapshot = chains.snapshot(k, settings=False)
        for values in (snapshot["state"][: chains.target.swept.size], snapshot["stream"]):
            checksum = zlib.crc32(values.data, checksum)
    return f"{checksum:08x}"
