"""A run that writes its draws to a folder as they come, and goes on from what it finds there."""

import hashlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppl.backend.assemble import Target
from ppl.backend.chains import Chains, Driver, Statistics
from ppl.backend.initialize import starting_points
from ppl.backend.job import Job, Ready, Settings
from ppl.backend.rows import log_densities
from ppl.backend.run import Init, Run
from ppl.backend.sampling import Batch, Record
from ppl.errors import ModelError
from ppl.ir.graph import Shape
from ppl.storage import runs
from ppl.storage.checkpoints import Checkpoints, Journal, Pace, restore
from ppl.storage.folder import Folder, creating, is_vacant, locked, undamaged
from ppl.storage.values import from_json, to_json
from ppl.storage.writing import Description

_READY = ("thin", "sweeping", "warmup", "findings", "pareto_k")
_PROBING, _PROBES = 13, (0.01, 0.3, 1.0)


def stored_seed(path: Path) -> int | None:
    """A run that was given no seed goes on with the one that it drew."""
    return None if is_vacant(path) else Folder.open(path).manifest.get("settings", {}).get("seed")


@contextmanager
def streaming(
    path: Path, description: Description, shapes: Mapping[str, Shape], target: Target, settings: Settings, init: Init
) -> Iterator[Record]:
    """`shapes` are those of the variables that are recorded. A folder that is refused is left as it was."""
    identity = {"init": _digest(init), "probe": to_json(_probe(target, settings, init))}
    if is_vacant(path):
        # If another run gets there first, the lock decides between them.
        with suppress(FileExistsError), creating(path) as folder:
            runs.write_model(folder, description, target.scheme.plan, settings, shapes)
            folder.commit(identity=identity)
    _check_same(Folder.open(path), description, list(shapes), target, settings, identity)
    with locked(path):
        folder = Folder.open(path)
        _check_same(folder, description, list(shapes), target, settings, identity)
        for leftover in path.rglob("*.partial"):
            leftover.unlink()
        yield _Stream(folder)


def _digest(init: Init) -> str:
    digest = hashlib.sha256()
    for point in init:
        for name in sorted(point):
            digest.update(ascii(name).encode() + point[name].tobytes())
    return digest.hexdigest()


def _probe(target: Target, settings: Settings, init: Init) -> list[float]:
    """A user's function is not stored, so it is known by the density at a few points near the start."""
    if not (target.swept.size and any(link.may_fail for link in target.start.links)):
        return []
    (rng,) = settings.generators(1, _PROBING)
    start = starting_points(target, init[:1], [rng])[0]
    steps = [share * rng.uniform(-1, 1, start.size) * np.where(start == 0, 1, np.abs(start)) for share in _PROBES]
    values = []
    for point in (start, *(start + step for step in steps)):
        # The function need not be defined wherever the chains would never go.
        with suppress(Exception):
            values.append(float(log_densities(target.start, point[None])[0]))
    return values


def _check_same(
    folder: Folder, description: Description, names: Sequence[str], target: Target, settings: Settings, identity: Any
) -> None:
    manifest, faults = folder.manifest, []
    if "identity" not in manifest:
        raise ModelError(f"{str(folder.path)!r} holds a saved fit, which cannot go on. Choose another store.")
    with undamaged(folder.path):
        stored, theirs = manifest["settings"], from_json(manifest["identity"]["probe"])
        # The number of draws shapes the whole of a run that is not a Markov chain.
        for name in (name for name in stored if name != "draws" or target.scheme.sole):
            faults += [f"{name}={stored[name]}"] * (stored[name] != getattr(settings, name))
        faults += ["another model, other data or another method"] * (manifest["digest"] != description.digest)
        faults += ["another keep="] * (not faults and [each["name"] for each in manifest["variables"]] != names)
        faults += ["another init="] * (manifest["identity"]["init"] != identity["init"])
        ours = from_json(identity["probe"])
        same = len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=1e-9, atol=1e-9)
        faults += ["a function that gave other values"] * (not faults and not same)
        faults += [f"ppl {manifest['written_by']}"] * (manifest["written_by"] != runs.version())
    if faults:
        raise ModelError(
            f"The store at {str(folder.path)!r} holds a run with {' and '.join(faults)}, so this one cannot go on from "
            "it. Choose another store. ppl.load opens that one."
        )


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Zarr writes on threads of its own, which Ctrl-C would leave at work. So that waits until they are done."""
    previous = signal.getsignal(signal.SIGINT) if threading.current_thread() is threading.main_thread() else None
    caught: list[Any] = []
    if callable(previous):
        signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    except OSError as error:
        error.add_note("The store keeps its draws up to the last checkpoint. The same call goes on from there.")
        raise
    finally:
        if callable(previous):
            signal.signal(signal.SIGINT, previous)
    if caught and callable(previous):
        previous(*caught[0])


class _Stream(Record):
    """Rows are written first, then a checkpoint, and last the manifest that counts them."""

    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder, self._checkpoints, self._pace = folder, Checkpoints(folder), Pace()
        self._arrays: dict[str, Any] = {}
        self._before, self._changed = dict(folder.manifest), False
        if folder.manifest["rows"]:
            self.rounds, self.at = folder.manifest["rows"] // folder.manifest["walkers"], folder.manifest["checkpoint"]

    def journal(self, driver: Driver) -> Driver:
        return Journal(driver, self._checkpoints)

    def resume(self, job: Job) -> Ready | None:
        manifest, settings = self._folder.manifest, job.settings
        if "checkpoint" not in manifest:
            return None
        chains = job.chains(np.zeros(job.target.swept.size), settings.generators(settings.chains))
        with self._checkpoints.reading(f"round-{self.at}") as arrays:
            restore(chains, arrays)
            weights = self._folder.get("log_weights") if manifest["weighted"] else None
            return Ready(chains, log_weights=weights, **{name: from_json(manifest["ready"][name]) for name in _READY})

    def begin(self, job: Job, ready: Ready, summary: Callable[[], Run]) -> None:
        self._ready, self._summary, self._draws = ready, summary, job.settings.draws
        if "checkpoint" in self._before:
            job.early_failures, later = self._before["failed_solves"]
            job.failures.add(job.early_failures + later)
            return
        with _undisturbed():
            if ready.log_weights is not None:
                self._folder.put("log_weights", ready.log_weights.ravel())
            settled = {name: to_json(getattr(ready, name)) for name in _READY}
            self._commit(ready.chains, ready=settled, walkers=ready.chains.walkers)

    def room(self, draws: int, rounds: int) -> int:
        chains, self._draws, self._rounds, self._began = self._ready.chains, draws, rounds, time.perf_counter()
        most = runs.rows_at_once(chains.count, chains.target.width) // chains.walkers
        count = max(min(rounds - self.at, self._pace.rounds(chains.walkers * self._ready.thin), most), 1)
        # A batch that ends with a chunk spares that chunk a second writing.
        past = (self.at + count) % self._arrays["draws"].chunks[1] if self._arrays and chains.walkers == 1 else 0
        return count - past if past < count < rounds - self.at else count

    def add(self, batch: Batch, chains: Chains | None) -> None:
        walkers = self._ready.chains.walkers
        self._pace.ran((batch.stop - batch.start) * walkers * self._ready.thin, time.perf_counter() - self._began)
        with _undisturbed():
            for name, values in (("draws", batch.trace), ("statistics", runs.stacked(batch.statistics))):
                rows = values.swapaxes(1, 2).reshape(len(values), -1, values.shape[3])
                self._array(name, rows.shape)[:, batch.start * walkers : batch.stop * walkers] = rows
            self.rounds, self.at, self._changed = max(self.rounds, batch.stop), batch.stop, True
            self._names = list(batch.statistics)
            if chains is None or self._pace.is_due or self.at == self._rounds:
                self._commit(chains, statistics=self._names)

    def _array(self, name: str, shape: Shape) -> Any:
        needed = (shape[0], self._rounds * self._ready.chains.walkers, shape[2])
        if name not in self._arrays:
            with undamaged(self._folder.path):
                found = self._folder.array(name, writable=True) if self._before["rows"] else None
            self._arrays[name] = runs.create_rows(self._folder, name, needed, growing=True) if found is None else found
        if self._arrays[name].shape[1] < needed[1]:
            self._arrays[name].resize(needed)
        return self._arrays[name]

    def _commit(self, chains: Chains | None, **changes: Any) -> None:
        with self._pace.saving():
            if chains:
                self._checkpoints.write(f"round-{self.at}", chains, settings=True, more={})
                changes["checkpoint"] = self.at
            self._publish(replace(self._summary(), interrupted=True), **changes)
            self._checkpoints.keep_only(f"round-{self._folder.manifest['checkpoint']}")

    def _publish(self, run: Run, **changes: Any) -> None:
        earlier = from_json(self._before.get("timings", to_json({})))
        timings = {name: seconds + earlier.get(name, 0) for name, seconds in run.timings.items()}
        facts = runs.facts(replace(run, timings=timings)) | {"statistics": self._folder.manifest.get("statistics")}
        rows = self.rounds * self._ready.chains.walkers
        settings = self._before["settings"] | {"draws": self._draws}
        self._folder.commit(**facts | changes, rows=rows, settings=settings)

    def read(self, draws: int, rounds: int) -> tuple[Any, Statistics]:
        if self._changed and self._folder.manifest["rows"] < self.rounds * self._ready.chains.walkers:
            with _undisturbed():
                self._commit(None, statistics=self._names)
        with undamaged(self._folder.path):
            return runs.read_draws(self._folder, draws, rounds)

    def end(self, run: Run) -> None:
        manifest = self._folder.manifest
        if self._changed or (manifest["interrupted"] and run.trace.shape[1] >= manifest["settings"]["draws"]):
            self._draws = max(self._draws, run.trace.shape[1])
            with _undisturbed():
                self._publish(run)
