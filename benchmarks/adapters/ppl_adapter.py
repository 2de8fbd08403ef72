"""ppl with its default settings, or with a sampler forced."""

from time import perf_counter
from typing import Any

import numpy as np

import ppl

from .. import posteriors
from ..protocol import CHAINS, DRAWS, Draws, RefusedError, Sampler, Target
from .inputs import TINY_GROUPS, tiny_data


def tiny() -> Any:
    """Needs every one-time kernel: the sweep, the elimination of a large Gaussian block, and derived quantities."""
    d, m = tiny_data(), ppl.Model()
    slope = m.prior("slope", ppl.Normal(0, 1), shape=2)
    spread, noise = (m.prior(name, ppl.HalfNormal(1)) for name in ("spread", "noise"))
    effect = m.prior("effect", ppl.Normal(0, spread), shape=TINY_GROUPS)
    m.derive("ratio", spread / noise)
    m.observe("y", ppl.Normal(d.x @ slope + effect[d.group], noise), d.y)
    return m


def declare(target: Target | None, method: str = "auto") -> Sampler:
    model = posteriors.registry()[target.posterior].model() if target else tiny()
    variables = target.variables if target else ("ratio",)
    timings: dict[str, float] = {}

    def sample(seed: int) -> Draws:
        try:
            fit = model.fit(DRAWS, chains=CHAINS, seed=seed, method=method, cores=1, check=False, progress=False)
        except ppl.ModelError as error:
            if method == "auto":
                raise
            raise RefusedError(str(error)) from error
        timings.update(fit.timings)
        return {name: np.asarray(fit[name]) for name in variables}

    return Sampler(sample, lambda: timings["compile"])


def compile_other_kernels() -> None:
    """Those for matrices and for ODEs, which are also compiled once for each machine."""
    m, times = ppl.Model(), np.arange(1.0, 9.0)
    rate = m.prior("rate", ppl.HalfNormal(1))
    path = ppl.ode(lambda _, y: [-rate * y[0]], [1.0], times)[:, 0]
    m.observe("y", ppl.MvNormal(path, cov=ppl.gp.squared_exponential(times, length=rate) + np.eye(8)), np.zeros(8))
    m.fit(10, warmup=10, check=False)


def warm_up() -> None:
    declare(None).sample(0)


def plan_seconds(posterior: str) -> float:
    """The time of `plan()` on a new model, in a process that has fitted only the tiny one."""
    warm_up()
    model = posteriors.registry()[posterior].model()
    start = perf_counter()
    model.plan()
    return perf_counter() - start
