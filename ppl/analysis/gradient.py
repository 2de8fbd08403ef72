"""Chain SymPy's derivatives of each assignment into the gradient of a whole program."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.ir import algebra
from ppl.ir.algebra import ADJOINT, RESULT, SYMBOLS, A, B
from ppl.ir.plates import Access, Assignment, Buffer, Plate, Program, Store


class _Adjoint(NamedTuple):
    """`settled` once it is known to be finite.

    Where the density is finite, a product that is not can only be 0 * inf or come from an unused branch,
    and its right value is 0. It is settled before it can spread to other paths.
    """

    value: int
    settled: bool


def differentiate(program: Program) -> Program:
    """A program that returns the same result and writes its gradient, laid out like the input."""
    output = Buffer("output", program.input.size)
    adjoints = {program.input: output}
    active = []
    for plate in program.plates:
        active.append(_active_steps(plate, adjoints))
        for store in plate.stores:
            buffer = store.access.buffer
            if store.source in active[-1] and store.mode != "max" and buffer is not program.result:
                adjoints.setdefault(buffer, Buffer("work", buffer.size))

    writers = Counter(store.access.buffer for plate in program.plates for store in plate.stores)
    forward, backward = [], []
    for plate, steps in zip(program.plates, active, strict=True):
        twin = Plate(plate.shape, list(plate.steps), [], -plate.sequential)
        seeds = defaultdict(list)
        if plate.stores[0].access.buffer is program.result:
            # Nothing reads a sum of terms, so its value and its gradient share one pass over the rows.
            twin.stores.extend(plate.stores)
            one = twin.append(np.array(1.0))
            for store in plate.stores:
                seeds[store.source].append(_Adjoint(one, True))
        else:
            forward.append(plate)
            for store in plate.stores:
                if store.source in steps and store.access.buffer in adjoints:
                    load = replace(store.access, buffer=adjoints[store.access.buffer])
                    seeds[store.source].append(_Adjoint(twin.append(load), True))
                    if store.mode == "set" and writers[store.access.buffer] == 1:
                        twin.steps[store.source] = store.access
        _reverse_sweep(twin, plate, steps, seeds, adjoints)
        if twin.stores:
            backward.append(twin.pruned())
    return Program(forward + backward[::-1], program.input, output, program.result)


def _active_steps(plate: Plate, adjoints: dict[Buffer, Buffer]) -> set[int]:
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
    adjoints: dict[Buffer, Buffer],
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
            twin.stores.append(Store(replace(step, buffer=adjoints[step.buffer]), settle(total), "add"))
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
