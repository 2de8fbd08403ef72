"""One step of either method, and the linear algebra that the implicit one needs.

`stages` has a row for the state at each stage, of which the first is given, as is the first row of the slopes.
"""

import math
from typing import Any

from ppl.backend.kernels.native import Pointer, doubles, inlined, kernel, shift
from ppl.backend.kernels.ode import tableaus
from ppl.backend.kernels.ode.memory import assign, pull_back, slope, weights
from ppl.backend.kernels.ode.tableaus import DIAGONAL, EXPLICIT, IMPLICIT, IMPLICIT_STAGES, STAGES

# A state that has never been large is held to this share of its peak, down to this share of atol.
_OF_PEAK, _OF_ATOL = 1e-5, 1e-6
_NEWTON_STEPS, _NEWTON_TOLERANCE = 8, 0.01
_FEW = 4


@inlined
def _combined(base: Pointer, h: float, factors: Any, first: int, last: int, rows: Pointer, n: int, i: int) -> float:
    value: float = base[i]
    for j in range(first, last):
        value += h * factors[j] * rows[j * n + i]
    return value


@inlined
def combine(base: Pointer, h: float, factors: Any, first: int, last: int, rows: Pointer, n: int, out: Pointer) -> None:
    """out = base + h * factors[first:last] @ rows[first:last]"""
    if n <= _FEW:
        for i in range(_FEW):
            if i == n:
                break
            out[i] = _combined(base, h, factors, first, last, rows, n, i)
    else:
        for i in range(n):
            out[i] = _combined(base, h, factors, first, last, rows, n, i)


@inlined
def tolerance(solver: Any, i: int, old: float, new: float) -> float:
    size, atol = max(abs(old), abs(new)), doubles(solver.atol)[i]
    peak = max(doubles(solver.peaks)[i], size)
    return float(solver.rtol * size + min(atol, max(_OF_PEAK * peak, _OF_ATOL * atol)))


@inlined
def _worst(solver: Any, errors: Pointer, old: Pointer, new: Pointer) -> float:
    """The largest error for its tolerance, or infinity if anything is not finite."""
    worst = undefined = 0.0
    for i in range(solver.size):
        worst = max(worst, abs(errors[i]) / tolerance(solver, i, old[i], new[i]))
        undefined += 0.0 * (errors[i] + new[i])
    return worst if undefined == 0 else math.inf


@inlined
def _explicit_stage(solver: Any, t: float, h: float, stages: Pointer, i: int) -> None:
    n, slopes = solver.size, doubles(solver.slopes)
    combine(stages, h, EXPLICIT[i], 0, i, slopes, n, shift(stages, i * n))
    slope(solver, t + tableaus.EXPLICIT_TIMES[i] * h, shift(stages, i * n), shift(slopes, i * n))


@inlined
def explicit_step(solver: Any, t: float, h: float, stages: Pointer) -> float:
    """Returns the error, which is acceptable up to 1. The stages are written out so that their sums unroll."""
    _explicit_stage(solver, t, h, stages, 1)
    _explicit_stage(solver, t, h, stages, 2)
    _explicit_stage(solver, t, h, stages, 3)
    _explicit_stage(solver, t, h, stages, 4)
    _explicit_stage(solver, t, h, stages, 5)
    _explicit_stage(solver, t, h, stages, 6)
    n, slopes, errors = solver.size, doubles(solver.slopes), doubles(solver.change)
    combine(zeros(solver), h, tableaus.EXPLICIT_ERROR, 0, STAGES, slopes, n, errors)
    return float(_worst(solver, errors, stages, shift(stages, (STAGES - 1) * n)))


@inlined
def zeros(solver: Any) -> Pointer:
    """The row after the last slope is never written."""
    return shift(doubles(solver.slopes), STAGES * solver.size)


@kernel
def factorise(solver: Any, t: float, state: Pointer, h: float, transposed: bool) -> None:
    """The LU factors of I - h * DIAGONAL * Jacobian. Zeros are skipped, so a banded or block system is cheap."""
    n, matrix, pivots, unit = solver.size, doubles(solver.matrix), doubles(solver.pivots), weights(solver)
    down, across = (1, n) if transposed else (n, 1)
    assign(zeros(solver), unit, n)
    for i in range(n):
        unit[i] = 1.0
        row = pull_back(solver, t, state)
        unit[i] = 0.0
        for j in range(n):
            matrix[i * down + j * across] = (i == j) - h * DIAGONAL * row[j]
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if abs(matrix[i * n + k]) > abs(matrix[best * n + k]):
                best = i
        pivots[k] = best
        for j in range(n if best != k else 0):
            matrix[k * n + j], matrix[best * n + j] = matrix[best * n + j], matrix[k * n + j]
        matrix[k * n + k] = inverse = 1 / matrix[k * n + k]
        for i in range(k + 1, n):
            if matrix[i * n + k] != 0:
                matrix[i * n + k] = factor = matrix[i * n + k] * inverse
                for j in range(k + 1, n):
                    matrix[i * n + j] -= factor * matrix[k * n + j]


@kernel
def divide(solver: Any, x: Pointer) -> None:
    """Solve in place with the factors."""
    n, matrix, pivots = solver.size, doubles(solver.matrix), doubles(solver.pivots)
    for i in range(n):
        other = int(pivots[i])
        value, x[other] = x[other], x[i]
        for j in range(i):
            value -= matrix[i * n + j] * x[j]
        x[i] = value
    for i in range(n - 1, -1, -1):
        value = x[i]
        for j in range(i + 1, n):
            value -= matrix[i * n + j] * x[j]
        x[i] = value * matrix[i * n + i]


@kernel
def implicit_step(solver: Any, t: float, h: float, stages: Pointer) -> float:
    """Each stage is found by Newton's method with the Jacobian at the start. The error is infinite if that fails."""
    n, slopes, base, change = solver.size, doubles(solver.slopes), doubles(solver.base), doubles(solver.change)
    factorise(solver, t, stages, h, False)
    for i in range(1, IMPLICIT_STAGES):
        stage, before = shift(stages, i * n), math.inf
        combine(stages, h, IMPLICIT[i], 0, i, slopes, n, base)
        assign(shift(stages, (i - 1) * n), stage, n)
        for attempt in range(_NEWTON_STEPS):
            slope(solver, t + tableaus.IMPLICIT_TIMES[i] * h, stage, change)
            for k in range(n):
                change[k] = base[k] + h * DIAGONAL * change[k] - stage[k]
            divide(solver, change)
            for k in range(n):
                stage[k] += change[k]
            size = _worst(solver, change, stages, stage)
            if size < _NEWTON_TOLERANCE or (attempt and size < 1 and size * size < 0.1 * _NEWTON_TOLERANCE * before):
                break
            if not size < before or attempt == _NEWTON_STEPS - 1:
                return math.inf
            before = size
        # The right-hand side itself would magnify what Newton's method left.
        for k in range(n):
            slopes[i * n + k] = (stage[k] - base[k]) / (h * DIAGONAL)
    combine(zeros(solver), h, tableaus.IMPLICIT_ERROR, 0, IMPLICIT_STAGES, slopes, n, change)
    divide(solver, change)
    return float(_worst(solver, change, stages, shift(stages, (IMPLICIT_STAGES - 1) * n)))


@kernel
def fastest_rate(solver: Any, t: float, state: Pointer) -> float:
    """The Jacobian's spectral radius, roughly, by powers. Two of them together even out an oscillation."""
    n, vector = solver.size, weights(solver)
    for i in range(n):
        vector[i] = (0.618034 * (i + 1) ** 2) % 1 - 0.45
    growth = before = 0.0
    for _ in range(4):
        image, before, growth = pull_back(solver, t, state), growth, 0.0
        for i in range(n):
            growth = max(growth, abs(image[i]))
        if not 0 < growth < math.inf:
            return 0.0
        for i in range(n):
            vector[i] = image[i] / growth
    return math.sqrt(growth * before)


@inlined
def dense_weight(j: int, share: float) -> float:
    row = tableaus.DENSE[j]
    return float(share * (row[0] + share * (row[1] + share * (row[2] + share * row[3]))))
