"""The leapfrog integrator. The metric is a change of variables, dx = scale * R dz with R symmetric.

Positions and gradients stay in the model's coordinates; momenta and forces are in z, where the mass is 1.
"""

from typing import Any

from ppl.backend.kernels.native import WIDTH, Pointer, call, doubles, inlined, kernel, load, shift, splat, store, total
from ppl.backend.kernels.passes import copy_rows, kick, row, stride
from ppl.backend.kernels.state import DENSE, FRONT, POINT, SCRATCH
from ppl.backend.kernels.stream import fill_normal

# The energy error past which a trajectory has diverged.
DIVERGENCE = 1000.0
WIDEST_ANGLE = 1.6


@kernel
def combine_rows(matrix: Pointer, rows: int, columns: int, weights: Pointer, target: Pointer) -> None:
    """target = weights @ matrix"""
    for j in range(0, columns, WIDTH):
        a = b = c = d = splat(0.0)
        for i in range(0, rows, 4):
            rows_at = shift(matrix, i * columns + j)
            a += load(rows_at, 0) * splat(weights[i])
            b += load(rows_at, columns) * splat(weights[i + 1])
            c += load(rows_at, 2 * columns) * splat(weights[i + 2])
            d += load(rows_at, 3 * columns) * splat(weights[i + 3])
        store(target, j, (a + b) + (c + d))


@kernel
def rotate(block: Any, source: Pointer, target: Pointer) -> None:
    """target = R source, where R is `basis` if dense, else I + basis' diag(weights) basis."""
    n, basis, weights = block.stride, doubles(block.basis), doubles(block.weights)
    if block.rank == DENSE:
        combine_rows(basis, n, n, source, target)
        return
    so_far = source
    # Four rows are used twice while they are still in the nearest cache.
    for k in range(0, block.rank, 4):
        rows_at = shift(basis, k * n)
        a = b = c = d = splat(0.0)
        for i in range(0, n, WIDTH):
            part = load(source, i)
            a += load(rows_at, i) * part
            b += load(rows_at, n + i) * part
            c += load(rows_at, 2 * n + i) * part
            d += load(rows_at, 3 * n + i) * part
        a, b = splat(total(a) * weights[k]), splat(total(b) * weights[k + 1])
        c, d = splat(total(c) * weights[k + 2]), splat(total(d) * weights[k + 3])
        for i in range(0, n, WIDTH):
            half = load(so_far, i) + a * load(rows_at, i) + b * load(rows_at, n + i)
            store(target, i, half + c * load(rows_at, 2 * n + i) + d * load(rows_at, 3 * n + i))
        so_far = target


@kernel
def _set_force(block: Any, end: Pointer) -> None:
    n, scale, scaled = block.stride, doubles(block.scale), row(block, SCRATCH)
    for i in range(0, n, WIDTH):
        store(scaled, i, load(scale, i) * load(end, n + i))
    rotate(block, scaled, shift(end, 3 * n))


@kernel
def draw_momentum(block: Any, rng: Pointer) -> None:
    momentum = row(block, FRONT + 2)
    store(momentum, block.stride - WIDTH, splat(0.0))  # a divergence can leave NaN in the padding
    fill_normal(rng, momentum, block.size)


@kernel
def depart(block: Any) -> float:
    """Put the block's point at the FRONT end, beside the momentum that is there, and return the energy."""
    front = row(block, FRONT)
    copy_rows(block, row(block, POINT), front, 2)
    return _arrive(block, front, 0.0) - block.log_density


@inlined
def _rotated_kick(end: Pointer, n: int, time: float) -> float:
    momentum, force = shift(end, 2 * n), shift(end, 3 * n)
    squares = splat(0.0)
    for i in range(0, n, WIDTH):
        p = store(momentum, i, load(momentum, i) + splat(time) * load(force, i))
        squares += p * p
    return 0.5 * total(squares)


@kernel
def _arrive(block: Any, end: Pointer, time: float) -> float:
    """Let a new gradient act on the momentum, and return the kinetic energy."""
    if not block.rank:
        return kick(block, end, time)
    _set_force(block, end)
    return _rotated_kick(end, block.stride, time)


@inlined
def _rotated_drift(block: Any, end: Pointer, time: float) -> None:
    n, scale, velocity = block.stride, doubles(block.scale), row(block, SCRATCH)
    rotate(block, shift(end, 2 * n), velocity)
    for i in range(0, n, WIDTH):
        store(end, i, load(end, i) + splat(time) * load(scale, i) * load(velocity, i))


@inlined
def _times(step: float, frequency: float) -> tuple[float, float]:
    """How long each of a step's two kicks lasts, and its drift.

    Any such pair keeps the step reversible. With tan(a / 2) and sin(a) it turns an oscillator of this frequency by
    exactly the angle a, so the energy errs only as far as the posterior differs from that.
    """
    if not frequency:
        return 0.5 * step, step
    half = max(min(0.5 * step * frequency, 0.5 * WIDEST_ANGLE), -0.5 * WIDEST_ANGLE)
    tangent = half * (15 - half * half) / (15 - 6 * half * half)  # a Padé form, which need not be exact
    return tangent / frequency, 2 * tangent / (frequency * (1 + tangent * tangent))


@kernel
def leapfrog(block: Any, end: Pointer, step: float, steps: int) -> tuple[float, float]:
    """Move an end by some steps. Returns its log density and its energy, which only the last step computes."""
    n, k = block.stride, 0
    push, move = _times(step, block.frequency)
    while True:
        if block.rank:
            _rotated_kick(end, n, 2 * push if k else push)
            _rotated_drift(block, end, move)
        else:
            stride(block, end, 2 * push if k else push, move)
        k += 1
        if k >= steps or block.abandoned:
            break
        call(block.force, end, shift(end, n), block.force_constants, block.work)
        if block.rank:
            _set_force(block, end)
    log_density = call(block.density, end, shift(end, n), block.density_constants, block.work)
    return log_density, _arrive(block, end, push) - log_density
