"""Approximations of the posterior by Gaussians on the free scale. docs/approximations.md describes them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ppl.backend.approximate import advi, draws, laplace, pathfinder
from ppl.backend.approximate.density import Density
from ppl.backend.approximate.pareto import LARGEST_FAIR_K
from ppl.backend.gradient_check import check_gradients
from ppl.backend.job import Job, Ready
from ppl.backend.samplers import ADVI, Pathfinder
from ppl.backend.scouting import scouted
from ppl.ir.graph import Array

_FEWEST_STARTS, _MOST_STARTS = 4, 16
_STARTS, _FITTING = 2, 3
# Pareto k sees tails that are too thin. An approximation that is much too wide shows only in its uneven weights.
_LEAST_FAIR_SHARE = 0.25


def run(job: Job, init: Sequence[Mapping[str, Array]]) -> Ready:
    settings, sampler = job.settings, job.target.scheme.sole
    density, (rng,) = Density(job), settings.generators(1, _FITTING)
    count = min(max(settings.chains, _FEWEST_STARTS), _MOST_STARTS)
    starts = scouted(job, init, settings.generators(count, _STARTS))
    chains = job.chains(starts[0], settings.generators(settings.chains))
    job.populate(chains, settings.draws)
    job.progress.stage = "Approximating"
    check_gradients(chains)
    with np.errstate(all="ignore"):
        starts = _apart(density, starts, rng)
        # A wrong gradient may be right at a special point, such as 0.
        check_gradients(job.chains(starts[-1], [rng]))
        if isinstance(sampler, ADVI):
            full_rank = sampler.is_full_rank(density.size)
            name, draw = "full-rank ADVI" if full_rank else "mean-field ADVI", draws.plain
            mixture, findings = advi.fit(density, starts, rng, full_rank)
        elif isinstance(sampler, Pathfinder):
            name, draw = "Pathfinder", draws.resampled
            mixture, findings = pathfinder.fit(density, starts, rng)
        else:
            name, draw = "Laplace", draws.plain
            mixture, findings = laplace.fit(density, starts, rng)
        drawn = draw(density, mixture, settings.chains * settings.draws, rng)
    chains.place(drawn.points.reshape(settings.chains, settings.draws, -1))
    findings = [_verdict(name, density, drawn), *findings]
    return Ready(chains, sweeping=False, findings=findings, pareto_k=drawn.pareto_k, log_weights=drawn.log_weights)


def _apart(density: Density, starts: Array, rng: np.random.Generator) -> Array:
    """Repeats of one `init` are moved a little, so that their paths differ, and so that they leave a saddle."""
    moved, scale = starts.copy(), None
    for k in (k for k in range(1, len(starts)) if (starts[k] == starts[:k]).all(axis=1).any()):
        scale = density.scales(starts[k], np.ones(density.size) if scale is None else scale, rng)
        way = rng.choice([-1.0, 1.0], density.size) if k % 2 else np.sign(starts[k] - moved[k - 1])
        tries = (starts[k] + 0.5**power * scale * way * rng.uniform(0.5, 1, density.size) for power in range(1, 12))
        moved[k] = next((point for point in tries if density.at(point)[0] > -math.inf), starts[k])
    return moved


def _verdict(method: str, density: Density, drawn: draws.Draws) -> str:
    opening = f"The draws of {density.names()} are an approximation ({method}) with Pareto k = {drawn.pareto_k:.2f}"
    if not drawn.pareto_k < LARGEST_FAIR_K:
        fault = f"which is over {LARGEST_FAIR_K}: it misses part of the posterior"
    elif drawn.effective_share < _LEAST_FAIR_SHARE:
        fault = f"but its importance weights are so uneven that only {drawn.effective_share:.1%} of them count"
    else:
        return f"{opening}, which is under {LARGEST_FAIR_K}, so it is a fair one."
    affordable = method == "mean-field ADVI" and 1 < density.size <= advi.LARGEST_FULL_RANK
    richer = "ppl.ADVI(full_rank=True) for correlations, or " if affordable else ""
    return (
        f"{opening}, {fault}, so its means and spreads may be far off. "
        f"Try {richer}method='auto', which samples the posterior itself."
    )
