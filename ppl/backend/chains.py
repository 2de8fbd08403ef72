"""The memory of a fit's chains, and the loop that advances them together in chunks."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from ppl.backend import abi
from ppl.backend.assemble import Target
from ppl.backend.blocks import Blocks, assign
from ppl.backend.codegen.jit import Function
from ppl.backend.kernels import entry, state, stream
from ppl.ir.graph import Array

# About a twentieth of a second. Native code ignores Ctrl-C, so it returns to Python this often.
_CHUNK_OPERATIONS = 200_000_000
# Below this, handing a chunk to a thread costs more than it saves.
_THREAD_OPERATIONS = 3e6

Statistics = dict[str, Array]


@dataclass(frozen=True)
class Window:
    """One block's stretch of warm-up, as (chain, draw, ...)."""

    positions: Array
    gradients: Array
    statistics: Statistics


def map_rows(function: Function, rows: Array, work: int | None = None) -> Array:
    """The output of `function` at each of `rows`, which run along all axes but the last."""
    flat, width = rows.reshape(-1, rows.shape[-1]), function.output_size
    result, scratch = abi.allocate(len(flat) * width).reshape(len(flat), width), abi.allocate(function.work_size)
    chunk = _CHUNK_OPERATIONS // max(function.operations, flat.shape[1] * 100) + 1
    source = abi.allocate(min(chunk, len(flat)) * flat.shape[1]).reshape(-1, flat.shape[1])
    code = (function.address, abi.address(function.constants), work or abi.address(scratch))
    for start in range(0, len(flat), chunk):
        count = len(part := flat[start : start + chunk])
        source[:count] = part
        entry.map_rows()((*code, abi.address(source), flat.shape[1], abi.address(result[start:]), width, count))
    return result.reshape(*rows.shape[:-1], width)


class Chains:
    """`report` hears how many sweeps each chunk made. `pool` may be None, for no threads."""

    def __init__(
        self,
        target: Target,
        starts: Array,
        rngs: Sequence[np.random.Generator],
        pool: Executor | None = None,
        report: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.target, self.rngs, self.pool, self.report = target, rngs, pool, report
        self.count = len(rngs)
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
        assign(self._records, rng=abi.row_addresses(self._streams))
        assign(self._records, sweep_end=target.sweep_end, recorded=target.recorded, width=target.width)
        self.blocks = [
            Blocks(
                code, records, self._home(code.spec.names[0], code.layout.size), self.work, len(target.scheme.sweep) > 1
            )
            for code, records in zip(target.blocks, self._block_records, strict=True)
        ]
        self._sweep_cost: float = target.operations + sum(8 * block.cost for block in self.blocks)

    def _home(self, first: str, size: int) -> Array:
        start = self.target.state.starts[first]
        return self.state[:, start : start + size]

    def adapt(self, mode: int, draws: int) -> list[Window]:
        """Warm up for a while."""
        traces = [np.empty((self.count, draws, 2, block.stride)) for block in self.blocks]
        for block, trace in zip(self.blocks, traces, strict=True):
            block.records["trace"] = abi.row_addresses(trace)
        return [
            Window(trace[:, :, 0, : block.size], trace[:, :, 1, : block.size], statistics)
            for block, trace, statistics in zip(self.blocks, traces, self._run(mode, draws, 1, traces), strict=True)
        ]

    def sample(self, draws: int, thin: int = 1) -> tuple[Array, list[Statistics]]:
        """Draws on the declared scale, as (chain, draw, value), and each block's statistics."""
        trace = np.empty((self.count, draws, self.target.width))
        self._records["trace"] = abi.row_addresses(trace)
        return trace, self._run(state.SAMPLE, draws, thin, [trace])

    def _run(self, mode: int, draws: int, thin: int, traces: list[Array]) -> list[Statistics]:
        statistics = np.zeros((len(self.blocks), self.count, draws, len(state.STATISTICS)))
        for block, own in zip(self.blocks, statistics, strict=True):
            block.records["statistics"] = abi.row_addresses(own)
        iterations, progress, advance = draws * thin, self._records["iteration"], entry.advance()
        assign(self._records, mode=mode, thin=thin, iteration=0, iterations=iterations)
        each = self.pool.map if self.pool and iterations * self._sweep_cost > _THREAD_OPERATIONS else map
        done = 0

        def chunk(k: int, _alive: object = (traces, statistics)) -> None:
            # The arrays go with the call, so that they outlive it even if Ctrl-C unwinds this frame.
            advance(self._records, self._block_records, self.target.program, k, _CHUNK_OPERATIONS)

        while unfinished := np.flatnonzero(progress < iterations).tolist():
            list(each(chunk, unfinished))
            self.report(int(progress.sum()) - done)
            done = int(progress.sum())
        named = [dict(zip(state.STATISTICS, own.transpose(2, 0, 1), strict=True)) for own in statistics]
        moves = sum(block.cost * own["n_steps"].sum() for block, own in zip(self.blocks, named, strict=True))
        self._sweep_cost = self.target.operations + moves / max(done, 1)
        return named
