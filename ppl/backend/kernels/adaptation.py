"""What a block learns after each warm-up transition."""

import math
from typing import Any

from ppl.backend.kernels.leapfrog import WIDEST_ANGLE
from ppl.backend.kernels.native import doubles, integers, kernel, shift
from ppl.backend.kernels.passes import row
from ppl.backend.kernels.state import HMC, JUMPS, POINT, PREVIOUS, SLICE


@kernel
def adapt_step_size(block: Any, exploring: bool) -> None:
    """Robbins-Monro on the log step. The acceptance falls by about 0.5 for each unit, which sets the gain."""
    gain = 2.0 / (1.0 + 0.4 * block.adapted)
    longest = WIDEST_ANGLE / block.frequency if block.frequency and block.kind <= HMC else 1e3
    block.step_size = min(block.step_size * math.exp(gain * (block.acceptance - block.target_accept)), longest)
    block.adapted += not exploring


@kernel
def adapt_scale(block: Any) -> None:
    """Move each scale part of the way to sqrt(|dx / dg|), the Fisher estimate from the last two points, or to |dx|.

    Averaging logarithms forgets, within a few draws, gradients that were many orders of magnitude larger.
    """
    n, scale = block.stride, doubles(block.scale)
    point, previous = row(block, POINT), row(block, PREVIOUS)
    for i in range(block.size):
        moved = abs(point[i] - previous[i])
        if block.kind == SLICE:
            # A slice step stands still only if it is too short to change the number.
            scale[i] *= (moved / scale[i]) ** 0.35 if moved > 0 else 100.0
        elif moved > 0:
            ratio = moved / (abs(point[n + i] - previous[n + i]) * scale[i] * scale[i])
            limit = 1e4 if ratio < math.inf else 4.0
            scale[i] *= max(min(ratio, limit), 1e-8) ** 0.15


@kernel
def watch(block: Any, draw: int, tuning: bool) -> None:
    """Record some values of a block that is too long to record whole, and add up how far all of them have jumped."""
    n, count, watched = block.stride, block.watching, integers(block.watched)
    point, previous, jumps = row(block, POINT), row(block, PREVIOUS), row(block, JUMPS)
    out = shift(doubles(block.trace), draw * 2 * count)
    for i in range(count):
        out[i], out[count + i] = point[watched[i]], point[n + watched[i]]
    started = not math.isnan(previous[0])
    for i in range(2 * n * tuning):
        jump, previous[i] = point[i] - previous[i], point[i]
        jumps[i] += jump * jump if started else 0.0
