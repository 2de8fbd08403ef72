"""The memory of a fit's chains, and the legs by which they advance together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ppl.backend import abi
from ppl.backend.assemble import Target
from ppl.backend.blocks import Blocks, assign
from ppl.backend.codegen.jit import Function
from ppl.backend.kernels import entry, state, stream
from ppl.backend.local import Local
from ppl.backend.rows import map_rows
from ppl.ir.graph import Array

Statistics = dict[str, Array]
# All that a chain needs to go on, in any process.
Snapshot = dict[str, Array]


@dataclass(frozen=True)
class Window:
    """One block's stretch of warm-up, as (chain, draw, ...), with the values that it has `watched`."""

    positions: Array
    gradients: Array
    statistics: Statistics

    def later(self) -> "Window":
        """Its second half."""
        half = slice(None), slice(self.positions.shape[1] // 2, None)
        return Window(self.positions[half], self.gradients[half], {k: x[half] for k, x in self.statistics.items()})


class Order(NamedTuple):
    """In each of the `rounds`, every walker runs a `part` of the target's instructions `thin` times, for one draw."""

    part: Literal["opening", "sweep", "recovery"]
    mode: int
    rounds: int
    thin: int


@dataclass(frozen=True)
class Leg:
    """An order under way, of which each chain has `done` some rounds.

    `outputs` are (chain, walker, round, ...): the draws, or in warm-up each block's, and then each block's statistics.
    """

    order: Order
    sweeps_per_round: int
    outputs: list[Array]
    done: list[int]


class Driver(Protocol):
    def drive(self, chains: "Chains", leg: Leg, stop: int) -> None:
        """Bring every chain to the end of round `stop`. Neither where nor in what chunks may change a draw."""


def named(statistics: Array) -> Statistics:
    return {name: statistics[..., k] for k, name in enumerate(state.STATISTICS)}


def _by_draw(output: Array) -> Array:
    chains, walkers, rounds, *rest = output.shape
    return output.reshape(chains, walkers * rounds, *rest)


class Chains:
    """After `populate`, each chain is a crowd of walkers, who take turns in its state and share its kernels' settings.

    Its draws then lie walker by walker. `usual_cost` is that of a sweep in the last leg.
    """

    def __init__(
        self, target: Target, starts: Array, rngs: Sequence[np.random.Generator], driver: Driver | None = None
    ) -> None:
        self.target, self.rngs, self.driver, self.abandoned = target, rngs, driver or Local(), False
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
        self.usual_cost: float = target.operations + sum(8 * block.cost for block in self.blocks)
        self._crowd = np.empty((self.count, 0, 0))
        self._spares: list[dict[int, Array]] = []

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

    def evaluate(self, block: Blocks, function: Function, points: Array) -> Array:
        """One of a block's functions at (chain, draw, value) points, each given its own chain's state."""
        if not block.shared:  # every chain's state then holds the same
            return map_rows(function, points, int(self.work[0]))
        return np.stack([map_rows(function, own, int(work)) for own, work in zip(points, self.work, strict=True)])

    def start_afresh(self) -> None:
        """Draw each walker by the target's opening."""
        self.finish(self.begin(Order("opening", state.TUNE, 1, 1)))
        self.place(self.crowd)

    def adapt(self, mode: int, draws: int, thin: int = 1) -> list[Window]:
        """Warm up for a while: `draws` for each walker."""
        for block in self.blocks if mode == state.TUNE else ():
            block.forget_jumps()
        self.finish(leg := self.begin(Order("sweep", mode, draws, thin)))
        outputs = list(map(_by_draw, leg.outputs))
        return [
            Window(trace[:, :, 0, : block.size], trace[:, :, 1, : block.size], named(statistics))
            for block, trace, statistics in zip(self.blocks, outputs, outputs[len(self.blocks) :], strict=False)
        ]

    def recover(self) -> Array:
        """One draw for each walker, on the declared scale, of which only what was integrated out is new."""
        self.finish(leg := self.begin(Order("recovery", state.SAMPLE, 1, 1)))
        return _by_draw(leg.outputs[0])

    def begin(self, order: Order) -> Leg:
        rows = (self.count, self.walkers, order.rounds)
        if order.mode == state.SAMPLE:
            traces = [np.empty((*rows, self.target.width))]
        else:
            widths = (block.records["watching"][0] or block.stride for block in self.blocks)
            traces = [np.empty((*rows, 2, width * (order.part == "sweep"))) for width in widths]
        statistics = [np.zeros((*rows, len(state.STATISTICS))) for _ in self.blocks]
        return Leg(order, self.walkers * order.thin, traces + statistics, [0] * self.count)

    def finish(self, leg: Leg) -> None:
        self.driver.drive(self, leg, leg.order.rounds)
        if leg.order.mode != state.SAMPLE and any(block.is_watched for block in self.blocks):
            self._spares.clear()  # what comes between the legs needs that memory
        steps = (named(own)["n_steps"].sum() for own in leg.outputs[len(leg.outputs) - len(self.blocks) :])
        moves = sum(block.cost * count for block, count in zip(self.blocks, steps, strict=True))
        self.usual_cost = self.target.operations + moves / max(self.count * leg.sweeps_per_round * leg.order.rounds, 1)

    @property
    def worst_cost(self) -> float:
        """About that of a sweep with the deepest trees."""
        return self.target.operations + sum(block.cost << block.spec.settings.max_depth for block in self.blocks)

    def aim(self, leg: Leg, stop: int) -> Array:
        """Prepare for `advance`. Returns the sweeps that each chain has made of the leg, which it keeps up to date."""
        (part, mode, rounds, thin), target = leg.order, self.target
        holders = [self._records] if mode == state.SAMPLE else [block.records for block in self.blocks]
        for records, trace in zip(holders, leg.outputs, strict=False):
            records["trace"] = abi.row_addresses(trace)
        for block, statistics in zip(self.blocks, leg.outputs[len(holders) :], strict=True):
            block.records["statistics"] = abi.row_addresses(statistics)
        self._program = target.opening if part == "opening" else target.program[target.sweep_end * (part != "sweep") :]
        sweep_end = {"opening": len(target.opening), "sweep": target.sweep_end, "recovery": 0}[part]
        assign(self._records, mode=mode, thin=thin, each=rounds, sweep_end=sweep_end)
        made = [rounds * leg.sweeps_per_round for rounds in leg.done]
        assign(self._records, iteration=made, iterations=stop * leg.sweeps_per_round)
        return self._records["iteration"]

    def advance(self, _alive: Leg, k: int, budget: int) -> None:
        """Run one chain for about `budget` operations. The leg's arrays outlive the call, whatever Ctrl-C unwinds."""
        try:
            spare = self._spares.pop()
        except IndexError:
            spare = {abi.address(rows): rows for rows in (block.new_spare() for block in self.blocks)}
        self._block_records["spare"][:, k] = list(spare)
        entry.advance()(self._records, self._block_records, self._program, k, budget)
        self._spares.append(spare)

    @cached_property
    def slabs(self) -> int:
        """The most threads that one chain can use."""
        functions = [*self.target.functions, *(block.code.density for block in self.blocks)]
        return max([1, *(f.slabs for f in functions), *self._block_records["slabs"][:, 0].tolist()])

    def assist(self, first: int, dismissed: Array) -> None:
        """Take slabs from any chain that offers them, until the word `dismissed` is set."""
        entry.assist()((int(self.work[0]), self._memory.strides[0], self.count, first, abi.address(dismissed)))

    def abandon(self) -> None:
        """Bring any chain that another thread is advancing to a quick end, after which the chains are of no use."""
        self.abandoned, self._records["iterations"] = True, 0
        for block in self.blocks:
            block.abandon()

    def snapshot(self, k: int, *, settings: bool = True) -> Snapshot:
        """Views of chain `k`. Without `settings`, of only what a leg can change."""
        found = {"state": self.state[k], "stream": self._streams[k], "crowd": self._crowd[k]}
        for b, block in enumerate(self.blocks):
            found |= {f"{b}.{name}": values for name, values in block.snapshot(k, settings=settings).items()}
        return found

    def restore(self, k: int, snapshot: Snapshot) -> None:
        if len(crowd := snapshot["crowd"]) != self._crowd.shape[1]:
            self.populate(len(crowd))
        self.state[k], self._streams[k], self._crowd[k] = snapshot["state"], snapshot["stream"], crowd
        for b, block in enumerate(self.blocks):
            own = f"{b}."
            block.restore(k, {name.removeprefix(own): snapshot[name] for name in snapshot if name.startswith(own)})
