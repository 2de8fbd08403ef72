"""Let an analysis write its formulas with the DSL's operators and distributions."""

from ppl.dsl.axes import PLAIN
from ppl.dsl.expression import Expr
from ppl.ir.graph import Node


def wrap(node: Node) -> Expr:
    """An expression with no labels, no model and no record of how it was written."""
    return Expr("wrapped", node, (PLAIN,) * len(node.shape))
