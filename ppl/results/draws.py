"""The draws that a run recorded, and those that are computed from them."""

from collections.abc import Sequence

from ppl.analysis.lower import Layout
from ppl.backend import build
from ppl.backend.job import check_memory
from ppl.backend.rows import map_rows
from ppl.errors import ModelError
from ppl.ir.foreign import External
from ppl.ir.graph import Array, Node, walk
from ppl.ir.ode import Solve


def needs_python(nodes: Sequence[Node]) -> bool:
    """Whether they call a user's function."""
    routines = [node.detail[0] for node in walk(nodes, lambda node: node.known) if node.op == "extern"]
    return any(isinstance(r, External) or (isinstance(r, Solve) and needs_python(r.system.slopes)) for r in routines)


class Draws:
    """`trace` is (chain, draw, value), and holds the variables `recorded`, unknowns first."""

    def __init__(self, compiler: build.Compiler, trace: Array, recorded: Sequence[str]) -> None:
        self.compiler, self.trace = compiler, trace
        self.trace.flags.writeable = False
        self.layout = Layout.of({name: compiler.statements[name].value.node for name in recorded})
        self.dropped = [name for name in compiler.priors if name not in self.layout.starts]
        self.names = [
            name
            for name, s in compiler.statements.items()
            if name in self.layout.starts or (s.kind == "derive" and s.value.node.inputs.isdisjoint(self.dropped))
        ]
        self._derived: dict[str, Array] = {}

    @property
    def shape(self) -> tuple[int, int]:
        return self.trace.shape[0], self.trace.shape[1]

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    def unknowns(self) -> Array:
        """All of them, in the compiler's layout."""
        if self.dropped:
            raise ModelError(f"This needs the draws of {', '.join(map(repr, self.dropped))}, which keep= left out.")
        return self.trace[..., : self.compiler.layout.size]

    def of(self, name: str) -> Array:
        """(chain, draw, element)"""
        if name in self.layout.starts:
            return self.trace[..., self.layout.part(name)]
        if name not in self._derived:
            if name not in self.names:
                left_out = " that was kept" * bool(self.dropped)
                raise KeyError(f"{name!r} is not an unknown or a derived quantity{left_out}. The fit has {self.names}.")
            node = self.compiler.statements[name].value.node
            check_memory(self.count * node.size, f"The draws of {name!r}", "Derive a smaller part of it.")
            self._derived[name] = self.computed(node)
            self._derived[name].flags.writeable = False
        return self._derived[name]

    def computed(self, node: Node) -> Array:
        if self.layout == self.compiler.layout:
            return map_rows(self.compiler.values(node), self.trace)
        return map_rows(build.compiled(build.values_program(self.layout, [node]))[0], self.trace)
