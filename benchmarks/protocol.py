"""What the harness and its workers agree on: the size of a fit and the messages they exchange."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .memory import peak_megabytes

CHAINS = 4
DRAWS = 1000

CENTRED, NONCENTRED = "centred", "non-centred"
"""The forms of a peer's group effects. A model without any has the first."""

Draws = dict[str, NDArray[Any]]
"""A (chain, draw, ...) array for each variable."""

LOG_EVIDENCE = "log evidence"
"""The key under which SMC puts its estimate beside the draws."""


class BenchmarkError(Exception):
    """A failure whose message is all the reader needs."""


@dataclass(frozen=True)
class Refusal:
    """A worker's answer when the library declines the model."""

    reason: str


class RefusedError(Exception):
    """The library declines to fit the model with the options given."""


@dataclass(frozen=True)
class Target:
    """A model to fit, and the variables whose draws are wanted."""

    posterior: str
    form: str
    data: str
    variables: tuple[str, ...]
    draws: int = DRAWS
    """For each chain of a peer's NUTS."""


@dataclass(frozen=True)
class Job:
    """A worker's task. Without a target it measures its first fit of the tiny model."""

    adapter: str
    options: dict[str, Any]
    packages: tuple[str, ...]
    target: Target | None = None
    seeds: tuple[int, ...] = ()


@dataclass(frozen=True)
class Sampler:
    """A declared model. `sample(seed)` compiles on its first call at the latest."""

    sample: Callable[[int], Draws]
    compile_seconds: Callable[[], float | None] = lambda: None
    """The part of the first `sample` that went on compiling."""
    untimed_seconds: Callable[[], float] = lambda: 0.0
    """The part of the last `sample` that went on driving an outside program, and is not held against it."""
    peak_megabytes: Callable[[], float] = peak_megabytes


@dataclass(frozen=True)
class Run:
    """One repeat fit of a compiled model."""

    seed: int
    seconds: float
    draws: Draws


@dataclass(frozen=True)
class Measurement:
    """A worker's answer."""

    first_fit_seconds: float
    compile_seconds: float | None
    peak_megabytes: float
    versions: dict[str, str]
    runs: list[Run]


def send(path: Path, message: Job | Measurement | Refusal) -> None:
    path.write_bytes(pickle.dumps(message))


def receive(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
