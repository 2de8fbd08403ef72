"""Integrate out a Gaussian block with the sparse kernel."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ppl.analysis import sparsity
from ppl.analysis.least_squares import as_sparse
from ppl.analysis.normal_equations import Sums, log_density
from ppl.analysis.quadratic import Form, product
from ppl.analysis.sparsity import Pattern
from ppl.ir import graph
from ppl.ir.graph import Node, constant
from ppl.ir.rewrite import apply, broadcast, substitute

KERNEL = "ppl_eliminate"


def by_elimination(forms: Sequence[Form], pattern: Pattern, noise: Node) -> tuple[Node, list[Node]]:
    """The draw of v, and addends of the log integral, less its powers of 2 pi."""
    size, sums = pattern.size, Sums(pattern.entries)
    right_side = pattern.position(np.arange(size), np.array(size))
    for form in forms:
        sums.add_slopes(form, right_side)
        for a, b in ((a, b) for a in form.columns for b in form.columns) if form.squared else ():
            scalars = [form.scale, *(c.factor for c in (a, b) if not c.factor.shape)]
            if not (form.varying.shape or a.factor.shape or b.factor.shape):
                left = as_sparse(size, [a], [form.data[:, None] * a.coefficients])
                block = sparse.coo_array(sparse.tril(left.T @ as_sparse(size, [b], [b.coefficients])))
                sums.add(scalars, constant(block.data), pattern.position(block.row, block.col))
                continue
            data = form.data[:, None, None] * a.coefficients[:, :, None] * b.coefficients[:, None, :]
            k, m, row = np.nonzero(((a.indices[:, :, None] >= b.indices[:, None, :]) & (data != 0)).transpose(1, 2, 0))
            reads = ((form.varying, (row,)), (a.factor, (row, k)), (b.factor, (row, m)))
            parts = [graph.take(n, np.ravel_multi_index(at, n.shape)) for n, at in reads if n.shape]
            values = product([constant(data[row, k, m]), *parts])
            sums.add(scalars, values, pattern.position(a.indices[row, k], b.indices[row, m]))
    matrix = sums.node()
    value = graph.extern(KERNEL, matrix, pattern.table(sparsity.VALUE), 1 + matrix.size)
    source = graph.concatenate([matrix, noise], 0)
    drawn = graph.extern(KERNEL, source, pattern.table(sparsity.DRAW), 2 + matrix.size + size)
    return graph.take(drawn, 1 + matrix.size + pattern.rank[:size]), [
        graph.take(value, np.array(0)),
        *map(log_density, forms),
    ]


def with_gradient(addends: Sequence[Node]) -> list[Node]:
    """The same sum, with each elimination also handing in its gradient."""
    calls = [node for node in graph.walk(addends, lambda node: node.known) if node.op == "extern"]
    replacements = {}
    for call in (call for call in calls if call.detail[1][0] == sparsity.VALUE):
        table, entries = call.detail[1].copy(), call.args[0].size
        table[0] = sparsity.GRADIENT
        both = graph.extern(KERNEL, call.args[0], table, 1 + 2 * entries)
        handed = apply("multiply", graph.take(both, 1 + entries + np.arange(entries)), apply("tangent", call.args[0]))
        value = apply("add", graph.take(both, np.array(0)), graph.reduce("sum", handed, [0]))
        # Only the first element is ever read, but in whatever shape later passes gave it.
        replacements[call] = broadcast(value, call.shape)
    return substitute(addends, replacements) if replacements else list(addends)
