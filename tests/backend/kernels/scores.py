"""Test statistics, all on the scale of a standard normal."""

import numpy as np
from scipy import stats

LIMIT = 4.5


def mean_z(values):
    """For each column's mean being 0."""
    return values.mean(axis=0) / values.std(axis=0) * np.sqrt(len(values))


def count_z(count, trials, chance):
    """|z| for a binomial count, from its exact tail, so that it holds for rare events too."""
    tail = np.minimum(stats.binom.cdf(count, trials, chance), stats.binom.sf(count - 1, trials, chance))
    return stats.norm.isf(np.minimum(tail, 0.5))
