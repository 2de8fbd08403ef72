"""The log posterior as a list of named terms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import Node, Shape
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import apply, substitute
from ppl.ir.whole import whole_range


@dataclass(frozen=True, eq=False)
class Term:
    """A statement's log density at each element of its value, valid where every condition holds."""

    statement: Statement
    density: Node
    conditions: tuple[Node, ...]
    parameter_tests: int = 0  # how many of the conditions, the first, are about the parameters

    @property
    def shape(self) -> Shape:
        """That of the statement's value, less the axes that make one event."""
        value, dist = self.statement.value, self.statement.dist
        return value.shape[: value.ndim - (dist.event_rank if dist else 0)]

    def guards(self) -> list[Node]:
        """0 where a condition holds and -inf where it fails, for those that can fail."""
        return [apply("where", test, 0.0, -math.inf) for test in self.conditions if not _always(test)]

    def addends(self) -> list[Node]:
        """Arrays whose elements add up to the term."""
        size = math.prod(self.shape)
        return [apply("multiply", self.density, size / self.density.size), *self.guards()] if size else []


def may_be_undefined(term: Term) -> bool:
    """Whether the other unknowns can give it parameters at which it is no distribution."""
    return not all(map(_always, term.conditions[: term.parameter_tests]))


def _always(test: Node) -> bool:
    """Bounds count as met: exp(u) > 0 fails only by underflow, and then the density is not finite anyway."""
    return test.op in ("less", "less_equal") and value_range(test.args[0])[1] <= value_range(test.args[1])[0]


def _whole_already(test: Node) -> bool:
    return test.op == "equal" and test.args[0].op == "floor" and whole_range(test.args[1]) is not None


def terms(statements: Iterable[Statement], *, in_support: bool) -> list[Term]:
    """With `in_support`, the caller promises that continuous unknowns are in their supports and discrete ones whole."""

    def undecided(tests: Iterable[Expr]) -> list[Node]:
        # Tests of known values passed when they were declared.
        return [test.node for test in tests if not (test.node.known or (in_support and _whole_already(test.node)))]

    found = []
    for statement in statements:
        dist, value = statement.dist, statement.value
        if statement.kind == "potential":
            found.append(Term(statement, value.node, ()))
        elif dist is not None:
            tests = undecided(dist.parameter_tests())
            about_parameters = len(tests)
            if statement.kind == "observe" or dist.support.whole or not in_support:
                tests += undecided(test for test, *_ in dist.support.conditions(value))
            found.append(Term(statement, dist.formula(value).node, tuple(tests), about_parameters))
    return found


def substituted(found: Sequence[Term], replacements: Mapping[Node, Node]) -> list[Term]:
    nodes = iter(substitute([node for term in found for node in (term.density, *term.conditions)], replacements))
    return [
        replace(term, density=next(nodes), conditions=tuple(next(nodes) for _ in term.conditions)) for term in found
    ]
