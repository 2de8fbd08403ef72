"""Plan the elimination of a sparse symmetric matrix with a right-hand side, once for every set of values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ppl.ir.graph import Array

_WIDEST_BAND = 32


@dataclass(frozen=True)
class Pattern:
    """The lower triangle, fill included, column by column in elimination order with the diagonal first.

    Row and column `size` hold the right-hand side. `rank` is each unknown's place in the order.
    """

    size: int
    rank: Array
    starts: Array
    rows: Array

    @property
    def entries(self) -> int:
        return len(self.rows)

    @cached_property
    def columns(self) -> Array:
        return np.append(np.repeat(np.arange(self.size), np.diff(self.starts)), self.size)

    @cached_property
    def _keys(self) -> Array:
        return np.asarray(self.columns * (self.size + 1) + self.rows)

    def entry(self, a: Array, b: Array) -> Array:
        """Where two places in the order meet."""
        return np.asarray(np.searchsorted(self._keys, np.minimum(a, b) * (self.size + 1) + np.maximum(a, b)))

    def position(self, i: Array, j: Array) -> Array:
        """Where two unknowns meet."""
        return self.entry(self.rank[i], self.rank[j])

    def part(self, kept: Array) -> tuple["Pattern", Array]:
        """The pattern of some columns, which hold all that they update, and where its entries are in this one."""
        entries, places = np.flatnonzero(np.append(kept, True)[self.columns]), np.cumsum(np.append(kept, True)) - 1
        starts = np.append(0, np.cumsum(np.diff(self.starts)[kept]))
        return Pattern(len(starts) - 1, np.arange(len(starts)), starts, places[self.rows[entries]]), entries

    def table(self, mode: int) -> Array:
        """What the kernel reads: a header, column starts, row numbers, and the target of each update in turn."""
        return np.concatenate([[mode, self.size, self.entries, self._tables.size], self._tables]).astype(np.int32)

    @cached_property
    def _tables(self) -> Array:
        counts = np.diff(self.starts) - 1
        pairs = counts * (counts + 1) // 2
        first_pair, targets = np.cumsum(pairs) - pairs, np.empty(pairs.sum(), np.intp)
        for count in np.unique(counts):
            chosen = np.flatnonzero(counts == count)
            a, b = (self.rows[self.starts[chosen, None] + 1 + k] for k in np.triu_indices(count))
            targets[first_pair[chosen, None] + np.arange(a.shape[1])] = self.entry(a, b)
        return np.concatenate([self.starts, self.rows, targets])


def elimination_order(structure: sparse.csr_array) -> Array:
    """Unknowns with the fewest neighbours go first.

    That takes group levels before what they share, and inner factors before outer ones, so that one factor, or
    nested ones, fill nothing in. Walks that run side by side would fill in, so a narrow band is taken along its length.
    """
    degrees = np.diff(structure.indptr)
    order = np.argsort(degrees, kind="stable")
    few = int(np.count_nonzero(degrees <= _WIDEST_BAND))
    if few > _WIDEST_BAND:
        inner = structure[order[:few]][:, order[:few]]
        along = reverse_cuthill_mckee(inner, symmetric_mode=True)
        rows, columns = inner[along][:, along].nonzero()
        if np.abs(rows - columns).max(initial=0) <= _WIDEST_BAND and _fills(inner):
            order[:few] = order[along]
    return order


def _fills(structure: sparse.csr_array) -> bool:
    """Whether some unknown has a later neighbour that its first later neighbour lacks."""
    upper = sparse.csr_array(sparse.triu(structure, k=1))
    upper.sort_indices()
    parents = upper.indices[np.repeat(upper.indptr[:-1], np.diff(upper.indptr))]
    return bool(parents.size and not structure[parents, upper.indices].all())


def plan_elimination(structure: sparse.csr_array, most_updates: float) -> Pattern | None:
    """None if it takes more than `most_updates` multiplications."""
    size = structure.shape[0]
    order = elimination_order(structure)
    upper = sparse.csr_array(sparse.triu(structure[order][:, order], k=1))
    if (np.diff(upper.indptr) ** 2.0).sum() / 2 > most_updates:
        return None
    neighbours, bounds = upper.indices.tolist(), upper.indptr.tolist()
    inherited: dict[int, set[int]] = {}
    rows: list[int] = []
    starts, updates = [0], 0
    for j in range(size):
        below = sorted(inherited.pop(j, set()).union(neighbours[bounds[j] : bounds[j + 1]]))
        if len(below) > 1:
            inherited.setdefault(below[0], set()).update(below[1:])
        rows += [j, *below, size]
        starts.append(len(rows))
        updates += (len(below) + 1) * (len(below) + 2) // 2
        if updates > most_updates:
            return None
    return Pattern(size, np.append(np.argsort(order), size), np.array(starts), np.array([*rows, size]))
