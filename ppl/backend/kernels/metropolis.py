"""Metropolis-Hastings with a random walk, with proposals that ignore the current point, or with the user's own."""

import math
from typing import Any

from ppl.backend.kernels.leapfrog import combine_rows, rotate
from ppl.backend.kernels.native import WIDTH, Pointer, call, copy, doubles, kernel, load, splat, store, total
from ppl.backend.kernels.noise import log_gamma
from ppl.backend.kernels.passes import row
from ppl.backend.kernels.state import CANDIDATE, CENTRE, INNER, POINT, SCRATCH
from ppl.backend.kernels.stream import fill_normal, uniform


@kernel
def density_at(block: Any, position: Pointer) -> float:
    """The log density without its gradient, and -inf where it is undefined."""
    block.steps += 1
    value = call(block.value, position, row(block, SCRATCH), block.value_constants, block.work)
    return value if value < math.inf else -math.inf


@kernel
def displace(block: Any, origin: Pointer, whitened: Pointer, distance: float) -> Pointer:
    """Put in CANDIDATE the point `distance` times a whitened vector away from `origin`."""
    scale, candidate = doubles(block.scale), row(block, CANDIDATE)
    if block.rank:
        rotate(block, whitened, row(block, SCRATCH))
        whitened = row(block, SCRATCH)
    for i in range(0, block.stride, WIDTH):
        store(candidate, i, load(origin, i) + splat(distance) * load(scale, i) * load(whitened, i))
    return candidate


@kernel
def accept(block: Any, log_density: float) -> None:
    copy(row(block, CANDIDATE), row(block, POINT), block.stride)
    block.log_density, block.stale = log_density, 1


@kernel
def decide(block: Any, rng: Pointer, log_density: float, log_correction: float) -> bool:
    chance = math.exp(min(log_density - block.log_density + log_correction, 0.0))
    block.acceptance += chance / block.repeats
    accepted = uniform(rng) < chance
    if accepted:
        accept(block, log_density)
    return accepted


def random_walk(block: Any, rng: Pointer) -> None:
    noise = row(block, INNER)
    for _ in range(block.repeats):
        fill_normal(rng, noise, block.size)
        decide(block, rng, density_at(block, displace(block, row(block, POINT), noise, block.step_size)), 0.0)


def proposed(block: Any, rng: Pointer) -> None:
    """A candidate outside the support has no finite Hastings factor, and is rejected unseen."""
    proposal, candidate = doubles(block.proposal), row(block, CANDIDATE)
    if abs(proposal[block.size]) < math.inf:
        for i in range(block.size):
            candidate[i] = proposal[i]
        decide(block, rng, density_at(block, candidate), proposal[block.size])


@kernel
def _log_proposal(block: Any, whitened: Pointer, stretch: float) -> float:
    squares = splat(0.0)
    for i in range(0, block.stride, WIDTH):
        squares += load(whitened, i) * load(whitened, i)
    return -0.5 * (block.freedom + block.size) * math.log(1 + stretch * stretch * total(squares) / block.freedom)


@kernel
def independence(block: Any, rng: Pointer) -> None:
    """Propose from a Student-t about CENTRE, shaped by a dense metric."""
    point, centre, noise, scratch = row(block, POINT), row(block, CENTRE), row(block, INNER), row(block, SCRATCH)
    for i in range(block.stride):
        scratch[i] = (point[i] - centre[i]) / doubles(block.scale)[i] if i < block.size else 0.0
    combine_rows(doubles(block.inverse), block.stride, block.stride, scratch, noise)
    current = _log_proposal(block, noise, 1.0)
    for _ in range(block.repeats):
        fill_normal(rng, noise, block.size)
        stretch = math.sqrt(0.5 * block.freedom) * math.exp(-0.5 * log_gamma(rng, 0.5 * block.freedom))
        offered = _log_proposal(block, noise, stretch)
        if decide(block, rng, density_at(block, displace(block, centre, noise, stretch)), current - offered):
            current = offered
