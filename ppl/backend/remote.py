"""Advance chains on an executor's workers.

A task is one chunk of one chain: the chain's snapshot goes out, and comes back with the chunk's draws. Workers keep
nothing that cannot be made again, so one that is lost costs only the chunk that it had.
"""

from __future__ import annotations

import hashlib
import io
import pickle
import threading
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from ppl.backend.assemble import Target, planned
from ppl.backend.blas import single_threaded
from ppl.backend.build import Compiler
from ppl.backend.callbacks import Tally, counting
from ppl.backend.chains import Chains, Driver, Leg, Order, Snapshot
from ppl.backend.local import Local
from ppl.backend.samplers import Request
from ppl.dsl.table import Table
from ppl.errors import ModelError
from ppl.ir.graph import Array

# A chunk takes about this long, or longer if its snapshot is large. No draw depends on that.
_SECONDS, _SECONDS_PER_BYTE, _MOST_BYTES = 0.25, 1e-7, 2**26
_GROWTH, _KEPT = 32, 4

_TARGETS: dict[bytes, Target] = {}
_LOCK = threading.Lock()


@dataclass(frozen=True)
class _Done:
    snapshot: Snapshot
    outputs: list[Array]
    failures: int
    seconds: float


def _target(token: bytes, parcel: bytes | None) -> Target | None:
    with _LOCK:
        if token not in _TARGETS and parcel is not None:
            compiler, requests, names = pickle.loads(parcel)
            _TARGETS[token] = planned(compiler, requests).recording(names)
            while len(_TARGETS) > _KEPT:
                del _TARGETS[next(iter(_TARGETS))]
        if token in _TARGETS:
            _TARGETS[token] = _TARGETS.pop(token)
        return _TARGETS.get(token)


def ppl_chunk(token: bytes, parcel: bytes | None, order: Order, snapshot: Snapshot) -> _Done | None:
    """What a worker runs. None asks for the parcel, which holds the model."""
    if (target := _target(token, parcel)) is None:
        return None
    chains = Chains(target, np.zeros(target.swept.size), [np.random.default_rng(0)])
    chains.restore(0, snapshot)
    leg, began = chains.begin(order), time.perf_counter()
    with single_threaded(), counting(target.links) as tally:
        chains.finish(leg)
    return _Done(chains.snapshot(0, settings=False), leg.outputs, tally.total, time.perf_counter() - began)


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A group knows its table, but the columns that the model never used have no need to travel.
        return (type(None), ()) if isinstance(value, Table) else super().reducer_override(value)


class Workers:
    """An executor, and the model that its workers are to compile for themselves."""

    def __init__(self, executor: Any, compiler: Compiler, requests: Sequence[Request], names: tuple[str, ...]) -> None:
        if not callable(getattr(executor, "submit", None)):
            raise ModelError(f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}.")
        try:
            _Packer(packed := io.BytesIO()).dump((compiler, requests, names))
        except (pickle.PicklingError, TypeError, ValueError) as error:
            raise ModelError(
                f"The model cannot be sent to the workers: {error}. Let its functions open such things themselves."
            ) from error
        self._parcel: Any = packed.getvalue()
        self._token, self._always = hashlib.sha256(self._parcel).digest(), hasattr(executor, "get_executor")
        self._executor = executor
        if self._always:
            # Dask keeps it, hands it to each worker that needs it, and makes it again if they are all lost.
            self._parcel, self._executor = executor.submit(bytes, self._parcel), executor.get_executor(pure=False)

    def submit(self, order: Order, snapshot: Snapshot, *, with_model: bool) -> Future[_Done | None]:
        parcel = self._parcel if with_model or self._always else None
        return self._executor.submit(ppl_chunk, self._token, parcel, order, snapshot)

    def driver(self, local: Local, tally: Tally) -> Driver:
        return _Remote(self, local, tally)


class _Remote:
    """If the executor breaks, as a process pool does on losing a worker, `local` takes over."""

    def __init__(self, workers: Workers, local: Local, tally: Tally) -> None:
        self._workers, self._local, self._tally = workers, local, tally
        self._sweeps, self._broken = 1.0, False

    def drive(self, chains: Chains, leg: Leg, stop: int) -> None:
        try:
            if not self._broken:
                self._spread(chains, leg, stop)
        except BrokenExecutor as error:
            self._broken = True
            warnings.warn(f"The executor broke, so this process goes on alone. No draw is lost. {error}", stacklevel=1)
        if self._broken:
            self._local.drive(chains, leg, stop)

    def _spread(self, chains: Chains, leg: Leg, stop: int) -> None:
        pending: dict[Future[_Done | None], tuple[int, int]] = {}
        most = _MOST_BYTES * chains.count * leg.order.rounds // max(sum(x.nbytes for x in leg.outputs), 1)

        def send(k: int, *, with_model: bool = False) -> None:
            if (left := stop - leg.done[k]) > 0:
                rounds = max(min(left, int(self._sweeps) // leg.sweeps_per_round, most), 1)
                order = leg.order._replace(rounds=rounds)
                pending[self._workers.submit(order, chains.snapshot(k), with_model=with_model)] = k, rounds

        try:
            for k in range(chains.count):
                send(k)
            while pending:
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    k, rounds = pending.pop(future)
                    if done := future.result():
                        self._take(chains, leg, k, rounds, done)
                    send(k, with_model=done is None)
        finally:
            for future in pending:
                future.cancel()

    def _take(self, chains: Chains, leg: Leg, k: int, rounds: int, done: _Done) -> None:
        start, sweeps = leg.done[k], rounds * leg.sweeps_per_round
        for whole, part in zip(leg.outputs, done.outputs, strict=True):
            whole[k, :, start : start + rounds] = part[0]
        chains.restore(k, done.snapshot)
        leg.done[k] += rounds
        self._tally.add(done.failures)
        self._local.report(sweeps)
        wanted = _SECONDS + _SECONDS_PER_BYTE * sum(x.nbytes for x in done.snapshot.values())
        self._sweeps = min(sweeps * wanted / done.seconds, _GROWTH * max(sweeps, self._sweeps))
