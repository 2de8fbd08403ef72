"""The loops that Python calls: advance a chain, and apply generated code to many rows."""

import math
from typing import Any

from ppl.backend.kernels.leapfrog import row
from ppl.backend.kernels.native import Pointer, call, copy, doubles, kernel, shift
from ppl.backend.kernels.nuts import transition
from ppl.backend.kernels.state import EXPLORE, FRONT, POINT, PREVIOUS, SAMPLE, SCRATCH, STATISTICS

_STATISTICS = len(STATISTICS)


@kernel
def _adapt_step_size(chain: Any) -> None:
    """Robbins-Monro on the log step. The acceptance falls by about 0.5 for each unit, which sets the gain."""
    gain = 2.0 / (1.0 + 0.4 * chain.adapted)
    chain.step_size = min(chain.step_size * math.exp(gain * (chain.acceptance - chain.target_accept)), 1e3)
    chain.adapted += chain.mode != EXPLORE


@kernel
def _adapt_scale(chain: Any) -> None:
    """Move each scale part of the way to sqrt(|dx / dg|), the Fisher estimate from the last two points.

    Averaging logarithms forgets, within a few draws, gradients that were many orders of magnitude larger.
    """
    n, scale = chain.stride, doubles(chain.scale)
    point, previous = row(chain, POINT), row(chain, PREVIOUS)
    for i in range(chain.size):
        moved = abs(point[i] - previous[i])
        if moved > 0:
            ratio = moved / (abs(point[n + i] - previous[n + i]) * scale[i] * scale[i])
            limit = 1e4 if ratio < math.inf else 4.0
            scale[i] *= max(min(ratio, limit), 1e-8) ** 0.15


@kernel
def _write_statistics(chain: Any, out: Pointer) -> None:
    out[0], out[1], out[2], out[3] = chain.log_density, chain.energy, chain.acceptance, chain.step_size
    out[4], out[5] = chain.depth, chain.energy_error
    # These gather over the transitions that thinning drops, so that it hides no trouble.
    out[6] += chain.steps
    out[7] += chain.diverged
    out[8] += chain.saturated


@kernel
def _copy_exactly(source: Pointer, target: Pointer, length: int) -> None:
    for i in range(length):
        target[i] = source[i]


@kernel
def advance(chains: Any, index: int, rng: Any, budget: int) -> None:
    """Run a chain until its run is done or it has used `budget` gradients. Where it pauses changes nothing."""
    chain = chains[index]
    n, point, momentum = chain.stride, row(chain, POINT), row(chain, FRONT + 2)
    while chain.iteration < chain.iterations and budget > 0:
        if chain.mode == EXPLORE:
            copy(point, row(chain, PREVIOUS), 2 * n)
        for i in range(n):
            momentum[i] = rng.standard_normal() if i < chain.size else 0.0
        transition(chain, rng, int(rng.random() * 2.0**32))
        budget -= chain.steps

        draw = chain.iteration // chain.thin
        chain.iteration += 1
        _write_statistics(chain, shift(doubles(chain.statistics), draw * _STATISTICS))
        if chain.mode != SAMPLE:
            copy(point, shift(doubles(chain.trace), draw * 2 * n), 2 * n)
            _adapt_step_size(chain)
            if chain.mode == EXPLORE:
                _adapt_scale(chain)
        elif chain.iteration % chain.thin == 0:
            call(chain.recorder, point, row(chain, SCRATCH), chain.recorder_constants, chain.work)
            _copy_exactly(row(chain, SCRATCH), shift(doubles(chain.trace), draw * chain.size), chain.size)


@kernel
def map_rows(
    function: int, constants: int, work: int, source: int, width: int, target: int, out_width: int, rows: int
) -> None:
    for i in range(rows):
        call(
            function,
            shift(doubles(source), i * width),
            shift(doubles(target), i * out_width),
            constants,
            work,
        )
