"""Find the continuous unknowns across which the density jumps. A gradient says nothing of a jump."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from ppl.analysis.density import Term, surviving
from ppl.dsl.expression import COMPARISONS, Expr
from ppl.ir.graph import Array, Node, constant, elementwise, walk
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import broadcast, substitute

_STEPS = (*COMPARISONS, "floor")
_OPPOSITE = {"less": "less_equal", "less_equal": "less"}
# How many operations above a comparison may close its gap, as the last product does in b * (t > k) * (t - k).
_REACH = 4


def jumps(terms: Iterable[Term], typical: Mapping[Hashable, Array]) -> dict[Hashable, str]:
    """Each unknown in a comparison, a rounding or a bound on the data, with the statement that has it."""
    steps: list[tuple[Expr, str]] = []
    # None stands for a statement, past which nothing can close a gap.
    users: dict[int, list[Expr | None]] = defaultdict(list)
    seen: set[int] = set()
    for term in terms:
        s = term.statement
        if s.kind == "potential" and not _has_steps(term.density):
            continue
        roots = list(s.dist.parameters.values()) if s.dist else [s.value] if s.kind == "potential" else []
        written = [x for x in walk(roots, lambda x: x.node.known or id(x) in seen) if id(x) not in seen]
        seen.update(map(id, written))
        for user, arg in [*((None, root) for root in roots), *((x, arg) for x in written for arg in x.args)]:
            users[id(arg)].append(user)
        own = [x for x in written if x.detail.get("function") in _STEPS]
        if s.kind == "potential":
            own = [x for x, stays in zip(own, surviving([x.node for x in own], term), strict=True) if stays]
        own += [end for x in written if x.op == "log_mass" and x.detail["family"].support.whole for end in x.args[:2]]
        steps += [(x, s.name) for x in own]
        if s.kind == "observe" and s.dist:
            steps += [(test, s.name) for test, *_ in s.dist.support.conditions(s.value)]

    def closes(x: Expr, test: Node, reach: int) -> bool:
        above = users[id(x)] if reach and test.op in _OPPOSITE else []
        return bool(above) and all(
            user is not None and (_is_hinge(user.node, test, typical) or closes(user, test, reach - 1))
            for user in above
        )

    found: dict[Hashable, str] = {}
    for step, name in steps:
        if (new := step.node.inputs - found.keys()) and not closes(step, step.node, _REACH):
            found.update(dict.fromkeys(new, name))
    return found


def _has_steps(density: Node) -> bool:
    """The tests that the supports decide are in a potential as written, but not in its density."""
    return any(node.op in _STEPS and not node.known for node in walk([density], lambda node: node.known))


def _is_hinge(x: Node, test: Node, typical: Mapping[Hashable, Array]) -> bool:
    """Whether `x`, which uses a comparison, has one value on both sides of where that comparison changes."""
    if x.op not in ("where", "multiply", "add", "subtract"):
        return False
    opposite = elementwise(_OPPOSITE[test.op], *test.args[::-1])
    no, yes = (constant(np.full(test.shape, truth)) for truth in (0.0, 1.0))
    for moved, onto in (test.args, test.args[::-1]):
        if moved.known:
            continue
        edge = {moved: broadcast(onto, test.shape)}
        try:
            sides = [
                evaluate(substitute([x], {test: a, opposite: b, **edge})[0], typical) for a, b in ((no, yes), (yes, no))
            ]
        except ValueError:  # the moved side is also used in another shape
            continue
        if np.allclose(sides[0], sides[1], rtol=1e-9, atol=1e-12):
            return True
    return False
