"""Hamiltonian Monte Carlo for a random time. A quarter of a period decorrelates a whitened Gaussian."""

import math
from typing import Any

from ppl.backend.kernels.leapfrog import DIVERGENCE, depart, draw_momentum, leapfrog, row
from ppl.backend.kernels.native import Pointer, copy, kernel
from ppl.backend.kernels.state import FRONT, POINT
from ppl.backend.kernels.stream import uniform

SHORT, LONG = 0.3, 1.4


@kernel
def _trajectory(block: Any, rng: Pointer, jitter: float) -> None:
    """The time is random, over a range of `jitter` half periods, so that no period resonates."""
    time = (0.4 + jitter * uniform(rng)) * math.pi
    steps = min(math.ceil(time / block.step_size), 1 << block.max_depth)
    front, start = row(block, FRONT), depart(block)
    log_density, energy = leapfrog(block, front, min(time / steps, block.step_size), steps)
    error, block.energy = energy - start, start
    block.steps += steps
    if not -math.inf < error < DIVERGENCE:
        block.diverged, block.energy_error = True, math.inf
        return
    block.energy_error = max(block.energy_error, error)
    chance = math.exp(min(-error, 0.0))
    block.acceptance += chance / block.repeats
    if uniform(rng) < chance:
        copy(front, row(block, POINT), 2 * block.stride)
        block.log_density, block.energy = log_density, start + error


@kernel
def transition(block: Any, rng: Pointer) -> None:
    for k in range(block.repeats):
        draw_momentum(block, rng)
        _trajectory(block, rng, SHORT if k else block.jitter)
