"""Advance chains in this process, in chunks, on as many threads as pay."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ppl.backend.callbacks import running
from ppl.backend.rows import CHUNK_OPERATIONS

if TYPE_CHECKING:
    from ppl.backend.chains import Chains, Leg

# Below this, handing a leg to threads costs more than it saves.
_THREAD_OPERATIONS = 3e6
# A user's function may cost anything, so chunks that call one are sized by the clock. No draw depends on that.
_CHUNK_SECONDS, _FIRST_CHUNK = 0.05, 100_000


@dataclass
class Local:
    """`report` hears how many sweeps each chunk made. `pool` has a thread for each of the `cores`."""

    report: Callable[[int], None] = lambda _: None
    pool: Executor | None = None
    cores: int = 1
    budget: int = _FIRST_CHUNK

    def drive(self, chains: Chains, leg: Leg, stop: int) -> None:
        turns = _Turns(self, chains, leg, stop)
        work = (stop - sum(leg.done) / chains.count) * leg.sweeps_per_round * chains.usual_cost
        threads = min(self.cores, len(turns.waiting) * chains.slabs) if work > _THREAD_OPERATIONS else 1
        # Only Python hears Ctrl-C, so a sweep that may take long must leave the main thread free.
        slow = turns.timed or chains.worst_cost > 4 * CHUNK_OPERATIONS
        # Threads would only queue for the GIL, and a user's function need not be safe among them.
        in_python = any(link.in_python for link in chains.target.links)
        here = in_python or not self.pool or not (slow or threads > 1)
        others = min(threads, chains.slabs) - 1 if here else max(threads, min(self.cores, len(turns.waiting)))
        futures: list[Future[None]] = []
        try:
            for k in range(others):
                assert self.pool
                futures.append(self.pool.submit(turns.serve, k, leading=not here))
            while here and turns.take_one():
                turns.report()
            while futures:
                finished, futures[:] = wait(futures, _CHUNK_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                turns.report()
        except BaseException:
            chains.abandon()
            turns.over[0] = 1
            wait(futures)
            raise


class _Turns:
    """The chains take turns on the threads. A thread that finds none waiting takes slabs of the others' long loops."""

    def __init__(self, local: Local, chains: Chains, leg: Leg, stop: int) -> None:
        self._local, self._chains, self._leg, self._stop = local, chains, leg, stop
        self._sweeps = chains.aim(leg, stop)
        self._reported = sum(self._sweeps.tolist())
        self.timed = any(link.may_fail for link in chains.target.links)
        self.waiting = deque(k for k, done in enumerate(leg.done) if done < stop)
        self.over = np.array([not self.waiting], np.int64)

    def take_one(self) -> bool:
        """Run one chunk, if a chain is waiting."""
        chains, leg, local = self._chains, self._leg, self._local
        try:
            k = self.waiting.popleft()
        except IndexError:
            return False
        began, budget = time.perf_counter(), local.budget
        with running(chains.target.links):
            chains.advance(leg, k, budget if self.timed else CHUNK_OPERATIONS)
        if chains.abandoned:
            return False
        leg.done[k] = int(self._sweeps[k]) // leg.sweeps_per_round
        if leg.done[k] < self._stop:
            if self.timed:
                local.budget = int(budget * min(_CHUNK_SECONDS / (time.perf_counter() - began), 16)) + 1
            self.waiting.append(k)
        elif min(leg.done) >= self._stop:
            self.over[0] = 1
        return True

    def serve(self, number: int, *, leading: bool) -> None:
        while leading and self.take_one():
            pass
        if self._chains.slabs > 1:
            self._chains.assist(number, self.over)

    def report(self) -> None:
        made = sum(self._sweeps.tolist())
        self._local.report(made - self._reported)
        self._reported = made
