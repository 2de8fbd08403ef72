"""The loops that Python calls: advance a chain, and apply generated code to many rows."""

import math
from typing import Any

from ppl.backend.kernels import hmc, metropolis, noise, nuts, state
from ppl.backend.kernels.adaptation import adapt_scale, adapt_step_size, watch
from ppl.backend.kernels.leapfrog import draw_momentum
from ppl.backend.kernels.native import Pointer, call, copy, doubles, kernel, shift, transit, words
from ppl.backend.kernels.passes import row
from ppl.backend.kernels.stream import uniform

_STATISTICS = len(state.STATISTICS)


@kernel
def _move(block: Any, rng: Pointer) -> None:
    kind, point = block.kind, row(block, state.POINT)
    if state.HMC <= kind <= state.INDEPENDENCE and uniform(rng) < block.fallback_share:
        kind = block.fallback
    block.acceptance, block.energy_error, block.depth, block.steps, block.diverged, block.saturated = 0, 0, 0, 0, 0, 0
    block.stale = max(block.stale, 2 * block.shared)
    if kind <= state.HMC:
        if block.stale:
            block.log_density = call(
                block.density, point, shift(point, block.stride), block.density_constants, block.work
            )
        block.stale = 0
    elif block.stale == 2:
        block.log_density, block.stale = metropolis.density_at(block, point), 1

    if kind == state.NUTS:
        draw_momentum(block, rng)
        nuts.transition(block, rng, int(uniform(rng) * 2.0**32))
    elif kind == state.HMC:
        hmc.transition(block, rng)
    elif kind == state.INDEPENDENCE:
        metropolis.independence(block, rng)
    else:
        transit(block.transition, block, rng)
    block.energy = block.energy if kind <= state.HMC else 0.5 * block.size - block.log_density


@kernel
def _report(block: Any, mode: int, draw: int) -> None:
    out, n = shift(doubles(block.statistics), draw * _STATISTICS), block.stride
    out[0], out[1], out[2], out[3] = block.log_density, block.energy, block.acceptance, block.step_size
    out[4], out[5] = block.depth, block.energy_error
    out[6] += block.steps
    out[7] += block.diverged
    out[8] += block.saturated
    if mode != state.SAMPLE:
        if block.watching:
            watch(block, draw, mode == state.TUNE)
        else:
            copy(row(block, state.POINT), shift(doubles(block.trace), draw * 2 * n), 2 * n)
        if block.target_accept:
            adapt_step_size(block, mode == state.EXPLORE)
        if mode == state.EXPLORE and (block.kind == state.NUTS or block.kind == state.SLICE):
            adapt_scale(block)
            copy(row(block, state.POINT), row(block, state.PREVIOUS), 2 * n)


@kernel
def _copy_exactly(source: Pointer, target: Pointer, length: int) -> None:
    for i in range(length):
        target[i] = source[i]


def advance(chains: Any, blocks: Any, program: Any, index: int, budget: int) -> None:
    """Sweep a chain until its run is done or it has used `budget` operations. Where it pauses changes nothing.

    The instructions after `sweep_end` draw what was integrated out, so they run only for a draw that is kept.
    """
    chain = chains[index]
    values, rng, walkers, last = doubles(chain.state), words(chain.rng), max(chain.walkers, 1), chain.pitch - 1
    while chain.iteration < chain.iterations and budget > 0:
        step, walker = divmod(chain.iteration, walkers)
        draw, own = walker * chain.each + step // chain.thin, shift(doubles(chain.crowd), walker * chain.pitch)
        chain.iteration += 1
        kept = chain.mode == state.SAMPLE and (step + 1) % chain.thin == 0
        budget -= chain.cost
        _copy_exactly(own, values, last)
        for k in range(len(program) if kept else chain.sweep_end):
            operation, count, a, b = program[k, 0], program[k, 2], program[k, 3], program[k, 4]
            target = shift(values, program[k, 1])
            if operation == state.RUN:
                call(a, values, target, b, chain.work)
            elif operation == state.COPY:
                _copy_exactly(shift(values, a), target, count)
            elif operation == state.MOVE:
                block = blocks[a, index]
                if chain.walkers:
                    _copy_exactly(target, row(block, state.POINT), count)
                    block.walker, block.log_density, block.stale = walker, own[last], 1 + math.isnan(own[last])
                while True:
                    _move(block, rng)
                    if not (block.diverged and block.on_trial):
                        break
                    # The point is as valid as any. The transition is made again, with smaller steps.
                    block.kind, block.on_trial, block.step_size = state.NUTS, 0, 0.6 * block.step_size
                if chain.walkers:
                    own[last] = block.log_density
                _report(block, chain.mode, draw)
                _copy_exactly(row(block, state.POINT), target, count)
                budget -= block.steps * block.cost
            else:
                noise.fill(rng, operation, target, count, shift(values, a), shift(values, b))
        _copy_exactly(values, own, last)
        if kept:
            _copy_exactly(shift(values, chain.recorded), shift(doubles(chain.trace), draw * chain.width), chain.width)


def map_rows(arguments: tuple[int, ...]) -> None:
    function, constants, work, source, width, target, out_width, results, rows = arguments
    for i in range(rows):
        own, out = shift(doubles(source), i * width), shift(doubles(target), i * out_width)
        doubles(results)[i] = call(function, own, out, constants, work)
