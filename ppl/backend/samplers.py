"""The samplers that a user can ask for, and the reading of `method=`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from ppl.dsl.distributions.base import Distribution
from ppl.dsl.model import Statement
from ppl.errors import ModelError

DEEPEST_TREE = 20
_MOST_LOOKS, _MOST_WALKERS, _MOST_STEPS = 8, 10**7, 10**6
_STRETCH_SHARES = {"mixed": 0.15, "stretch": 1.0, "differential": 0.0}


def _check_whole(name: str, value: Any, least: int, most: int, *, optional: bool = True) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not ((whole and least <= value <= most) or (optional and value is None)):
        raise ModelError(f"{name} must be a whole number from {least} to {most:,}, but is {value!r}.")


def _check_between(name: str, value: Any, most: float = math.inf, *, optional: bool = True) -> None:
    if not ((isinstance(value, Real) and 0 < float(value) < most) or (optional and value is None)):
        wanted = "be a positive number" if most == math.inf else f"lie between 0 and {most:g}"
        raise ModelError(f"{name} must {wanted}, but is {value!r}.")


class Sampler:
    """A method with its settings. Those below are read from every sampler, and most leave them as they are."""

    method: ClassVar[str]
    needs_gradient: ClassVar[bool] = False
    moves_discrete: ClassVar[bool] = False
    # It makes all the draws itself, so it cannot be one step of a sweep.
    alone: ClassVar[bool] = False

    target_accept: float | None = None
    max_depth: int = 10
    temperature: float = 1.0
    proposal: Any = None

    @property
    def is_plain(self) -> bool:
        """Whether its settings are all numbers and words, which cannot change behind a plan that is kept."""
        return all(isinstance(getattr(self, f.name), Real | str | None) for f in fields(self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Auto(Sampler):
    method, moves_discrete = "auto", True


@dataclass(frozen=True)
class _Gibbs(Sampler):
    method, moves_discrete = "gibbs", True


@dataclass(frozen=True)
class _Slice(Sampler):
    method = "slice"


@dataclass(frozen=True, kw_only=True)
class NUTS(Sampler):
    """The No-U-Turn sampler, with settings of your own.

    `target_accept` is the mean acceptance that the step size is tuned to: higher means smaller steps. By
    default it starts at 0.8 and rises if warm-up diverges. A draw takes at most 2**`max_depth` gradients.
    """

    method, needs_gradient = "nuts", True

    target_accept: float | None = None
    max_depth: int = 10

    def __post_init__(self) -> None:
        _check_between("target_accept", self.target_accept, 1)
        _check_whole("max_depth", self.max_depth, 1, DEEPEST_TREE, optional=False)


@dataclass(frozen=True, kw_only=True)
class HMC(Sampler):
    """Hamiltonian Monte Carlo. Warm-up adapts whichever of `step_size`, `steps` and `mass` is left out.

    `mass` is a number, a vector or a matrix over the unknowns' elements, or a dict from names to masses. It applies
    on the free scale, such as the logarithm of a positive unknown. With a `temperature` T, the draws are from the
    posterior density raised to the power 1 / T.
    """

    method, needs_gradient = "hmc", True

    step_size: float | None = None
    steps: int | None = None
    mass: Any = None
    temperature: float = 1.0
    target_accept: float | None = None

    def __post_init__(self) -> None:
        _check_between("step_size", self.step_size)
        _check_whole("steps", self.steps, 1, _MOST_STEPS)
        _check_between("temperature", self.temperature, optional=False)
        _check_between("target_accept", self.target_accept, 1)


@dataclass(frozen=True, kw_only=True)
class LookAhead(HMC):
    """HMC that goes on along its trajectory, up to `looks` times as far, where it would have rejected.

    Each transition replaces the share `refresh` of the momentum's variance with noise.
    """

    method = "lookahead"

    looks: int = 4
    refresh: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_whole("looks", self.looks, 1, _MOST_LOOKS, optional=False)
        if self.refresh != 1:
            _check_between("refresh", self.refresh, 1, optional=False)


@dataclass(frozen=True, kw_only=True)
class Metropolis(Sampler):
    """Metropolis-Hastings: by default a Gaussian random walk whose covariance warm-up adapts.

    `proposal` is a distribution, or a function from an unknown's current value to one, on the declared scale. The
    function is called once, with an expression. Each unknown then gets one proposal for each draw.
    """

    method, moves_discrete = "metropolis", True

    proposal: Distribution | Callable[[Any], Distribution] | None = None

    def __post_init__(self) -> None:
        if not (self.proposal is None or isinstance(self.proposal, Distribution) or callable(self.proposal)):
            raise ModelError(f"A proposal is a distribution of ppl, or a function to one, not {self.proposal!r}.")


@dataclass(frozen=True, kw_only=True)
class Population(Metropolis):
    """`size` walkers in each chain start from the prior, and each moves by `Metropolis`.

    They make `steps` moves between draws: by default, enough to forget where they were.
    """

    method = "population"

    size: int = 100
    steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_whole("size", self.size, 2, _MOST_WALKERS, optional=False)
        _check_whole("steps", self.steps, 1, _MOST_STEPS)


@dataclass(frozen=True, kw_only=True)
class Ensemble(Sampler):
    """The affine-invariant ensemble, with `walkers` in each chain: by default 32, or three for each value.

    `moves` is "stretch", "differential" or "mixed". The walkers make `steps` moves between draws: by default,
    enough to forget where they were.
    """

    method = "ensemble"

    walkers: int | None = None
    moves: str = "mixed"
    steps: int | None = None

    def __post_init__(self) -> None:
        _check_whole("walkers", self.walkers, 4, _MOST_WALKERS)
        _check_whole("steps", self.steps, 1, _MOST_STEPS)
        if not isinstance(self.moves, str) or self.moves not in _STRETCH_SHARES:
            raise ModelError(f"moves must be {', '.join(map(repr, _STRETCH_SHARES))}, not {self.moves!r}.")

    @property
    def stretch_share(self) -> float:
        return _STRETCH_SHARES[self.moves]


@dataclass(frozen=True, kw_only=True)
class SMC(Sampler):
    """Sequential Monte Carlo, tempered from the prior.

    Each chain is a run of `particles`: by default 1,000, or `draws` if that is more.
    """

    method, moves_discrete, alone = "smc", True, True

    particles: int | None = None

    def __post_init__(self) -> None:
        _check_whole("particles", self.particles, 10, _MOST_WALKERS)


@dataclass(frozen=True)
class Conditional(Sampler):
    """Your own Gibbs step. `draw(state, rng)` returns a dict with a new value for each unknown that it is given.

    `state` maps the name of every unknown to its current value, as declared. `rng` is a NumPy Generator.
    """

    method, moves_discrete = "conditional", True

    draw: Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]

    def __post_init__(self) -> None:
        if not callable(self.draw):
            raise ModelError(f"ppl.Conditional takes a function draw(state, rng), not {self.draw!r}.")


class Approximation(Sampler):
    """It fits Gaussians on the free scale and draws from them. `fit.pareto_k` judges the result."""

    alone = True


@dataclass(frozen=True)
class LaplaceApproximation(Approximation):
    method = "laplace"


@dataclass(frozen=True, kw_only=True)
class ADVI(Approximation):
    """The Gaussian on the free scale that is nearest to the posterior: an approximation.

    It is mean-field, with no correlations, unless `full_rank`. By default it is full-rank for up to 50 values.
    """

    method = "advi"

    full_rank: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.full_rank, bool | None):
            raise ModelError(f"full_rank must be True, False or None, but is {self.full_rank!r}.")

    def is_full_rank(self, size: int) -> bool:
        return size <= 50 if self.full_rank is None else self.full_rank


@dataclass(frozen=True)
class Pathfinder(Approximation):
    method = "pathfinder"


AUTO = _Auto()
_KINDS = (_Auto, _Gibbs, NUTS, HMC, LookAhead, Metropolis, _Slice, Population, Ensemble, SMC)
_BY_NAME: dict[str, Sampler] = {kind.method: kind() for kind in (*_KINDS, LaplaceApproximation, ADVI, Pathfinder)}


@dataclass(frozen=True)
class Request:
    """What `method=` asks for some unknowns. An `insistent` one named them, so it may not fall back."""

    names: tuple[str, ...]
    sampler: Sampler
    insistent: bool

    @property
    def method(self) -> str:
        return self.sampler.method


def read_method(method: Any, priors: Mapping[str, Statement]) -> tuple[Request, ...]:
    """One request for each entry, which between them hold every unknown once."""
    if not isinstance(method, Mapping):
        return (Request(tuple(priors), _sampler(method), insistent=False),)
    requests, left = [], dict(priors)
    for key, value in method.items():
        names = key if isinstance(key, tuple) else (key,)
        for name in names:
            if left.pop(name, None) is None:
                fault = "twice" if name in priors else f"but the unknowns are {', '.join(map(repr, priors))}"
                raise ModelError(f"method= names {name!r} {fault}.")
        requests.append(Request(tuple(name for name in priors if name in names), _sampler(value), insistent=True))
    return (*requests, Request(tuple(left), AUTO, insistent=False))


def _sampler(method: Any) -> Sampler:
    if isinstance(method, Sampler):
        return method
    if not isinstance(method, str) or method not in _BY_NAME:
        raise ModelError(
            f"method must be {', '.join(map(repr, _BY_NAME))}, a sampler such as ppl.NUTS(...), or a dict of these, "
            f"not {method!r}."
        )
    return _BY_NAME[method]


def configured(method: str, options: Mapping[str, Any]) -> Sampler:
    """A sampler from the name of its method and its fields."""
    return (Conditional if method == Conditional.method else type(_BY_NAME[method]))(**options)
