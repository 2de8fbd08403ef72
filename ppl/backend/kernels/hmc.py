"""Hamiltonian Monte Carlo over about a quarter of a period, which decorrelates a whitened Gaussian."""

import math
from typing import Any

from ppl.backend.kernels.leapfrog import DIVERGENCE, depart, leapfrog, row
from ppl.backend.kernels.native import copy, kernel
from ppl.backend.kernels.state import FRONT, POINT


@kernel
def transition(block: Any, rng: Any) -> None:
    """Move the block's point, from the momentum in FRONT. The time is random so that no period resonates."""
    time = (0.4 + 0.25 * rng.random()) * math.pi
    steps = min(math.ceil(time / block.step_size), 1 << block.max_depth)
    front, start = row(block, FRONT), depart(block)
    log_density, error = 0.0, 0.0
    block.steps, block.energy, block.energy_error = 0, start, 0.0
    while block.steps < steps and not block.diverged:
        log_density, energy = leapfrog(block, front, min(time / steps, block.step_size))
        error = energy - start
        block.steps += 1
        block.diverged = not -math.inf < error < DIVERGENCE
        block.energy_error = math.inf if block.diverged else max(block.energy_error, error)
    block.acceptance = 0.0 if block.diverged else math.exp(min(-error, 0.0))
    if rng.random() < block.acceptance:
        copy(front, row(block, POINT), 2 * block.stride)
        block.log_density, block.energy = log_density, start + error
