"""Do once, in advance, the part of a sum over rows that involves only data."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl.analysis.affine import Part, affine
from ppl.analysis.cells import Cells
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant, walk
from ppl.ir.interpret import evaluate, number
from ppl.ir.rewrite import add_all, apply

_FEWEST_ROWS = 12
_MOST_FACTORS = 16


def compress(addends: Sequence[Node]) -> list[Node]:
    """Smaller arrays whose elements have the same sum."""
    known, result = 0.0, []
    for node, weight in split(addends).items():
        if node.known:
            known += weight * float(evaluate(node).sum())
        else:
            result += [apply("multiply", weight, part) for part in _reduced(node) or [node]]
    return [*result, constant(known)]


def split(addends: Sequence[Node]) -> dict[Node, float]:
    """The same sum as weights on nodes that are not themselves sums. What broadcasts is counted, not repeated."""
    weights: dict[Node, float] = defaultdict(float)
    for node in addends:
        weights[node] += 1
    for node in reversed(walk(addends, lambda node: not _shares(node))):
        if node in weights and (shares := _shares(node)):
            weight = weights.pop(node)
            for arg, share in shares:
                weights[arg] += weight * share
    return {node: weight for node, weight in weights.items() if node.size}


def _shares(node: Node) -> list[tuple[Node, float]]:
    if node.known or not node.size:
        return []
    match node.op:
        case "sum":
            return [(node.args[0], 1.0)]
        case "negative":
            return [(node.args[0], -1.0)]
        case "add" | "subtract":
            signs = (1, 1 if node.op == "add" else -1)
            return [(arg, sign * node.size / arg.size) for arg, sign in zip(node.args, signs, strict=True)]
        case "multiply":
            for factor, other in (node.args, node.args[::-1]):
                if (value := number(factor)) is not None:
                    return [(other, value)]
    return []


@dataclass
class _Product:
    """An array as data, times `coarse` factors that many rows share, times `fine` ones that differ by row."""

    data: Array = field(default_factory=lambda: np.ones(()))
    coarse: list[Part] = field(default_factory=list)
    fine: list[Node] = field(default_factory=list)

    @staticmethod
    def of(root: Node) -> "_Product":
        product, stack = _Product(), [root]
        for _ in range(_MOST_FACTORS):
            if not stack:
                break
            node = stack.pop()
            if node.known:
                product.data = product.data * evaluate(node)
            elif (node.args[0] if node.op == "take" else node).size < root.size:
                product.coarse.append(Part.of(node))
            elif node.op == "multiply" or (node.op == "times" and node.args[0].known):
                stack += node.args
            else:
                product.fine.append(node)
        product.fine += stack
        return product


def _reduced(node: Node) -> list[Node] | None:
    if node.size < _FEWEST_ROWS:
        return None
    with np.errstate(all="ignore"):
        outer = _Product.of(node)
        if not outer.fine:
            cells = Cells.find(node.shape, (part.offsets[..., 0] for part in outer.coarse), node.size / 2)
            if cells:
                return [apply("times", _per_cell(cells.total(outer.data)), _shared(cells, outer.coarse))]
        if len(outer.fine) == 1 and outer.fine[0].op == "square":
            return _sum_of_squares(node, outer, _Product.of(outer.fine[0].args[0]))
    return None


def _sum_of_squares(node: Node, outer: _Product, inner: _Product) -> list[Node] | None:
    """sum(w (c + X u)^2) is the same with [X c] replaced by its triangular factor, cell by cell."""
    sign = -1.0 if (outer.data <= 0).all() else 1.0
    if len(inner.fine) != 1 or (sign * outer.data < 0).any():
        return None
    form = affine(inner.fine[0], lambda below: below.size < node.size and below.op != "take")
    width = sum(part.width for part in form.parts)
    shared = outer.coarse + 2 * inner.coarse
    columns = (part.offsets[..., k] for part in [*shared, *form.parts] for k in range(part.width))
    cells = Cells.find(node.shape, columns, node.size / (1.5 * width))
    if cells is None:
        return None

    matrix = np.empty((width + 1, *node.shape))
    starts = np.cumsum([0, *(part.width for part in form.parts)])
    for start, part in zip(starts, form.parts, strict=False):
        np.moveaxis(matrix[start : start + part.width], 0, -1)[...] = part.coefficients
    matrix[-1] = form.known
    matrix *= np.sqrt(sign * outer.data) * inner.data
    if not np.isfinite(matrix).all():
        return None
    triangles = cells.triangles(matrix.reshape(width + 1, -1).T)

    # Residuals have shape (row of R, cell), so that many cells make long vectors.
    factors = triangles.transpose(1, 0, 2)[:-1]
    addends = [_per_cell(factors[..., -1])]
    for start, part in zip(starts, form.parts, strict=False):
        block, offsets = factors[..., start : start + part.width], cells.common(part.offsets)
        if len(offsets) == 1:
            block, offsets = block[:, 0], offsets[0]
        product = apply("multiply", constant(block), graph.take(part.atom, offsets))
        addends.append(graph.reduce("sum", product, [block.ndim - 1]))
    scale = apply("multiply", sign, _shared(cells, shared))
    residuals = apply("square", add_all(addends))
    return [
        apply("multiply", scale, residuals),
        apply("multiply", scale, _per_cell(triangles[:, -1, -1] ** 2)),
    ]


def _per_cell(values: Array) -> Node:
    """Cells run along the last axis, which a single cell does without."""
    return constant(values[..., 0] if values.shape[-1] == 1 else values)


def _shared(cells: Cells, factors: Sequence[Part]) -> Node:
    product = constant(1.0)
    for part in factors:
        offsets = cells.common(part.offsets)[:, 0]
        product = apply(
            "multiply",
            product,
            graph.take(part.atom, offsets[0] if (offsets == offsets[0]).all() else offsets),
        )
    return product
