"""Ordinary differential equations: a small closed graph for the right-hand side, and the call that solves it."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import VALUE, Array, Node, Routine

# Why a solve fails.
TOO_MANY_STEPS, TOO_FAST, UNDEFINED, NOT_FINITE, OUT_OF_MEMORY = range(-5, 0)
# The implicit method keeps a dense Jacobian.
LARGEST_STIFF = 2000
TABLE_HEAD, TAPE_HEAD, STEP_HEAD = 6, 3, 6
_STAGES, _PADDING = 7, 32
# A tape is cleared for every gradient, so it is short. A solve that outruns it is made again.
_LONG_TAPE, _SHORT_TAPE, _SMALL = 200, 60, 16
_USUAL_STEPS = 60


@dataclass(frozen=True)
class System:
    """`slopes`, end to end, are the derivative of `state`. They read no inputs but these.

    Among `switches`, which do not read the state, is the next time after `time` at which the slopes may jump.
    """

    time: Node
    state: Node
    parameters: tuple[Node, ...]
    slopes: tuple[Node, ...]
    switches: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Solve(Routine):
    """One system solved for several sets of numbers. Set k is wanted at the times from `starts[k]` to `starts[k + 1]`.

    The source has, for each set, the first state and the parameters; then t0, rtol, atol for each state, the times,
    and the rising times of the `stops`: the switches that are known.
    The target has the state at each time, and then a tape for each set: the number of its steps or the reason that it
    failed, the time that it reached, whether it needed a Jacobian, and the steps.
    """

    system: System
    starts: Sequence[int] = field(repr=False)
    stops: int
    max_steps: int
    paced: bool

    provider = "ppl.backend.odes"
    reversible = True

    def __post_init__(self) -> None:
        system = self.system
        nodes = [system.time, system.state, *system.parameters, *system.slopes, *system.switches]
        work = sum(node.size for node in graph.walk(system.slopes, lambda node: node.known))
        operations = self.sets * _USUAL_STEPS * _STAGES * (100 + 3 * work + 20 * system.state.size)
        object.__setattr__(self, "key", b"".join([b"ode", self.table.tobytes(), *(node.key for node in nodes)]))
        object.__setattr__(self, "operations", operations)
        object.__setattr__(self, "passing", any(node.passing for node in nodes))

    @property
    def sets(self) -> int:
        return len(self.starts) - 1

    @property
    def room(self) -> int:
        return _LONG_TAPE if self.sets == 1 and self.system.state.size <= _SMALL else _SHORT_TAPE

    @property
    def table(self) -> Array:
        head = [VALUE, self.sets, self.room, self.stops, self.max_steps, self.paced]
        return np.array([*head, *self.starts], np.int32)

    @property
    def tapes(self) -> range:
        """Where each starts in the target."""
        n = self.system.state.size
        first, pitch = self.starts[-1] * n, TAPE_HEAD + (self.room + 1) * (STEP_HEAD + _STAGES * n)
        return range(first, first + self.sets * pitch, pitch)

    @property
    def size(self) -> int:
        return self.tapes.stop + _PADDING

    def __call__(self, source: Array, mode: int) -> Array:
        target: Array = importlib.import_module(self.provider).run(self, source)
        return target
