"""The order of the passes, from a log density to machine code."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ppl.analysis import density
from ppl.analysis.compress import compress
from ppl.analysis.gradient import differentiate
from ppl.analysis.grid import arrange_rows
from ppl.analysis.handed import with_gradient
from ppl.analysis.lower import NOTHING, Layout, lower
from ppl.analysis.merge import merge_rows
from ppl.analysis.scatter import spread_scatters
from ppl.analysis.unroll import unroll
from ppl.backend.codegen import jit
from ppl.backend.codegen.jit import Function
from ppl.backend.kernels import entry
from ppl.backend.linking import link
from ppl.dsl.model import Statement
from ppl.ir.graph import Node
from ppl.ir.plates import Program


@dataclass(frozen=True)
class Options:
    """Switches for the tests, which show that no optimisation changes a density or a gradient."""

    compress: bool = True
    unroll: bool = True
    merge: bool = True
    arrange: bool = True
    spread: bool = True
    lanes: int | None = None


DEFAULT = Options()


def optimised(addends: Sequence[Node], options: Options = DEFAULT) -> Sequence[Node]:
    addends = compress(addends) if options.compress else addends
    addends = unroll(addends) if options.unroll else addends
    addends = merge_rows(addends) if options.merge else addends
    return arrange_rows(addends) if options.arrange else addends


def differentiated(
    layout: Layout, addends: Sequence[Node], given: Layout = NOTHING, options: Options = DEFAULT
) -> Program:
    program = differentiate(lower(layout, terms=with_gradient(addends), given=given))
    return spread_scatters(program) if options.spread else program


def gradient_program(layout: Layout, addends: Sequence[Node], options: Options = DEFAULT) -> Program:
    return differentiated(layout, optimised(addends, options), options=options)


def values_program(layout: Layout, nodes: Sequence[Node], given: Layout = NOTHING) -> Program:
    return spread_scatters(lower(layout, outputs=unroll(nodes), given=given))


def compiled(*programs: Program, lanes: int | None = None) -> list[Function]:
    links = {call: link(call) for program in programs for call in program.calls()}
    return jit.compile_programs(programs, lanes, links, lambda: entry.share().address)


class Compiler:
    """The compiled forms of one set of declarations on their declared scale, each made when first needed."""

    def __init__(self, statements: Mapping[str, Statement], options: Options = DEFAULT) -> None:
        self.statements, self.options = dict(statements), options
        self.priors = {name: s for name, s in statements.items() if s.kind == "prior"}
        self.layout = Layout.of({name: prior.value.node for name, prior in self.priors.items()})
        self._values: dict[Node, Function] = {}
        self.plans: dict[Hashable, Any] = {}  # for `assemble.planned`

    def addends(self) -> list[Node]:
        return [a for term in density.terms(self.statements.values(), in_support=False) for a in term.addends()]

    @cached_property
    def declared(self) -> Function:
        """The log density and its gradient."""
        return compiled(gradient_program(self.layout, self.addends(), self.options), lanes=self.options.lanes)[0]

    def values(self, node: Node) -> Function:
        if node not in self._values:
            self._values[node] = compiled(values_program(self.layout, [node]))[0]
        return self._values[node]

    def __reduce__(self) -> tuple[object, ...]:
        return Compiler, (self.statements, self.options)
