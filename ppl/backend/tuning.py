"""Fit one block's metric and step size to its warm-up draws."""

import itertools
import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from ppl.backend import metric, spread
from ppl.backend.bending import rebend
from ppl.backend.blocks import Blocks, assign
from ppl.backend.chains import Chains, Window
from ppl.backend.kernels import state
from ppl.backend.own_kernels import use_own_kernel
from ppl.backend.ridges import Curvature, curvature, ridges, stretches
from ppl.backend.rows import map_rows
from ppl.backend.standardize import restandardize
from ppl.ir.graph import Array

_FEWEST_TO_JUDGE = 25
_FEW, _MOST_SHARED, _LARGE = 4, 12, 300


class Tuner:
    """Whatever kernel a continuous block is to use, it warms up under NUTS, or with no gradient under slice sampling.

    It is `widening` while its draws spread much further than the metric that they were made with.
    """

    def __init__(self, chains: Chains, block: Blocks) -> None:
        self.chains, self.block = chains, block
        self._most_steps, self.widening = 1.0, False
        # How far apart two typical log densities may be: their sd is about sqrt(size / 2).
        self._tolerance = 3 + 3 * math.sqrt(block.size / 2)
        # The few values that stand apart from the arrays of a large block.
        small = [block.code.layout.part(name) for name, x in block.code.unknowns.items() if x.size <= _FEW]
        self._shared = np.r_[:0, *small][: _MOST_SHARED * (block.size >= _LARGE and not block.shared)]
        if block.discrete:
            use_own_kernel(block)
        elif not block.spec.smooth:
            block.use(state.SLICE)
            block.scales[...] = np.where(block.position == 0, 1, 0.1 * np.abs(block.position))
        else:
            block.use(state.NUTS, target_accept=block.spec.settings.target_accept or 0.8)
            block.records["step_size"] = 0.25
            gradients = chains.evaluate(block, block.code.density, block.position[:, None])[:, 0]
            block.vectors[:, state.PREVIOUS + 1] = gradients
            block.scales[...] = np.minimum(np.fmax(np.abs(gradients), 1), 1e100) ** -0.5

    def rising(self, window: Window) -> bool:
        """Whether some chain is still on its way to the posterior."""
        half = window.positions.shape[1] // 2
        if self.block.shared:
            # Other steps move its density about, so look at how far it went for the size of its moves.
            drift = window.positions[:, -half:].mean(axis=1) - window.positions[:, :half].mean(axis=1)
            moves = np.abs(np.diff(window.positions[:, half:], axis=1)).mean(axis=1)
            return bool((np.median(np.abs(drift) - 5 * moves, axis=1) > 0).any() and moves.any())
        density = window.statistics["lp"]
        return bool(((density[:, -half:] - density[:, :half]).sum(axis=1) > half * self._tolerance).any())

    def companies(self, window: Window) -> list[list[int]]:
        """Chains at about the same log density learn together. One that lags must not spoil the others."""
        levels = window.statistics["lp"].mean(axis=1) * (not self.block.shared)
        order = np.argsort(levels).tolist()
        companies = [[order[0]]]
        for chain in order[1:]:
            if levels[chain] - levels[companies[-1][-1]] > self._tolerance:
                companies.append([])
            companies[-1].append(chain)
        return companies

    def restandardize(self, window: Window) -> Window:
        return restandardize(self.chains, self.block, window) if self.block.code.effects else window

    def rebend(self, window: Window) -> Window:
        settled = self.block.code.bent and window.positions.shape[1] >= _FEWEST_TO_JUDGE
        return rebend(self.chains, self.block, window) if settled and len(self.companies(window)) == 1 else window

    def fit_metric(self, window: Window) -> None:
        block, companies = self.block, self.companies(window)
        lost, self.widening = self._lost(window, companies), False
        self._most_steps = max(self._most_steps, window.statistics["n_steps"].mean())
        for company in (company for company in companies if company not in lost):
            positions, previous = window.positions[company], block.scales[company[0]]
            has_ridges = self._shared.size and len(companies) == 1
            if block.is_watched:
                jumps = reduce(np.add, (block.jumps[k] for k in company))
                fitted = metric.from_jumps(jumps, previous, block.watched, positions, window.gradients[company])
                if has_ridges:
                    curved = self._curvature(block.position[:2], fitted.scale)
                    found = stretches(curved, ridges(curved, block.size, self._shared))
                    fitted = metric.stretched(fitted.scale, *found, block.cost)
            elif block.spec.smooth:
                # Fitting a metric may cost as much as some dozens of draws.
                allowance = 60 * len(company) * self._most_steps * block.cost
                hints = partial(self._ridges, positions[:, -1:-9:-4]) if has_ridges else None
                fitted = metric.estimate(positions, window.gradients[company], previous, block.cost, allowance, hints)
            elif block.discrete:
                fitted = spread.diagonal(positions - positions.mean(axis=1, keepdims=True), previous)
            else:
                levels = None if block.shared else window.statistics["lp"][company].ravel()
                present = replace(block.metrics[company[0]], scale=previous)
                fitted, wider = spread.estimate(positions.reshape(-1, block.size), present, levels)
                self.widening |= wider
            block.set_metric(company, fitted)
            if block.spec.smooth:
                block.records["frequency"][company] = fitted.frequency(window.gradients[company], block.watched)
        for chain, leader in zip(itertools.chain(*lost), itertools.cycle(companies[-1])):
            block.follow(chain, leader)
        block.records["adapted"] = 0

    def _curvature(self, points: Array, scale: Array) -> Curvature:
        gradients = partial(map_rows, self.block.code.density, work=int(self.chains.work[0]))
        return curvature(gradients, points.reshape(-1, scale.size), scale)

    def _ridges(self, points: Array, scale: Array) -> Array:
        return ridges(self._curvature(points, scale), scale.size, self._shared)

    def _lost(self, window: Window, companies: list[list[int]]) -> list[list[int]]:
        """The companies in a local mode of negligible mass, by Laplace's estimate: density times volume.

        Modes that matter keep their chains, so that R-hat reports them.
        """
        if (
            len(companies) == 1
            or self.block.discrete
            or window.positions.shape[1] < _FEWEST_TO_JUDGE
            or self.rising(window)
        ):
            return []
        widths = window.positions.std(axis=1)
        widths = np.sqrt(widths / window.gradients.std(axis=1)) if self.block.spec.smooth else widths
        volumes = np.log(np.where(np.isfinite(widths) & (widths > 0), widths, 1)).sum(axis=1)
        masses = window.statistics["lp"].mean(axis=1) + volumes
        return [c for c in companies if masses[c].mean() < masses[companies[-1]].mean() - self._tolerance]

    def fix_step_size(self, window: Window) -> None:
        sizes = window.statistics["step_size"]
        if sizes.size and self.block.records["target_accept"][0]:
            steps = np.log(sizes[:, sizes.shape[1] // 2 :]).mean(axis=1)
            for company in self.companies(window):
                shared = steps[company].mean()
                steps[company] = np.where(np.abs(steps[company] - shared) < 0.7, shared, steps[company])
            assign(self.block.records, step_size=np.exp(steps), adapted=0)
