"""The memory of one chain, shared by the kernels and the Python that drives them."""

import numpy as np

_ADDRESSES = [
    *("density", "density_constants", "recorder", "recorder_constants", "work"),
    "vectors",  # the rows named below, each `stride` long
    *("scale", "basis", "weighted_basis"),  # the metric
    *("trace", "statistics"),  # where the current run writes
]
_COUNTS = [
    *("size", "stride", "rank", "max_depth", "mode", "thin"),
    *("iteration", "iterations"),  # done and wanted in the current run
    "adapted",  # how many transitions the step size has learnt from
    *("depth", "steps", "diverged", "saturated"),  # of the last transition
]
_REALS = ["log_density", "step_size", "target_accept", "acceptance", "energy", "energy_error"]
CHAIN = np.dtype(
    [
        *((name, np.intp) for name in _ADDRESSES + _COUNTS),
        *((name, np.float64) for name in _REALS),
        ("gap", np.uint8, 64),  # keeps two threads' chains off one cache line
    ],
    align=True,
)

# What a run does after each transition.
EXPLORE, TUNE, SAMPLE = range(3)

# The rank of a metric whose `basis` is the whole matrix.
DENSE = -1

# Rows of `vectors`. A point is a position and a gradient; an end of a trajectory is a point, its momentum
# and its force. Each level of the tree holds a first momentum, a last momentum and a sum of momenta.
POINT, CANDIDATE, PREVIOUS, BACK, FRONT = 0, 2, 4, 6, 10
INNER, TOTAL, PARTIAL, SCRATCH, PROJECTED, LEVELS = range(14, 20)

STATISTICS = (
    "lp",
    "energy",
    "acceptance_rate",
    "step_size",
    "tree_depth",
    "max_energy_error",
    "n_steps",
    "diverging",
    "reached_max_treedepth",
)
