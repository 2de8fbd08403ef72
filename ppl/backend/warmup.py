"""Warm-up: reach the posterior, fit the metric, settle the step size.

Every decision rests on draws and operation counts, never on the clock, so a seed fixes the result.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from ppl.backend import metric
from ppl.backend.chains import Chains
from ppl.backend.kernels.state import EXPLORE, TUNE
from ppl.backend.plan import DEEPEST_TREE, NUTS
from ppl.ir.graph import Array

# The draws of each stage, and how deep its trees may grow while the metric is still poor.
_EXPLORATION, _EXPLORATION_DEPTH = 25, 5
_WINDOWS = ((15, 6), (25, 7), (40, 8), (70, DEEPEST_TREE))
_SETTLING = 50
USUAL_LENGTH = _EXPLORATION + sum(draws for draws, _ in _WINDOWS) + _SETTLING
_LONGEST = 1500
_FEWEST_TO_JUDGE = 25
_TARGETS = (0.8, 0.9, 0.95)
# Warm-up is too short to meet a rare divergence, but it meets the lesser errors that go with one.
_NEAR_DIVERGENCE, _RARE = 10.0, 0.004

Statistics = dict[str, Array]


class WarmUp:
    """Runs for exactly `length` draws, or with None for as long as the chains need. `extend` hears of more."""

    def __init__(self, chains: Chains, sampler: NUTS, length: int | None, extend: Callable[[int], None]) -> None:
        self.chains, self.sampler, self.length, self.extend = chains, sampler, length, extend
        self.done = 0
        self._most_steps = 1.0

    def run(self) -> None:
        chains, state = self.chains, self.chains.state
        chains.scales[...] = np.clip(np.abs(chains.point[:, 1]), 1, 1e100) ** -0.5
        state["step_size"], state["target_accept"] = 0.25, self.sampler.target_accept or _TARGETS[0]
        with np.errstate(all="ignore"):
            if self.length is None:
                self._run_as_needed()
            else:
                self._run_for(self.length)
        state["max_depth"] = self.sampler.max_depth

    def _run_for(self, length: int) -> None:
        share = length / USUAL_LENGTH
        self._advance(EXPLORE, math.ceil(_EXPLORATION * share), _EXPLORATION_DEPTH)
        for draws, depth in _WINDOWS:
            if draws * share >= 8:
                self._window(int(draws * share), depth)
        self._settle(length - self.done)

    def _run_as_needed(self) -> None:
        while self._rising(self._advance(EXPLORE, _EXPLORATION, _EXPLORATION_DEPTH)[2]):
            if not self._more(_EXPLORATION, within=_LONGEST // 4):
                break
        for draws, depth in _WINDOWS[:-1]:
            while self._rising(self._window(draws, depth)) and self._more(draws, within=_LONGEST // 2):
                pass
        draws, depth = _WINDOWS[-1]
        while True:
            before = self.chains.scales.copy()
            last = self._window(draws, depth)
            moved = np.abs(np.log(self.chains.scales / before)).max() > math.log(3)
            draws = 3 * draws // 2
            if not ((moved or self._rising(last) or last["reached_max_treedepth"].mean() > 0.1) and self._more(draws)):
                break
        errors = np.hstack([s["max_energy_error"][:, 10:] for s in (last, self._settle(_SETTLING))])
        for target in _TARGETS[1:] if self.sampler.target_accept is None else ():
            if np.mean(errors > _NEAR_DIVERGENCE) < _RARE:
                break
            self.extend(_SETTLING)
            self.chains.state["target_accept"] = target
            errors = self._settle(_SETTLING)["max_energy_error"][:, 10:]

    def _more(self, draws: int, within: int = _LONGEST) -> bool:
        if self.done + draws <= within:
            self.extend(draws)
        return self.done + draws <= within

    def _advance(self, mode: int, draws: int, depth: int) -> tuple[Array, Array, Statistics]:
        self.chains.state["max_depth"] = min(depth, self.sampler.max_depth)
        self.done += draws
        return self.chains.adapt(mode, draws)

    def _tolerance(self) -> float:
        """How far apart two typical log densities may be: their sd is about sqrt(size / 2)."""
        return 3 + 3 * math.sqrt(self.chains.size / 2)

    def _rising(self, statistics: Statistics) -> bool:
        density = statistics["lp"]
        half = density.shape[1] // 2
        return bool(((density[:, -half:] - density[:, :half]).sum(axis=1) > half * self._tolerance()).any())

    def _companies(self, statistics: Statistics) -> list[list[int]]:
        """Chains at about the same log density learn together. One that lags must not spoil the others."""
        levels = statistics["lp"].mean(axis=1)
        order = np.argsort(levels).tolist()
        companies = [[order[0]]]
        for chain in order[1:]:
            if levels[chain] - levels[companies[-1][-1]] > self._tolerance():
                companies.append([])
            companies[-1].append(chain)
        return companies

    def _window(self, draws: int, depth: int) -> Statistics:
        chains, state = self.chains, self.chains.state
        positions, gradients, statistics = self._advance(TUNE, draws, depth)
        operations = chains.target.density.operations
        self._most_steps = max(self._most_steps, statistics["n_steps"].mean())
        companies = self._companies(statistics)
        masses = [
            self._log_mass(positions[c], gradients[c], statistics["lp"][c]) for c in companies[len(companies) == 1 :]
        ]
        lost = [c for c, mass in zip(companies, masses, strict=False) if mass < masses[-1] - self._tolerance()]
        lost = lost if draws >= _FEWEST_TO_JUDGE and not self._rising(statistics) else []
        for company in (c for c in companies if c not in lost):
            # Fitting a metric may cost as much as some dozens of draws.
            allowance = 40 * len(company) * self._most_steps * metric.step_cost(operations, chains.size)
            fitted = metric.estimate(
                positions[company], gradients[company], chains.scales[company[0]], operations, allowance
            )
            chains.set_metric(company, fitted)
        for chain, leader in zip(itertools.chain(*lost), itertools.cycle(companies[-1])):
            chains.follow(chain, leader)
        state["adapted"] = 0
        return statistics

    @staticmethod
    def _log_mass(positions: Array, gradients: Array, density: Array) -> float:
        """Laplace's estimate of the mass of a region: its density times its volume.

        A chain is moved out of a local mode only when this is negligible. Modes that matter keep their chains,
        so that R-hat reports them.
        """
        widths = np.sqrt(positions.std(axis=1) / gradients.std(axis=1))
        return float(
            density.mean() + np.log(np.where(np.isfinite(widths) & (widths > 0), widths, 1)).sum(axis=1).mean()
        )

    def _settle(self, draws: int) -> Statistics:
        statistics = self._advance(TUNE, draws, DEEPEST_TREE)[2]
        if draws:
            steps = np.log(statistics["step_size"][:, draws // 2 :]).mean(axis=1)
            for company in self._companies(statistics):
                shared = steps[company].mean()
                steps[company] = np.where(np.abs(steps[company] - shared) < 0.7, shared, steps[company])
            self.chains.state["step_size"], self.chains.state["adapted"] = np.exp(steps), 0
        return statistics
