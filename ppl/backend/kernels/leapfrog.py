"""The leapfrog integrator. The metric is a change of variables, dx = scale * R dz with R symmetric.

Positions and gradients stay in the model's coordinates; momenta and forces are in z, where the mass is 1.
"""

from typing import Any

from ppl.backend.kernels.native import WIDTH, Pointer, call, copy, doubles, kernel, load, shift, splat, store, total
from ppl.backend.kernels.state import DENSE, FRONT, POINT, SCRATCH
from ppl.backend.kernels.stream import fill_normal

# The energy error past which a trajectory has diverged.
DIVERGENCE = 1000.0


@kernel
def row(block: Any, index: int) -> Pointer:
    return shift(doubles(block.vectors), index * block.stride)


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
def set_force(block: Any, end: Pointer) -> None:
    n, scale = block.stride, doubles(block.scale)
    gradient, force = shift(end, n), shift(end, 3 * n)
    scaled = row(block, SCRATCH) if block.rank else force
    for i in range(0, n, WIDTH):
        store(scaled, i, load(scale, i) * load(gradient, i))
    if block.rank:
        rotate(block, scaled, force)


@kernel
def draw_momentum(block: Any, rng: Pointer) -> None:
    momentum = row(block, FRONT + 2)
    store(momentum, block.stride - WIDTH, splat(0.0))  # a divergence can leave NaN in the padding
    fill_normal(rng, momentum, block.size)


@kernel
def depart(block: Any) -> float:
    """Put the block's point at the FRONT end, beside the momentum that is there, and return the energy."""
    front = row(block, FRONT)
    copy(row(block, POINT), front, 2 * block.stride)
    set_force(block, front)
    return kick(front, block.stride, 0.0) - block.log_density


@kernel
def kick(end: Pointer, n: int, time: float) -> float:
    """Let the force act on the momentum, and return the kinetic energy."""
    momentum, force = shift(end, 2 * n), shift(end, 3 * n)
    squares = splat(0.0)
    for i in range(0, n, WIDTH):
        p = store(momentum, i, load(momentum, i) + splat(time) * load(force, i))
        squares += p * p
    return 0.5 * total(squares)


@kernel
def _drift(block: Any, end: Pointer, time: float) -> None:
    n, scale = block.stride, doubles(block.scale)
    velocity = shift(end, 2 * n)
    if block.rank:
        rotate(block, velocity, row(block, SCRATCH))
        velocity = row(block, SCRATCH)
    for i in range(0, n, WIDTH):
        store(end, i, load(end, i) + splat(time) * load(scale, i) * load(velocity, i))


@kernel
def leapfrog(block: Any, end: Pointer, step: float, steps: int) -> tuple[float, float]:
    """Move an end by some steps. Returns its log density and its energy, which only the last step computes."""
    n, log_density = block.stride, 0.0
    for k in range(steps):
        kick(end, n, step if k else 0.5 * step)
        _drift(block, end, step)
        if k < steps - 1:
            call(block.force, end, shift(end, n), block.force_constants, block.work)
        else:
            log_density = call(block.density, end, shift(end, n), block.density_constants, block.work)
        set_force(block, end)
    return log_density, kick(end, n, 0.5 * step) - log_density
