"""Update whole numbers one element at a time, between the bounds in LOWER and UPPER."""

import math
from typing import Any

from ppl.backend.kernels.metropolis import density_at
from ppl.backend.kernels.native import Pointer, doubles
from ppl.backend.kernels.passes import row
from ppl.backend.kernels.state import LOWER, POINT, UPPER
from ppl.backend.kernels.stream import normal, uniform


def enumerate_each(block: Any, rng: Pointer) -> None:
    """Gibbs: the value whose log density plus Gumbel noise is the largest is a draw from the conditional."""
    point = row(block, POINT)
    block.acceptance = 1.0
    for i in range(block.size):
        old = chosen = point[i]
        old_density, best = block.log_density, -math.inf
        for value in range(int(row(block, LOWER)[i]), int(row(block, UPPER)[i]) + 1):
            point[i] = value
            log_density = old_density if value == old else density_at(block, point)
            score = log_density - math.log(-math.log(uniform(rng)))
            if score > best:
                best, chosen, block.log_density = score, point[i], log_density
        point[i] = chosen


def walk(block: Any, rng: Pointer) -> None:
    """Metropolis, with symmetric whole steps of at least 1."""
    point, count = row(block, POINT), block.repeats * block.size
    for attempt in range(count):
        i = attempt % block.size
        old, step = point[i], normal(rng) * block.step_size * doubles(block.scale)[i]
        point[i] += math.copysign(1 + abs(step) // 1, step)
        inside = row(block, LOWER)[i] <= point[i] <= row(block, UPPER)[i]
        log_density = density_at(block, point) if inside else -math.inf
        chance = math.exp(min(log_density - block.log_density, 0.0))
        block.acceptance += chance / count
        if uniform(rng) < chance:
            block.log_density = log_density
        else:
            point[i] = old
