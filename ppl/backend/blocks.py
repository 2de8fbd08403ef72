"""The memory of one block in every chain: its point, its metric and its kernel's settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.backend import abi
from ppl.backend.assemble import CompiledBlock
from ppl.backend.kernels import entry, state
from ppl.backend.kernels.native import WIDTH
from ppl.backend.metric import Metric, step_cost
from ppl.ir.graph import Array

KERNEL_NAMES = (
    *("nuts", "lookahead", "hmc", "independence metropolis", "metropolis", "slice", "gibbs", "metropolis"),
    *("metropolis", "ensemble"),
)


def _padded(n: int) -> int:
    return -(-n // WIDTH) * WIDTH


def assign(records: Array, **fields: Any) -> None:
    for name, value in fields.items():
        records[name] = value


class Blocks:
    """`records` is this block's row of BLOCK records. `home` is its part of each chain's state."""

    def __init__(self, code: CompiledBlock, records: Array, home: Array, work: Array, shared: bool) -> None:
        self.code, self.spec, self.records, self.home = code, code.spec, records, home
        self.shared = shared
        self.count, self.size = home.shape
        self.stride = _padded(self.size)
        rows = state.LEVELS + 3 * self.spec.settings.max_depth
        self._vectors = abi.allocate_rows(self.count, rows * self.stride)
        self.vectors = self._vectors.reshape(self.count, rows, self.stride)[..., : self.size]
        self._scales = abi.allocate_rows(self.count, self.stride)
        self.scales = self._scales[:, : self.size]
        self.scales[...] = 1
        self.metrics = [Metric.diagonal(np.ones(self.size))] * self.count
        self._rotations: dict[int, Array] = {}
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
        for name, node in code.unknowns.items():
            if node.whole_range:
                bounds = self.vectors[..., code.layout.part(name)]
                bounds[:, state.LOWER], bounds[:, state.UPPER] = node.whole_range
        self.place(home)

    @property
    def position(self) -> Array:
        return self.vectors[:, state.POINT]

    @property
    def discrete(self) -> bool:
        return any(node.whole_range for node in self.code.unknowns.values())

    @property
    def kind(self) -> int:
        return int(self.records["kind"][0])

    @property
    def kernel_name(self) -> str:
        return "ensemble" if self.spec.settings.method == "ensemble" else KERNEL_NAMES[self.kind]

    def place(self, positions: Array) -> None:
        self.position[...] = self.vectors[:, state.PREVIOUS] = self.home[...] = positions
        self.records["stale"] = 2

    def use(self, kind: int, *, repeats: int = 1, target_accept: float = 0.0) -> None:
        """Change the kernel. With no `target_accept`, the step size stays as it is."""
        assign(
            self.records, kind=kind, repeats=repeats, target_accept=target_accept, adapted=0, stale=2, fallback_share=0
        )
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
        self.scales[members] = metric.scale
        first = abi.address(rotation)
        second = first + 8 * rows * self.stride
        fields = {"rank": state.DENSE if dense else rows, "basis": first, "weights": second, "inverse": second}
        for name, value in fields.items():
            self.records[name][members] = value
        for member in members:
            self._rotations[member], self.metrics[member] = rotation, metric

    def follow(self, chain: int, leader: int) -> None:
        """Restart `chain` from where `leader` is."""
        self.set_metric([chain], self.metrics[leader])
        self.position[chain] = self.home[chain] = self.position[leader]
        self.records["step_size"][chain], self.records["stale"][chain] = self.records["step_size"][leader], 2
