"""Look-ahead HMC: where HMC would reject, go on along the trajectory (Sohl-Dickstein, Mudigonda and DeWeese 2014).

The momentum lives on between transitions, in CENTRE. `depth` reports which end was taken, or 0 for a flip.
"""

import math
from typing import Any

from ppl.backend.kernels.hmc import length
from ppl.backend.kernels.leapfrog import DIVERGENCE, depart, draw_momentum, leapfrog
from ppl.backend.kernels.native import Pointer, copy, shift
from ppl.backend.kernels.passes import row
from ppl.backend.kernels.state import CENTRE, FRONT, LEVELS, POINT
from ppl.backend.kernels.stream import uniform


def transition(block: Any, rng: Pointer) -> None:
    front, momentum, kept, width = row(block, FRONT), row(block, FRONT + 2), row(block, CENTRE), block.looks + 1
    draw_momentum(block, rng)
    for i in range(block.size):
        momentum[i] = math.sqrt(1 - block.refresh) * kept[i] + math.sqrt(block.refresh) * momentum[i]
        kept[i] = -momentum[i]
    # reached[i, j] is the chance that a transition from end i stops at or before end j.
    energies, reached = row(block, LEVELS), shift(row(block, LEVELS), width)
    energies[0] = block.energy = depart(block)
    reached[0] = 0.0
    (step, steps), chosen = length(block, rng, block.jitter), uniform(rng)
    for j in range(1, width):
        log_density, energies[j] = leapfrog(block, front, step, steps)
        block.steps += steps
        if not -math.inf < energies[j] - energies[0] < DIVERGENCE:
            block.diverged, block.energy_error = True, math.inf
            return
        block.energy_error = max(block.energy_error, energies[j] - energies[0])
        reached[j * width + j] = 0.0
        for i in range(j - 1, -1, -1):
            forth, back = reached[i * width + j - 1], reached[j * width + i + 1]
            odds = math.exp(max(min(energies[i] - energies[j], 600.0), -600.0))
            reached[i * width + j] = forth + min(1 - forth, (1 - back) * odds)
            reached[j * width + i] = back + min(1 - back, (1 - forth) / odds)
        block.acceptance = reached[1]
        if chosen < reached[j]:
            copy(front, row(block, POINT), 2 * block.stride)
            copy(momentum, kept, block.stride)
            block.log_density, block.energy, block.depth = log_density, energies[j], j
            return
