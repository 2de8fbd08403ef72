"""What every way of fitting is given, and what it gives back."""

import math
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ppl.backend.assemble import Target
from ppl.backend.blocks import Blocks
from ppl.backend.callbacks import Tally
from ppl.backend.chains import Chains, Driver
from ppl.backend.progress import Progress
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
            if name != "warmup" or given[name] is not None:
                given[name] = whole_number(name, given[name], least)
        if given["draws"] * given["thin"] >= 2**62:
            raise ModelError("draws times thin must be below 2**62.")
        return Settings(**given)

    def generators(self, count: int, purpose: int | None = None) -> list[np.random.Generator]:
        """The chains' own, or as many others for a numbered purpose. SFC64 is the fastest that NumPy has."""
        seeds = np.random.SeedSequence(self.seed, spawn_key=() if purpose is None else (purpose,))
        return [np.random.Generator(np.random.SFC64(own)) for own in seeds.spawn(count)]


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ModelError(f"{name} must be a whole number, at least {least}, but is {value!r}.")
    return int(value)


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(-(-quota // period) for quota, period in _limits("cpu.max"))])


def _memory() -> float:
    """In bytes."""
    whole = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    return min([whole, *(limit for (limit,) in _limits("memory.max"))])


@cache
def _limits(name: str) -> list[tuple[int, ...]]:
    """A container or a cluster's scheduler may allow less than the machine has."""
    limits = []
    with suppress(OSError):
        own = PurePosixPath(Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip())
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # "max" stands for no limit
                limits.append(tuple(map(int, Path(f"/sys/fs/cgroup{group}/{name}").read_text().split())))
    return limits


def check_memory(doubles: int, what: str, remedy: str) -> None:
    """Refuse at once what would otherwise be killed part of the way through."""
    if 8 * doubles > (total := _memory()):
        raise SamplingError(
            f"{what} need {8 * doubles / 1e9:,.1f} GB, but this machine has {total / 1e9:,.1f} GB. {remedy}"
        )


class FailedSolves(NamedTuple):
    """How many solves of an ODE failed, each of which rejected its point."""

    warmup: int
    sampling: int


@dataclass
class Job:
    """`warmed` is the time at which the draws to be kept began, and `early_failures` the count of failures then."""

    target: Target
    settings: Settings
    progress: Progress
    driver: Driver
    failures: Tally = field(default_factory=Tally)
    warmed: float = 0.0
    early_failures: int = 0

    def chains(self, starts: Array, rngs: Sequence[np.random.Generator]) -> Chains:
        return Chains(self.target, starts, rngs, self.driver)

    def populate(self, chains: Chains, walkers: int) -> None:
        doubles = 24 * chains.count * walkers * (self.target.swept.size + 8)
        check_memory(doubles, f"{walkers:,} walkers or particles in each chain", "Ask for fewer.")
        chains.populate(walkers)

    def expect(self, sweeps: int) -> None:
        """Of each chain, beyond those expected so far."""
        self.progress.total += self.settings.chains * sweeps

    def start_sampling(self) -> None:
        self.warmed, self.progress.stage = time.perf_counter(), "Sampling"
        self.early_failures = self.failures.total

    @property
    def failed_solves(self) -> FailedSolves:
        return FailedSolves(self.early_failures, self.failures.total - self.early_failures)


@dataclass(frozen=True)
class Ready:
    """Chains that are ready to make draws, with `thin` sweeps for each. Unless `sweeping`, their walkers are the draws.

    `findings` are sentences for the fit's warnings. `log_weights` are an approximation's importance ratios, with every
    constant. `annealing` is what an SMC run knows of the evidence.
    """

    chains: Chains
    thin: int = 1
    sweeping: bool = True
    warmup: int = 0
    findings: list[str] = field(default_factory=list)
    pareto_k: float | None = None
    log_weights: Array | None = None
    annealing: Any = None

    @property
    def moving(self) -> list[Blocks]:
        return self.chains.blocks if self.sweeping else []
