"""Advance chains in this process, in chunks, on as many threads as pay."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Executor, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ppl.backend.callbacks import running
from ppl.backend.rows import CHUNK_OPERATIONS

if TYPE_CHECKING:
    from ppl.backend.chains import Chains, Leg

# Below this, handing a chunk to a thread costs more than it saves.
_THREAD_OPERATIONS = 3e6
# A user's function may cost anything, so chunks that call one are sized by the clock. No draw depends on that.
_CHUNK_SECONDS, _FIRST_CHUNK = 0.05, 100_000


@dataclass
class Local:
    """`report` hears how many sweeps each chunk made. `pool` has `threads` of them."""

    report: Callable[[int], None] = lambda _: None
    pool: Executor | None = None
    threads: int = 1
    _budget: int = _FIRST_CHUNK

    def drive(self, chains: Chains, leg: Leg, stop: int) -> None:
        links, sweeps = chains.target.links, chains.aim(leg, stop)
        timed, made, end = any(link.may_fail for link in links), sum(sweeps.tolist()), stop * leg.sweeps_per_round
        # Only Python hears Ctrl-C, so a sweep that may take long must leave the main thread free.
        worth = self.threads > 1 and (end - made / chains.count) * chains.usual_cost > _THREAD_OPERATIONS
        wanted = worth or timed or chains.worst_cost > 4 * CHUNK_OPERATIONS
        # Threads would only queue for the GIL, and a user's function need not be safe among them.
        pool = self.pool if wanted and not any(link.in_python for link in links) else None

        def chunk(k: int) -> None:
            with running(links):
                chains.advance(leg, k, self._budget if timed else CHUNK_OPERATIONS)
            if not chains.abandoned:
                leg.done[k] = int(sweeps[k]) // leg.sweeps_per_round

        while unfinished := [k for k, own in enumerate(sweeps.tolist()) if own < end]:
            began = time.perf_counter()
            _on_threads(pool, chunk, unfinished, chains) if pool else list(map(chunk, unfinished))
            if timed and sweeps.min() < end:
                spare = _CHUNK_SECONDS * len(unfinished) / (time.perf_counter() - began)
                self._budget = int(self._budget * min(spare, 16)) + 1
            self.report(-made + (made := sum(sweeps.tolist())))


def _on_threads(pool: Executor, chunk: Callable[[int], None], unfinished: list[int], chains: Chains) -> None:
    futures = []
    try:
        for k in unfinished:
            futures.append(pool.submit(chunk, k))
        for future in futures:
            future.result()
    except BaseException:
        chains.abandon()
        wait(futures)
        raise
