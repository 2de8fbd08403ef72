"""Build and change graphs so that ordinary spellings are as exact and as cheap as special ones."""

from collections.abc import Callable, Iterable, Mapping

from ppl.ir import arithmetic, construct, graph
from ppl.ir.construct import ONE, ZERO, add_all, apply, broadcast, gather, log_add_exp, log_sum_exp, move, rebuild
from ppl.ir.graph import Node
from ppl.ir.interpret import number

__all__ = [
    "ONE",
    "ZERO",
    "add_all",
    "apply",
    "broadcast",
    "folded",
    "gather",
    "log_add_exp",
    "log_sum_exp",
    "move",
    "rebuild",
    "substitute",
]

# The rules build their results with the constructors that use them.
construct.RULES.update(arithmetic.RULES)


def substitute(
    roots: Iterable[Node], replacements: Mapping[Node, Node], rule: Callable[[Node], Node] = lambda node: node
) -> list[Node]:
    """`roots` with some nodes replaced, and those above them simplified anew and passed through `rule`."""
    roots = list(roots)
    done: dict[Node, Node] = {}
    # With one input to replace, whatever does not read it need not be visited.
    only = next((node.inputs for node in replacements if node.op == "input"), None) if len(replacements) == 1 else None

    def is_leaf(node: Node) -> bool:
        return node.known or node.op == "input" or node in replacements or not (only is None or only <= node.inputs)

    for node in graph.walk(roots, is_leaf):
        if is_leaf(node):
            done[node] = replacements.get(node, node)
        else:
            args = [done[arg] for arg in node.args]
            done[node] = rule(node if tuple(args) == node.args else rebuild(node, args))
    return [done[root] for root in roots]


def folded(node: Node) -> Node:
    """A rule for `substitute`: drop what a known choice or a factor of zero leaves unread."""
    if node.op == "where" and (holds := number(node.args[0])) is not None:
        return broadcast(node.args[1 if holds else 2], node.shape)
    if node.op in ("multiply", "times") and 0 in map(number, node.args[: 1 + (node.op == "multiply")]):
        return broadcast(ZERO, node.shape)
    return node
