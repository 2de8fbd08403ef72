"""Do once, in advance, the part of a sum over rows that involves only data."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ppl.analysis.affine import Affine, Part, affine
from ppl.analysis.cells import Cells
from ppl.analysis.roll import roll
from ppl.ir import graph
from ppl.ir.graph import Array, Node, Shape, constant, walk
from ppl.ir.interpret import evaluate, number
from ppl.ir.ranges import value_range
from ppl.ir.rewrite import ONE, add_all, apply, substitute

_FEWEST_ROWS = 12
_LEAST_GAIN = 1.5
# Past this many terms, one loop over a joined vector compiles far sooner than a product for each.
_MOST_PRODUCTS = 8
# How far a pattern is followed, in depth and in nodes. Users' loops build graphs that are far larger.
_REACH = 7
_LARGEST_SHARED = 48


def compress(addends: Sequence[Node]) -> list[Node]:
    """Smaller arrays whose elements have the same sum."""
    known, result, whole = 0.0, [], []
    for node, weight in roll(split(addends)).items():
        if node.known:
            known += weight * float(evaluate(node).sum())
        elif parts := _reduced(node):
            result += [apply("multiply", weight, part) for part in parts]
        else:
            whole.append(apply("multiply", weight, node))
    return [*result, *substitute(whole, {}, _inner_sum), constant(known)]


def _inner_sum(node: Node) -> Node:
    """A sum over all rows compresses wherever it stands, as in log(sum(r^2))."""
    parts = _reduced(node.args[0]) if node.op == "sum" and not node.shape else None
    return grand_total(parts) if parts else node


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


def _is_small(node: Node, rows: int) -> bool:
    return (node.args[0] if node.op == "take" else node).size < rows


def _two_valued(node: Node) -> Part | None:
    """Data such as an indicator, as a choice between its two values."""
    if not node.known:
        return None
    values, (low, high) = evaluate(node), value_range(node)
    if not all(np.all((some == low) | (some == high)) for some in (values.flat[:8], values)):
        return None
    return Part(constant([low, high]), np.ones(1), np.asarray(values > low, np.intp)[..., None])


@dataclass(frozen=True, eq=False)
class _Shared:
    """An elementwise function of `parts` that each take few values. Rows that agree on `columns` agree on it."""

    node: Node
    parts: dict[Node, Part]

    @staticmethod
    def of(root: Node, rows: int) -> "_Shared | None":
        parts, stack = {}, [root]
        for _ in range(_LARGEST_SHARED):
            node = stack.pop()
            if part := Part.of(node) if _is_small(node, rows) else _two_valued(node):
                parts[node] = part
            elif node.elementwise and not node.known:
                stack += node.args
            else:
                return None
            if not stack:
                return _Shared(root, parts)
        return None

    @property
    def columns(self) -> list[Array]:
        return [part.offsets[..., 0] for part in self.parts.values()]

    def per_cell(self, cells: Cells) -> Node:
        picked = {}
        for source, part in self.parts.items():
            offsets = cells.common(part.offsets)[:, 0]
            picked[source] = graph.take(part.atom, offsets[0] if (offsets == offsets[0]).all() else offsets)
        return substitute([self.node], picked)[0]


@dataclass(frozen=True, eq=False)
class _Product:
    """An array as data, times a `coarse` factor that many rows share, times `fine` ones that differ by row."""

    data: Array | float = 1.0
    coarse: Node = ONE
    fine: tuple[Node, ...] = ()

    def __mul__(self, other: "_Product") -> "_Product":
        try:
            with np.errstate(under="raise"):
                data = np.multiply(self.data, other.data)
        except FloatingPointError:
            data = math.nan  # Rows would vanish in silence. Data that are not finite are never compressed.
        return _Product(data, apply("multiply", self.coarse, other.coarse), self.fine + other.fine)

    @property
    def separable(self) -> bool:
        """Whether a root or a logarithm can be taken factor by factor."""
        return not self.fine and bool(np.all(self.data > 0))

    @staticmethod
    def of(node: Node, rows: int, reach: int = _REACH) -> "_Product":
        if node.known:
            return _Product(evaluate(node))
        if _is_small(node, rows):
            return _Product(coarse=node)

        def factor(position: int) -> _Product:
            return _Product.of(node.args[position], rows, reach - 1)

        match node.op if reach else None:
            case "multiply" | "times" if node.op == "multiply" or node.args[0].known:
                return factor(0) * factor(1)
            case "negative":
                return _Product(-1.0) * factor(0)
            case "square":
                return (root := factor(0)) * root
            case "divide" if not (divisor := factor(1)).fine:
                return factor(0) * _Product(np.divide(1, divisor.data), apply("divide", 1.0, divisor.coarse))
            case "sqrt" if (inner := factor(0)).separable:
                return _Product(np.sqrt(inner.data), apply("sqrt", inner.coarse))
        return _Product(coarse=node) if _Shared.of(node, rows) else _Product(fine=(node,))


def _reduced(node: Node) -> list[Node] | None:
    if node.size < _FEWEST_ROWS:
        return None
    with np.errstate(all="ignore"):
        return _total(_Product.of(node, node.size), node.shape, _REACH)


def _total(product: _Product, shape: Shape, reach: int) -> list[Node] | None:
    """Small arrays whose elements have the sum that `product` has over `shape`."""
    rows = math.prod(shape)
    shared = _Shared.of(product.coarse, rows)
    if shared is None or not np.isfinite(product.data).all():
        return None
    match product.fine:
        case ():
            cells = Cells.find(shape, shared.columns, rows / 2)
            if cells:
                return [apply("times", _per_cell(cells.total(np.asarray(product.data))), shared.per_cell(cells))]
        case (residual, same) if residual == same:
            return _sum_of_squares(residual, np.asarray(product.data), shared, shape)
        case (node,) if reach:
            return _distributed(_Product(product.data, product.coarse), node, shape, reach - 1)
    return None


def _distributed(weight: _Product, node: Node, shape: Shape, reach: int) -> list[Node] | None:
    """The total of `weight` times a node that is a sum of simpler ones, if each of those compresses."""
    rows = math.prod(shape)

    def totals(*products: _Product) -> list[Node] | None:
        found = []
        for product in products:
            if (parts := _total(weight * product, shape, reach)) is None:
                return None
            found += parts
        return found

    if node.op in ("add", "subtract"):
        sign = _Product(1.0 if node.op == "add" else -1.0)
        return totals(_Product.of(node.args[0], rows), sign * _Product.of(node.args[1], rows))
    if node.op == "log" and (inner := _Product.of(node.args[0], rows)).separable:
        return totals(_Product(np.log(inner.data)), _Product(coarse=apply("log", inner.coarse)))
    if node.op == "where" and number(node.args[2]) is not None and (test := _Shared.of(node.args[0], rows)):
        # The guard that `dist.log_density` puts around a formula, if it is one test for all rows.
        cell = Cells.find(shape, test.columns, 1)
        if cell and (yes := totals(_Product.of(node.args[1], rows))) and (no := totals(_Product(coarse=node.args[2]))):
            return [apply("where", test.per_cell(cell), grand_total(yes), grand_total(no))]
    return None


def grand_total(nodes: Sequence[Node]) -> Node:
    """The sum of every element of `nodes`."""
    return add_all(graph.reduce("sum", node, range(len(node.shape))) for node in nodes)


def _linear_form(residual: Node, rows: int, smallest: int) -> Affine:
    """`residual` in terms of arrays that have fewer than `smallest` elements, where it can be."""
    verdicts: dict[Node, bool] = {}

    def is_atom(node: Node) -> bool:
        # A form wider than the rows cannot compress, and a recurrence or nested sums make it costly to write out.
        long_sum = node.op == "sum" and node.args[0].size * _LEAST_GAIN > node.size * rows
        small = node.size < smallest and node.op != "take"
        return verdicts.setdefault(node, small or long_sum or len(verdicts) > 3 * rows)

    form = affine(residual, is_atom)
    return replace(form, parts=tuple(_narrowed(part, smallest) for part in form.parts))


def _narrowed(part: Part, smallest: int) -> Part:
    """The part with only the distinct values of its atom, which is often a product such as u[g] * v[h]."""
    shared = _Shared.of(part.atom, smallest) if part.atom.size >= smallest else None
    cells = Cells.find(part.atom.shape, shared.columns, smallest / 2) if shared else None
    return Part(shared.per_cell(cells), part.coefficients, cells.of_row[part.offsets]) if shared and cells else part


def _cheapest_form(residual: Node, shared: _Shared, shape: Shape) -> tuple[Affine, Cells] | None:
    """With several axes, what varies along only the longest is worth trying both as an atom and written out."""
    rows, found = math.prod(shape), {}
    for smallest in {rows, max(shape)}:
        form = _linear_form(residual, rows, smallest)
        width = sum(part.width for part in form.parts)
        columns = (part.offsets[..., k] for part in form.parts for k in range(part.width))
        if width and (cells := Cells.find(shape, chain(shared.columns, columns), rows / (_LEAST_GAIN * width))):
            found[len(cells.members) * width**2] = form, cells
    return found[min(found)] if found else None


def _sum_of_squares(residual: Node, weights: Array, shared: _Shared, shape: Shape) -> list[Node] | None:
    """sum(w (c + X u)^2) is the same with [X c] replaced by its triangular factor, cell by cell."""
    sign = -1.0 if (weights <= 0).all() else 1.0
    if (sign * weights < 0).any() or not (found := _cheapest_form(residual, shared, shape)):
        return None
    form, cells = found
    by_atom = defaultdict(list)
    for part in form.parts:
        by_atom[part.atom].append(part)
    form, width = replace(form, parts=tuple(chain(*by_atom.values()))), sum(part.width for part in form.parts)

    matrix = np.empty((width + 1, *shape))
    starts = np.cumsum([0, *(part.width for part in form.parts)])
    for start, part in zip(starts, form.parts, strict=False):
        np.moveaxis(matrix[start : start + part.width], 0, -1)[...] = part.coefficients
    matrix[-1] = form.known
    matrix *= np.sqrt(sign * weights)
    if not np.isfinite(matrix).all():
        return None
    triangles = cells.triangles(matrix.reshape(width + 1, -1).T)

    # Residuals have shape (row of R, cell), so that many cells make long vectors.
    factors = triangles.transpose(1, 0, 2)[:-1]
    cell = 0 if len(cells.members) == 1 else slice(None)
    unknowns = [
        graph.take(atom, np.hstack([cells.common(part.offsets) for part in parts])[cell])
        for atom, parts in by_atom.items()
    ]
    if len(unknowns) > _MOST_PRODUCTS:
        unknowns = [graph.concatenate(unknowns, len(unknowns[0].shape) - 1)]
    addends, start = [_per_cell(factors[..., -1])], 0
    for unknown in unknowns:
        block = factors[:, cell, start : start + unknown.shape[-1]]
        addends.append(graph.reduce("sum", apply("multiply", constant(block), unknown), [block.ndim - 1]))
        start += unknown.shape[-1]
    scale = apply("multiply", sign, shared.per_cell(cells))
    residuals = apply("square", add_all(addends))
    return [
        apply("multiply", scale, residuals),
        apply("multiply", scale, _per_cell(triangles[:, -1, -1] ** 2)),
    ]


def _per_cell(values: Array) -> Node:
    """Cells run along the last axis, which a single cell does without."""
    return constant(values[..., 0] if values.shape[-1] == 1 else values)
