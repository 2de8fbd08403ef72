"""Which sampler each unknown gets, and why."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ppl.dsl.model import Statement
from ppl.errors import ModelError

DEEPEST_TREE = 20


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
class Step:
    """Unknowns that one sampler updates together."""

    variables: tuple[str, ...]
    method: str
    reason: str
    sampler: NUTS


@dataclass(frozen=True, repr=False)
class Plan:
    """The steps of one sweep, in order."""

    steps: tuple[Step, ...]

    def method_of(self, name: str) -> str:
        """The sampler of an unknown."""
        for step in self.steps:
            if name in step.variables:
                return step.method
        raise ModelError(f"{name!r} is not an unknown of this model.")

    def __repr__(self) -> str:
        return "\n".join(f"{step.method}: {', '.join(step.variables)}\n    {step.reason}" for step in self.steps)


def choose(priors: Mapping[str, Statement], method: Any) -> Plan:
    size = sum(prior.value.size for prior in priors.values())
    if not size:
        raise ModelError("The model has no unknowns to sample. Declare one with m.prior.")
    for name, prior in priors.items():
        assert prior.dist is not None
        if prior.dist.support.whole:
            raise ModelError(f"{name!r} is a discrete unknown, which NUTS cannot sample. Sum it out in a potential.")
    sampler = _sampler(method)
    reason = (
        f"{size:,} continuous value{'s' * (size != 1)} with a gradient; warm-up chooses the metric"
        if method == "auto"
        else "asked for by method="
    )
    return Plan((Step(tuple(priors), "nuts", reason, sampler),))


def _sampler(method: Any) -> NUTS:
    if isinstance(method, NUTS):
        return method
    if isinstance(method, str) and method in ("auto", "nuts"):
        return NUTS()
    raise ModelError(f"method must be 'auto', 'nuts' or ppl.NUTS(...), but is {method!r}.")
