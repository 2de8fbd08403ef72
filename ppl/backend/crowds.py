"""Warm up the walkers of an ensemble or a population, once each chain has found the posterior on its own."""

import math

import numpy as np

from ppl.backend.blocks import Blocks
from ppl.backend.chains import Chains, Window
from ppl.backend.job import Job
from ppl.backend.kernels import state
from ppl.backend.rows import log_densities
from ppl.backend.samplers import Ensemble, Population
from ppl.backend.selection import lag_correlation
from ppl.ir.graph import Array

_FEWEST_WALKERS = 32
# Sweeps to reach the posterior from the start, under NUTS or slice sampling; and to part those who share a point.
_APPROACH, _PARTING = 4, 2
_MEASURED_DRAWS = 5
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

    def set_out(self, starts: Array) -> None:
        """From the prior or from the starts, so that the walkers can find modes that their chain did not."""
        chains, target = self.chains, self.chains.target
        if not target.moves_coordinates:
            chains.place(starts[np.arange(chains.count * chains.walkers).reshape(chains.count, -1) % len(starts)])
        if len(target.opening):
            chains.start_afresh()
            self._recall(math.inf)
        ensemble = any(isinstance(block.spec.settings, Ensemble) for block in self.blocks)
        if ensemble or self.job.settings.warmup is None:
            self._run(1, _APPROACH if ensemble else 10 * self.size)
            # Typical log densities lie within a few times sqrt(size / 2) of one another.
            self._recall(12 + 4 * math.sqrt(target.swept.size))
            self._run(1, _PARTING)

    def _recall(self, gap: float) -> None:
        """A walker who is still this far below the best chain would take too long to arrive, and goes to its own."""
        if not self.chains.target.moves_coordinates:
            crowd = self.chains.crowd
            levels, scouted = (log_densities(self.chains.target.start, x) for x in (crowd, self.scouts))
            lost = ~(levels > scouted.max() - gap) | ~np.isfinite(crowd).all(axis=2)
            self.chains.place(np.where(lost[..., None], self.scouts, crowd))

    def settle(self) -> tuple[int, float]:
        """The sweeps after which a walker has nearly forgotten where it was, and the correlation last seen."""
        length, most = self.job.settings.warmup, 400 + 60 * self.size
        if length is not None:
            spacing = length // _MEASURED_DRAWS
            self._run(1, length - spacing * _MEASURED_DRAWS)
            if not spacing:
                return 1, 0.0
            return min(_needed(spacing, correlation := self._correlation(spacing)), most), correlation
        spacing = 2
        while (correlation := self._correlation(spacing)) > _ENOUGH and spacing < most:
            spacing = min(_needed(spacing, correlation), 8 * spacing, most)
        # More sweeps cannot help walkers who never meet.
        return (spacing if correlation < _APART else most // 8), correlation

    def _correlation(self, spacing: int) -> float:
        windows = zip(self.chains.blocks, self._run(_MEASURED_DRAWS, spacing), strict=True)
        walks = [w.positions.reshape(-1, _MEASURED_DRAWS, block.size) for block, w in windows if block in self.blocks]
        paths = np.concatenate(walks, axis=2)
        # A discrete unknown may rightly have one value.
        varying = np.ptp(paths, axis=(0, 1)) > 0
        return lag_correlation(paths[..., varying]) if varying.any() else 0.0

    def _run(self, draws: int, thin: int) -> list[Window]:
        self.job.expect(self.chains.walkers * draws * thin)
        return self.chains.adapt(state.TUNE, draws, thin) if thin else []


def _needed(spacing: int, correlation: float) -> int:
    return math.ceil(spacing * math.log(_AIM) / math.log(min(max(correlation, 0.05), 0.9999)))
