"""What the planner hands to the assembler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ppl.analysis.absorb import Couplings
from ppl.analysis.conditionals import Conditional
from ppl.analysis.density import Term
from ppl.backend.plan import Plan
from ppl.backend.samplers import AUTO, Sampler
from ppl.dsl.distributions.base import Distribution
from ppl.ir.graph import Node


@dataclass(frozen=True)
class Block:
    """Unknowns for a Markov kernel, and a log density on the declared scale that holds all their terms.

    With `choose`, warm-up may put a cheaper kernel in the place of the one that it starts with.
    """

    names: tuple[str, ...]
    method: str
    addends: Sequence[Node]
    smooth: bool
    settings: Sampler = AUTO
    choose: bool = False


@dataclass(frozen=True)
class Scheme:
    """`sweep` runs at every iteration and `recovery` for each kept draw. Their nodes read `unknowns`.

    A `sole` sampler runs the sweep in a way of its own, or not at all.
    """

    plan: Plan
    unknowns: Mapping[str, Node]
    terms: Sequence[Term]
    remaining: Sequence[Node]
    sweep: Sequence[Conditional | Block]
    recovery: Sequence[Conditional]
    drawn_forward: frozenset[str]
    effects: frozenset[str]
    couplings: Couplings
    bent: frozenset[str]
    sole: Sampler | None
    proposals: Mapping[str, Distribution]
