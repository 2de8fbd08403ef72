"""What every way of fitting is given, and what it gives back."""

import os
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ppl.backend.assemble import Target
from ppl.backend.callbacks import Tally
from ppl.backend.chains import Chains, Statistics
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
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_memory(doubles: int, what: str, remedy: str) -> None:
    """Refuse at once what would otherwise be killed part of the way through."""
    if hasattr(os, "sysconf") and 8 * doubles > (total := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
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
    pool: Executor | None = None
    failures: Tally = field(default_factory=Tally)
    warmed: float = 0.0
    early_failures: int = 0

    def chains(self, starts: Array, rngs: Sequence[np.random.Generator]) -> Chains:
        return Chains(self.target, starts, rngs, self.pool, self.progress.advance)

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
class Outcome:
    """`trace` is (chain, draw, value) on the declared scale, and `statistics` has an entry for each block of `chains`.

    `findings` are sentences for the fit's warnings. `thin` sweeps lie between draws.
    `log_weights` are an approximation's importance ratios, with every
    constant. `annealing` is what an SMC run knows of the evidence.
    """

    chains: Chains
    trace: Array
    statistics: list[Statistics]
    warmup: int = 0
    findings: list[str] = field(default_factory=list)
    pareto_k: float | None = None
    log_weights: Array | None = None
    annealing: Any = None
    thin: int = 1
