"""The memory of a fit's chains, and the loop that advances them together in chunks."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np

from ppl.backend import abi
from ppl.backend.build import Target
from ppl.backend.initialize import Start
from ppl.backend.kernels import state
from ppl.backend.kernels.entry import entry_points
from ppl.backend.kernels.native import WIDTH
from ppl.backend.metric import Metric, step_cost
from ppl.ir.graph import Array

# About a twentieth of a second. Native code ignores Ctrl-C, so it returns to Python this often.
_CHUNK_OPERATIONS = 2e8
# Below this, handing a chunk to a thread costs more than it saves.
_THREAD_OPERATIONS = 3e6


def _padded(n: int) -> int:
    return -(-n // WIDTH) * WIDTH


def _blocks(count: int, size: int) -> Array:
    """(count, size) zeros, each row on cache lines of its own and padded for generated code."""
    stride = -(-size // 8) * 8 + abi.PADDING
    return abi.allocate(count * stride).reshape(count, stride)[:, :size]


def _addresses(blocks: Array) -> Array:
    return abi.address(blocks) + blocks.strides[0] * np.arange(len(blocks))


class Chains:
    """`report` hears how many transitions each chunk made. `pool` may be None, for no threads."""

    def __init__(
        self,
        target: Target,
        starts: Sequence[Start],
        rngs: Sequence[np.random.Generator],
        max_depth: int,
        pool: Executor | None,
        report: Callable[[int], None],
    ) -> None:
        self.target, self.rngs, self.pool, self.report = target, rngs, pool, report
        self.count, self.size = len(starts), target.layout.size
        self.stride = _padded(self.size)
        self.state = np.zeros(self.count, state.CHAIN)
        self._vectors = _blocks(self.count, (state.LEVELS + 3 * max_depth) * self.stride)
        self._work = _blocks(self.count, max(target.density.work_size, target.recorder.work_size))
        self._scales = _blocks(self.count, self.stride)
        self._rotations: dict[int, tuple[Array, Array]] = {}
        self._steps_per_transition = 8.0
        self.scales = self._scales[:, : self.size]
        self.metric_kinds = ["diagonal"] * self.count

        fields = {
            "density": target.density.address,
            "density_constants": abi.address(target.density.constants),
            "recorder": target.recorder.address,
            "recorder_constants": abi.address(target.recorder.constants),
            "work": _addresses(self._work),
            "vectors": _addresses(self._vectors),
            "scale": _addresses(self._scales),
            "size": self.size,
            "stride": self.stride,
            "max_depth": max_depth,
            "log_density": [log_density for _, log_density, _ in starts],
        }
        for name, value in fields.items():
            self.state[name] = value
        self.point = self._vectors[:, : 2 * self.stride].reshape(self.count, 2, self.stride)[..., : self.size]
        self.point[...] = [(position, gradient) for position, _, gradient in starts]

    def set_metric(self, members: Sequence[int], metric: Metric) -> None:
        n, kind, rank = self.size, metric.kind, len(metric.stretches)
        weighted = (metric.stretches - 1)[:, None] * metric.directions
        rows = self.stride if kind == "dense" else _padded(rank)
        basis, weights = abi.allocate(2 * rows * self.stride).reshape(2, rows, self.stride)
        if kind == "dense":
            basis[:n, :n] = np.eye(n) + metric.directions.T @ weighted
        else:
            basis[:rank, :n], weights[:rank, :n] = metric.directions, weighted
        self.scales[members] = metric.scale
        self.state["rank"][members] = state.DENSE if kind == "dense" else rows
        self.state["basis"][members], self.state["weighted_basis"][members] = (
            abi.address(basis),
            abi.address(weights),
        )
        for member in members:
            self._rotations[member], self.metric_kinds[member] = (basis, weights), kind

    def follow(self, chain: int, leader: int) -> None:
        """Restart `chain` from where `leader` is."""
        for name in ("log_density", "step_size", "rank", "basis", "weighted_basis"):
            self.state[name][chain] = self.state[name][leader]
        self.point[chain], self.scales[chain] = self.point[leader], self.scales[leader]
        self.metric_kinds[chain], self._rotations[chain] = self.metric_kinds[leader], self._rotations[leader]

    def adapt(self, mode: int, draws: int) -> tuple[Array, Array, dict[str, Array]]:
        """Warm up for a while. Returns the positions, the gradients and the statistics."""
        trace = np.empty((self.count, draws, 2, self.stride))
        statistics = self._run(mode, draws, 1, trace)
        return trace[:, :, 0, : self.size], trace[:, :, 1, : self.size], statistics

    def sample(self, draws: int, thin: int) -> tuple[Array, dict[str, Array]]:
        """Draws on the declared scale, as (chain, draw, value), and their statistics."""
        trace = np.empty((self.count, draws, self.size))
        return trace, self._run(state.SAMPLE, draws, thin, trace)

    def _run(self, mode: int, draws: int, thin: int, trace: Array) -> dict[str, Array]:
        statistics = np.zeros((self.count, draws, len(state.STATISTICS)))
        iterations, progress = draws * thin, self.state["iteration"]
        fields = {"mode": mode, "thin": thin, "iteration": 0, "iterations": iterations}
        for name, value in {
            **fields,
            "trace": _addresses(trace),
            "statistics": _addresses(statistics),
        }.items():
            self.state[name] = value
        advance, cost = entry_points()[0], step_cost(self.target.density.operations, self.size)
        budget = int(_CHUNK_OPERATIONS / cost) + 1
        worthwhile = iterations * self._steps_per_transition * cost > _THREAD_OPERATIONS
        each = self.pool.map if self.pool and worthwhile else map
        done = 0

        def chunk(k: int, _alive: object = (trace, statistics)) -> None:
            # The arrays go with the call, so that they outlive it even if Ctrl-C unwinds this frame.
            advance(self.state, k, self.rngs[k], budget)

        while unfinished := np.flatnonzero(progress < iterations).tolist():
            list(each(chunk, unfinished))
            self.report(int(progress.sum()) - done)
            done = int(progress.sum())
        named = dict(zip(state.STATISTICS, statistics.transpose(2, 0, 1), strict=True))
        self._steps_per_transition = named["n_steps"].sum() / max(done, 1)
        return named
