"""The No-U-Turn sampler with multinomial selection, written as a loop over leaves."""

import math
from typing import Any

from ppl.backend.kernels.leapfrog import DIVERGENCE, depart, leapfrog, row
from ppl.backend.kernels.native import WIDTH, Pointer, copy, kernel, load, shift, splat, store, total
from ppl.backend.kernels.state import BACK, CANDIDATE, FRONT, INNER, LEVELS, PARTIAL, POINT, TOTAL
from ppl.backend.kernels.stream import uniform

# Weights are relative to the start. Only a chain still falling towards the posterior can gain this much.
_LARGEST_LOG_WEIGHT = 600.0


@kernel
def _merge(
    a_first: Pointer,
    a_last: Pointer,
    a_sum: Pointer,
    b_first: Pointer,
    b_last: Pointer,
    b_sum: Pointer,
    out: Pointer,
    n: int,
) -> bool:
    """Add the momenta of neighbouring runs A and B. True if A + B turns, or either with the other's nearest point."""
    whole_a = whole_b = head_a = head_b = tail_a = tail_b = splat(0.0)
    for i in range(0, n, WIDTH):
        a0, a1, b0, b1 = load(a_first, i), load(a_last, i), load(b_first, i), load(b_last, i)
        head, tail = load(a_sum, i) + b0, load(b_sum, i) + a1
        whole = store(out, i, load(a_sum, i) + load(b_sum, i))
        whole_a += whole * a0
        whole_b += whole * b1
        head_a += head * a0
        head_b += head * b0
        tail_a += tail * a1
        tail_b += tail * b1
    head_turns = min(total(head_a), total(head_b)) <= 0
    tail_turns = min(total(tail_a), total(tail_b)) <= 0
    return (min(total(whole_a), total(whole_b)) <= 0) | head_turns | tail_turns


@kernel
def transition(block: Any, rng: Pointer, directions: int) -> None:
    """Move the block's point, from the momentum in FRONT. Bit k of `directions` is the way of doubling k."""
    n = block.stride
    point, candidate, back, front = (
        row(block, POINT),
        row(block, CANDIDATE),
        row(block, BACK),
        row(block, FRONT),
    )
    inner, momenta, partial = row(block, INNER), row(block, TOTAL), row(block, PARTIAL)
    start = block.energy = depart(block)
    copy(front, back, 4 * n)
    copy(shift(front, 2 * n), momenta, n)

    weight, accepted, steps, depth = 1.0, 0.0, 0, 0
    turned = diverged = False
    worst = 0.0
    while depth < block.max_depth and not turned:
        forward = (directions >> depth) & 1
        end, other = (front, back) if forward else (back, front)
        step = block.step_size if forward else -block.step_size
        last = first = run = shift(end, 2 * n)
        copy(last, inner, n)
        new_weight = candidate_density = candidate_energy = 0.0

        for leaf in range(1 << depth):
            log_density, energy = leapfrog(block, end, step, 1)
            steps += 1
            if not -math.inf < energy - start < DIVERGENCE:
                diverged, worst = True, math.inf
                break
            worst = max(worst, energy - start)
            leaf_weight = math.exp(min(start - energy, _LARGEST_LOG_WEIGHT))
            accepted += min(leaf_weight, 1.0)
            new_weight += leaf_weight
            if leaf == 0 or uniform(rng) * new_weight < leaf_weight:
                copy(end, candidate, 2 * n)
                candidate_density, candidate_energy = log_density, energy

            # Each trailing 1 of the leaf's number is a finished run of that level, waiting for this one.
            first = run = last
            level, waiting = 0, row(block, LEVELS)
            while (leaf >> level) & 1 and not turned:
                turned = _merge(waiting, shift(waiting, n), shift(waiting, 2 * n), first, last, run, partial, n)
                first, run = waiting, partial
                level, waiting = level + 1, shift(waiting, 3 * n)
            if turned:
                break
            if level < depth:
                copy(first, waiting, n)
                copy(last, shift(waiting, n), n)
                copy(run, shift(waiting, 2 * n), n)

        if turned or diverged:
            break
        depth += 1
        if uniform(rng) * weight < new_weight:
            copy(candidate, point, 2 * n)
            block.log_density, block.energy = candidate_density, candidate_energy
        weight += new_weight
        turned = _merge(shift(other, 2 * n), inner, momenta, first, last, run, momenta, n)

    block.depth, block.steps, block.acceptance = depth, steps, accepted / steps
    block.diverged, block.saturated, block.energy_error = diverged, not (turned or diverged), worst
