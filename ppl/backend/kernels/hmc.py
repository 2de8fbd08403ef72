"""Hamiltonian Monte Carlo over about a quarter of a period, which decorrelates a whitened Gaussian."""

import math
from typing import Any

from ppl.backend.kernels.leapfrog import DIVERGENCE, depart, draw_momentum, leapfrog, row
from ppl.backend.kernels.native import copy, kernel
from ppl.backend.kernels.state import FRONT, POINT


@kernel
def _trajectory(block: Any, rng: Any) -> None:
    """The time is random so that no period resonates."""
    time = (0.4 + 0.25 * rng.random()) * math.pi
    steps = min(math.ceil(time / block.step_size), 1 << block.max_depth)
    front, start = row(block, FRONT), depart(block)
    log_density, error, block.energy = 0.0, 0.0, start
    for _ in range(steps):
        log_density, energy = leapfrog(block, front, min(time / steps, block.step_size))
        error = energy - start
        block.steps += 1
        if not -math.inf < error < DIVERGENCE:
            block.diverged, block.energy_error = True, math.inf
            return
        block.energy_error = max(block.energy_error, error)
    chance = math.exp(min(-error, 0.0))
    block.acceptance += chance / block.repeats
    if rng.random() < chance:
        copy(front, row(block, POINT), 2 * block.stride)
        block.log_density, block.energy = log_density, start + error


@kernel
def transition(block: Any, rng: Any) -> None:
    for _ in range(block.repeats):
        draw_momentum(block, rng)
        _trajectory(block, rng)
