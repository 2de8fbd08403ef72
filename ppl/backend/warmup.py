"""The warm-up schedule: reach the posterior, fit the metrics, settle the step sizes, choose the kernels.

Every decision rests on draws and operation counts, never on the clock, so a seed fixes the result.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.backend import selection, spread
from ppl.backend.chains import Chains, Window
from ppl.backend.gradient_check import check_gradients
from ppl.backend.kernels.state import EXPLORE, HMC, INDEPENDENCE, NUTS, SLICE, TUNE
from ppl.backend.own_kernels import use_own_kernel
from ppl.backend.samplers import DEEPEST_TREE, Ensemble
from ppl.backend.tuning import Tuner

# The draws of each stage, and how deep its trees may grow while the metric is still poor.
_EXPLORATION, _EXPLORATION_DEPTH = 25, 5
_WINDOWS = ((15, 6), (25, 7), (40, 8), (70, DEEPEST_TREE))
_SETTLING, _PROPOSALS = 50, 60
USUAL_LENGTH = _EXPLORATION + sum(draws for draws, _ in _WINDOWS) + _SETTLING
_LONGEST = 1500
_HIGHER_TARGETS = (0.9, 0.95)
# Warm-up is too short to meet a rare divergence, but it meets the near misses that go with one.
_RARE = 0.004
_MANY, _LONGEST_TIME = 1000, 6.0
_FEW_STEPS, _LARGEST_RETRIED = 20, 8


def _is_easy(window: Window) -> bool:
    """Whether trajectories are short already, in a block too large to finish early with independent proposals."""
    is_large = window.positions.shape[2] > selection.LARGEST_INDEPENDENT
    return is_large and bool(window.statistics["n_steps"].mean() < _FEW_STEPS)


def _is_cut_short(window: Window, max_depth: int) -> bool:
    found = window.statistics
    return bool(np.mean(found["reached_max_treedepth"] * (found["tree_depth"] >= max_depth)) > 0.1)


class WarmUp:
    """Runs for exactly `length` draws, or with None for as long as the chains need. `extend` hears of more."""

    def __init__(self, chains: Chains, length: int | None, extend: Callable[[int], None] = lambda _: None) -> None:
        self.chains, self.length, self.extend = chains, length, extend
        self.done = 0
        self.tuners: list[Tuner] = []
        self._settled: list[Window] = []

    def run(self) -> None:
        check_gradients(self.chains)
        with np.errstate(all="ignore"):
            self.tuners = [Tuner(self.chains, block) for block in self.chains.blocks]
            if self.length is None:
                self._run_as_needed()
            else:
                self._run_for(self.length)
            for block, window in zip(self.chains.blocks, self._settled, strict=False):
                selection.lengthen_trees(block, window)
        self._limit_depth(DEEPEST_TREE)
        for block in self.chains.blocks:
            block.forget_jumps()

    def _run_for(self, length: int) -> None:
        share = length / USUAL_LENGTH
        self._explore(math.ceil(_EXPLORATION * share))
        for draws, depth in _WINDOWS:
            if draws * share >= 8:
                self._window(int(draws * share), depth)
        self._use_own_kernels()
        self._settle(length - self.done)

    def _run_as_needed(self) -> None:
        while self._rising([window.later() for window in self._explore(_EXPLORATION)]):
            if not self._more(_EXPLORATION, within=_LONGEST // 4):
                break
        early: list[Window] = []
        for stage, (draws, depth) in enumerate(_WINDOWS[:-1], 1):
            if stage == 2 and early and all(map(_is_easy, early)):
                self.extend(-draws)
                continue
            early = self._observe(draws, depth)
            # A posterior that is plainly Gaussian needs few draws to fit a proposal to, and no metric before that.
            is_done = stage < 3 and self._is_gaussian(early) and self._propose_independently(early)
            while not is_done and self._rising(self._fit_metrics(early)) and self._more(draws, within=_LONGEST // 2):
                early = self._observe(draws, depth)
            if is_done or (stage == 3 and len(early) == 1 and self._propose_independently(early)):
                self.extend(-sum(later for later, _ in _WINDOWS[stage:]) - _SETTLING)
                return
        # Without gradients, a covariance needs several draws for each value.
        rough = [3 * min(t.block.size, spread.LARGEST_DENSE) for t in self.tuners if t.block.kind == SLICE]
        self.extend((draws := max([_WINDOWS[-1][0], *rough])) - _WINDOWS[-1][0])
        last = self._until_stable(draws, DEEPEST_TREE)
        self._use_own_kernels()
        # In many dimensions, a proposal that failed once will not be saved by a few more draws.
        if (
            len(last) > 1 or all(t.block.size <= _LARGEST_RETRIED or not t.block.spec.smooth for t in self.tuners)
        ) and self._propose_independently(last):
            self.extend(-_SETTLING)
            return
        for k, window in enumerate(self._settle_cautiously(last)):
            block = self.tuners[k].block
            if block.spec.choose and block.kind == NUTS:
                selection.try_hmc(block, window, partial(self._trial, k, _SETTLING))
            elif block.spec.choose and block.kind == SLICE and selection.wants_walkers(block, window):
                block.spec = replace(block.spec, settings=Ensemble())

    def _propose_independently(self, windows: list[Window]) -> bool:
        """True if every block has taken to independent proposals, which leaves nothing to tune."""
        for k, (tuner, window) in enumerate(zip(self.tuners, windows, strict=True)):
            if tuner.block.spec.choose and tuner.block.kind in (NUTS, SLICE) and len(tuner.companies(window)) == 1:
                selection.try_independence(tuner.block, window, partial(self._trial, k, _PROPOSALS))
        return bool(windows) and all(tuner.block.kind == INDEPENDENCE for tuner in self.tuners)

    def _until_stable(self, draws: int, depth: int) -> list[Window]:
        while True:
            before = [tuner.block.scales.copy() for tuner in self.tuners]
            windows = self._window(draws, depth)
            unsettled = self._rising(windows) or any(
                np.abs(np.log(tuner.block.scales / old)).max() > math.log(3)
                or _is_cut_short(window, tuner.block.spec.settings.max_depth)
                for tuner, old, window in zip(self.tuners, before, windows, strict=True)
                if tuner.block.spec.smooth
            )
            draws = 3 * draws // 2
            if not (unsettled and self._more(draws)):
                return windows

    def _settle_cautiously(self, last: list[Window]) -> list[Window]:
        """Settle the step sizes, and again with smaller steps wherever trajectories came near to diverging."""
        windows = self._settle(_SETTLING)
        seen = [[earlier, later] for earlier, later in zip(last, windows, strict=True)]
        for target in _HIGHER_TARGETS:
            risky = [
                tuner.block
                for tuner, own in zip(self.tuners, seen, strict=True)
                if tuner.block.kind <= HMC and tuner.block.spec.settings.target_accept is None
                if tuner.block.records["target_accept"][0]
                if np.mean(
                    np.hstack([w.statistics["max_energy_error"][:, 10:] for w in own]) > selection.NEAR_DIVERGENCE
                )
                > _RARE
            ]
            if not risky:
                break
            for block in risky:
                block.records["target_accept"] = target
            self.extend(_SETTLING)
            windows = self._settle(_SETTLING)
            seen = [[window] for window in windows]
        return windows

    def _more(self, draws: int, within: int = _LONGEST) -> bool:
        if self.done + draws <= within:
            self.extend(draws)
        return self.done + draws <= within

    def _limit_depth(self, depth: int) -> None:
        for block in self.chains.blocks:
            block.records["max_depth"] = min(depth, block.spec.settings.max_depth)

    def _advance(self, mode: int, draws: int, depth: int = DEEPEST_TREE) -> list[Window]:
        self._limit_depth(depth)
        for block in (block for block in self.chains.blocks if block.spec.choose and block.size >= _MANY):
            # Among so many values, NUTS waits for the widest few to turn, long after the rest have been explored.
            enough = np.ceil(np.log2(_LONGEST_TIME / np.maximum(block.records["step_size"], 1e-9)))
            block.records["max_depth"] = np.minimum(block.records["max_depth"], np.maximum(enough, _EXPLORATION_DEPTH))
        self.done += draws
        return self.chains.adapt(mode, draws)

    def _rising(self, windows: list[Window]) -> bool:
        return any(tuner.widening or tuner.rising(window) for tuner, window in zip(self.tuners, windows, strict=True))

    def _explore(self, draws: int) -> list[Window]:
        windows = self._advance(EXPLORE, draws, _EXPLORATION_DEPTH)
        if 0 < draws == self.done:
            # A wrong gradient may be right at a special start, such as 0.
            check_gradients(self.chains)
        return [tuner.restandardize(w) for tuner, w in zip(self.tuners, windows, strict=True)] if draws else windows

    def _is_gaussian(self, windows: list[Window]) -> bool:
        return len(windows) == 1 and selection.is_gaussian(windows[0]) and not self._rising(windows)

    def _window(self, draws: int, depth: int) -> list[Window]:
        return self._fit_metrics(self._observe(draws, depth))

    def _observe(self, draws: int, depth: int) -> list[Window]:
        """Some draws, in the coordinates that they show to be best."""
        pairs = zip(self.tuners, self._advance(TUNE, draws, depth), strict=True)
        return [tuner.rebend(tuner.restandardize(w) if depth < DEEPEST_TREE else w) for tuner, w in pairs]

    def _fit_metrics(self, windows: list[Window]) -> list[Window]:
        for tuner, window in zip(self.tuners, windows, strict=True):
            tuner.fit_metric(window)
        return windows

    def _use_own_kernels(self) -> None:
        for tuner in self.tuners:
            use_own_kernel(tuner.block)

    def _settle(self, draws: int) -> list[Window]:
        windows = self._settled = self._advance(TUNE, draws)
        for tuner, window in zip(self.tuners, windows, strict=True):
            tuner.fix_step_size(window)
        return windows

    def _trial(self, k: int, draws: int) -> Window:
        self.extend(draws)
        return self._advance(TUNE, draws)[k]
