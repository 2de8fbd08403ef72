"""The draws that a run recorded, in memory or on disk, and what is computed from them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ppl.analysis.lower import Layout
from ppl.backend import build
from ppl.backend.job import check_memory
from ppl.backend.rows import map_rows
from ppl.errors import ModelError
from ppl.ir.graph import Array, Node
from ppl.results.diagnostics import COLUMNS, diagnose

# A derived quantity larger than this is left out unless it is named.
LARGEST_UNNAMED = 1000
# A variable on disk with no more numbers than this is read whole when it is asked for.
_SMALL = 2**22

Diagnostics = dict[str, Array]


def by_value(function: Callable[[Array], Array], draws: Any) -> Array:
    """A function of (chain, draw, value) that treats each value apart, and puts them along its last axis."""
    if isinstance(draws, np.ndarray):
        return function(draws)
    return np.concatenate(list(map(function, draws.by_value())), axis=-1)


class Draws:
    """`trace` is (chain, draw, value), and holds the variables `recorded`, unknowns first.

    It is an array or a `StoredDraws`, and so is what `of` gives. `usual` are the variables that need not be named.
    """

    def __init__(self, compiler: build.Compiler, trace: Any, recorded: Sequence[str], cores: int) -> None:
        self.compiler, self.trace, self.cores = compiler, trace, cores
        self.shape: tuple[int, int] = trace.shape[:2]
        self.count, self.in_memory = math.prod(self.shape), isinstance(trace, np.ndarray)
        if self.in_memory:
            trace.flags.writeable = False
        self.layout = Layout.of({name: compiler.statements[name].value.node for name in recorded})
        self.unknowns = [name for name in recorded if name in compiler.priors]
        self.dropped = [name for name in compiler.priors if name not in self.layout.starts]
        sizes = {
            name: s.value.size
            for name, s in compiler.statements.items()
            if name in self.layout.starts or (s.kind == "derive" and s.value.node.inputs.isdisjoint(self.dropped))
        }
        self.names = list(sizes)
        self.usual = [name for name, size in sizes.items() if name in self.layout.starts or size <= LARGEST_UNNAMED]
        self.diagnostics: dict[str, Diagnostics] = {}
        self._held: dict[str, Array] = {}

    def require(self, names: Iterable[Any]) -> None:
        if lacking := [name for name in names if name in self.dropped]:
            raise ModelError(f"This needs the draws of {', '.join(map(repr, lacking))}, which keep= left out.")

    def of_unknowns(self) -> Array:
        """Those that were recorded, side by side, in memory."""
        return np.asarray(self.trace[..., : self.layout.part(self.unknowns[-1]).stop if self.unknowns else 0])

    def of(self, name: str) -> Any:
        """(chain, draw, element)"""
        if name not in self._held:
            if name in self.layout.starts:
                found = self.trace[..., self.layout.part(name)]
                if self.in_memory or found.size > _SMALL:
                    return found
            elif name in self.names:
                node = self.compiler.statements[name].value.node
                check_memory(self.count * node.size, f"The draws of {name!r}", "Derive a smaller part of it.")
                found = self.computed(node)
            elif name in self.compiler.statements and self.compiler.statements[name].kind in ("prior", "derive"):
                raise KeyError(f"{name!r} was left out by keep=. The fit has {self.names}.")
            else:
                raise KeyError(f"{name!r} is not an unknown or a derived quantity. The fit has {self.names}.")
            self._held[name] = np.asarray(found)
            self._held[name].flags.writeable = False
        return self._held[name]

    def computed(self, node: Node) -> Array:
        self.require(node.inputs)
        if self.in_memory and self.layout == self.compiler.layout:
            return map_rows(self.compiler.values(node), self.trace)
        read = {name: self.compiler.priors[name].value.node for name in self.unknowns if name in node.inputs}
        function = build.compiled(build.values_program(Layout.of(read), [node]))[0]
        # Rows of no values cannot be counted, so one more column comes along.
        inputs = self.trace[..., np.r_[(*map(self.layout.part, read), 0)]]
        found, start = np.empty((*self.shape, node.size)), 0
        for part in [inputs] if self.in_memory else inputs.by_draw():
            found[:, start : (start := start + part.shape[1])] = map_rows(function, part)
        return found

    def diagnosed(self, names: Sequence[str]) -> list[Diagnostics]:
        """They are shared by the checks and the summary. All that was recorded goes through in one batch."""
        if sum(name in self.layout.starts and name not in self.diagnostics for name in names) == len(
            self.layout.starts
        ):
            together = self.diagnose(self.trace)
            for name in self.layout.starts:
                self.diagnostics[name] = {column: x[self.layout.part(name)] for column, x in together.items()}
        for name in names:
            if name not in self.diagnostics:
                self.diagnostics[name] = self.diagnose(self.of(name))
        return [self.diagnostics[name] for name in names]

    def diagnose(self, draws: Any) -> Diagnostics:
        found = by_value(lambda part: np.array(list(diagnose(part, self.cores).values())), draws)
        return dict(zip(COLUMNS, found, strict=True))

    def sizes(self, names: Sequence[str], *columns: str) -> Array:
        return np.concatenate([np.empty(0), *(each[column] for each in self.diagnosed(names) for column in columns)])

    def smallest_ess(self, names: Sequence[str]) -> float:
        """Bulk or tail."""
        return float(np.nanmin(self.sizes(names, "ess_bulk", "ess_tail"), initial=math.inf))
