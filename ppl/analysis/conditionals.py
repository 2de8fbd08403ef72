"""What the analyses of conditionals take and give."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ppl.analysis.compress import split
from ppl.dsl.distributions.noise import NoiseKind
from ppl.ir.graph import Node, Shape, variable
from ppl.ir.interpret import number
from ppl.ir.rewrite import apply, broadcast


class Declined(Exception):  # noqa: N818
    """A rule does not apply. The message finishes a sentence about the unknown, and goes into the plan."""


@dataclass(frozen=True)
class Addend:
    """`weight * sum(node)` is part of the log density. `source` names where it came from."""

    node: Node
    weight: float
    source: str

    @property
    def weighted(self) -> Node:
        return apply("multiply", self.weight, self.node)


class Density:
    """A log density as addends, from which unknowns are removed one by one."""

    def __init__(self) -> None:
        self.addends: dict[int, Addend] = {}
        self._reading: dict[Hashable, set[int]] = defaultdict(set)
        self._count = 0

    def add(self, nodes: Sequence[Node], source: str) -> None:
        for node, weight in split(nodes).items():
            self._count += 1
            self.addends[self._count] = Addend(node, weight, source)
            for name in node.inputs:
                self._reading[name].add(self._count)

    def _keys(self, names: Iterable[Hashable]) -> list[int]:
        return sorted({key for name in names for key in self._reading[name]} & self.addends.keys())

    def of(self, *names: Hashable) -> list[Addend]:
        """The addends that read any of these unknowns."""
        return [self.addends[key] for key in self._keys(names)]

    def neighbours(self, *names: Hashable) -> set[Hashable]:
        return {other for addend in self.of(*names) for other in addend.node.inputs} - set(names)

    def drop(self, sources: Sequence[str]) -> None:
        """Remove the densities of some statements. The tests of their parameters stay."""
        for key in [key for key, addend in self.addends.items() if addend.source in sources] if sources else ():
            node = self.addends[key].node
            if node.op != "where" or number(node.args[2]) != -math.inf:
                del self.addends[key]

    def replace(self, draw: "Conditional", source: str) -> None:
        """Put its marginal in the place of all that it was made from."""
        for key in self._keys(draw.names):
            del self.addends[key]
        self.drop(draw.sources)
        self.add(draw.marginal, source)


@dataclass(frozen=True)
class BaseNoise:
    """An input that the sampler fills with random numbers, after computing their parameters."""

    kind: NoiseKind
    node: Node
    parameters: tuple[Node, ...]


@dataclass
class Conditional:
    """An exact draw of some unknowns given the rest, and the log density with them integrated out.

    `values` are in free coordinates. All nodes read the other unknowns on their declared scale. `marginal` stands
    for the addends that read its unknowns, and for the whole densities of the statements in `sources`.
    """

    names: tuple[str, ...]
    family: str
    values: dict[str, Node] = field(default_factory=dict)
    noises: list[BaseNoise] = field(default_factory=list)
    marginal: list[Node] = field(default_factory=list)
    sources: tuple[str, ...] = ()

    def noise(self, kind: NoiseKind, shape: Shape, *parameters: Node) -> Node:
        node = variable(("noise", self.names, self.family, len(self.noises)), shape)
        self.noises.append(BaseNoise(kind, node, tuple(broadcast(parameter, shape) for parameter in parameters)))
        return node

    def read_through(self, change: Callable[[Sequence[Node]], Sequence[Node]]) -> None:
        """Change how its noises' parameters and its values read the unknowns."""
        self.noises = [replace(noise, parameters=tuple(change(noise.parameters))) for noise in self.noises]
        self.values = dict(zip(self.values, change(list(self.values.values())), strict=True))
