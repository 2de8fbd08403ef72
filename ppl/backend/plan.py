"""Which sampler each unknown gets, and why."""

import textwrap
from dataclasses import dataclass

from ppl.errors import ModelError


@dataclass(frozen=True)
class Step:
    """Unknowns that one sampler updates together. `conditional` is the family that a Gibbs step draws from."""

    variables: tuple[str, ...]
    method: str
    reason: str
    conditional: str | None = None


@dataclass(frozen=True, repr=False)
class Plan:
    """The steps that make one draw, in order."""

    steps: tuple[Step, ...]

    def method_of(self, name: str) -> str:
        """The sampler of an unknown: "gibbs" for any draw from an exact conditional."""
        for step in self.steps:
            if name in step.variables:
                return step.method
        raise ModelError(f"{name!r} is not an unknown of this model.")

    def __repr__(self) -> str:
        lines = []
        for number, step in enumerate(self.steps, 1):
            family = f" ({step.conditional} conditional)" if step.conditional else ""
            lines.append(f"{number}. {', '.join(step.variables)}: {step.method}{family}")
            for sentence in step.reason.splitlines():
                lines += textwrap.wrap(sentence, 100, initial_indent="   ", subsequent_indent="     ")
        return "\n".join(lines)
