"""The log posterior as a list of named terms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import Node
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import apply, substitute


@dataclass(frozen=True, eq=False)
class Term:
    """A statement's log density at each element of its value, valid where every condition holds."""

    statement: Statement
    density: Node
    conditions: tuple[Node, ...]

    def addends(self) -> list[Node]:
        """Arrays whose elements add up to the term, and to -inf where a condition fails."""
        size = self.statement.value.size
        if not size:
            return []
        guards = [apply("where", test, 0.0, -math.inf) for test in self.conditions if not _always(test)]
        return [apply("multiply", self.density, size / self.density.size), *guards]


def _always(test: Node) -> bool:
    """Bounds count as met: exp(u) > 0 fails only by underflow, and then the density is not finite anyway."""
    return test.op in ("less", "less_equal") and value_range(test.args[0])[1] <= value_range(test.args[1])[0]


def terms(statements: Iterable[Statement], *, in_support: bool) -> list[Term]:
    """With `in_support`, the caller promises that every unknown lies in its prior's support."""
    found = []
    for statement in statements:
        dist, value = statement.dist, statement.value
        if statement.kind == "potential":
            found.append(Term(statement, value.node, ()))
        elif dist is not None:
            tests: list[Expr] = dist.conditions()
            if statement.kind == "observe" or not in_support:
                tests += [test for test, *_ in dist.support.conditions(value)]
            # Tests of known values passed when they were declared.
            found.append(Term(statement, dist.formula(value).node, tuple(t.node for t in tests if not t.node.known)))
    return found


def substituted(found: Sequence[Term], replacements: Mapping[Node, Node]) -> list[Term]:
    nodes = iter(substitute([node for term in found for node in (term.density, *term.conditions)], replacements))
    return [
        replace(term, density=next(nodes), conditions=tuple(next(nodes) for _ in term.conditions)) for term in found
    ]
