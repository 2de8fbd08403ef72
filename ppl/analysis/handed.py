"""Let a function that SymPy cannot see into hand in its own gradient."""

from collections.abc import Sequence

import numpy as np

from ppl.ir import graph
from ppl.ir.foreign import External
from ppl.ir.graph import GRADIENT, VALUE, Node
from ppl.ir.rewrite import apply, broadcast, substitute


def with_gradient(addends: Sequence[Node]) -> list[Node]:
    """The same sum. Each extern's value gains a term that is zero, and has the extern's gradient."""
    if not any(node.op == "extern" for node in graph.walk(addends, lambda node: node.known)):
        return list(addends)
    return substitute(addends, {}, _handing)


def _handing(call: Node) -> Node:
    if call.op != "extern" or call.detail[1][0] != VALUE:
        return call
    (routine, table), source = call.detail, call.args[0]
    if isinstance(routine, External) and routine.grad is None:
        return call
    # An elimination has a slope for each entry of the factor that follows its value.
    slopes = np.arange(source.size if isinstance(routine, External) else call.size - 1)
    both = graph.extern(routine, source, np.append(np.int32(GRADIENT), table[1:]), call.size + slopes.size)
    handed = apply("multiply", graph.take(both, call.size + slopes), apply("tangent", graph.take(source, slopes)))
    value = apply("add", graph.take(both, np.array(0)), graph.reduce("sum", handed, [0]))
    # Only the first element is ever read, but in whatever shape later passes gave it.
    return broadcast(value, call.shape)
