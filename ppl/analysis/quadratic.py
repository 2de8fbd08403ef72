"""Find the unknowns in which the log density is quadratic, and write it as weighted squares of linear forms."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from ppl.analysis.affine import affine, taken
from ppl.analysis.compress import split
from ppl.analysis.conditionals import Addend, Declined
from ppl.ir import graph
from ppl.ir.graph import Array, Node, constant, positions, walk
from ppl.ir.interpret import evaluate, number
from ppl.ir.rewrite import ONE, add_all, apply, broadcast, move, substitute

_LINEAR = frozenset({"input", "add", "subtract", "negative", "take", "sum", "concatenate", "multiply"})
_MOST_FACTORS, _MOST_COLUMNS = 32, 4096
_REACH = 8


def factors(root: Node) -> list[Node]:
    """Nodes whose product is `root`."""
    found: list[Node] = []
    stack = [root]
    while stack and len(found) < _MOST_FACTORS:
        node = stack.pop()
        if node.known or node.op not in ("multiply", "divide", "negative"):
            found.append(node)
        elif node.op == "divide":
            found.append(apply("divide", 1.0, node.args[1]))
            stack.append(node.args[0])
        else:
            stack += node.args if node.op == "multiply" else (node.args[0], constant(-1.0))
    return found + stack


def product(nodes: Iterable[Node]) -> Node:
    """In an order that is the same in every process, since it decides the rounding."""
    ordered = sorted(nodes, key=lambda n: (n.size, b"" if n.passing else n.key))
    return reduce(lambda a, b: apply("multiply", a, b), ordered, ONE)


def expanded(addends: Sequence[Addend], block: Set[Hashable]) -> list[Addend]:
    """The same sum, with weights multiplied into sums of squares, as in `-sum(r**2) / (2 * variance)`."""
    return [
        Addend(node, addend.weight * weight, addend.source)
        for addend in addends
        for node, weight in split(_multiplied_out(addend.node, block, _REACH)).items()
    ]


def _multiplied_out(node: Node, block: Set[Hashable], reach: int) -> list[Node]:
    outside, inside = _sorted(factors(node), block)
    if not reach or len(inside) != 1 or inside[0].op not in ("add", "subtract", "sum", "where"):
        return [node]
    core, weight = inside[0], product(outside)
    if not any(below.op == "square" and below.inputs & block for below in walk([core], lambda n: n.known)):
        return [node]
    if core.op == "sum":
        if weight.shape and core.shape != node.shape:
            return [node]
        if weight.shape:
            weight = move(broadcast(weight, node.shape), lambda a: np.expand_dims(a, core.detail))
        parts = [product([weight, core.args[0]])]
    else:
        if core.op != "where":
            terms = [core.args[0], core.args[1] if core.op == "add" else apply("negative", core.args[1])]
        elif number(core.args[2]) == -math.inf and not (test := _given_finite(core.args[0])).inputs & block:
            # The guard that `dist.log_density` puts around a formula.
            terms = [core.args[1], apply("where", test, 0.0, core.args[2])]
        else:
            return [node]
        parts = [product([weight, term]) for term in terms]
        parts = [apply("multiply", part, node.size / part.size) for part in parts]
    return [piece for part in parts for piece in _multiplied_out(part, block, reach - 1)]


def _given_finite(test: Node) -> Node:
    """`test`, given that sums and products of unknowns are finite."""

    def settled(node: Node) -> Node:
        if node.op != "less" or node.args[0].op != "abs" or number(node.args[1]) != math.inf:
            return node
        below = walk(node.args[0].args, lambda n: n.known)
        return broadcast(ONE, node.shape) if all(n.known or n.op in _LINEAR for n in below) else node

    return substitute([test], {}, settled)[0]


def gaussian_unknowns(addends: Sequence[Addend], sizes: Mapping[str, int]) -> tuple[list[str], dict[str, str]]:
    """Those of the candidates in `sizes` that are jointly Gaussian given the rest, and why the others are not.

    Of two that multiply one another, the larger is taken.
    """
    spoilt: dict[str, str] = {}
    rivals: dict[Hashable, set[Hashable]] = defaultdict(set)

    def spoil(node: Node, reason: str) -> None:
        spoilt.update(dict.fromkeys(sizes.keys() & node.inputs - spoilt.keys(), reason))

    for addend in expanded(addends, sizes.keys()):
        parts = [part for part in factors(addend.node) if part.inputs & sizes.keys()]
        square = max((part for part in parts if part.op == "square"), key=lambda part: part.size, default=None)
        if square is not None:
            parts.remove(square)
            for part in parts:
                spoil(part, f"it scales a square in {addend.source!r}")

        def ends(node: Node) -> bool:
            chooses = node.op == "where" and node.args[0].known
            return not node.inputs & sizes.keys() or not (node.op in _LINEAR or chooses or node.op == "divide")

        for node in walk([addend.node if square is None else square.args[0]], ends):
            if ends(node):
                spoil(node, f"{addend.source!r} is not quadratic in it")
            elif node.op == "divide":
                spoil(node.args[1], f"{addend.source!r} divides by it")
            elif node.op == "multiply":
                for mine, other in (node.args, node.args[::-1]):
                    for name in mine.inputs & sizes.keys():
                        rivals[name] |= other.inputs

    chosen: set[str] = set()
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        if name not in spoilt and (clash := rivals[name] & (chosen | {name})):
            spoilt[name] = f"it multiplies {min(map(str, clash))!r}"
        elif name not in spoilt:
            chosen.add(name)
    return [name for name in sizes if name in chosen], spoilt


@dataclass(frozen=True, eq=False)
class Columns:
    """In each row, the sum over k of `factor * coefficients[row, k] * u[indices[row, k]]`. `factor` broadcasts."""

    coefficients: Array
    indices: Array
    factor: Node


@dataclass
class Form:
    """A linear form in the block u for each row. The log density holds -weight form^2 / 2, or weight form if
    it is not `squared`. The weight is `scale`, a scalar, times `data` and `varying`, which run along the rows."""

    squared: bool
    scale: Node
    data: Array
    varying: Node
    offset: Node = field(default_factory=lambda: constant(0.0))
    columns: list[Columns] = field(default_factory=list)


def parse(node: Node, block: Set[Hashable]) -> tuple[list[Node], Node, bool]:
    """`node` as factors outside the block, a linear form, and whether that is squared."""
    outside, inside = _sorted(factors(node), block)
    squared = len(inside) == 1 and inside[0].op == "square"
    if squared:
        within, inside = _sorted(factors(inside[0].args[0]), block)
        outside += 2 * within
    if len(inside) != 1:
        raise Declined("its terms are not squares of linear forms")
    return outside, inside[0], squared


def read_form(node: Node, weight: float, starts: Mapping[Hashable, int]) -> Form:
    """The form in `weight * sum(node)`. `starts` places each unknown of the block in u."""
    rows = node.size
    outside, linear, squared = parse(node, starts.keys())

    def flat(whole: Node) -> Node:
        return move(broadcast(whole, node.shape), np.ravel) if whole.shape else whole

    known, powers = _powers(outside)
    data = evaluate(flat(constant(known * weight)))
    scale = product(part for part in powers if not part.shape)
    varying = flat(product(part for part in powers if part.shape))
    form = Form(squared, scale, np.broadcast_to(data * (-2 if squared else 1), rows), varying)
    if squared and (form.data < 0).any():
        raise Declined("a square in it has a positive coefficient")
    at = np.broadcast_to(positions(linear.shape), node.shape).reshape(rows, 1)
    offsets: list[Node] = []
    _read(linear, Columns(np.ones((rows, 1)), at, ONE), starts, form.columns, offsets)
    form.offset = broadcast(add_all(sorted(offsets, key=lambda part: not part.known)), (rows,))
    grouped = defaultdict(list)
    for columns in form.columns:
        grouped[columns.factor if not columns.factor.shape else columns].append(columns)
    form.columns = [
        Columns(np.hstack([c.coefficients for c in same]), np.hstack([c.indices for c in same]), same[0].factor)
        for same in grouped.values()
    ]
    return form


def _sorted(nodes: list[Node], block: Set[Hashable]) -> tuple[list[Node], list[Node]]:
    return [n for n in nodes if not n.inputs & block], [n for n in nodes if n.inputs & block]


def monomial(scalars: Iterable[Node]) -> tuple[float, Node]:
    """A product of scalars as a number times powers of other nodes, so that its spellings compare equal."""
    known, powers = _powers(scalars)
    return float(known), product(powers)


def _powers(nodes: Iterable[Node]) -> tuple[Array, list[Node]]:
    """A product as a known array and powers of the nodes that it cannot be split beyond."""
    known, powers = np.ones(()), defaultdict[Node, float](float)
    stack = [(node, 1.0) for node in nodes]
    for _ in range(8 * _MOST_FACTORS):
        if not stack:
            break
        node, power = stack.pop()
        if node.known and (power.is_integer() or _positive(node)):
            with np.errstate(all="ignore"):
                known = known * evaluate(node) ** power
        elif node.op in ("multiply", "divide") and (power.is_integer() or any(map(_positive, node.args))):
            stack += [(node.args[0], power), (node.args[1], power if node.op == "multiply" else -power)]
        elif node.op == "sqrt" or (node.op == "square" and power.is_integer()):
            stack.append((node.args[0], power * (0.5 if node.op == "sqrt" else 2)))
        elif node.op == "take" and not node.args[0].shape:
            stack.append((node.args[0], power))
        else:
            powers[node] += power
    for node, power in stack:
        powers[node] += power
    return np.asarray(known), [apply("power", node, power) for node, power in powers.items() if power]


def _positive(node: Node) -> bool:
    return node.known and bool((evaluate(node) > 0).all())


def _read(node: Node, at: Columns, starts: Mapping[Hashable, int], columns: list[Columns], offsets: list[Node]) -> None:
    """Add `node`, read at `at.indices` and scaled as `at` says, to the columns and the offsets."""
    block, (rows, width) = starts.keys(), at.indices.shape
    if len(columns) + len(offsets) > _MOST_COLUMNS:
        raise Declined("its linear forms are too long")
    form = taken(affine(node, lambda below: not below.inputs & block), node.shape, at.indices)

    def add_offset(values: Node, coefficients: Array, factor: Node) -> None:
        if coefficients.any():
            offsets.append(graph.reduce("sum", apply("times", constant(coefficients), product([values, factor])), [1]))

    add_offset(ONE, at.coefficients * form.known, at.factor)
    for part in form.parts:
        shape, atom = (rows, width, part.width), part.atom
        coefficients = np.broadcast_to(at.coefficients[..., None] * part.coefficients, shape).reshape(rows, -1)
        indices = np.broadcast_to(part.offsets, shape).reshape(rows, -1)
        factor = move(at.factor, lambda a, k=part.width: a.repeat(k, axis=1)) if at.factor.shape else at.factor  # type: ignore[misc]
        if not indices.size:
            continue
        if not atom.inputs & block:
            add_offset(_at(atom, indices), coefficients, factor)
        elif atom.op == "input":
            columns.append(Columns(coefficients, indices + starts[atom.detail], factor))
        elif atom != node and atom.op in ("add", "subtract", "negative", "take", "sum"):
            _read(atom, Columns(coefficients, indices, factor), starts, columns, offsets)
        else:
            for arg, within, mask, scale in _branches(atom, indices, block):
                _read(arg, Columns(coefficients * mask, within, product([factor, scale])), starts, columns, offsets)


def _at(node: Node, indices: Array) -> Node:
    alike = (indices == indices.flat[0]).all()
    return move(node, lambda a: np.ravel(a)[indices.flat[0] if alike else indices])


def _branches(node: Node, indices: Array, block: Set[Hashable]) -> list[tuple[Node, Array, Array | float, Node]]:
    """A node that `affine` stops at, as arguments, each with where it is read, a mask and a factor."""

    def within(arg: Node) -> Array:
        return np.asarray(np.broadcast_to(positions(arg.shape), node.shape).ravel()[indices])

    if node.op in ("multiply", "divide"):
        mine, other = node.args if node.args[0].inputs & block else node.args[::-1]
        scale = other if node.op == "multiply" else apply("divide", 1.0, other)
        return [(mine, within(mine), 1.0, _at(scale, within(other)))]
    if node.op == "where":
        holds = evaluate(node.args[0]).ravel()[within(node.args[0])] != 0
        return [(arg, within(arg), mask, ONE) for arg, mask in zip(node.args[1:], (holds, ~holds), strict=True)]
    if node.op != "concatenate":
        raise Declined("its linear forms are too long")
    owner = np.concatenate([np.full(arg.shape, k) for k, arg in enumerate(node.args)], node.detail).ravel()[indices]
    place = np.concatenate([positions(arg.shape) for arg in node.args], node.detail).ravel()[indices]
    return [(arg, np.where(owner == k, place, 0), owner == k, ONE) for k, arg in enumerate(node.args) if arg.size]
