"""ADVI from values alone, for densities with walls, jumps or no gradient.

At the highest ELBO, the Gaussian's log density is the least-squares quadratic through the posterior's, over its own
draws (Salimans and Knowles 2013). That still holds for one cut off at a wall, where gradients miss what crosses it.
"""

import math
from dataclasses import replace

import numpy as np

from ppl.backend.approximate.density import Density
from ppl.backend.approximate.gaussians import Gaussian, LowRank, matched_noise
from ppl.ir.graph import Array

LARGEST = 30
_FEWEST_PAIRS, _PAIRS_FOR_EACH_TERM, _MOST_ROUNDS = 512, 6, 60
# Under an exponential density the best Gaussian lies infinitely far past the wall, where no draw would be of use.
_LEAST_INSIDE = 0.1
_SETTLED, _NEARLY = 0.01, 0.15


def fit(density: Density, guide: Gaussian, rng: np.random.Generator, full_rank: bool) -> tuple[Gaussian, Array]:
    """The fit, and blame for the coordinates in which it has not converged."""
    size, (a, b) = density.size, np.triu_indices(density.size)
    noise = matched_noise(max(_FEWEST_PAIRS, _PAIRS_FOR_EACH_TERM * len(a)), size, rng)
    terms = np.column_stack([noise[:, a] * noise[:, b], noise, np.ones(len(noise))])
    gram = terms.T @ terms

    def member(whole: Gaussian) -> Gaussian:
        return whole if full_rank else LowRank.of(whole.centre, whole.conditional_sd())

    # `guide` keeps the correlations even for a mean-field fit, whose mean would otherwise crawl along them.
    values, rate, last = density.values(member(guide).at(noise)), 1.0, np.zeros(2 * size)
    for _ in range(_MOST_ROUNDS):
        inside = values > -math.inf
        if inside.sum() < 2 * len(gram):
            guide = guide.transformed(0.5 * np.eye(size), size * math.log(0.5))
            values, last = density.values(member(guide).at(noise)), np.ones(2 * size)
            continue
        levels = np.where(inside, values - values.max(), 0)
        weights = np.linalg.solve(gram - terms[~inside].T @ terms[~inside], levels @ terms)
        curvature = np.zeros((size, size))
        curvature[a, b] = -weights[: len(a)]
        axes = member(guide).standardise(guide.at(np.eye(size)))
        curvature, slope = axes @ (curvature + curvature.T) @ axes.T, axes @ weights[len(a) : -1]
        moved = _stepped(guide, curvature, slope, rate)
        step = np.concatenate(
            [guide.standardise(moved.centre), np.log(moved.conditional_sd() / guide.conditional_sd())]
        )
        if np.abs(step).max() < _SETTLED * rate:
            return member(moved), np.zeros(size)
        found = density.values(member(moved).at(noise))
        if (found > -math.inf).mean() < min(_LEAST_INSIDE, inside.mean()):
            if (rate := rate / 2) < 0.1:
                scatter = (values - member(guide).log_density(noise))[inside].std()
                return member(guide), np.abs(step).reshape(2, size).max(axis=0) * (scatter > _NEARLY)
            continue
        # A step that turns back has overshot.
        rate = rate / 2 if step @ last < 0 else min(1.2 * rate, 1.0)
        guide, values, last = moved, found, step
    blame = np.abs(last).reshape(2, size).max(axis=0)
    return member(guide), blame * (blame > _NEARLY)


def _stepped(guide: Gaussian, curvature: Array, slope: Array, rate: float) -> Gaussian:
    """Part of the way to the quadratic with this curvature and slope in the noise. Sds at most double or halve."""
    precisions, turn = np.linalg.eigh(curvature)
    precisions = np.maximum(1 + rate * (precisions - 1), 0.25)
    shift = turn @ (rate * (slope @ turn) / precisions)
    sd = np.maximum(precisions**-0.5, 0.5)
    moved = guide.transformed((turn * sd) @ turn.T, float(np.log(sd).sum()))
    return replace(moved, centre=guide.at(shift / max(np.abs(shift).max() / 3, 1)))
