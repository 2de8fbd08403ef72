"""Let a function that SymPy cannot see into hand in its own gradient."""

from collections.abc import Sequence

from ppl.ir import graph
from ppl.ir.foreign import handing_slopes
from ppl.ir.graph import VALUE, Node
from ppl.ir.rewrite import substitute


def with_gradient(addends: Sequence[Node]) -> list[Node]:
    """The same sum. Each extern's value gains a term that is zero, and has the extern's gradient."""
    if not any(node.op == "extern" for node in graph.walk(addends, lambda node: node.known)):
        return list(addends)
    return substitute(addends, {}, _handing)


def _handing(call: Node) -> Node:
    if call.op != "extern" or call.detail[1][0] != VALUE:
        return call
    # An elimination has a slope for each entry of the factor that follows its value.
    routine = call.detail[0]
    return handing_slopes(call, call.size - 1) if isinstance(routine, str) else routine.handing_gradient(call)
