"""One fit, from a compiled target to its draws."""

import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from ppl.backend import abi
from ppl.backend.build import Target
from ppl.backend.chains import Chains
from ppl.backend.codegen.jit import Function
from ppl.backend.initialize import starting_points
from ppl.backend.kernels.entry import entry_points
from ppl.backend.kernels.state import LEVELS, STATISTICS
from ppl.backend.plan import NUTS
from ppl.backend.progress import Progress
from ppl.backend.warmup import USUAL_LENGTH, WarmUp
from ppl.errors import ModelError, SamplingError
from ppl.ir.graph import Array


@dataclass(frozen=True)
class Settings:
    draws: int
    chains: int
    warmup: int | None
    thin: int
    seed: int
    cores: int
    init: Any
    progress: bool | None

    @staticmethod
    def read(*, seed: Any, cores: Any, **given: Any) -> "Settings":
        if isinstance(seed, np.random.Generator):
            seed = int(seed.integers(2**63))
        given["seed"] = secrets.randbits(63) if seed is None else seed
        given["cores"] = _usable_cores() if cores is None else cores
        for name, least in {"draws": 1, "chains": 1, "warmup": 0, "thin": 1, "seed": 0, "cores": 1}.items():
            value = given[name]
            if name == "warmup" and value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
                raise ModelError(f"{name} must be a whole number, at least {least}, but is {value!r}.")
            given[name] = int(value)
        if given["draws"] * given["thin"] >= 2**62:
            raise ModelError("draws times thin must be below 2**62.")
        return Settings(**given)


@dataclass(frozen=True)
class Run:
    """`trace` is (chain, draw, value) on the declared scale."""

    trace: Array
    statistics: dict[str, Array]
    warmup: int
    metrics: list[str]
    timings: dict[str, float]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_memory(doubles: int, what: str, remedy: str) -> None:
    """Refuse at once what would otherwise be killed part of the way through."""
    if hasattr(os, "sysconf") and 8 * doubles > (total := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise SamplingError(
            f"{what} need {8 * doubles / 1e9:,.1f} GB, but this machine has {total / 1e9:,.1f} GB. {remedy}"
        )


def check_run_fits(size: int, sampler: NUTS, settings: Settings) -> None:
    rows = settings.draws + LEVELS + 3 * sampler.max_depth + 2 * (settings.warmup or USUAL_LENGTH)
    check_memory(
        settings.chains * (rows * (size + len(STATISTICS)) + 1024),
        f"The draws of {size:,} values",
        "Ask for fewer draws or chains: thin= stores fewer draws of a run as long.",
    )


def run(target: Target, sampler: NUTS, settings: Settings) -> Run:
    began = time.perf_counter()
    count, workers = settings.chains, min(settings.cores, settings.chains)
    rngs = np.random.default_rng(settings.seed).spawn(count)
    starts = starting_points(target, settings.init, rngs)
    planned = (USUAL_LENGTH if settings.warmup is None else settings.warmup) + settings.draws * settings.thin
    with (
        Progress(count * planned, settings.progress) as progress,
        ThreadPoolExecutor(workers, "ppl") if workers > 1 else nullcontext() as pool,
    ):

        def extend(draws: int) -> None:
            progress.total += count * draws

        chains = Chains(target, starts, rngs, sampler.max_depth, pool, progress.advance)
        warm_up = WarmUp(chains, sampler, settings.warmup, extend)
        warm_up.run()
        warmed, progress.stage = time.perf_counter(), "Sampling"
        trace, statistics = chains.sample(settings.draws, settings.thin)
    timings = {"warmup": warmed - began, "sampling": time.perf_counter() - warmed}
    return Run(trace, statistics, warm_up.done, chains.metric_kinds, timings)


def map_draws(function: Function, trace: Array) -> Array:
    """The output of `function` at each draw, as (chain, draw, value)."""
    chains, draws, size = trace.shape
    rows, width = chains * draws, function.output_size
    result, work = abi.allocate(rows * width).reshape(rows, width), abi.allocate(function.work_size)
    chunk = int(2e8 / max(function.operations, 1)) + 1
    source = abi.allocate(min(chunk, rows) * size).reshape(-1, size)
    for start in range(0, rows, chunk):
        block = trace.reshape(rows, size)[start : start + chunk]
        source[: len(block)] = block
        code = (function.address, abi.address(function.constants), abi.address(work))
        entry_points()[1]((*code, abi.address(source), size, abi.address(result[start:]), width, len(block)))
    return result.reshape(chains, draws, width)
