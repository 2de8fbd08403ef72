"""The log posterior as a list of named terms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.analysis.compress import split
from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import Array, Node, Shape, positions, walk
from ppl.ir.interpret import evaluate, number
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import apply, broadcast, substitute
from ppl.ir.whole import whole_range

_MONOTONE = frozenset({"input", "take", "exp", "sqrt", "sigmoid", "multiply", "divide"})
_MOST_KINDS = 4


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
        return [*_by_kind(apply("multiply", self.density, size / self.density.size)), *self.guards()] if size else []


def _by_kind(root: Node) -> list[Node]:
    """Rows of a few kinds, such as exact and censored, as separate addends: a sum does not need them in order."""
    parts = split([root])
    if not any(map(_kinds, parts)):
        return [root]
    return [
        addend
        for node, weight in parts.items()
        for kind in _kinds(node) or [node]
        for addend in _by_kind(apply("multiply", weight, kind))
    ]


def _kinds(node: Node) -> Sequence[Node]:
    joined = node.args[0] if node.op == "take" else node
    if node.known or joined.op != "concatenate" or len(joined.args) > _MOST_KINDS or joined.size != node.size:
        return ()
    return joined.args if node is joined or np.bincount(np.ravel(node.detail)).max() == 1 else ()


def may_be_undefined(term: Term) -> bool:
    """Whether the other unknowns can give it parameters at which it is no distribution."""
    return not all(map(_always, term.conditions[: term.parameter_tests]))


def _always(test: Node) -> bool:
    """Bounds count as met: exp(u) > 0 fails only by underflow, and then the density is not finite anyway."""
    if test.op not in ("less", "less_equal"):
        return False
    highest, lowest = value_range(test.args[0])[1], value_range(test.args[1])[0]
    return highest < lowest or (highest == lowest and (test.op == "less_equal" or not all(map(whole_range, test.args))))


def _surely(test: Node) -> bool:
    """For a test that a user may have written, so that nothing else need exclude a tie."""
    if test.known:
        return bool(evaluate(test).all())
    match test.op:
        case "not_equal" if number(test.args[1]) == 0:
            return _surely(test.args[0])
        case "where":
            return _surely(test.args[0]) and _surely(test.args[1])
        case "less" if number(test.args[1]) != math.inf:
            return _always(test) and all(arg.known or _avoids_its_bounds(arg) for arg in test.args)
    return _always(test)


def _avoids_its_bounds(root: Node) -> bool:
    return all(
        evaluate(node).all() if node.known else node.op in _MONOTONE and not node.whole_range
        for node in walk([root], lambda node: node.known)
    )


def _unguarded(node: Node) -> Node:
    """Drop the test of `dist.log_density`, if the supports of the unknowns pass it."""
    if node.op == "where" and number(node.args[2]) == -math.inf and _surely(node.args[0]):
        return broadcast(node.args[1], node.shape)
    return node


def surviving(tests: Sequence[Node], term: Term) -> list[bool]:
    """Whether each test, as the user's expression has it, is still in the density of a `substituted` term."""
    present = set(walk([term.density], lambda node: node.known))
    ranged = {node.detail: node for node in present if node.op == "input"}
    inputs = [node for node in walk(tests, lambda node: node.known) if node.op == "input" and node.detail in ranged]
    return [test in present for test in substitute(tests, {x: ranged[x.detail] for x in inputs}, _unguarded)]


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


def element_bounds(unknowns: Mapping[str, Node], found: Iterable[Term]) -> dict[str, tuple[Array, Array]]:
    """The least and the most that each element may be, given the tests that compare it with data."""
    bounds = {
        name: (np.full(x.shape, value_range(x)[0], float), np.full(x.shape, value_range(x)[1], float))
        for name, x in unknowns.items()
    }
    for test in (test for term in found for test in term.conditions if test.op == "less_equal"):
        for side, tighten in enumerate((np.maximum, np.minimum)):
            limit, read = test.args[side], test.args[1 - side]
            x, offsets = (read.args[0], read.detail) if read.op == "take" else (read, positions(read.shape))
            if limit.known and x.op == "input" and x.detail in bounds:
                offsets, limits = np.broadcast_arrays(offsets, evaluate(limit))
                tighten.at(bounds[x.detail][side].reshape(-1), offsets.ravel(), limits.ravel())
    return bounds


def substituted(found: Sequence[Term], replacements: Mapping[Node, Node]) -> list[Term]:
    """The terms in unknowns that are known to lie in their supports."""
    roots = [node for term in found for node in (term.density, *term.conditions)]
    nodes = iter(substitute(roots, replacements, _unguarded))
    return [
        replace(term, density=next(nodes), conditions=tuple(next(nodes) for _ in term.conditions)) for term in found
    ]
