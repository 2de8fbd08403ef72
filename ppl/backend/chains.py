"""The memory of a fit's chains, and the loop that advances them together in chunks."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from ppl.backend import abi
from ppl.backend.assemble import Target
from ppl.backend.blocks import Blocks, assign
from ppl.backend.callbacks import running
from ppl.backend.kernels import entry, state, stream
from ppl.backend.rows import CHUNK_OPERATIONS
from ppl.ir.graph import Array

# Below this, handing a chunk to a thread costs more than it saves.
_THREAD_OPERATIONS = 3e6
# A user's function may cost anything, so chunks that call one are sized by the clock. No draw depends on that.
_CHUNK_SECONDS, _FIRST_CHUNK = 0.05, 100_000

Statistics = dict[str, Array]


@dataclass(frozen=True)
class Window:
    """One block's stretch of warm-up, as (chain, draw, ...)."""

    positions: Array
    gradients: Array
    statistics: Statistics


class Chains:
    """`report` hears how many sweeps each chunk made. `pool` may be None, for no threads.

    After `populate`, each chain is a crowd of walkers, who take turns in its state and share its kernels' settings.
    Its draws then lie walker by walker.
    """

    def __init__(
        self,
        target: Target,
        starts: Array,
        rngs: Sequence[np.random.Generator],
        pool: Executor | None = None,
        report: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.target, self.rngs, self.report = target, rngs, report
        # Threads would only queue for the GIL, and a user's function need not be safe among them.
        self.pool = None if any(link.in_python for link in target.links) else pool
        self.count, self.walkers = len(rngs), 1
        room = abi.state_room(target.state.size)
        self._memory = abi.allocate_rows(self.count, room + target.work_size)
        self.state = self._memory[:, : target.state.size]
        self.state[:, : target.swept.size] = starts
        self.work = abi.row_addresses(self._memory) + 8 * room
        self._records = np.zeros(self.count, state.CHAIN)
        self._block_records = np.zeros((len(target.blocks), self.count), state.BLOCK)
        assign(self._records, state=abi.row_addresses(self._memory), work=self.work, cost=target.operations)
        self._streams = abi.allocate_rows(self.count, 4).view(np.uint64)
        self._streams[...] = list(map(stream.seeded, rngs))
        assign(self._records, rng=abi.row_addresses(self._streams), recorded=target.recorded, width=target.width)
        self.blocks = [
            Blocks(code, records, self.state[:, code.place], self.work, len(target.scheme.sweep) > 1)
            for code, records in zip(target.blocks, self._block_records, strict=True)
        ]
        for block in (block for block in self.blocks if block.code.proposal):
            block.records["proposal"] = abi.row_addresses(self.state[:, target.state.starts[block.code.proposal] :])
        self._sweep_cost: float = target.operations + sum(8 * block.cost for block in self.blocks)
        self._timed = any(link.may_fail for link in target.links)
        self._budget = _FIRST_CHUNK if self._timed else CHUNK_OPERATIONS

    def populate(self, walkers: int) -> None:
        """Every walker starts where its chain is."""
        self.walkers, pitch = walkers, self.target.swept.size + 1
        self._crowd = abi.allocate_rows(self.count, walkers * pitch).reshape(self.count, walkers, pitch)
        self.place(self.state[:, None, : pitch - 1])
        rows = abi.row_addresses(self._crowd)
        assign(self._records, crowd=rows, walkers=walkers, pitch=pitch)
        for block in self.blocks:
            assign(block.records, crowd=rows + 8 * block.code.place.start, walkers=walkers, pitch=pitch)

    @property
    def crowd(self) -> Array:
        """A copy of the walkers' free coordinates, as (chain, walker, value)."""
        return self._crowd[..., :-1].copy()

    def place(self, crowd: Array) -> None:
        """Move the walkers. Call it too when their density has changed."""
        self._crowd[..., :-1], self._crowd[..., -1] = crowd, np.nan

    def start_afresh(self) -> None:
        """Draw each walker by the target's opening."""
        self._run(self.target.opening, len(self.target.opening), state.TUNE, 1, 1, [])
        self.place(self.crowd)

    def adapt(self, mode: int, draws: int, thin: int = 1) -> list[Window]:
        """Warm up for a while: `draws` for each walker."""
        traces = [np.empty((self.count, self.walkers * draws, 2, block.stride)) for block in self.blocks]
        for block, trace in zip(self.blocks, traces, strict=True):
            block.records["trace"] = abi.row_addresses(trace)
        found = self._run(self.target.program, self.target.sweep_end, mode, draws, thin, traces)
        return [
            Window(trace[:, :, 0, : block.size], trace[:, :, 1, : block.size], statistics)
            for block, trace, statistics in zip(self.blocks, traces, found, strict=True)
        ]

    def sample(self, draws: int, thin: int = 1, *, sweeping: bool = True) -> tuple[Array, list[Statistics]]:
        """Draws on the declared scale, as (chain, draw, value), and each block's statistics.

        Without `sweeping` the walkers stay where they are, and only what was integrated out is drawn.
        """
        each, first = -(-draws // self.walkers), 0 if sweeping else self.target.sweep_end
        trace = np.empty((self.count, self.walkers * each, self.target.width))
        self._records["trace"] = abi.row_addresses(trace)
        found = self._run(self.target.program[first:], self.target.sweep_end - first, state.SAMPLE, each, thin, [trace])
        if trace.shape[1] == draws:
            return trace, found
        kept = np.arange(draws) * trace.shape[1] // draws
        return trace[:, kept], [{name: x[:, kept] for name, x in own.items()} for own in found]

    def _run(
        self, program: Array, sweep_end: int, mode: int, each: int, thin: int, traces: list[Array]
    ) -> list[Statistics]:
        statistics = np.zeros((len(self.blocks), self.count, self.walkers * each, len(state.STATISTICS)))
        for block, own in zip(self.blocks, statistics, strict=True):
            block.records["statistics"] = abi.row_addresses(own)
        iterations, progress, advance = self.walkers * each * thin, self._records["iteration"], entry.advance()
        assign(self._records, mode=mode, thin=thin, iteration=0, iterations=iterations, each=each, sweep_end=sweep_end)
        spread = self.pool.map if self.pool and iterations * self._sweep_cost > _THREAD_OPERATIONS else map
        done = 0

        def chunk(k: int, _alive: object = (traces, statistics)) -> None:
            # The arrays go with the call, so that they outlive it even if Ctrl-C unwinds this frame.
            with running(self.target.links):
                advance(self._records, self._block_records, program, k, self._budget)

        while unfinished := np.flatnonzero(progress < iterations).tolist():
            began = time.perf_counter()
            list(spread(chunk, unfinished))
            if self._timed and (progress < iterations).any():
                spare = _CHUNK_SECONDS * len(unfinished) / (time.perf_counter() - began)
                self._budget = int(self._budget * min(spare, 16)) + 1
            self.report(int(progress.sum()) - done)
            done = int(progress.sum())
        named = [dict(zip(state.STATISTICS, own.transpose(2, 0, 1), strict=True)) for own in statistics]
        moves = sum(block.cost * own["n_steps"].sum() for block, own in zip(self.blocks, named, strict=True))
        self._sweep_cost = self.target.operations + moves / max(done, 1)
        return named
