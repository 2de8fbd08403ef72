"""Hamiltonian Monte Carlo for a random time. A quarter of a period decorrelates a whitened Gaussian."""

import math
from typing import Any

from ppl.backend.kernels.leapfrog import DIVERGENCE, depart, draw_momentum, leapfrog
from ppl.backend.kernels.native import Pointer, kernel
from ppl.backend.kernels.passes import copy_rows, row
from ppl.backend.kernels.state import FRONT, POINT
from ppl.backend.kernels.stream import uniform

SHORT, LONG = 0.3, 1.4


@kernel
def length(block: Any, rng: Pointer, jitter: float) -> tuple[float, int]:
    """The size and number of a trajectory's steps. Its time is random, so that no period resonates.

    It ranges over `jitter` half periods. If the number of steps is set, their size falls by up to that share.
    """
    if block.leaps:
        return block.step_size * (1 - block.jitter * uniform(rng)), block.leaps
    time = (0.4 + jitter * uniform(rng)) * math.pi * block.time
    steps = math.ceil(min(time / block.step_size, 1 << block.max_depth))
    return min(time / steps, block.step_size), steps


@kernel
def _trajectory(block: Any, rng: Pointer, jitter: float) -> None:
    step, steps = length(block, rng, jitter)
    front, start = row(block, FRONT), depart(block)
    log_density, energy = leapfrog(block, front, step, steps)
    error, block.energy = energy - start, start
    block.steps += steps
    if not -math.inf < error < DIVERGENCE:
        block.diverged, block.energy_error = True, math.inf
        return
    block.energy_error = max(block.energy_error, error)
    chance = math.exp(min(-error, 0.0))
    block.acceptance += chance / block.repeats
    if uniform(rng) < chance:
        copy_rows(block, front, row(block, POINT), 2)
        block.log_density, block.energy = log_density, start + error


@kernel
def transition(block: Any, rng: Pointer) -> None:
    for k in range(block.repeats):
        draw_momentum(block, rng)
        _trajectory(block, rng, SHORT if k else block.jitter)
