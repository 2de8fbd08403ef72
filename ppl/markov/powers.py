"""Many steps at once: powers of the matrix, a distribution's evolution, and the mixing time."""

from collections.abc import Callable

import numpy as np

from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.markov.matrices import MAX_DENSE, Matrix

# Work is counted in entries of a sparse matrix visited, each about a nanosecond.
_QUICK = 2 * 10**9
_MAX_WORK = 10**11
_MAX_BYTES = 4 * 2**30
_MAX_DOUBLINGS = 1100  # waiting for the smallest float's chance takes 2**1074 steps


def power(matrix: Array, steps: int, start: Array | None = None) -> Array:
    """`start @ matrix**steps`, by repeated squaring."""
    result = start
    while steps:
        if steps % 2:
            result = matrix if result is None else _product(result, matrix)
        steps //= 2
        if steps:
            matrix, previous = _product(matrix, matrix), matrix
            if np.allclose(matrix, previous, rtol=1e-14, atol=0):  # relative, so a slow leak still shows as growth
                steps = 1
    return np.eye(len(matrix)) if result is None else result


def evolve(matrix: Matrix, start: Array, steps: int, limit_of: Callable[[Array], Array]) -> Array:
    """`limit_of` gives the stationary distribution that has the same mass in each closed class as its argument."""
    size = len(start)
    step_work = matrix.nnz + size + 5000
    if size <= MAX_DENSE and steps.bit_length() * size**3 // 30 < steps * step_work:
        return power(matrix.toarray(), steps, start)
    incoming, current = matrix.T.tocsr(), start
    for done in range(1, steps + 1):
        current, previous = incoming @ current, current
        if done % 100 == 0 and steps * step_work > _QUICK:
            # A nearly decomposable chain stands still long before it arrives, so standing still is not enough.
            if _distance(current - previous) < 1e-13 and _distance(current - (limit := limit_of(current))) < 1e-12:
                return limit
            if done * step_work > _QUICK and steps * step_work > _MAX_WORK:
                raise ModelError(
                    f"evolve() takes the steps of a chain this large one by one, up to {_MAX_WORK // step_work:,} of "
                    f"them unless it settles early, and after {done:,} it has not. Ask for fewer, or use stationary()."
                )
    return current / current.sum()


def mixing_time(matrix: Array, stationary: Array, eps: float) -> int:
    """Double the steps until the distance is within eps, then bisect. The distance never grows with the steps."""
    eps *= 1 + 1e-14  # rounding must not break a tie
    if 1 - stationary.min() <= eps:
        return 0
    # gaps[k] is T**(2**k) less its limit. The product of two gaps is the gap for the sum of their steps.
    gaps = [matrix - stationary]
    while (distance := _distance(gaps[-1])) > eps:
        if len(gaps) > min(_MAX_DOUBLINGS, _MAX_BYTES // matrix.nbytes):
            raise ModelError(f"The mixing time is over 2**{len(gaps) - 1} steps, the limit for a chain of this size.")
        if distance > 0.1:  # only the powers hold a slow leak, and only the gaps hold a small distance
            matrix = _product(matrix, matrix)
            gaps.append(matrix - stationary)
        else:
            gaps.append(gaps[-1] @ gaps[-1])
    unmixed, gap = 0, None
    for doublings in reversed(range(len(gaps) - 1)):
        further = gaps[doublings] if gap is None else gap @ gaps[doublings]
        if _distance(further) > eps:
            unmixed, gap = unmixed + 2**doublings, further
    return unmixed + 1


def _product(left: Array, right: Array) -> Array:
    """Rescaled, because each squaring doubles the error in a row's sum."""
    product = left @ right
    product /= product.sum(axis=-1, keepdims=True)
    return product


def _distance(gap: Array) -> float:
    """The total variation of the worst row."""
    return float(np.abs(gap).sum(axis=-1).max() / 2)
