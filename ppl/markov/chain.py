"""The public class: it reads arguments, keeps what is costly, and labels the results."""

import numbers
from collections.abc import Hashable, Iterable, Sized
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.markov import plots, powers, simulation, structure
from ppl.markov.balance import balance
from ppl.markov.matrices import check_dense
from ppl.markov.metropolis import metropolis_matrix
from ppl.markov.reading import (
    labels_of,
    name_of,
    read_count,
    read_matrix,
    read_start,
    read_states,
    read_weights,
    reordering,
    tolerance_of,
)
from ppl.markov.stationary import class_distributions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Seed = int | np.random.Generator | None


class MarkovChain:
    """A Markov chain on finitely many states.

    Args:
        T: `T[i, j]` is the probability of moving from state i to state j: nested lists, an array, a DataFrame or a
            SciPy sparse matrix. It is copied.
        states: A label for each state. The default is a DataFrame's own labels, or 0, 1, 2 and so on.

    Raises:
        ModelError: If T is not square, or a row is not a probability distribution.
    """

    def __init__(self, T: Any, states: Iterable[Hashable] | None = None) -> None:  # noqa: N803
        self._matrix, self._states = read_matrix(T, states, "the transition matrix")
        self._tolerance = tolerance_of(T)

    @classmethod
    def random(cls, n: int, seed: Seed = None) -> Self:
        """A chain on n states, each of whose rows is drawn uniformly from all distributions."""
        size = read_count(n, "The number of states", least=1)
        check_dense(size, "random()")
        return cls(_generator(seed).dirichlet(np.ones(size), size))

    @classmethod
    def metropolis(cls, target: Any, proposal: Any = None, *, states: Iterable[Hashable] | None = None) -> Self:
        """The Metropolis-Hastings chain, which is reversible and leaves `target` stationary.

        Args:
            target: A weight, 0 or more, for each state, on any scale. A dict or Series also gives the labels.
            proposal: A transition matrix or chain, which need not be symmetric. The default proposes all states
                equally. If it does not connect the target's states, `target` is not the only stationary distribution.
            states: A label for each state. The default is the target's labels, or else the proposal's.
        """
        if not isinstance(target, Sized) or getattr(target, "ndim", 1) != 1 or not len(target):
            raise ModelError("target must be a list, vector, dict or Series, with a weight for each state.")
        size = len(target)
        if proposal is None:
            check_dense(size, "The default proposal", "Give a sparse one.")
            proposal = np.full((size, size), 1 / size)
        if isinstance(proposal, MarkovChain):
            matrix, own = proposal._matrix, proposal._states
        else:
            matrix, own = read_matrix(proposal, None, "the proposal")
        if len(own) != size:
            raise ModelError(f"target has {size} states, but the proposal has {len(own)}.")
        labels = labels_of(target) if states is None else states
        index = own if labels is None else read_states(labels, size)
        # A bare matrix has no labels to match, so it follows the target's order.
        order = reordering(own, index, "the proposal") if isinstance(proposal, MarkovChain | pd.DataFrame) else None
        if order is not None:
            matrix = matrix[order][:, order]
        return cls(metropolis_matrix(read_weights(target, index, "target"), matrix), index)

    def __repr__(self) -> str:
        return f"<MarkovChain: {len(self._states):,} states, {self._matrix.nnz:,} transitions>"

    @property
    def states(self) -> pd.Index:
        """The labels, in the order of the matrix."""
        return self._states.copy()

    @property
    def is_irreducible(self) -> bool:
        """Whether every state can reach every other."""
        return len(self._classes.roots) == 1 and len(self._classes.recurrent) == len(self._states)

    @cached_property
    def period(self) -> int:
        """The greatest common divisor of the cycles' lengths.

        For a reducible chain, it is the least common multiple of the periods of the closed classes.
        """
        return structure.period(self._classes)

    @property
    def is_ergodic(self) -> bool:
        """Whether the chain is irreducible and has period 1."""
        return self.is_irreducible and self.period == 1

    @cached_property
    def is_reversible(self) -> bool:
        """Whether `p[i] T[i, j] = p[j] T[j, i]` for every stationary p, to a relative tolerance on each pair."""
        return bool(balance(self._classes)[1].max() <= self._tolerance)

    def power(self, n: int) -> pd.DataFrame:
        """The probabilities of going from each state (row) to each state (column) in n steps."""
        steps = read_count(n, "The number of steps")
        check_dense(len(self._states), "power()", "evolve(state, n) gives one row.")
        return pd.DataFrame(powers.power(self._matrix.toarray(), steps), self.states, self.states)

    def evolve(self, start: Any, n: int) -> "pd.Series[float]":
        """The distribution after n steps from a state, or from a distribution: a vector, or a dict or Series."""
        initial, steps = read_start(start, self._states), read_count(n, "The number of steps")
        return self._labelled(powers.evolve(self._matrix, initial, steps, self._limit_of), "probability")

    def stationary(self) -> "pd.Series[float]":
        """The distribution that a step leaves unchanged. Transient states get 0.

        Raises:
            ModelError: If it is not unique, because the chain has more than one closed class.
        """
        self._require_one_class("The stationary distribution is not unique")
        return self._labelled(self._distributions, "probability")

    def mean_return_times(self) -> "pd.Series[float]":
        """The expected steps from each state back to itself. It is infinite for a transient state."""
        with np.errstate(divide="ignore", over="ignore"):
            return self._labelled(1 / self._distributions, "steps")

    def mixing_time(self, eps: float = 0.25) -> int:
        """The fewest steps that bring every start within `eps` of the stationary distribution, in total variation.

        Raises:
            ModelError: If the chain never mixes, because it is periodic or has more than one closed class.
        """
        if not isinstance(eps, numbers.Real) or not 0 < eps < 1:
            raise ModelError(f"eps must be a number between 0 and 1, but is {eps!r}.")
        self._require_one_class("The chain never mixes")
        if self.period > 1:
            raise ModelError(f"The chain never mixes: it is periodic, with period {self.period}. (T + I) / 2 does mix.")
        check_dense(len(self._states), "mixing_time()", "Compare evolve(state, n) with stationary() for one start.")
        return powers.mixing_time(self._matrix.toarray(), self._distributions, float(eps))

    def simulate(self, n: int, start: Any = None, seed: Seed = None) -> Array:
        """The labels of n successive states, of which the first is the start.

        Args:
            n: The length of the path.
            start: A state, or a distribution to draw it from. The default is uniform over the states.
            seed: The same seed gives the same path.
        """
        length, size = read_count(n, "The length of the path"), len(self._states)
        initial = np.full(size, 1 / size) if start is None else read_start(start, self._states)
        return self._states.to_numpy()[simulation.walk(self._matrix, self._sums, initial, length, _generator(seed))]

    def plot_powers(self, n: int = 8) -> "Figure":
        """A matplotlib figure with heat maps of the powers from 1 to n. Past 12, it shows 12 of them at even ratios."""
        last = read_count(n, "The last power", least=1)
        check_dense(len(self._states), "plot_powers()", limit=plots.MAX_PLOTTED)
        return plots.plot_powers(self._matrix.toarray(), self._states.tolist(), last)

    @cached_property
    def _classes(self) -> structure.Classes:
        return structure.closed_classes(self._matrix)

    @cached_property
    def _distributions(self) -> Array:
        return class_distributions(self._classes, len(self._states))

    @cached_property
    def _sums(self) -> Array:
        return simulation.thresholds(self._matrix)

    def _limit_of(self, distribution: Array) -> Array:
        recurrent, label = self._classes.recurrent, self._classes.label
        limit = self._distributions.copy()
        limit[recurrent] *= np.bincount(label, distribution[recurrent])[label] / distribution.sum()
        return limit

    def _labelled(self, values: Array, name: str) -> "pd.Series[float]":
        return pd.Series(values, self.states, name=name, copy=True)

    def _require_one_class(self, problem: str) -> None:
        roots = np.sort(self._classes.recurrent[self._classes.roots])
        if len(roots) > 1:
            raise ModelError(
                f"{problem}: there are {len(roots):,} closed classes, and states {name_of(self._states, roots[0])} and "
                f"{name_of(self._states, roots[1])} never reach each other. evolve(start, n) shows where a start leads."
            )


def _generator(seed: Seed) -> np.random.Generator:
    return np.random.default_rng(seed if isinstance(seed, np.random.Generator | None) else read_count(seed, "seed"))
