"""Plates: loop nests whose bodies are short scalar SymPy assignments, and the buffers that join them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ppl.ir.graph import Array, Routine, Shape

Mode = Literal["set", "add", "max"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat run of doubles: the caller's input or output, the rest of a chain's state, or scratch space.

    All writes precede all reads, except in a sequential plate. A view is the part of `parent` that belongs to the
    present step of `loop`: it starts at `step` times that step's number.
    """

    space: Literal["input", "given", "output", "work", "view"]
    size: int
    parent: Buffer | None = None
    step: int = 0
    loop: object = None

    @property
    def root(self) -> Buffer:
        return self.parent.root if self.parent else self


@dataclass(frozen=True, eq=False)
class Access:
    """The element `start + index . strides + table[index]` of a buffer, for each index of a plate.

    `table` has one axis for each of the plate's, of length 1 where it does not vary. `computed` adds the
    value of a step, held below a limit: (step, limit).
    """

    buffer: Buffer
    start: int
    strides: tuple[int, ...]
    table: Array | None = None
    computed: tuple[int, int] | None = None

    @staticmethod
    def whole(buffer: Buffer, shape: Shape, start: int = 0) -> Access:
        return Access(buffer, start, dense_strides(shape))

    @staticmethod
    def at(buffer: Buffer, offsets: Array, start: int = 0) -> Access:
        """Strides along the axes where `offsets` step evenly, and a table for the rest."""
        strides = [0] * offsets.ndim
        for axis, length in enumerate(offsets.shape):
            if length > 1 and offsets.size:
                steps = np.diff(offsets, axis=axis)
                if (steps == steps.flat[0]).all():
                    strides[axis] = int(steps.flat[0])
                    offsets = offsets.take([0], axis)
        if offsets.size == 1:
            return Access(buffer, start + int(offsets.flat[0]), tuple(strides))
        return Access(buffer, start, tuple(strides), offsets.astype(np.int32))

    def widened(self, rank: int) -> Access:
        """The same access in a plate with more leading axes."""
        table = None if self.table is None else widen(self.table, rank)
        return replace(self, strides=(0,) * (rank - len(self.strides)) + self.strides, table=table)

    def varies(self, axis: int) -> bool:
        return self.strides[axis] != 0 or self.gathers(axis)

    def gathers(self, axis: int) -> bool:
        return self.computed is not None or (self.table is not None and self.table.shape[axis] > 1)


def dense_strides(shape: Shape) -> tuple[int, ...]:
    """Row-major strides, zero along axes of length 1 so that they broadcast."""
    return tuple(math.prod(shape[axis + 1 :]) if n > 1 else 0 for axis, n in enumerate(shape))


def widen(array: Array, rank: int) -> Array:
    return array if array.ndim == rank else array[(None,) * (rank - array.ndim)]


@dataclass(frozen=True)
class Assignment:
    """A SymPy formula whose symbols stand for earlier values of the plate."""

    formula: Any
    operands: dict[Any, int]
    function: str = ""


@dataclass(frozen=True)
class Store:
    """Work buffers start at zero if they are added to and at -inf if they take a maximum. Output starts at zero."""

    access: Access
    source: int
    mode: Mode


@dataclass(frozen=True, eq=False)
class Call:
    """A native function that reads one buffer and writes another, as `graph.extern` describes. Its value is 0."""

    routine: str | Routine
    table: Array
    source: Access
    source_size: int
    target: Access
    adjoints: tuple[Access, ...] = ()

    @property
    def operations(self) -> int:
        return 10 * self.table.size if isinstance(self.routine, str) else self.routine.operations

    def plate(self) -> Plate:
        return Plate((), [self], [Store(Access(Buffer("work", 1), 0, ()), 0, "set")])


Step = Access | Assignment | Call | np.ndarray


@dataclass
class Plate:
    """For each index in `shape`: compute `steps` in order, each a load, a formula or a constant; then store.

    A step's position is the name of its value. A `sequential` plate runs its indices in order, or in
    reverse at -1, and may read what it stored earlier.
    """

    shape: Shape
    steps: list[Step] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    sequential: int = 0

    def append(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def pruned(self) -> Plate:
        """The plate without the steps that no store needs."""
        needed = {store.source for store in self.stores}
        needed.update(store.access.computed[0] for store in self.stores if store.access.computed)
        for position, step in reversed(list(enumerate(self.steps))):
            if position in needed and isinstance(step, Assignment):
                needed.update(step.operands.values())
            elif position in needed and isinstance(step, Access) and step.computed:
                needed.add(step.computed[0])
        names = {old: new for new, old in enumerate(sorted(needed))}

        def renamed(step: Any) -> Any:
            if isinstance(step, Assignment):
                return replace(step, operands={symbol: names[value] for symbol, value in step.operands.items()})
            if isinstance(step, Access) and step.computed:
                return replace(step, computed=(names[step.computed[0]], step.computed[1]))
            return step

        stores = [Store(renamed(store.access), names[store.source], store.mode) for store in self.stores]
        return replace(self, steps=[renamed(self.steps[position]) for position in names], stores=stores)

    def accesses(self) -> list[Access]:
        loads = [step for step in self.steps if isinstance(step, Access)]
        calls = [
            access
            for step in self.steps
            if isinstance(step, Call)
            for access in (step.source, step.target, *step.adjoints)
        ]
        return loads + calls + [store.access for store in self.stores]

    @property
    def operations(self) -> int:
        calls = sum(step.operations for step in self.steps if isinstance(step, Call))
        return calls + math.prod(self.shape) * (len(self.steps) + len(self.stores))


@dataclass(frozen=True)
class Loop:
    """Run `body` for each of `length` steps, in reverse if `backwards`. Its `own` buffers start afresh at every step.

    Views know it by `name`, which it shares with the loop that computes its gradient.
    """

    name: object
    length: int
    body: list[Plate | Loop]
    own: tuple[Buffer, ...]
    backwards: bool = False

    @property
    def operations(self) -> int:
        # Its steps wait for one another, and are too short to fill a vector.
        return 4 * self.length * sum(part.operations for part in self.body)


def flattened(parts: Iterable[Plate | Loop]) -> list[Plate]:
    return [plate for part in parts for plate in (flattened(part.body) if isinstance(part, Loop) else [part])]


@dataclass(frozen=True)
class Program:
    """Plates run in order. The program returns the scalar work buffer `result`."""

    plates: list[Plate | Loop]
    input: Buffer
    output: Buffer
    result: Buffer

    def calls(self) -> list[Call]:
        return [step for plate in flattened(self.plates) for step in plate.steps if isinstance(step, Call)]

    def without_result(self) -> Program:
        """The program less whatever only its result needs."""
        needed, plates = {self.output}, list[Plate | Loop]()
        for part in reversed(self.plates):
            if isinstance(part, Plate) and not any(isinstance(step, Call) for step in part.steps):
                part = replace(part, stores=[s for s in part.stores if s.access.buffer in needed]).pruned()
            if isinstance(part, Loop) or part.stores:
                needed.update(access.buffer.root for plate in flattened([part]) for access in plate.accesses())
                plates.append(part)
        return replace(self, plates=plates[::-1])

    @property
    def operations(self) -> int:
        """A count of scalar operations for one call: the planner's measure of cost."""
        return sum(part.operations for part in self.plates)
