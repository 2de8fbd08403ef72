"""The leapfrog integrator. The metric is a change of variables, dx = scale * R dz with R symmetric.

Positions and gradients stay in the model's coordinates; momenta and forces are in z, where the mass is 1.
"""

from typing import Any

from ppl.backend.kernels.native import WIDTH, Pointer, call, doubles, kernel, load, shift, splat, store, total
from ppl.backend.kernels.state import DENSE, PROJECTED, SCRATCH


@kernel
def row(chain: Any, index: int) -> Pointer:
    return shift(doubles(chain.vectors), index * chain.stride)


@kernel
def _combine_rows(matrix: Pointer, rows: int, columns: int, weights: Pointer, target: Pointer) -> None:
    """target = weights @ matrix"""
    for j in range(0, columns, WIDTH):
        a = b = c = d = splat(0.0)
        for i in range(0, rows, 4):
            block = shift(matrix, i * columns + j)
            a += load(block, 0) * splat(weights[i])
            b += load(block, columns) * splat(weights[i + 1])
            c += load(block, 2 * columns) * splat(weights[i + 2])
            d += load(block, 3 * columns) * splat(weights[i + 3])
        store(target, j, (a + b) + (c + d))


@kernel
def _rotate(chain: Any, source: Pointer, target: Pointer) -> None:
    """target = R source, where R is `basis` if dense, else I + weighted_basis' basis."""
    n, basis = chain.stride, doubles(chain.basis)
    if chain.rank == DENSE:
        _combine_rows(basis, n, n, source, target)
        return
    projected = row(chain, PROJECTED)
    for k in range(0, chain.rank, 4):
        block = shift(basis, k * n)
        a = b = c = d = splat(0.0)
        for i in range(0, n, WIDTH):
            part = load(source, i)
            a += load(block, i) * part
            b += load(block, n + i) * part
            c += load(block, 2 * n + i) * part
            d += load(block, 3 * n + i) * part
        projected[k], projected[k + 1], projected[k + 2], projected[k + 3] = (
            total(a),
            total(b),
            total(c),
            total(d),
        )
    _combine_rows(doubles(chain.weighted_basis), chain.rank, n, projected, target)
    for i in range(0, n, WIDTH):
        store(target, i, load(target, i) + load(source, i))


@kernel
def set_force(chain: Any, end: Pointer) -> None:
    n, scale = chain.stride, doubles(chain.scale)
    gradient, force = shift(end, n), shift(end, 3 * n)
    scaled = row(chain, SCRATCH) if chain.rank else force
    for i in range(0, n, WIDTH):
        store(scaled, i, load(scale, i) * load(gradient, i))
    if chain.rank:
        _rotate(chain, scaled, force)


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
def leapfrog(chain: Any, end: Pointer, step: float) -> tuple[float, float]:
    """Move an end by one step. Returns its log density and its energy."""
    n, scale = chain.stride, doubles(chain.scale)
    kick(end, n, 0.5 * step)
    velocity = shift(end, 2 * n)
    if chain.rank:
        _rotate(chain, velocity, row(chain, SCRATCH))
        velocity = row(chain, SCRATCH)
    for i in range(0, n, WIDTH):
        store(end, i, load(end, i) + splat(step) * load(scale, i) * load(velocity, i))
    log_density = call(chain.density, end, shift(end, n), chain.density_constants, chain.work)
    set_force(chain, end)
    return log_density, kick(end, n, 0.5 * step) - log_density
