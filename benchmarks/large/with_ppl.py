"""ppl's side of each measurement. It prints the numbers of the one that is named."""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter
from typing import Any

import numpy as np

import ppl

from .. import simulated
from ..memory import peak_megabytes
from .field import DRAWS, SIDE, WARMUP, counts


def field(side: int = SIDE) -> Any:
    m, y = ppl.Model(), counts(side)
    x = m.prior("field", ppl.Normal(0, 1), shape=y.shape)
    m.potential("smooth", -0.5 * sum((np.diff(x, axis=axis) ** 2).sum() for axis in range(3)))
    m.observe("counts", ppl.Poisson(ppl.exp(1 + x)), y)
    return m


def logistic(rows: int, columns: int = 2) -> Any:
    simulated.logistic(rows, columns)(m := ppl.Model())
    return m


def groups(rows: int) -> Any:
    """Counts, with a predictor, and a centred effect for every 100 rows in no order."""
    m, rng = ppl.Model(), np.random.default_rng(0)
    group, x = rng.integers(rows // 100, size=rows), rng.normal(size=rows)
    effect = m.prior("effect", ppl.Normal(0, m.prior("scale", ppl.HalfNormal(1))), shape=rows // 100)
    y = rng.poisson(np.exp(rng.normal(0, 0.5, rows // 100)[group] + 0.3 * x))
    m.observe("y", ppl.Poisson(ppl.exp(effect[group] + m.prior("slope", ppl.Normal(0, 1)) * x)), y)
    return m


MODELS = {
    "field": lambda size: field(round(size ** (1 / 3))),
    "logistic": logistic,
    "wide": lambda rows: logistic(rows, 20),
    "groups": groups,
}


def _rate(fit: Any) -> float:
    return float(fit.to_datatree().sample_stats["n_steps"].sum()) / fit.timings["sampling"]


def stored_field(method: str) -> list[float]:
    """Seconds of declaring and compiling, gradients per second, and peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        field(30).fit(4, warmup=4, store=f"{folder}/small", check=False)
        began, model = perf_counter(), field()
        declaring = perf_counter() - began
        fit = model.fit(DRAWS, chains=1, warmup=WARMUP, method=method, seed=1, store=f"{folder}/large")
        peak = peak_megabytes()
        return [declaring + fit.timings["compile"], _rate(fit), peak]


def per_element(name: str, size: str) -> list[float]:
    """Nanoseconds in a leapfrog step, for each row or parameter."""
    model, sampler = MODELS[name](int(size)), ppl.HMC(step_size=1e-6, steps=min(max(10**8 // int(size), 50), 1000))
    rate = _rate(model.fit(3, chains=1, warmup=0, method=sampler, seed=1, check=False))
    return [1e9 / rate / int(size)]


def by_cores(name: str, size: str, chains: str, draws: str) -> list[float]:
    """Seconds on one core and on two: the best of two compiled fits."""
    model, seconds = MODELS[name](int(size)), dict[int, list[float]]({1: [], 2: []})
    for cores in (2, 1, 2, 1):
        fit = model.fit(int(draws), chains=int(chains), warmup=int(draws), cores=cores, seed=1, check=False)
        seconds[cores].append(fit.timings["warmup"] + fit.timings["sampling"])
    return [min(seconds[1]), min(seconds[2])]


def _costly(x: Any) -> float:
    return float(sum(np.sin(k) * 0 for k in range(2000)) - 0.5 * x @ x)


def by_workers() -> list[float]:
    """Seconds for a Python density of about a millisecond, alone and on two processes that have started."""
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        seconds = []
        for executor, draws in ((None, 4), (pool, 4), (None, 50), (pool, 50)):
            began = perf_counter()
            ppl.sample(_costly, np.ones(3), draws=draws, warmup=draws, seed=1, executor=executor, check=False)
            seconds.append(perf_counter() - began)
    return seconds[2:]


if __name__ == "__main__":
    print(*globals()[sys.argv[1]](*sys.argv[2:]))
