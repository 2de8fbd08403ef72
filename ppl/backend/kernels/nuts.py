"""The No-U-Turn sampler with multinomial selection, written as a loop over leaves."""

import math
from typing import Any

from ppl.backend.kernels.leapfrog import DIVERGENCE, depart, leapfrog
from ppl.backend.kernels.native import Pointer, kernel, shift
from ppl.backend.kernels.passes import copy_rows, merge, row
from ppl.backend.kernels.state import BACK, CANDIDATE, FRONT, INNER, LEVELS, POINT, TOTAL
from ppl.backend.kernels.stream import uniform

# Weights are relative to the start. Only a chain still falling towards the posterior can gain this much.
_LARGEST_LOG_WEIGHT = 600.0


@kernel
def _turns(block: Any, runs: tuple[Pointer, ...]) -> bool:
    """Join two runs, as `merge` does. True if the whole turns, or either with the other's nearest point."""
    whole_a, whole_b, head_a, head_b, tail_a, tail_b = merge(block, runs)
    head_turns, tail_turns = min(head_a, head_b) <= 0, min(tail_a, tail_b) <= 0
    return (min(whole_a, whole_b) <= 0) | head_turns | tail_turns


@kernel
def transition(block: Any, rng: Pointer, directions: int) -> None:
    """Move the block's point, from the momentum in FRONT. Bit k of `directions` is the way of doubling k."""
    n = block.stride
    point, candidate, back, front = row(block, POINT), row(block, CANDIDATE), row(block, BACK), row(block, FRONT)
    inner, momenta = row(block, INNER), row(block, TOTAL)
    firsts, lasts, sums = row(block, LEVELS), row(block, LEVELS + 1), row(block, LEVELS + 2)
    start = block.energy = depart(block)
    copy_rows(block, front, back, 4 if block.rank else 3)
    copy_rows(block, shift(front, 2 * n), momenta, 1)

    weight, accepted, steps, depth = 1.0, 0.0, 0, 0
    turned = diverged = False
    worst = 0.0
    while depth < block.max_depth and not turned:
        forward = (directions >> depth) & 1
        end, other = (front, back) if forward else (back, front)
        step = block.step_size if forward else -block.step_size
        last = first = run = shift(end, 2 * n)
        copy_rows(block, last, inner, 1)
        new_weight = candidate_density = candidate_energy = 0.0
        waiting = 0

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
                copy_rows(block, end, candidate, 2)
                candidate_density, candidate_energy = log_density, energy

            # Each 1 in the leaf's number is a finished run that waits, with its first momentum on a stack. Those of
            # the trailing 1s now join this leaf. The result waits at its level, or is the whole subtree.
            first, run, joined = last, last, 0
            while (leaf >> joined) & 1:
                joined += 1
            for level in range(joined):
                waiting -= 1
                earlier, out = shift(firsts, 3 * n * waiting), shift(sums, 3 * n * (joined - 1))
                its_last = shift(lasts, 3 * n * (level - 1)) if level else earlier
                its_sum = shift(sums, 3 * n * (level - 1)) if level else earlier
                turned = _turns(block, (earlier, its_last, its_sum, first, last, run, out))
                first, run = earlier, out
                if turned:
                    break
            if turned:
                break
            if joined < depth:
                copy_rows(
                    block, last, shift(lasts, 3 * n * (joined - 1)) if joined else shift(firsts, 3 * n * waiting), 1
                )
            waiting += 1

        if turned or diverged:
            break
        depth += 1
        if uniform(rng) * weight < new_weight:
            copy_rows(block, candidate, point, 2)
            block.log_density, block.energy = candidate_density, candidate_energy
        weight += new_weight
        turned = _turns(block, (shift(other, 2 * n), inner, momenta, first, last, run, momenta))

    block.depth, block.steps, block.acceptance = depth, steps, accepted / steps
    block.diverged, block.saturated, block.energy_error = diverged, not (turned or diverged), worst
