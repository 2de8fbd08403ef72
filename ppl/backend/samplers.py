"""The samplers that a user can ask for, and the reading of `method=`."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ppl.dsl.model import Statement
from ppl.errors import ModelError

DEEPEST_TREE = 20
METHODS = ("auto", "gibbs", "nuts", "metropolis", "slice")


@dataclass(frozen=True, kw_only=True)
class NUTS:
    """The No-U-Turn sampler, with settings of your own.

    `target_accept` is the mean acceptance that the step size is tuned to: higher means smaller steps. By
    default it starts at 0.8 and rises if warm-up diverges. A draw takes at most 2**`max_depth` gradients.
    """

    target_accept: float | None = None
    max_depth: int = 10

    def __post_init__(self) -> None:
        accept = self.target_accept
        if accept is not None and not (isinstance(accept, Real) and 0 < accept < 1):
            raise ModelError(f"target_accept must lie between 0 and 1, but is {accept!r}.")
        if self.max_depth not in range(1, DEEPEST_TREE + 1):
            raise ModelError(f"max_depth must be a whole number from 1 to {DEEPEST_TREE}, but is {self.max_depth!r}.")


@dataclass(frozen=True)
class Request:
    """What `method=` asks for some unknowns. An `insistent` one named them, so it may not fall back."""

    names: tuple[str, ...]
    method: str
    settings: NUTS
    insistent: bool


def read_method(method: Any, priors: Mapping[str, Statement]) -> tuple[Request, ...]:
    """One request for each entry, which between them hold every unknown once."""
    if not isinstance(method, Mapping):
        return (_request(tuple(priors), method, insistent=False),)
    requests, left = [], dict(priors)
    for key, value in method.items():
        names = key if isinstance(key, tuple) else (key,)
        for name in names:
            if left.pop(name, None) is None:
                fault = "twice" if name in priors else f"but the unknowns are {', '.join(map(repr, priors))}"
                raise ModelError(f"method= names {name!r} {fault}.")
        requests.append(_request(tuple(name for name in priors if name in names), value, insistent=True))
    return (*requests, _request(tuple(left), "auto", insistent=False))


def _request(names: tuple[str, ...], method: Any, *, insistent: bool) -> Request:
    if isinstance(method, NUTS):
        return Request(names, "nuts", method, insistent)
    if not isinstance(method, str) or method not in METHODS:
        raise ModelError(
            f"method must be {', '.join(map(repr, METHODS))}, ppl.NUTS(...) or a dict of these, not {method!r}."
        )
    return Request(names, method, NUTS(), insistent)
