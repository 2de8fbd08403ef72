"""Find the continuous unknowns across which the density jumps. A gradient says nothing of a jump."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from ppl.dsl.expression import COMPARISONS, Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import Array, constant, walk
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import broadcast, substitute


def jumps(statements: Iterable[Statement], typical: Mapping[Hashable, Array]) -> dict[Hashable, str]:
    """Each unknown in a comparison, a rounding or a bound on the data, with the statement that has it."""
    found: dict[Hashable, str] = {}
    seen: set[int] = set()
    for s in statements:
        roots = list(s.dist.parameters.values()) if s.dist else [s.value] if s.kind == "potential" else []
        written = [x for x in walk(roots, lambda x: x.node.known or id(x) in seen) if id(x) not in seen]
        seen.update(map(id, written))
        hinges = {id(arg) for x in written for arg in x.args if _is_hinge(x, arg, typical)}
        steps = [x for x in written if x.detail.get("function") in (*COMPARISONS, "floor") and id(x) not in hinges]
        if s.kind == "observe" and s.dist:
            steps += [test for test, *_ in s.dist.support.conditions(s.value)]
        found.update({name: s.name for step in steps for name in step.node.inputs - found.keys()})
    return found


def _is_hinge(x: Expr, test: Expr, typical: Mapping[Hashable, Array]) -> bool:
    """Whether `x`, which uses a comparison, has one value on both sides of where that comparison changes."""
    if test.node.known or test.node.op not in ("less", "less_equal") or x.node.op not in ("where", "multiply"):
        return False
    for moved, onto in (test.node.args, test.node.args[::-1]):
        if moved.known:
            continue
        edge = {moved: broadcast(onto, test.shape)}
        try:
            sides = [
                evaluate(substitute([x.node], {test.node: constant(np.full(test.shape, truth)), **edge})[0], typical)
                for truth in (0.0, 1.0)
            ]
        except ValueError:  # the moved side is also used in another shape
            continue
        if np.allclose(sides[0], sides[1], rtol=1e-9, atol=1e-12):
            return True
    return False
