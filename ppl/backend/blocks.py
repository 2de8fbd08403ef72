"""The memory of one block in every chain: its point, its metric and its kernel's settings."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.backend import abi
from ppl.backend.assemble import CompiledBlock
from ppl.backend.kernels import entry, state
from ppl.backend.kernels.native import WIDTH
from ppl.backend.metric import Metric, step_cost
from ppl.backend.samplers import Ensemble, Population
from ppl.ir.graph import Array

KERNEL_NAMES = (
    *("nuts", "lookahead", "hmc", "independence metropolis", "metropolis", "slice", "gibbs", "metropolis"),
    *("metropolis", "ensemble"),
)

_PLAIN_WORDS = [state.BLOCK.fields[name][1] // 8 for name in state.BLOCK.names[:-1] if name not in state.ADDRESSES]
# A block of more values than this has its passes cut into slabs, and is only watched in warm-up.
LONG, _SLAB, _MOST_SLABS = 20_000, 4096, 64
_WATCHED = 1000
_UNDEFINED = abi.SIGNATURE(lambda *_: math.nan)


def _padded(n: int) -> int:
    return -(-n // WIDTH) * WIDTH


def assign(records: Array, **fields: Any) -> None:
    for name, value in fields.items():
        records[name] = value


class Blocks:
    """`records` is this block's row of BLOCK records. `home` is its part of each chain's state.

    Warm-up records its `watched` values, which are all of them unless that would take too much memory.
    """

    def __init__(self, code: CompiledBlock, records: Array, home: Array, work: Array, shared: bool) -> None:
        self.code, self.spec, self.records, self.home = code, code.spec, records, home
        self.shared = shared
        self.count, self.size = home.shape
        self.stride = _padded(self.size)
        self._vectors = abi.allocate_rows(self.count, state.OWN_ROWS * self.stride)
        self.vectors = self._vectors.reshape(self.count, state.OWN_ROWS, self.stride)[..., : self.size]
        self._scales = abi.allocate_rows(self.count, self.stride)
        self.scales = self._scales[:, : self.size]
        self.scales[...] = 1
        self.metrics = [Metric.diagonal(np.broadcast_to(1.0, self.size))] * self.count
        self._rotations: dict[int, Array] = {}
        self._guides: Array | None = None
        self.cost = step_cost(code.density.operations, self.size)
        assign(
            records,
            density=code.density.address,
            density_constants=abi.address(code.density.constants),
            work=work,
            vectors=abi.row_addresses(self._vectors),
            scale=abi.row_addresses(self._scales),
            size=self.size,
            stride=self.stride,
            cost=self.cost,
            shared=shared,
            time=1.0,
        )
        self.watched = np.arange(self.size) if self.size <= LONG else self._lengthy()
        for name, node in code.unknowns.items():
            if node.whole_range:
                bounds = self.vectors[..., code.layout.part(name)]
                bounds[:, state.LOWER], bounds[:, state.UPPER] = node.whole_range
        self.place(home)

    def _lengthy(self) -> Array:
        """Prepare a long block, and choose what to watch: evenly spaced values of each unknown."""
        slabs = min(self.size // _SLAB // 2 * 2, _MOST_SLABS)
        assign(self.records, slabs=slabs, slab=entry.slab().address, share=entry.share().address)
        if not self.spec.smooth or self.spec.settings.alone or isinstance(self.spec.settings, Ensemble | Population):
            return np.arange(self.size)
        parts = map(self.code.layout.part, self.code.unknowns)
        watched = np.concatenate([np.arange(p.start, p.stop, (p.stop - p.start) // _WATCHED | 1) for p in parts])
        assign(self.records, watched=abi.address(watched), watching=len(watched))
        return watched

    @property
    def is_watched(self) -> bool:
        return bool(self.records["watching"][0])

    @property
    def jumps(self) -> Array:
        """(chain, position or gradient, value)"""
        return self.vectors[:, state.JUMPS : state.JUMPS + 2]

    def forget_jumps(self) -> None:
        if self.is_watched:
            self.vectors[:, state.PREVIOUS : state.JUMPS + 2] = 0
            self.vectors[:, state.PREVIOUS, 0] = math.nan

    def new_spare(self) -> Array:
        """The rows that a transition works in. Those that it never touches take no memory."""
        return abi.allocate((state.LEVELS - state.OWN_ROWS + 3 * self.spec.settings.max_depth) * self.stride)

    @property
    def position(self) -> Array:
        return self.vectors[:, state.POINT]

    @property
    def discrete(self) -> bool:
        return any(node.whole_range for node in self.code.unknowns.values())

    @property
    def kind(self) -> int:
        """NUTS, if any chain has gone back to it."""
        return min(self.records["kind"].tolist())

    @property
    def kernel_name(self) -> str:
        kinds = self.kind, self.records["fallback"][0]
        return "ensemble" if state.ENSEMBLE in kinds else KERNEL_NAMES[self.kind]

    @property
    def metric_name(self) -> str:
        """That of the first chain."""
        return {0: "diagonal", state.DENSE: "dense"}.get(int(self.records["rank"][0]), "low-rank")

    def place(self, positions: Array) -> None:
        self.position[...] = self.vectors[:, state.PREVIOUS] = self.home[...] = positions
        self.records["stale"] = 2

    def use(self, kind: int, *, repeats: int = 1, target_accept: float = 0.0) -> None:
        """Change the kernel. With no `target_accept`, the step size stays as it is."""
        assign(
            self.records, kind=kind, repeats=repeats, target_accept=target_accept, adapted=0, stale=2, fallback_share=0
        )
        self._link(kind)

    def _link(self, kind: int) -> None:
        if kind in (state.LOOKAHEAD, state.HMC):
            assign(self.records, force=self.code.force.address, force_constants=abi.address(self.code.force.constants))
        if kind > state.HMC:
            assign(self.records, value=self.code.value.address, value_constants=abi.address(self.code.value.constants))
        if kind in entry.TRANSITIONS:
            self.records["transition"] = entry.transition(kind).address

    def try_out(self, kind: int, *, repeats: int = 1) -> None:
        """Use a cheaper kernel. The present one still takes a few turns, to find tails that the other may miss."""
        present = self.kind
        self.use(kind, repeats=repeats)
        assign(self.records, fallback=present, fallback_share=1 / 16)

    def set_metric(self, members: Sequence[int], metric: Metric) -> None:
        n, dense, rank = self.size, metric.kind == "dense", len(metric.stretches)
        rows = self.stride if dense else _padded(rank)
        rotation = abi.allocate((2 * rows if dense else rows + 1) * self.stride).reshape(-1, self.stride)
        if dense:
            rotation[:n, :n], rotation[rows : rows + n, :n] = metric.rotation(1), metric.rotation(-1)
        else:
            rotation[:rank, :n], rotation[rows, :rank] = metric.directions, metric.stretches - 1
        self.scales[members], self.records["rank"][members] = metric.scale, state.DENSE if dense else rows
        self.records["frequency"][members] = 0
        for member in members:
            self.metrics[member] = metric
            self._rotate(member, rotation)

    def _rotate(self, k: int, rotation: Array) -> None:
        self._rotations[k], record = rotation, self.records[k]
        record["basis"] = first = abi.address(rotation)
        rows = self.stride if record["rank"] == state.DENSE else record["rank"]
        record["weights"] = record["inverse"] = first + 8 * rows * self.stride

    def guide(self, guides: Array) -> None:
        """An ensemble's moves are made from these rows of free coordinates, in the place of the chain's walkers."""
        self._guides, first = guides, abi.address(guides) + 8 * self.code.place.start
        assign(self.records, crowd=first, walkers=len(guides), pitch=guides.shape[1])

    def abandon(self) -> None:
        """Every kernel soon gives up on a density that is undefined everywhere."""
        address = ctypes.cast(_UNDEFINED, ctypes.c_void_p).value
        assign(self.records, density=address, value=address, force=address, repeats=1, abandoned=1)

    def snapshot(self, k: int, *, settings: bool) -> dict[str, Array]:
        found = {"record": self._words(k)[_PLAIN_WORDS], "scale": self._scales[k]}
        found |= {f"row{row}": values for row in range(state.OWN_ROWS) if (values := self._row(k, row)).any()}
        if settings and self.records["rank"][k]:
            found["rotation"] = self._rotations[k]
        return found | ({"guides": self._guides} if settings and self._guides is not None else {})

    def restore(self, k: int, snapshot: Mapping[str, Array]) -> None:
        if "guides" in snapshot:
            self.guide(abi.padded(snapshot["guides"]))
        self._words(k)[_PLAIN_WORDS], self._scales[k] = snapshot["record"], snapshot["scale"]
        for row in range(state.OWN_ROWS):
            if f"row{row}" in snapshot or self._row(k, row).any():
                self._row(k, row)[:] = snapshot.get(f"row{row}", 0)
        if "rotation" in snapshot:
            self._rotate(k, abi.padded(snapshot["rotation"]))
        for name in ("fallback", "kind"):
            self._link(int(self.records[name][k]))

    def _words(self, k: int) -> Array:
        return self.records[k : k + 1].view(np.int64)

    def _row(self, k: int, row: int) -> Array:
        return self._vectors[k, row * self.stride : (row + 1) * self.stride]

    def follow(self, chain: int, leader: int) -> None:
        """Restart `chain` from where `leader` is."""
        self.set_metric([chain], self.metrics[leader])
        self.position[chain] = self.home[chain] = self.position[leader]
        self.records["step_size"][chain], self.records["stale"][chain] = self.records["step_size"][leader], 2
