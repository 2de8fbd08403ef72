"""Find the columns of an elimination that can be done side by side, as the levels of a factor can."""

from dataclasses import dataclass

import numpy as np

from ppl.analysis.sparsity import Pattern
from ppl.ir.graph import Array

# Each stage is code to compile, which fewer columns would not repay.
_FEWEST_COLUMNS, _MOST_STAGES = 48, 6
_MOST_OWN = 3


@dataclass(frozen=True)
class Stage:
    """Columns of one shape, none of which updates another.

    `entries` is (entry, column), with the pivot first. The next `own` entries lie in rows that differ from
    column to column. The rest lie in rows that all the columns share, the last being the right-hand side.
    """

    entries: Array
    own: int


def stages(pattern: Pattern) -> tuple[list[Stage], Array]:
    """The stages in order, and which columns are left for the kernel."""
    size, starts, rows = pattern.size, pattern.starts, pattern.rows
    counts, parents = np.diff(starts), rows[starts[:-1] + 1]
    is_shared = np.bincount(rows, minlength=size + 1) > max(size / 8, _FEWEST_COLUMNS)
    left, found = np.ones(size, bool), list[Stage]()
    while len(found) < _MOST_STAGES:
        ready = left & (np.bincount(parents[left], minlength=size + 1)[:size] == 0)
        if np.count_nonzero(ready) < _FEWEST_COLUMNS:
            break
        candidates = []
        for count in np.flatnonzero(np.bincount(counts[ready]) >= _FEWEST_COLUMNS):
            entries = starts[:-1][ready & (counts == count)] + np.arange(count)[:, None]
            trailing = np.logical_and.accumulate(is_shared[rows[entries[:0:-1]]])[::-1]
            shapes, kinds = np.unique(np.where(trailing, rows[entries[1:]], -1), axis=1, return_inverse=True)
            for kind, shape in enumerate(shapes.T):
                candidates.append(Stage(entries[:, kinds.ravel() == kind], int(np.count_nonzero(shape < 0))))
        usable = [stage for stage in candidates if stage.own <= _MOST_OWN and stage.entries.shape[1] >= _FEWEST_COLUMNS]
        if not usable:
            break
        found.append(max(usable, key=lambda stage: stage.entries.size))
        left[rows[found[-1].entries[0]]] = False
    return found, left
