"""Chain SymPy's derivatives of each assignment into the gradient of a whole program."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.ir import algebra
from ppl.ir.algebra import ADJOINT, RESULT, SYMBOLS, A, B
from ppl.ir.graph import REVERSE
from ppl.ir.plates import Access, Assignment, Buffer, Call, Loop, Plate, Program, Store, flattened


class _Adjoint(NamedTuple):
    """`settled` once it is known to be finite.

    Where the density is finite, a product that is not can only be 0 * inf or come from an unused branch,
    and its right value is 0. It is settled before it can spread to other paths.
    """

    value: int
    settled: bool


class _Adjoints:
    """The buffer that gathers the gradient in each buffer through which one flows."""

    def __init__(self, source: Buffer, gradient: Buffer) -> None:
        self._of = {source: gradient}

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer.root in self._of

    def add(self, buffer: Buffer) -> None:
        self._of.setdefault(buffer.root, Buffer("work", buffer.root.size))

    def __getitem__(self, buffer: Buffer) -> Buffer:
        if buffer.parent and buffer not in self._of:
            self._of[buffer] = replace(buffer, parent=self[buffer.parent])
        return self._of[buffer]

    def at(self, access: Access) -> Access:
        return replace(access, buffer=self[access.buffer])


def differentiate(program: Program) -> Program:
    """A program that returns the same result and writes its gradient, laid out like the input."""
    output = Buffer("output", program.input.size)
    adjoints = _Adjoints(program.input, output)
    _mark(program.plates, adjoints, program.result)
    forward, backward = _both_ways(program.plates, adjoints, program.result)
    return Program(forward + backward, program.input, output, program.result)


def _mark(parts: Sequence[Plate | Loop], adjoints: _Adjoints, result: Buffer) -> None:
    for part in parts:
        if isinstance(part, Loop):
            # What reaches the state in one step flows on from it in the next.
            for _ in range(2):
                _mark(part.body, adjoints, result)
        elif call := _reversible(part, adjoints):
            adjoints.add(call.target.buffer)
        else:
            active = _active_steps(part, adjoints)
            for store in part.stores:
                if store.source in active and store.mode != "max" and store.access.buffer is not result:
                    adjoints.add(store.access.buffer)


def _reversible(plate: Plate, adjoints: _Adjoints) -> Call | None:
    call = plate.steps[0]
    if isinstance(call, Call) and getattr(call.routine, "reversible", False) and call.source.buffer in adjoints:
        return call
    return None


def _both_ways(
    parts: Sequence[Plate | Loop], adjoints: _Adjoints, result: Buffer
) -> tuple[list[Plate | Loop], list[Plate | Loop]]:
    writers = Counter(store.access.buffer for plate in flattened(parts) for store in plate.stores)
    forward: list[Plate | Loop] = []
    backward: list[Plate | Loop] = []
    for part in parts:
        if isinstance(part, Loop):
            forward.append(part)
            backward += _reversed_loop(part, adjoints, result)
        elif call := _reversible(part, adjoints):
            forward.append(part)
            table, ends = np.append(np.int32(REVERSE), call.table[1:]), (call.target, call.source)
            backward.append(replace(call, table=table, adjoints=tuple(map(adjoints.at, ends))).plate())
        else:
            # Nothing reads a sum of terms, so its value and its gradient share one pass over the rows.
            is_sum = part.stores[0].access.buffer is result
            forward += [] if is_sum else [part]
            if (twin := _twin(part, adjoints, writers, is_sum)).stores:
                backward.append(twin.pruned())
    return forward, backward[::-1]


def _reversed_loop(loop: Loop, adjoints: _Adjoints, result: Buffer) -> list[Loop]:
    """Only the states are kept, so each step first works out again what lay between them."""
    forward, backward = _both_ways(loop.body, adjoints, result)
    again = [part for part in forward if isinstance(part, Loop) or part.stores[0].access.buffer.loop is not loop.name]
    own = (*loop.own, *(adjoints[buffer] for buffer in loop.own if buffer in adjoints))
    return [Loop(loop.name, loop.length, again + backward, own, backwards=True)] if backward else []


def _twin(plate: Plate, adjoints: _Adjoints, writers: Counter[Buffer], is_sum: bool) -> Plate:
    twin, active = Plate(plate.shape, list(plate.steps), [], -plate.sequential), _active_steps(plate, adjoints)
    seeds = defaultdict(list)
    if is_sum:
        twin.stores.extend(plate.stores)
        one = twin.append(np.array(1.0))
        for store in plate.stores:
            seeds[store.source].append(_Adjoint(one, True))
    for store in () if is_sum else plate.stores:
        if store.source in active and store.access.buffer in adjoints:
            seeds[store.source].append(_Adjoint(twin.append(adjoints.at(store.access)), True))
            if (
                store.mode == "set"
                and writers[store.access.buffer] == 1
                and not isinstance(plate.steps[store.source], Access)
            ):
                twin.steps[store.source] = store.access
    _reverse_sweep(twin, plate, active, seeds, adjoints)
    return twin


def _active_steps(plate: Plate, adjoints: _Adjoints) -> set[int]:
    """The steps through which a gradient flows."""
    active: set[int] = set()
    for position, step in enumerate(plate.steps):
        if (isinstance(step, Access) and step.buffer in adjoints) or (
            isinstance(step, Assignment) and _partials(step, active)
        ):
            active.add(position)
    return active


def _partials(step: Assignment, active: set[int]) -> list[tuple[int, algebra.Partial]]:
    found = [
        (operand, algebra.partial(step.function, SYMBOLS.index(symbol)))
        for symbol, operand in step.operands.items()
        if operand in active
    ]
    return [(operand, partial) for operand, partial in found if partial]


def _reverse_sweep(
    twin: Plate,
    plate: Plate,
    active: set[int],
    pending: dict[int, list[_Adjoint]],
    adjoints: _Adjoints,
) -> None:
    def settle(adjoint: _Adjoint) -> int:
        if adjoint.settled:
            return adjoint.value
        return twin.append(Assignment(algebra.FORMULAS["finite_or_zero"], {A: adjoint.value}))

    for position in sorted(active, reverse=True):
        if not pending[position]:
            continue
        step = plate.steps[position]
        total, *others = pending[position]
        for other in others:
            operands = {A: settle(total), B: settle(other)}
            total = _Adjoint(twin.append(Assignment(algebra.FORMULAS["add"], operands)), True)
        if isinstance(step, Access):
            twin.stores.append(Store(adjoints.at(step), settle(total), "add"))
        elif isinstance(step, Assignment):
            partials = _partials(step, active)
            if len(partials) > 1:
                total = _Adjoint(settle(total), True)
            names = {**step.operands, RESULT: position, ADJOINT: total.value}
            for operand, partial in partials:
                value = twin.append(Assignment(partial.formula, {s: names[s] for s in partial.reads}))
                factor = plate.steps[names[partial.derivative]] if partial.derivative in names else None
                linear = partial.derivative.is_Number or (isinstance(factor, np.ndarray) and np.isfinite(factor).all())
                pending[operand].append(_Adjoint(value, total.settled and bool(linear)))
