"""The table of what is compared: libraries, their configurations, and which of them are worth running."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .environment import STAN_PROGRAMS, find_cmdstan
from .extra import MODELS
from .posteriors import SPELLINGS
from .protocol import CENTRED, NONCENTRED


@dataclass(frozen=True)
class Library:
    """A library run by `adapters/<name>_adapter.py`, and the packages whose versions are reported."""

    name: str
    packages: tuple[str, ...] = ()
    needs_peers: bool = False
    """Whether it runs in the peers' environment."""
    find: Callable[[], object] = lambda: True
    """Gives None when an outside program that it needs is absent."""
    remedy: str = ""
    """How to get that program."""
    models: tuple[str, ...] | None = None
    """The groups and posteriors that it has models for, if not all that are in `CONTENDERS`."""

    def has_model(self, posterior: str, group: str) -> bool:
        return posterior in CONTENDERS and (self.models is None or posterior in self.models or group in self.models)


_WITH_EFFECTS = ("rats", "spatial", "rasch", "robust_radon")
_NO_LOOPS = (
    "core",
    "planner",
    "mixture",
    "gp_regression",
    "gp_counts",
    "correlated_items",
    "spatial",
    *MODELS.keys() - {"volatility"},
)

PPL = Library("ppl", ("ppl", "numba", "sympy"))
# PyTensor's scan is tens of times slower than JAX's, so the recurrences are left to NumPyro and CmdStan.
NUTPIE = Library("nutpie", ("nutpie", "pymc", "pytensor"), needs_peers=True, models=_NO_LOOPS)
NUMPYRO = Library(
    "numpyro", ("numpyro", "jax"), needs_peers=True, models=(*_NO_LOOPS, "garch", "arma", "hmm", "volatility")
)
JAGS = Library("jags", find=partial(shutil.which, "jags"), remedy="put `jags` on the PATH", models=("planner",))
CMDSTAN = Library(
    "cmdstan",
    find=find_cmdstan,
    remedy="set `CMDSTAN` to its folder, or unset it and run "
    "`micromamba create -y -p benchmarks/.cmdstan -c conda-forge cmdstan`",
    models=tuple(path.stem for path in STAN_PROGRAMS.glob("*.stan")),
)


@dataclass(frozen=True)
class Tool:
    """A library with the keyword arguments of its adapter: one column of the tables."""

    name: str
    library: Library
    options: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def is_peer(self) -> bool:
        return self.library is not PPL

    def forms(self, posterior: str, group: str) -> tuple[str, ...]:
        """The forms in which it can fit the posterior. The best one counts; ppl gets the model as it is written."""
        if not self.is_peer:
            return (CENTRED,) * (self is PPL_AUTO or group != SPELLINGS)
        if not self.library.has_model(posterior, group):
            return ()
        return (CENTRED, NONCENTRED) if group == "planner" or posterior in _WITH_EFFECTS else (CENTRED,)

    def contends(self, posterior: str, form: str) -> bool:
        return not self.is_peer or CONTENDERS[posterior].get(self) in (form, BOTH)


PPL_AUTO = Tool("ppl", PPL)
PPL_NUTS = Tool("ppl-nuts", PPL, {"method": "nuts"})
NUTPIE_DIAGONAL = Tool("nutpie-diagonal", NUTPIE, {"adaptation": "diag"})
NUTPIE_LOW_RANK = Tool("nutpie-low-rank", NUTPIE, {"adaptation": "low_rank"})
NUMPYRO_DIAGONAL = Tool("numpyro-diagonal", NUMPYRO, {"dense_mass": False})
NUMPYRO_DENSE = Tool("numpyro-dense", NUMPYRO, {"dense_mass": True})
JAGS_GLM = Tool("jags", JAGS)
CMDSTAN_DIAGONAL = Tool("cmdstan-diagonal", CMDSTAN, {"metric": "diag_e"})
CMDSTAN_DENSE = Tool("cmdstan-dense", CMDSTAN, {"metric": "dense_e"})
TOOLS = (
    PPL_AUTO,
    PPL_NUTS,
    NUTPIE_DIAGONAL,
    NUTPIE_LOW_RANK,
    NUMPYRO_DIAGONAL,
    NUMPYRO_DENSE,
    CMDSTAN_DIAGONAL,
    CMDSTAN_DENSE,
    JAGS_GLM,
)

BOTH = "both"
"""For forms that are too close to call."""

_CORRELATED = {NUTPIE_LOW_RANK: CENTRED, NUMPYRO_DENSE: CENTRED}
_FUNNEL = {NUTPIE_DIAGONAL: NONCENTRED, NUMPYRO_DIAGONAL: NONCENTRED}

CONTENDERS: dict[str, dict[Tool, str]] = {
    "schools_noncentred": {NUTPIE_DIAGONAL: CENTRED, NUMPYRO_DIAGONAL: CENTRED},  # Its only form.
    # Diagonal metrics lose on correlated coefficients, and are hopeless on diamonds.
    "kidiq": _CORRELATED,
    "earnings": _CORRELATED,
    "kilpisjarvi": _CORRELATED,
    "diamonds": _CORRELATED,
    "autoregression": _CORRELATED,
    "wells": _CORRELATED | {NUTPIE_DIAGONAL: CENTRED, NUMPYRO_DIAGONAL: CENTRED},
    "dugongs": _CORRELATED,
    # Low-rank and dense metrics lose on many group effects, and are hopeless on radon.
    "rats": {NUTPIE_DIAGONAL: CENTRED, NUMPYRO_DIAGONAL: CENTRED},
    "schools": _FUNNEL | {JAGS_GLM: NONCENTRED},
    "radon": {NUTPIE_DIAGONAL: BOTH, NUMPYRO_DIAGONAL: CENTRED, JAGS_GLM: CENTRED},
    "seeds": _FUNNEL | {JAGS_GLM: CENTRED},
    "surgical": _FUNNEL | {JAGS_GLM: CENTRED},
    "peregrines": _FUNNEL | {JAGS_GLM: NONCENTRED},
    # JAGS is hopeless on these: half a minute gives it under 50 effective draws, or no fit at all.
    "irt": _FUNNEL,
    "election": {NUTPIE_LOW_RANK: NONCENTRED},
    "capture": _FUNNEL,
    "mixture": {NUTPIE_DIAGONAL: CENTRED, NUMPYRO_DENSE: CENTRED},
    # CmdStan is five or more times slower on the recurrences. A dense metric does not converge on arma.
    "garch": {NUMPYRO_DENSE: CENTRED},
    "arma": {NUMPYRO_DIAGONAL: CENTRED},
    "hmm": {NUMPYRO_DENSE: CENTRED},
    "gp_regression": {NUTPIE_DIAGONAL: CENTRED},
    "gp_counts": {NUTPIE_DIAGONAL: CENTRED, NUMPYRO_DENSE: CENTRED, CMDSTAN_DIAGONAL: CENTRED},
    "correlated_items": {NUMPYRO_DIAGONAL: CENTRED},
    "spatial": {NUTPIE_DIAGONAL: CENTRED},
    "lynx_hare": {CMDSTAN_DENSE: CENTRED},
    **dict.fromkeys(("shrubs", "party", "leaning", "overdispersed", "top_coded", "breeding"), _CORRELATED),
    "rasch": _FUNNEL,
    "robust_radon": _FUNNEL,
    "volatility": {NUMPYRO_DIAGONAL: CENTRED},  # Its only form, which is non-centred.
    "hospitals": {NUTPIE_DIAGONAL: CENTRED, NUMPYRO_DIAGONAL: CENTRED},
}
"""For each posterior that the peers have, their best configurations and forms.

Every other pair is dominated by one of these, or hopeless, and runs only with `--everything`.
"""

NUTS_DRAWS = {"irt": 2000, "capture": 4000, "spatial": 2000}
"""The draws for each chain, where the peers' NUTS needs more than usual to match the reference."""

SCRIPTS = ("kidiq", "wells", "schools", "peregrines", "hmm", "party")
"""The posteriors whose whole script is timed too, for ppl and the HMC peers."""

LONG_FITS = {"election": 150}
"""The seconds allowed to a peer's one fit, where no peer converges or finishes within the usual time."""


def select_tools(names: list[str] | None) -> list[Tool]:
    return [tool for tool in TOOLS if not names or {tool.name, tool.library.name} & set(names)]
