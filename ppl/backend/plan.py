"""Which sampler each unknown gets, and why."""

import textwrap
from dataclasses import dataclass

from ppl import markup
from ppl.errors import ModelError

_MOST_ROWS = 50


@dataclass(frozen=True)
class Step:
    """Unknowns that one sampler updates together. `conditional` is the family that a Gibbs step draws from."""

    variables: tuple[str, ...]
    method: str
    reason: str
    conditional: str | None = None

    @property
    def sampler(self) -> str:
        return f"{self.method} ({self.conditional} conditional)" if self.conditional else self.method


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
            lines.append(f"{number}. {', '.join(step.variables)}: {step.sampler}")
            for sentence in step.reason.splitlines():
                lines += textwrap.wrap(sentence, 100, initial_indent="   ", subsequent_indent="     ")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = [
            (str(number), markup.listed(step.variables), step.sampler, step.reason)
            for number, step in enumerate(self.steps[:_MOST_ROWS], 1)
        ]
        html = markup.table(("step", "unknowns", "sampler", "reason"), rows)
        if len(rows) < len(self.steps):
            html += markup.paragraph(f"The first {len(rows)} of {len(self.steps):,} steps. Print the plan to see all.")
        return html
