"""The memory of one chain, shared by the kernels and the Python that drives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def _record(integers: Sequence[str], reals: Sequence[str] = ()) -> Any:
    # The gap keeps two threads' records off one cache line.
    fields = [*((name, np.intp) for name in integers), *((name, np.float64) for name in reals)]
    return np.dtype([*fields, ("gap", np.uint8, 64)], align=True)


CHAIN = _record(
    [
        *("state", "work", "trace", "rng"),  # addresses
        *("sweep_end", "recorded", "width"),  # where the sweep's instructions end, and which values to record
        *("mode", "thin", "cost"),
        *("iteration", "iterations"),  # done and wanted in the current run
        *("crowd", "walkers", "pitch"),  # rows that take turns in the state, if any; each ends in its log density
        "each",  # the draws of each walker in the current run
    ]
)

# Unknowns that one Markov kernel moves together, in one chain.
BLOCK = _record(
    [
        *("density", "density_constants", "value", "value_constants", "work"),  # with and without a gradient
        *("force", "force_constants"),  # the gradient alone
        *("vectors", "spare"),  # the rows named below, each `stride` long
        *("slabs", "slab", "share"),  # into how many a long block's passes are cut, and the functions that do it
        *("watched", "watching"),  # which values of a long block warm-up records, and how many
        *("scale", "basis", "weights", "inverse"),  # the metric
        "transition",  # the kernel, unless it is one that `sweep` holds itself
        *("crowd", "walkers", "pitch", "walker"),  # its part of the chain's crowd, and whose turn it is
        "proposal",  # where the sweep has put a candidate, and after it the log of its Hastings factor
        *("trace", "statistics"),  # where the current run writes
        *("kind", "size", "stride", "rank", "max_depth", "cost"),
        "repeats",  # proposals in one transition
        "fallback",  # the kernel that takes `fallback_share` of the transitions from one that warm-up chose
        *("leaps", "looks"),  # leapfrog steps in a trajectory, or 0 for a random time; and how many may be joined
        "on_trial",  # warm-up chose HMC, which gives way to NUTS at its first divergence
        "shared",  # other steps change its density between transitions
        "abandoned",  # nobody waits for its draws any more
        "stale",  # its gradient, or at 2 its density too, is not that of its point
        "adapted",  # how many transitions the step size has learnt from
        *("depth", "steps", "diverged", "saturated"),  # of the last transition
    ],
    [
        *("log_density", "step_size", "target_accept", "freedom", "fallback_share"),
        "frequency",  # that of a typical direction under the metric, which the integrator follows exactly; or 0
        *("jitter", "time", "refresh", "stretch_share"),
        *("acceptance", "energy", "energy_error"),
    ],
)

# The fields of a block that mean nothing in another process.
ADDRESSES = frozenset(
    {"density", "density_constants", "value", "value_constants", "force", "force_constants", "work", "vectors", "scale"}
    | {"basis", "weights", "inverse", "transition", "crowd", "proposal", "trace", "statistics"}
    | {"spare", "slab", "share", "watched"}
)

# What a run does after each sweep.
EXPLORE, TUNE, SAMPLE = range(3)

# Those up to HMC use the gradient.
NUTS, LOOKAHEAD, HMC, INDEPENDENCE, METROPOLIS, SLICE, ENUMERATE, WALK, PROPOSED, ENSEMBLE = range(10)

# An instruction is (operation, target, count, a, b), with offsets into the chain's state.
RUN = 0  # generated code `a`, with constants `b`
COPY = 1  # from `a`
MOVE = 2  # block `a`
NOISES = ("normal", "uniform", "log_gamma", "poisson", "binomial")  # parameters at `a` and `b`
NORMAL, UNIFORM, LOG_GAMMA, POISSON, BINOMIAL = range(3, 8)

# The rank of a metric whose `basis` is the whole matrix. Only then is its `inverse` set.
DENSE = -1

# A point is two rows: a position and a gradient. A chain's own rows, in `vectors`, last from one transition to the
# next. JUMPS sums the squares of a long block's changes of point, through a leg of warm-up.
POINT, PREVIOUS, JUMPS = 0, 2, 4
CENTRE, LOWER, UPPER, OWN_ROWS = range(6, 10)
# The rest, in `spare`, belong to whichever thread runs the chain. An end of a trajectory is a point, its momentum and,
# unless the metric is diagonal, its force. Each level of the tree has a first momentum, a last one and a sum.
CANDIDATE, BACK, FRONT = 9, 11, 15
INNER, TOTAL, SCRATCH, SUMS, LEVELS = range(19, 24)

# These add up over the transitions that thinning drops, so that it hides no trouble.
TOTALS = ("n_steps", "diverging", "reached_max_treedepth")
STATISTICS = ("lp", "energy", "acceptance_rate", "step_size", "tree_depth", "max_energy_error", *TOTALS)
