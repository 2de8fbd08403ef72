"""The solver's entry point. `ir.ode.Solve` lays out its source, its table and its target."""

import math
from typing import Any

from ppl.backend.kernels.native import Pointer, call, doubles, kernel, shift, words
from ppl.backend.kernels.ode.backward import differentiate
from ppl.backend.kernels.ode.forward import integrate
from ppl.backend.kernels.ode.memory import ARRAYS, FIXED, allocate, assign, release, solver_at, weights
from ppl.backend.kernels.ode.tableaus import STAGES
from ppl.ir.graph import REVERSE
from ppl.ir.ode import NOT_FINITE, OUT_OF_MEMORY, STEP_HEAD, TABLE_HEAD, TAPE_HEAD

_FIXED, _FILLED = len(FIXED), len(FIXED) + len(ARRAYS)
# Generated code may read this far past the end of a stage.
_PADDING = 32


@kernel
def _workspace(template: int) -> int:
    """Its size is known only once the right-hand side is compiled, so it cannot be part of the target."""
    address: int = allocate(solver_at(template).doubles, 8)
    for k in range(_FILLED if address else 0):
        words(address)[k] = int(words(template)[k]) if k < _FIXED else address + 8 * int(words(template)[k])
    return address


@kernel
def _load(solver: Any, own: int) -> bool:
    """Turn to the system at this address, and say whether its numbers are defined."""
    n, count, values = solver.size, solver.parameters, doubles(own)
    assign(shift(values, n), shift(weights(solver), n), count)
    assign(shift(values, n), shift(doubles(solver.point), n), count)
    solver.latest = solver.t0
    undefined = False
    for i in range(n + count):
        undefined |= math.isnan(values[i]) or (i < n and math.isinf(values[i]))
    return not undefined


@kernel
def _reverse(
    solver: Any, first: Pointer, times: Pointer, count: int, seeds: Pointer, tape: Pointer, room: int, gradient: Pointer
) -> None:
    """A solve that was too long for its tape is made again, on a longer one."""
    n, steps, longer = solver.size, int(tape[0]), 0
    written = shift(tape, TAPE_HEAD)
    if tape[2] and not solver.matrix:
        solver.matrix = allocate(n * n, 8)
    if steps > room:
        longer = allocate((steps + 1) * (STEP_HEAD + STAGES * n) + _PADDING + count * n, 8)
        written = shift(doubles(longer), count * n)
        steps = integrate(solver, first, times, count, doubles(longer), written, steps) if longer else OUT_OF_MEMORY
    if steps < 0 or (tape[2] and not solver.matrix):
        gradient[0] = math.nan
    else:
        differentiate(solver, times, count, seeds, written, steps, gradient)
    release(longer)


def solve(template: int, source: int, table: Pointer, target: int, seeds: int, gradient: int) -> None:
    mode, systems, room, starts = table[0], table[1], table[2], TABLE_HEAD
    n, rows, out = solver_at(template).size, table[starts + systems], doubles(target)
    width, pitch = n + solver_at(template).parameters, TAPE_HEAD + (room + 1) * (STEP_HEAD + STAGES * n)
    address = _workspace(template)
    failure = 0 if address else OUT_OF_MEMORY
    if address:
        solver, settings = solver_at(address), source + 8 * systems * width
        solver.stop_count, solver.max_steps, solver.paced = table[3], table[4], table[5]
        solver.t0, solver.rtol, solver.atol = doubles(settings)[0], doubles(settings)[1], settings + 16
        solver.stops = solver.atol + 8 * (n + rows)
        for k in range(systems):
            own, start, tape = source + 8 * k * width, table[starts + k], shift(out, rows * n + k * pitch)
            times, count = shift(doubles(solver.atol), n + start), table[starts + k + 1] - start
            if not count:
                tape[0] = 0
                continue
            defined = _load(solver, own)
            if mode == REVERSE:
                ends = shift(doubles(seeds), start * n), shift(doubles(gradient), k * width)
                _reverse(solver, doubles(own), times, count, ends[0], tape, room, ends[1])
            else:
                steps, values = NOT_FINITE, shift(out, start * n)
                if defined:
                    steps = integrate(solver, doubles(own), times, count, values, shift(tape, TAPE_HEAD), room)
                tape[0], tape[1], tape[2] = steps, solver.latest, solver.matrix != 0
            if tape[0] < 0:
                failure = int(tape[0])
                break
        release(solver.matrix)
        release(address)
    if failure and mode != REVERSE:
        for i in range(rows * n):
            out[i] = math.nan
        # What was undefined before the solve is no failure of the solver's.
        if failure != NOT_FINITE:
            call(solver_at(template).report, out, out, 0, 0)
