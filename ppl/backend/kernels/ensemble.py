"""Move one walker by proposals that are built from the others, and so follow any linear change of variables."""

import math
from typing import Any

from ppl.backend.kernels.metropolis import decide, density_at
from ppl.backend.kernels.native import Pointer, doubles, shift
from ppl.backend.kernels.passes import row
from ppl.backend.kernels.state import CANDIDATE, POINT
from ppl.backend.kernels.stream import uniform

# The share of differential moves that take a whole difference, which carries a walker from one mode to another.
_LEAPS = 0.1


def transition(block: Any, rng: Pointer) -> None:
    point, candidate, others = row(block, POINT), row(block, CANDIDATE), block.walkers - 1
    for _ in range(block.repeats):
        j = int(uniform(rng) * others)
        first = shift(doubles(block.crowd), (j + (j >= block.walker)) * block.pitch)
        if uniform(rng) < block.stretch_share:
            # Goodman and Weare (2010), with a = 2.
            z = 0.5 * (uniform(rng) + 1) ** 2
            second, gain, correction = point, 1 - z, (block.size - 1) * math.log(z)
        else:
            # Differential evolution (ter Braak 2006). The best gain on a Gaussian is 1.68 / sqrt(size).
            k = int(uniform(rng) * (others - 1))
            k += k >= j
            second, correction = shift(doubles(block.crowd), (k + (k >= block.walker)) * block.pitch), 0.0
            gain = 1.0 if uniform(rng) < _LEAPS else 2.6 * uniform(rng) / math.sqrt(block.size)
        for i in range(block.size):
            candidate[i] = point[i] + gain * (first[i] - second[i])
        decide(block, rng, density_at(block, candidate), correction)
