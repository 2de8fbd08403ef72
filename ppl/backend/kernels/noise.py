"""The base noises that exact draws are written over."""

import math

from ppl.backend.kernels.native import Pointer, kernel
from ppl.backend.kernels.state import BINOMIAL, LOG_GAMMA, NORMAL, POISSON, UNIFORM
from ppl.backend.kernels.stream import fill_normal, normal, uniform


@kernel
def log_gamma(rng: Pointer, shape: float) -> float:
    """The logarithm of a Gamma(shape, 1) draw, by Marsaglia and Tsang (2000). The draw itself may round to 0."""
    if not 0 < shape < math.inf:
        return math.nan
    boost = math.log(1 - uniform(rng)) / shape if shape < 1 else 0.0
    d = shape + (shape < 1) - 1 / 3
    while True:
        z, u = normal(rng), uniform(rng)
        step = z / math.sqrt(9 * d)
        if step > -1:
            log_cube = 3 * math.log1p(step)
            if u < 1 - 0.0331 * z**4 or math.log(u) < 0.5 * z * z + d * (log_cube - math.expm1(log_cube)):
                return math.log(d) + log_cube + boost


@kernel
def _binomial(rng: Pointer, n: float, p: float) -> float:
    """Halve the trials at their median order statistic, which is a beta draw, until few are left (Devroye 1986)."""
    if not (0 <= n < math.inf and 0 <= p <= 1):
        return math.nan
    successes = 0.0
    while n > 16:
        rank = n // 2 + 1
        median = 1 / (1 + math.exp(log_gamma(rng, n + 1 - rank) - log_gamma(rng, rank)))
        if median <= p:
            successes, n, p = successes + rank, n - rank, (p - median) / (1 - median)
        else:
            n, p = rank - 1, p / median
    for _ in range(int(n)):
        successes += uniform(rng) < p
    return successes


@kernel
def _poisson(rng: Pointer, mean: float) -> float:
    """Count the arrivals of a unit process before time `mean`, skipping ahead by gamma draws (Devroye 1986)."""
    if not 0 <= mean < math.inf:
        return math.nan
    count = 0.0
    while mean > 16:
        skipped = 0.875 * mean // 1
        time = math.exp(log_gamma(rng, skipped))
        if time > mean:
            return count + _binomial(rng, skipped - 1, mean / time)
        count, mean = count + skipped, mean - time
    left, floor = uniform(rng), math.exp(-mean)
    while left > floor:
        count, left = count + 1, left * uniform(rng)
    return count


@kernel
def fill(rng: Pointer, kind: int, target: Pointer, count: int, a: Pointer, b: Pointer) -> None:
    if kind == NORMAL:
        fill_normal(rng, target, count)
        return
    for i in range(count):
        if kind == UNIFORM:
            target[i] = max(uniform(rng), 2.0**-54)
        elif kind == LOG_GAMMA:
            target[i] = log_gamma(rng, a[i])
        elif kind == POISSON:
            target[i] = _poisson(rng, a[i])
        elif kind == BINOMIAL:
            target[i] = _binomial(rng, a[i], b[i])
