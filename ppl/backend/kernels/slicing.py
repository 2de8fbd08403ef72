"""Slice sampling along each whitened axis, with stepping out and shrinkage (Neal 2003)."""

import math
from typing import Any

from ppl.backend.kernels.metropolis import accept, density_at, displace
from ppl.backend.kernels.native import Pointer, kernel
from ppl.backend.kernels.passes import row
from ppl.backend.kernels.state import INNER, POINT
from ppl.backend.kernels.stream import uniform

_WIDTH, _MOST_WIDTHS, _MOST_SHRINKS = 4.0, 32, 200


@kernel
def _along(block: Any, distance: float) -> float:
    return density_at(block, displace(block, row(block, POINT), row(block, INNER), distance))


def transition(block: Any, rng: Pointer) -> None:
    block.acceptance, block.depth = 1.0, 1
    for axis in range(block.size):
        for i in range(block.stride):
            row(block, INNER)[i] = i == axis
        level = block.log_density + math.log(1 - uniform(rng))
        left = -_WIDTH * uniform(rng)
        right, to_left = left + _WIDTH, int(_MOST_WIDTHS * uniform(rng))
        to_right = _MOST_WIDTHS - 1 - to_left
        while to_left > 0 and _along(block, left) > level:
            left, to_left = left - _WIDTH, to_left - 1
        while to_right > 0 and _along(block, right) > level:
            right, to_right = right + _WIDTH, to_right - 1
        for _ in range(_MOST_SHRINKS):
            distance = left + (right - left) * uniform(rng)
            log_density = _along(block, distance)
            if log_density >= level:
                accept(block, log_density)
                break
            left, right = (distance, right) if distance < 0 else (left, distance)
