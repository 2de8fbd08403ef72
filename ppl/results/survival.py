"""The survival curve of censored values, with no model."""

import numpy as np

from ppl.ir.graph import Array

_MOST_STEPS = 2000


def survival_curve(lower: Array, upper: Array) -> tuple[Array, Array]:
    """The corners of Turnbull's estimate of P(value > x), for values that lie from `lower` to `upper`, both included.

    Under right censoring it is Kaplan and Meier's. The data say how much lies in each innermost interval but not where
    in it, so the curve crosses one in a straight line.
    """
    (lower, upper), counts = np.unique([lower, upper], axis=1, return_counts=True)
    bounds = np.concatenate([lower, upper])
    order = np.argsort(bounds, kind="stable")
    innermost = np.flatnonzero((order[:-1] < lower.size) & (order[1:] >= lower.size))
    starts, ends = bounds[order[innermost]], bounds[order[innermost + 1]]
    first, last = np.searchsorted(starts, lower), np.searchsorted(ends, upper, "right")
    below = np.linspace(0, 1, starts.size + 1)
    for _ in range(_MOST_STEPS):
        # Each row shares itself among the intervals that it covers, in proportion to their masses.
        weights = counts / counts.sum() / (below[last] - below[first])
        cover = np.cumsum(np.bincount(first, weights, below.size) - np.bincount(last, weights, below.size))
        before, below = below, np.concatenate([[0], np.cumsum(np.diff(below) * cover[:-1])])
        if np.abs(below - before).max() < 1e-7:
            break
    return np.column_stack([starts, ends]).ravel(), 1 - np.repeat(below, 2)[1:-1]
