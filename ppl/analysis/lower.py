"""Cut a graph into plates, fusing elementwise work wherever no element would be computed twice."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ppl.analysis.unroll import unroll
from ppl.ir import algebra
from ppl.ir.graph import Node, Shape, walk
from ppl.ir.interpret import clamped, evaluate
from ppl.ir.plates import Access, Assignment, Buffer, Call, Loop, Mode, Plate, Program, Store, dense_strides, flattened
from ppl.ir.recurrence import Body


@dataclass(frozen=True)
class Layout:
    """Where named arrays lie in one flat vector."""

    starts: Mapping[Any, int]
    shapes: Mapping[Any, Shape]
    size: int

    @staticmethod
    def of(arrays: Mapping[Any, Node]) -> "Layout":
        starts, size = {}, 0
        for name, node in arrays.items():
            starts[name] = size
            size += node.size
        return Layout(starts, {name: node.shape for name, node in arrays.items()}, size)

    def part(self, name: Hashable) -> slice:
        return slice(self.starts[name], self.starts[name] + math.prod(self.shapes[name]))


NOTHING = Layout.of({})


@dataclass(eq=False)
class _Site:
    """A plate under construction, and the nodes that already have a value in it."""

    plate: Plate
    values: dict[Node, int] = field(default_factory=dict)


class _Lowering:
    def __init__(self, place_of: Callable[[Hashable], tuple[Buffer, int]]) -> None:
        self.place_of = place_of
        self.sites: dict[Hashable, _Site] = {}
        self.readers: dict[Node, set[_Site | None]] = defaultdict(set)
        self.home: dict[Node, _Site] = {}
        self.buffers: dict[Node, Buffer] = {}
        self.plates: list[Plate | Loop] = []

    def run(
        self, terms: Sequence[Node], result: Buffer, outputs: Sequence[tuple[Node, Buffer, int]]
    ) -> list[Plate | Loop]:
        """Add the terms into `result`, and write each output from a start in a buffer."""
        term_sites = [self.site(("terms", term.shape), term) for term in terms]
        output_sites = [self.site(("output", k), node) for k, (node, _, _) in enumerate(outputs)]
        roots = [*terms, *(node for node, _, _ in outputs)]
        order = [node for node in walk(roots, lambda node: node.known) if not node.known]
        for node in reversed(order):
            self.place(node)
        for node in order:
            self.compute(node)
        for site, (node, buffer, start) in zip(output_sites, outputs, strict=True):
            self.finish(site, node, Access.whole(buffer, node.shape, start), "set")
        for site, term in zip(term_sites, terms, strict=True):
            site.plate.stores.append(Store(Access(result, 0, (0,) * len(term.shape)), self.value(site, term), "add"))
        self.plates.extend(site.plate for site in dict.fromkeys(term_sites))
        return [part for part in self.plates if isinstance(part, Loop) or all(part.shape)]

    def site(self, key: Hashable, root: Node) -> _Site:
        """The plate `key`, which needs every element of `root`."""
        if key not in self.sites:
            self.sites[key] = _Site(Plate(root.shape))
        self.readers[root].add(self.sites[key])
        return self.sites[key]

    def place(self, node: Node) -> None:
        """Decide where `node` is computed. Its readers are placed already."""
        if node.op == "take":
            self.readers[node.args[0]].add(None)
        elif node.elementwise:
            first, *others = self.readers[node]
            if others or first is None or first.plate.shape != node.shape:
                first = self.site(node, node)
                self.buffers[node] = Buffer("work", node.size)
            self.home[node] = first
            for arg in node.args:
                self.readers[arg].add(first)
        elif node.op == "scatter":
            self.buffers[node] = Buffer("work", node.size)
            site = self.sites[node] = _Site(Plate(np.broadcast_shapes(*(arg.shape for arg in node.args))))
            for arg in node.args:
                self.readers[arg].add(site)
        elif node.op in ("gather", "extern"):
            self.buffers[node] = Buffer("work", node.size)
            self.place_whole(node, 0)
            if node.op == "gather":
                self.site((node, 1), node.args[1])
        elif node.op == "scan":
            self.buffers[node] = Buffer("work", node.size)
            for position, arg in enumerate(node.args):
                if position < len(node.detail.states):
                    self.site((node, position), arg)
                else:
                    self.place_whole(node, position)
        elif node.op != "input":
            self.buffers[node] = Buffer("work", node.size)
            for position, arg in enumerate(node.args):
                self.site((node, position), arg)

    def place_whole(self, node: Node, position: int) -> None:
        arg = node.args[position]
        self.readers[arg].add(None)
        if arg.known or arg.op == "take" or arg.size == 1:
            self.site((node, position), arg)

    def value(self, site: _Site, node: Node) -> int:
        if node not in site.values:
            site.values[node] = site.plate.append(
                evaluate(node) if node.known else self.load(node).widened(len(site.plate.shape))
            )
        return site.values[node]

    def load(self, node: Node) -> Access:
        source = node.args[0] if node.op == "take" else node
        buffer, start = self.place_of(source.detail) if source.op == "input" else (self.buffers[source], 0)
        if node.op == "take":
            return Access.at(buffer, node.detail, start)
        return Access.whole(buffer, node.shape, start)

    def finish(self, site: _Site, root: Node, access: Access, mode: Mode) -> None:
        site.plate.stores.append(Store(access, self.value(site, root), mode))
        self.plates.append(site.plate)

    def whole(self, node: Node, position: int = 0) -> Access:
        """Where an argument lies in one piece, after copying it there if need be."""
        source = node.args[position]
        if (node, position) not in self.sites:
            return replace(self.load(source), strides=())
        copy = Buffer("work", max(source.size, 2))  # a buffer of one is kept in a register, which has no address
        self.finish(self.sites[node, position], source, Access.whole(copy, source.shape), "set")
        return Access(copy, 0, ())

    def indexed(self, site: _Site, whole: Access, offsets: Node, size: int) -> Access:
        rank = len(site.plate.shape)
        if offsets.known:
            return Access.at(whole.buffer, clamped(evaluate(offsets), size), whole.start).widened(rank)
        return replace(whole, strides=(0,) * rank, computed=(self.value(site, offsets), size))

    def compute(self, node: Node) -> None:
        if node.elementwise:
            site = self.home[node]
            operands = {s: self.value(site, a) for s, a in zip(algebra.SYMBOLS, node.args, strict=False)}
            site.values[node] = site.plate.append(Assignment(algebra.FORMULAS[node.op], operands, node.op))
            if node in self.buffers:
                self.finish(site, node, Access.whole(self.buffers[node], node.shape), "set")
        elif node.op in ("sum", "max"):
            source = node.args[0]
            kept = tuple(1 if axis in node.detail else n for axis, n in enumerate(source.shape))
            mode: Mode = "add" if node.op == "sum" else "max"
            self.finish(self.sites[node, 0], source, Access.whole(self.buffers[node], kept), mode)
        elif node.op == "gather":
            site = self.sites[node, 1]
            load = self.indexed(site, self.whole(node), node.args[1], node.args[0].size)
            site.values[node] = site.plate.append(load)
            self.finish(site, node, Access.whole(self.buffers[node], node.shape), "set")
        elif node.op == "scatter":
            site = self.sites[node]
            access = self.indexed(site, Access(self.buffers[node], 0, ()), node.args[1], node.size)
            self.finish(site, node.args[0], access, "add")
        elif node.op == "extern":
            (routine, table), target = node.detail, Access(self.buffers[node], 0, ())
            self.plates.append(Call(routine, table, self.whole(node), node.args[0].size, target).plate())
        elif node.op == "scan":
            self.loop(node, node.detail)
        elif node.op in ("concatenate", "cumsum"):
            access, axis = Access.whole(self.buffers[node], node.shape), node.detail
            for position, part in enumerate(node.args):
                self.finish(self.sites[node, position], part, access, "set")
                access = replace(access, start=access.start + part.shape[axis] * access.strides[axis])
            if node.op == "cumsum":
                self.plates.append(_running_sum(self.buffers[node], node.shape, axis))

    def loop(self, node: Node, body: Body) -> None:
        rows, width, count = self.buffers[node], body.starts[-1], len(body.states)
        view = Buffer("view", 2 * width, rows, width, node)
        places = {state.detail: (view, start) for state, start in zip(body.states, body.starts, strict=False)}
        for position, (first, start) in enumerate(zip(node.args[:count], body.starts, strict=False)):
            self.finish(self.sites[node, position], first, Access.whole(rows, first.shape, start), "set")
        for position, x in enumerate([*body.items, *body.shared], count):
            at = self.whole(node, position)
            places[x.detail] = (
                Buffer("view", x.size, at.buffer, x.size, node) if x in body.items else at.buffer,
                at.start,
            )
        outputs = [(new, view, width + start) for new, start in zip(unroll(body.nexts), body.starts, strict=False)]
        plates = _Lowering(places.__getitem__).run((), rows, outputs)
        outer = {buffer.root for buffer, _ in places.values()}
        own = dict.fromkeys(access.buffer.root for plate in flattened(plates) for access in plate.accesses())
        self.plates.append(Loop(node, body.length, plates, tuple(buffer for buffer in own if buffer not in outer)))


def _running_sum(buffer: Buffer, shape: Shape, axis: int) -> Plate:
    plate = Plate(tuple(max(n - (k == axis), 0) for k, n in enumerate(shape)), sequential=1)
    previous = plate.append(Access.whole(buffer, shape))
    plate.stores.append(Store(Access.whole(buffer, shape, dense_strides(shape)[axis]), previous, "add"))
    return plate


def lower(inputs: Layout, terms: Sequence[Node] = (), outputs: Sequence[Node] = (), given: Layout = NOTHING) -> Program:
    """A program that writes `outputs` end to end and returns the sum of every element of `terms`.

    An input that is not among `inputs` is read from the chain's state, laid out as `given`.
    """
    source, state, result = Buffer("input", inputs.size), Buffer("given", given.size), Buffer("work", 1)
    starts = np.cumsum([0, *(node.size for node in outputs)]).tolist()
    output = Buffer("output", starts[-1])

    def place_of(name: Hashable) -> tuple[Buffer, int]:
        return (source, inputs.starts[name]) if name in inputs.starts else (state, given.starts[name])

    written = [(node, output, start) for node, start in zip(outputs, starts, strict=False)]
    return Program(_Lowering(place_of).run(terms, result, written), source, output, result)
