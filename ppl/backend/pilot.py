"""The SMC run that chooses the powers, the proposals and the number of moves as it goes."""

import math

import numpy as np

from ppl.backend import spread
from ppl.backend.gradient_check import check_gradients
from ppl.backend.kernels import state
from ppl.backend.metric import Metric
from ppl.backend.particles import Move, Runs, Stage, no_survivor
from ppl.errors import SamplingError
from ppl.ir.graph import Array

_MOST_STAGES, _GUIDES, _SMALLEST_HAMILTONIAN = 5000, 256, 6
# The correlation with the points that were resampled at which the moves stop.
_FORGOTTEN, _MOST_EFFORT = 0.2, 16


class Pilot(Runs):
    step = 1.0

    def run(self) -> None:
        stages = self.annealing.stages
        while self.power < 1:
            gains = self.gains()
            if gains.max() == -math.inf:
                raise no_survivor(self.annealing)
            if len(stages) == _MOST_STAGES:
                raise SamplingError(
                    f"SMC has not reached the posterior in {_MOST_STAGES:,} stages. Use tighter priors."
                )
            self.resample(min(self.power + _half_of_ess(gains[0], 1 - self.power), 1.0), gains)
            self.job.progress.stage = f"Tempering, at power {self.power:.2g}"
            stages.append(self._stage(stages[-1].metrics if stages else None))
            self.shape(stages[-1])
            self._mix(stages[-1].moves)
        check_gradients(self.chains)

    def _stage(self, earlier: list[Metric] | None) -> Stage:
        crowd, metrics = self.chains.crowd[0], []
        for k, block in enumerate(self.chains.blocks):
            x = crowd[:, block.code.place]
            plain = spread.diagonal(x - x.mean(axis=0), np.ones(block.size))
            metrics.append(plain if block.discrete else spread.estimate(x, earlier[k] if earlier else plain)[0])
        count = min(len(crowd), max(_GUIDES, 4 * crowd.shape[1]))
        return Stage(self.power, metrics, crowd.mean(axis=0), crowd[np.arange(count) * len(crowd) // count])

    def _mix(self, moves: list[Move]) -> None:
        """Try each kernel once. Go on with the one that forgets the most for its cost, until enough is forgotten."""
        watch, worth, costs = _Watch(self._values()), {}, {}
        for kind in self._kernels():
            costs[kind] = self._record(moves, kind, 1)
            worth[kind] = watch.see(self._values()) / costs[kind]
        best, spent, sweeps = max(worth, key=worth.__getitem__), 0.0, 1
        # Separate modes are never forgotten, so past a fair effort the moves go on only while they pay.
        fair = 8 * costs[best] if best == state.HMC else 16 + 6 * self.target.swept.size
        while not watch.has_forgotten and (spent < fair or (watch.is_forgetting and spent < _MOST_EFFORT * fair)):
            spent += self._record(moves, best, sweeps)
            watch.see(self._values())
            sweeps += (sweeps + 1) // 2
        # Particles whose likelihood changes as they move have fallen behind the density, as on the way into a funnel.
        share, doubt = max(spent, *costs.values()), 2.5
        while watch.drift > doubt and spent < 4 * _MOST_EFFORT * fair:
            watch.mark()
            spent += sum(self._record(moves, kind, math.ceil(share / cost)) for kind, cost in costs.items())
            watch.see(self._values())
            share, doubt = 2 * share, 1.0

    def _values(self) -> Array:
        return np.column_stack([self.chains.crowd[0], self.gains()[0]])

    def _kernels(self) -> list[int]:
        if not self.main:
            return [state.ENSEMBLE]
        size, many = self.main.size, self.chains.walkers >= 10 * self.main.size
        usable = {
            state.INDEPENDENCE: many and size <= spread.LARGEST_DENSE,
            state.HMC: self.main.spec.smooth and (size >= _SMALLEST_HAMILTONIAN or not many),
            state.ENSEMBLE: True,
        }
        return [kind for kind in usable if usable[kind]]

    def _record(self, moves: list[Move], kind: int, sweeps: int) -> float:
        moves.append(Move(kind, sweeps, self.step / (self.main.size if self.main else 1) ** 0.25))
        self.job.progress.total += self.chains.walkers * sweeps
        acceptance, cost = self.move(moves[-1])
        if kind == state.HMC:
            self.step *= math.exp(1.5 * (acceptance - 0.8))
        return max(cost, 1.0)


class _Watch:
    """How far particles have come since they were resampled. It sees their values, and last their log likelihood."""

    def __init__(self, values: Array) -> None:
        low, self._middle, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0)
        self._width = np.where(high > low, high - low, 1)
        self._noise = math.sqrt(2 * math.log(2 * values.shape[1]) / len(values))
        self._first = self._last = self._features(values)
        self._memories = [1.0]
        self.mark()

    def _features(self, values: Array) -> Array:
        """Each value and its distance from the middle, bounded and standardised."""
        bounded = np.tanh((values - self._middle) / self._width)
        both, self._level = np.hstack([np.abs(bounded), bounded]), bounded[:, -1]
        return np.nan_to_num((both - both.mean(axis=0)) / both.std(axis=0), posinf=0, neginf=0)

    def see(self, values: Array) -> float:
        """Returns how many e-folds of correlation the last moves took away."""
        before, self._last = self._last, self._features(values)
        self._memories.append((self._first * self._last).mean(axis=0).max())
        kept = (before * self._last).mean(axis=0)
        return -math.log(np.clip(max(kept.mean(), kept[-1]), 0.05, 0.9999))

    def mark(self) -> None:
        self._marked = self._level

    @property
    def has_forgotten(self) -> bool:
        return self._memories[-1] < _FORGOTTEN + self._noise

    @property
    def is_forgetting(self) -> bool:
        return self._memories[-2] - self._memories[-1] > 0.03

    @property
    def drift(self) -> float:
        """The rise in the likelihood since the mark, in standard errors."""
        change = self._level - self._marked
        return float(change.mean() / change.std() * math.sqrt(len(change)))


def _half_of_ess(gains: Array, most: float) -> float:
    """The rise in power that leaves an effective sample of half the particles that are possible at all."""
    gains = gains[gains > -math.inf] - gains.max()

    def keeps_half(rise: float) -> bool:
        weights = np.exp(rise * gains)
        return bool(weights.sum() ** 2 >= 0.5 * len(gains) * (weights @ weights))

    # It may be anywhere down to 1e-300 under a vague prior, so the bisection is of its logarithm.
    low, high = -700.0, math.log(most)
    if keeps_half(most):
        return 1.0
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (middle, high) if keeps_half(math.exp(middle)) else (low, middle)
    return math.exp(low)
