"""The gradient of one system's solution: the adjoint of the very steps that were taken, read back from the tape.

It costs one pullback of the right-hand side for each stage, however many states and parameters there are.
"""

from typing import Any

from ppl.backend.kernels.native import Pointer, call, doubles, inlined, kernel, shift
from ppl.backend.kernels.ode import tableaus
from ppl.backend.kernels.ode.forward import EARLIEST, LATEST, LENGTH, MIDWAY, OPENED, STIFF, TIME, margin
from ppl.backend.kernels.ode.memory import assign, pull_back, slope, weights
from ppl.backend.kernels.ode.steps import combine, dense_weight, divide, factorise, zeros
from ppl.backend.kernels.ode.tableaus import IMPLICIT_STAGES, STAGES
from ppl.ir.ode import STEP_HEAD

# Row i weighs the gradients in the later stages, and last in the new state, for the gradient in slope i.
_EXPLICIT, _IMPLICIT = tableaus.EXPLICIT.T.copy(), tableaus.IMPLICIT.T.copy()


@inlined
def _add(source: Pointer, target: Pointer, length: int) -> None:
    if length <= 6:  # spared the checks before a vector loop
        for i in range(6):
            if i == length:
                break
            target[i] += source[i]
    else:
        for i in range(length):
            target[i] += source[i]


@inlined
def _pull(solver: Any, t: float, state: Pointer, target: Pointer, gradient: Pointer) -> None:
    n, pulled = solver.size, pull_back(solver, t, state)
    assign(pulled, target, n)
    _add(shift(pulled, n), shift(gradient, n), solver.parameters)


@inlined
def _explicit_stage(solver: Any, step: Pointer, pushes: Pointer, gradient: Pointer, i: int) -> None:
    n, h, adjoints = solver.size, step[LENGTH], doubles(solver.adjoints)
    combine(pushes, h, _EXPLICIT[i], i + 1, STAGES + 1, adjoints, n, weights(solver))
    t = step[TIME] + tableaus.EXPLICIT_TIMES[i] * h
    _pull(solver, t, shift(step, STEP_HEAD + i * n), shift(adjoints, i * n), gradient)


@kernel
def _implicit_stages(solver: Any, step: Pointer, carried: Pointer, gradient: Pointer) -> None:
    n, h, adjoints = solver.size, step[LENGTH], doubles(solver.adjoints)
    for i in range(IMPLICIT_STAGES - 1, 0, -1):
        t, stage = step[TIME] + tableaus.IMPLICIT_TIMES[i] * h, shift(step, STEP_HEAD + i * n)
        factorise(solver, t, stage, h, True)
        base = carried if i == IMPLICIT_STAGES - 1 else zeros(solver)
        combine(base, h, _IMPLICIT[i], i + 1, IMPLICIT_STAGES + 1, adjoints, n, weights(solver))
        divide(solver, weights(solver))
        _pull(solver, t, stage, shift(adjoints, i * n), gradient)
    combine(zeros(solver), h, _IMPLICIT[0], 1, IMPLICIT_STAGES + 1, adjoints, n, carried)


@kernel
def _jump(solver: Any, step: Pointer, earlier: Pointer, adjoint: Pointer, gradient: Pointer) -> None:
    """The gradient through the time of the switch that opens `step`: a later one keeps the old slope for longer."""
    n, t, state, pulled = solver.size, step[TIME], shift(step, STEP_HEAD), doubles(solver.pulled)
    before, after, total = doubles(solver.base), doubles(solver.change), 0.0
    slope(solver, t, state, after)
    solver.earliest = solver.latest = t - margin(t)
    slope(solver, t, state, before)
    for i in range(n):
        total += adjoint[i] * (before[i] - after[i])
    weight = shift(weights(solver), n + solver.parameters + int(step[OPENED]))
    doubles(solver.given)[0], weight[0] = (earlier[EARLIEST] + earlier[LATEST]) / 2, total
    call(solver.switch_pullback, doubles(solver.point), pulled, solver.switch_pullback_constants, solver.work)
    weight[0] = 0.0
    _add(shift(pulled, n), shift(gradient, n), solver.parameters)


@kernel
def differentiate(
    solver: Any, times: Pointer, count: int, seeds: Pointer, tape: Pointer, steps: int, gradient: Pointer
) -> None:
    """Add to `gradient`, which is in the first state and the parameters. `seeds` is in the outputs."""
    n, row = solver.size, count - 1
    adjoint, adjoints, pushes = doubles(solver.state), doubles(solver.adjoints), doubles(solver.pushes)
    # A step's first slope is the last of the step before, which so inherits its gradient.
    carried = shift(pushes, (STAGES - 1) * n)
    assign(zeros(solver), adjoint, n)
    for i in range(STAGES * n):
        pushes[i] = 0.0
    for k in range(steps - 1, -1, -1):
        step = shift(tape, k * (STEP_HEAD + STAGES * n))
        t, h, stiff = step[TIME], step[LENGTH], step[STIFF] != 0
        solver.earliest, solver.latest = step[EARLIEST], step[LATEST]
        stages, later = IMPLICIT_STAGES if stiff else STAGES, row
        assign(adjoint, shift(adjoints, stages * n), n)
        while row >= 0 and times[row] > t:
            seed = shift(seeds, row * n)
            _add(seed, adjoint, n)
            if stiff:
                _add(seed, shift(adjoints, stages * n), n)
            else:
                for i in range(n):
                    for j in range(STAGES):
                        pushes[j * n + i] += h * dense_weight(j, (times[row] - t) / h) * seed[i]
            row -= 1
        if stiff:
            _implicit_stages(solver, step, carried, gradient)
        else:
            _explicit_stage(solver, step, carried, gradient, 6)
            _explicit_stage(solver, step, shift(pushes, 5 * n), gradient, 5)
            _explicit_stage(solver, step, shift(pushes, 4 * n), gradient, 4)
            _explicit_stage(solver, step, shift(pushes, 3 * n), gradient, 3)
            _explicit_stage(solver, step, shift(pushes, 2 * n), gradient, 2)
            _explicit_stage(solver, step, shift(pushes, n), gradient, 1)
            combine(pushes, h, _EXPLICIT[0], 1, STAGES + 1, adjoints, n, carried)
            for i in range((STAGES - 1) * n if row < later else 0):
                pushes[i] = 0.0
        for i in range(n):
            total = adjoint[i]
            for j in range(1, stages):
                total += adjoints[j * n + i]
            adjoint[i] = total
        if step[OPENED] != MIDWAY:
            assign(carried, weights(solver), n)
            assign(zeros(solver), carried, n)
            _pull(solver, t, shift(step, STEP_HEAD), adjoints, gradient)
            _add(adjoints, adjoint, n)
            if step[OPENED] >= 0:
                _jump(solver, step, shift(step, -STEP_HEAD - STAGES * n), adjoint, gradient)
    _add(adjoint, gradient, n)
    for early in range(row + 1):
        _add(shift(seeds, early * n), gradient, n)
