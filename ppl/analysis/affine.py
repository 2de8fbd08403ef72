"""Read an array as known coefficients times the elements of other nodes, however it was spelt."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ppl.ir.graph import Array, Node, Shape, positions, walk
from ppl.ir.interpret import evaluate
from ppl.ir.plates import widen
from ppl.ir.rewrite import apply

_MOST_PARTS = 512


@dataclass(frozen=True, eq=False)
class Part:
    """The sum over the last axis of `coefficients * atom.ravel()[offsets]`. The other axes broadcast."""

    atom: Node
    coefficients: Array
    offsets: Array

    @staticmethod
    def of(node: Node) -> "Part":
        atom, offsets = (node.args[0], node.detail) if node.op == "take" else (node, positions(node.shape))
        return Part(atom, np.ones(1), offsets[..., None])

    @property
    def width(self) -> int:
        return self.offsets.shape[-1]


@dataclass(frozen=True)
class Affine:
    known: Array
    parts: tuple[Part, ...] = ()


def affine(root: Node, is_atom: Callable[[Node], bool]) -> Affine:
    """`root` in terms of the nodes below it that are atoms, or that no linear rule reaches through."""

    def is_leaf(node: Node) -> bool:
        return node.known or is_atom(node) or not _linear(node)

    forms: dict[Node, Affine] = {}
    for node in walk([root], is_leaf):
        form = None if is_leaf(node) else _combine(node, [forms[arg] for arg in node.args])
        if form is None or len(form.parts) > _MOST_PARTS:
            form = Affine(evaluate(node)) if node.known else Affine(np.zeros(()), (Part.of(node),))
        forms[node] = form
    return forms[root]


def _linear(node: Node) -> bool:
    if node.op == "multiply":
        return any(arg.known or not arg.shape for arg in node.args)
    return node.op in ("add", "subtract", "negative", "take", "sum")


def _combine(node: Node, args: list[Affine]) -> Affine:
    first = args[0]
    match node.op:
        case "negative":
            return _scaled(first, np.array(-1.0))
        case "add" | "subtract":
            second = args[1] if node.op == "add" else _scaled(args[1], np.array(-1.0))
            return Affine(np.asarray(first.known + second.known), first.parts + second.parts)
        case "take":
            return taken(first, node.args[0].shape, node.detail)
        case "sum":
            return _summed(first, node.args[0].shape, node.detail)
    side = next(k for test in (lambda a: a.known, lambda a: not a.shape) for k in (0, 1) if test(node.args[k]))
    factor, form = node.args[side], args[1 - side]
    if factor.known:
        return _scaled(form, evaluate(factor))
    parts = tuple(replace(part, atom=apply("multiply", factor, part.atom)) for part in form.parts)
    alone = (Part(factor, form.known[..., None], np.zeros(1, np.intp)),) if form.known.any() else ()
    return Affine(np.zeros(()), parts + alone)


def _scaled(form: Affine, factor: Array) -> Affine:
    parts = tuple(replace(part, coefficients=part.coefficients * factor[..., None]) for part in form.parts)
    return Affine(np.asarray(form.known * factor) if form.known.any() else form.known, parts)


def taken(form: Affine, shape: Shape, offsets: Array) -> Affine:
    # NumPy 2.4's unravel_index goes wrong past 8,192 elements of an array whose last axis has length 1.
    index = [offsets // math.prod(shape[axis + 1 :]) % max(n, 1) for axis, n in enumerate(shape)]

    def pick(array: Array) -> Array:
        array = widen(array, len(shape) + 1)
        return np.asarray(array[tuple(i if n > 1 else 0 for i, n in zip(index, array.shape, strict=False))])

    parts = tuple(Part(part.atom, pick(part.coefficients), pick(part.offsets)) for part in form.parts)
    return Affine(pick(form.known[..., None])[..., 0], parts)


def _summed(form: Affine, shape: Shape, axes: tuple[int, ...]) -> Affine:
    def gather(array: Array, width: int) -> Array:
        array = widen(array, len(shape) + 1)
        full = [shape[k] if k in axes else n for k, n in enumerate(array.shape[:-1])]
        moved = np.moveaxis(np.broadcast_to(array, (*full, width)), axes, range(-len(axes) - 1, -1))
        return moved.reshape(*moved.shape[: len(shape) - len(axes)], width * math.prod(shape[k] for k in axes))

    parts = tuple(Part(p.atom, gather(p.coefficients, p.width), gather(p.offsets, p.width)) for p in form.parts)
    return Affine(gather(form.known[..., None], 1).sum(-1), parts)
