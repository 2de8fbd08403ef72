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

from ppl.backend.assemble import Target
from ppl.backend.blocks import KERNEL_NAMES, Blocks
from ppl.backend.chains import Chains, Statistics
from ppl.backend.initialize import starting_points
from ppl.backend.kernels import state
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
class Kernel:
    """What warm-up settled on for a block of unknowns. `metric` is that of the first chain."""

    variables: tuple[str, ...]
    name: str
    metric: str
    max_depth: int


@dataclass(frozen=True)
class Run:
    """`trace` is (chain, draw, value) on the declared scale."""

    trace: Array
    statistics: Statistics
    warmup: int
    kernels: list[Kernel]
    timings: dict[str, float]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_memory(doubles: int, what: str, remedy: str) -> None:
    """Refuse at once what would otherwise be killed part of the way through."""
    if hasattr(os, "sysconf") and 8 * doubles > (total := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise SamplingError(
            f"{what} need {8 * doubles / 1e9:,.1f} GB, but this machine has {total / 1e9:,.1f} GB. {remedy}"
        )


def check_run_fits(size: int, settings: Settings) -> None:
    rows = settings.draws + 3 * state.LEVELS + 2 * (settings.warmup or USUAL_LENGTH)
    check_memory(
        settings.chains * (rows * (size + len(state.STATISTICS)) + 1024),
        f"The draws of {size:,} values",
        "Ask for fewer draws or chains: thin= stores fewer draws of a run as long.",
    )


def run(target: Target, settings: Settings, init: list[dict[str, Array]]) -> Run:
    began = time.perf_counter()
    count, workers = settings.chains, min(settings.cores, settings.chains)
    # The fastest of NumPy's generators: a block of effects takes a normal draw for each.
    rngs = [np.random.Generator(np.random.SFC64(own)) for own in np.random.SeedSequence(settings.seed).spawn(count)]
    starts = starting_points(target, init, rngs)
    # Independent draws need neither warm-up nor thinning.
    length, thin = (settings.warmup, settings.thin) if target.scheme.sweep else (0, 1)
    planned = (USUAL_LENGTH if length is None else length) + settings.draws * thin
    with (
        Progress(count * planned, settings.progress) as progress,
        ThreadPoolExecutor(workers, "ppl") if workers > 1 else nullcontext() as pool,
    ):

        def extend(draws: int) -> None:
            progress.total += count * draws

        chains = Chains(target, starts, rngs, pool, progress.advance)
        warm_up = WarmUp(chains, length, extend)
        if target.scheme.sweep:
            warm_up.run()
        warmed, progress.stage = time.perf_counter(), "Sampling"
        trace, statistics = chains.sample(settings.draws, thin)
    _check_defined(target, trace)
    timings = {"warmup": warmed - began, "sampling": time.perf_counter() - warmed}
    kernels = [
        Kernel(b.spec.names, KERNEL_NAMES[b.kind], b.metrics[0].kind, b.spec.settings.max_depth) for b in chains.blocks
    ]
    return Run(trace, _combined(chains.blocks, statistics, trace.shape[:2]), warm_up.done, kernels, timings)


def _check_defined(target: Target, trace: Array) -> None:
    """A Markov kernel rejects an undefined point, but an exact draw has nothing to fall back on."""
    if not np.isnan(trace.max()):
        return
    start = 0
    for name, node in target.scheme.unknowns.items():
        if np.isnan(trace[..., start : start + node.size]).any():
            raise SamplingError(
                f"The conditional of {name!r} was undefined at some draws, so the posterior is probably improper, or "
                "other unknowns reached values too extreme to compute with. Give it and them proper, tighter priors."
            )
        start += node.size


def _combined(blocks: list[Blocks], statistics: list[Statistics], shape: tuple[int, ...]) -> Statistics:
    """Those of the largest block that uses a gradient, with the trouble of all. Exact draws are always accepted."""
    if not blocks:
        return {"acceptance_rate": np.ones(shape), **{name: np.zeros(shape) for name in state.STATISTICS[-3:]}}
    main = max(range(len(blocks)), key=lambda k: (blocks[k].kind <= state.INDEPENDENCE, blocks[k].size))
    totals = {name: sum((own[name] for own in statistics), np.zeros(shape)) for name in state.STATISTICS[-3:]}
    return {name: values for name, values in (statistics[main] | totals).items() if name != "lp"}
