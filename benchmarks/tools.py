"""The table of what is compared: libraries, their configurations and the peers' models."""

from dataclasses import dataclass, field
from typing import Any

PEER_FORMS = {
    "schools_noncentred": ("schools_noncentred",),
    "kidiq": ("kidiq",),
    "earnings": ("earnings",),
    "kilpisjarvi": ("kilpisjarvi",),
    "diamonds": ("diamonds",),
    "autoregression": ("autoregression",),
    "wells": ("wells",),
    "dugongs": ("dugongs",),
    "rats": ("rats", "rats_noncentred"),
}
"""For each posterior, the functions in the peers' model modules that declare it. The best one counts."""


@dataclass(frozen=True)
class Library:
    """A library run by `adapters/<name>_adapter.py`, and the packages whose versions are reported."""

    name: str
    packages: tuple[str, ...]


PPL = Library("ppl", ("ppl", "numba", "sympy"))
NUTPIE = Library("nutpie", ("nutpie", "pymc", "pytensor"))
NUMPYRO = Library("numpyro", ("numpyro", "jax"))


@dataclass(frozen=True)
class Tool:
    """A library with the keyword arguments of its adapter: one column of the tables."""

    name: str
    library: Library
    options: dict[str, Any] = field(default_factory=dict, compare=False)

    def forms(self, posterior: str) -> tuple[str, ...]:
        return (posterior,) if self.library is PPL else PEER_FORMS.get(posterior, ())


TOOLS = (
    Tool("ppl", PPL),
    Tool("nutpie-diagonal", NUTPIE, {"adaptation": "diag"}),
    Tool("nutpie-low-rank", NUTPIE, {"adaptation": "low_rank"}),
    Tool("numpyro-diagonal", NUMPYRO, {"dense_mass": False}),
    Tool("numpyro-dense", NUMPYRO, {"dense_mass": True}),
)


def select_tools(names: list[str] | None) -> list[Tool]:
    return [tool for tool in TOOLS if not names or {tool.name, tool.library.name} & set(names)]
