"""Warm up the walkers of an ensemble or a population, once each chain has found the posterior on its own."""

import math

import numpy as np

from ppl.backend import metric, spread
from ppl.backend.blocks import Blocks
from ppl.backend.chains import Chains, Window
from ppl.backend.job import Job
from ppl.backend.kernels import state
from ppl.backend.rows import log_densities
from ppl.backend.samplers import Ensemble, Population
from ppl.backend.selection import LARGEST_INDEPENDENT, lag_correlation, propose_about
from ppl.ir.graph import Array

_FEWEST_WALKERS = 32
# Sweeps to reach the posterior from the start, under NUTS or slice sampling; and to part those who share a point.
_APPROACH, _PARTING = 4, 2
_MEASURED_DRAWS = 5
# The acceptance that independent proposals need, and the share of the moves that the ensemble's own then keep.
_WORTH_PROPOSING, _OWN_SHARE = 0.1, 0.2
# The correlation between a walker's draws: that aimed at, that which will do, and that of walkers who never meet.
_AIM, _ENOUGH, _APART = 0.3, 0.45, 0.8


@np.errstate(all="ignore")
def gather(job: Job, chains: Chains, starts: Array) -> tuple[int, list[str]]:
    """Returns the sweeps to make for each draw, and any findings. Without such a sampler it does nothing."""
    crowded = {b: b.spec.settings for b in chains.blocks if isinstance(b.spec.settings, Ensemble | Population)}
    if not crowded:
        return 1, []
    crowd = _Crowd(job, chains, list(crowded))
    job.populate(chains, max(_size(block, sampler) for block, sampler in crowded.items()))
    crowd.set_out(starts)
    for block, sampler in crowded.items():
        if isinstance(sampler, Ensemble):
            # Beside other steps, which may cost far more, it makes several moves in each sweep.
            block.use(state.ENSEMBLE, repeats=2 * block.size if block.shared and not sampler.steps else 1)
            block.records["stretch_share"] = sampler.stretch_share
            if sampler.moves == "mixed" and block.size <= LARGEST_INDEPENDENT and job.settings.warmup is None:
                crowd.try_independence(block)
    spacing, correlation = crowd.settle()
    spacing = max((sampler.steps for sampler in crowded.values() if sampler.steps), default=spacing)
    if correlation < _APART:
        return spacing, []
    names = ", ".join(name for block in crowded for name in block.spec.names)
    return spacing, [
        f"The walkers have not mixed: those of {names} stay near where they were, so the draws show where they set out "
        "and not the posterior. If it has separate modes, method='smc' weighs them; otherwise try method='auto'."
    ]


def _size(block: Blocks, sampler: Ensemble | Population) -> int:
    return sampler.size if isinstance(sampler, Population) else sampler.walkers or max(_FEWEST_WALKERS, 3 * block.size)


class _Crowd:
    def __init__(self, job: Job, chains: Chains, blocks: list[Blocks]) -> None:
        self.job, self.chains, self.blocks = job, chains, blocks
        self.scouts = chains.state[:, None, : chains.target.swept.size].copy()
        self.size = sum(block.size for block in blocks)
        # By warm-up, and not by the user.
        self.chosen = all(block.spec.choose for block in blocks)

    def set_out(self, starts: Array) -> None:
        """From the prior or from the starts, so that the walkers can find modes that their chain did not."""
        chains, target = self.chains, self.chains.target
        if not target.moves_coordinates:
            starts = self.scouts[:, 0] if self.chosen else starts
            chains.place(starts[np.arange(chains.count * chains.walkers).reshape(chains.count, -1) % len(starts)])
        if len(target.opening):
            chains.start_afresh()
            self._recall(math.inf)
        ensemble = any(isinstance(block.spec.settings, Ensemble) for block in self.blocks)
        if ensemble or self.job.settings.warmup is None:
            # Typical log densities lie within a few times sqrt(size / 2) of one another.
            gap = 12 + 4 * math.sqrt(target.swept.size)
            apart = ensemble and len(np.unique(chains.crowd[0], axis=0)) == chains.walkers
            self._run(1, 0 if apart and not self._lost(gap).any() else _APPROACH if ensemble else 10 * self.size)
            self._recall(gap)
            self._run(1, _PARTING)

    def _lost(self, gap: float) -> Array:
        """The walkers who are this far below the best chain."""
        crowd, target = self.chains.crowd, self.chains.target
        if target.moves_coordinates:
            return np.zeros(crowd.shape[:2], bool)
        levels, scouted = (log_densities(target.start, x) for x in (crowd, self.scouts))
        return np.asarray(~(levels > scouted.max() - gap) | ~np.isfinite(crowd).all(axis=2))

    def _recall(self, gap: float) -> None:
        """They would take too long to arrive, and go to their own chain's point."""
        self.chains.place(np.where(self._lost(gap)[..., None], self.scouts, self.chains.crowd))

    def settle(self) -> tuple[int, float]:
        """The sweeps after which a walker has nearly forgotten where it was, and the correlation last seen."""
        length, most = self.job.settings.warmup, (40 + 15 * self.size) * (1 if self.chosen else 4)
        if length is not None:
            spacing = length // _MEASURED_DRAWS
            self._run(1, length - spacing * _MEASURED_DRAWS)
            if not spacing:
                return 1, 0.0
            correlation = self._correlation(spacing)
            return min(_needed(spacing, correlation), most), correlation
        spacing, correlation = 2, self._correlation(2)
        while correlation > _ENOUGH and spacing < most:
            wider = min(_needed(spacing, correlation), 6 * spacing, most)
            before, correlation = correlation, self._correlation(wider)
            # More sweeps cannot help walkers who never meet.
            if spacing > 10 * self.size and correlation > before**1.2:
                break
            spacing = wider
        return spacing, correlation

    def _correlation(self, spacing: int) -> float:
        windows = zip(self.chains.blocks, self._run(_MEASURED_DRAWS, spacing), strict=True)
        walks = [w.positions.reshape(-1, _MEASURED_DRAWS, block.size) for block, w in windows if block in self.blocks]
        paths = np.concatenate(walks, axis=2)
        # A discrete unknown may rightly have one value. One walker far out in a tail must not count for too much.
        paths = paths[..., np.ptp(paths, axis=(0, 1)) > 0]
        bounded = np.tanh((paths - np.median(paths, axis=(0, 1))) / (2 * paths.std(axis=(0, 1))))
        return lag_correlation(bounded) if paths.size else 0.0

    def try_independence(self, block: Blocks) -> None:
        """Let most moves be proposals from a Student-t fitted to the walkers, if enough of those are accepted."""
        k = self.chains.blocks.index(block)
        window = self._run(_MEASURED_DRAWS, 2 + block.size // 2)[k]
        x = window.positions.reshape(-1, block.size)
        fitted = None if block.shared else spread.quadratic_gradients(x, window.statistics["lp"].ravel())
        shape = metric.dense(x, gradients := spread.gaussian_gradients(x) if fitted is None else fitted)
        if shape is not None:
            # Its tails are very heavy, since walkers would stick in any that it missed.
            propose_about(block, shape, x, gradients, freedom=max(block.size / 4, 1))
            block.records["fallback_share"] = 0
            if self._run(2, 1)[k].statistics["acceptance_rate"].mean() > _WORTH_PROPOSING:
                block.records["fallback_share"] = _OWN_SHARE
            else:
                block.use(state.ENSEMBLE, repeats=2 * block.size if block.shared else 1)

    def _run(self, draws: int, thin: int) -> list[Window]:
        self.job.expect(self.chains.walkers * draws * thin)
        return self.chains.adapt(state.TUNE, draws, thin) if thin else []


def _needed(spacing: int, correlation: float) -> int:
    return math.ceil(spacing * math.log(_AIM) / math.log(min(max(correlation, 0.05), 0.9999)))
