"""ppl with its default settings."""

from typing import Any

import numpy as np

import ppl

from .. import posteriors
from ..protocol import CHAINS, DRAWS, Draws, Sampler, Target
from .inputs import tiny_data

POSTERIORS = posteriors.registry()


def tiny() -> Any:
    d, m = tiny_data(), ppl.Model()
    slope = m.prior("slope", ppl.Normal(0, 1), shape=2)
    effect = m.prior("effect", ppl.Normal(0, 1), shape=3)
    scale = m.prior("scale", ppl.HalfNormal(1))
    m.observe("y", ppl.StudentT(4, d.x @ slope + effect[d.group], scale), d.y)
    return m


def declare(target: Target | None) -> Sampler:
    model = POSTERIORS[target.form].model() if target else tiny()
    variables = target.variables if target else ("slope",)
    timings: dict[str, float] = {}

    def sample(seed: int) -> Draws:
        fit = model.fit(DRAWS, chains=CHAINS, seed=seed, cores=1, check=False, progress=False)
        timings.update(fit.timings)
        return {name: np.asarray(fit[name]) for name in variables}

    return Sampler(sample, lambda: timings["compile"])
