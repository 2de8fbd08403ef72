"""The order of the passes, from declarations to machine code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ppl.analysis import density
from ppl.analysis.compress import compress
from ppl.analysis.gradient import differentiate
from ppl.analysis.lower import Layout, lower
from ppl.analysis.scatter import spread_scatters
from ppl.analysis.unconstrain import Transform, transforms
from ppl.analysis.unroll import unroll
from ppl.backend.codegen.jit import Function, compile_programs
from ppl.dsl.model import Statement
from ppl.ir.graph import Node
from ppl.ir.plates import Program


@dataclass(frozen=True)
class Options:
    """Switches for the tests, which show that no optimisation changes a density or a gradient."""

    compress: bool = True
    unroll: bool = True
    spread: bool = True
    lanes: int | None = None


DEFAULT = Options()


@dataclass(frozen=True)
class Target:
    """A posterior over free coordinates. `density` writes its gradient, and `recorder` the declared values."""

    priors: Mapping[str, Statement]
    layout: Layout
    terms: Sequence[density.Term]
    transforms: Mapping[str, Transform]
    density: Function
    recorder: Function


def gradient_program(layout: Layout, addends: Sequence[Node], options: Options = DEFAULT) -> Program:
    addends = compress(addends) if options.compress else addends
    addends = unroll(addends) if options.unroll else addends
    program = differentiate(lower(layout, terms=addends))
    return spread_scatters(program) if options.spread else program


def compile_values(layout: Layout, node: Node) -> Function:
    return compile_programs([lower(layout, outputs=unroll([node]))])[0]


class Compiler:
    """The compiled forms of one set of declarations, each made when it is first needed."""

    def __init__(self, statements: Mapping[str, Statement], options: Options = DEFAULT) -> None:
        self.statements, self.options = dict(statements), options
        self.priors = {name: s for name, s in statements.items() if s.kind == "prior"}
        self.layout = Layout.of({name: prior.value.node for name, prior in self.priors.items()})

    @cached_property
    def declared(self) -> Function:
        """The log density and its gradient on the declared scale."""
        addends = [a for term in density.terms(self.statements.values(), in_support=False) for a in term.addends()]
        return compile_programs([gradient_program(self.layout, addends, self.options)], self.options.lanes)[0]

    @cached_property
    def target(self) -> Target:
        maps = transforms(self.priors.values())
        values = {self.priors[name].value.node: transform.value for name, transform in maps.items()}
        terms = density.substituted(density.terms(self.statements.values(), in_support=True), values)
        addends = [a for term in terms for a in term.addends()] + [t.log_jacobian for t in maps.values()]
        programs = [
            gradient_program(self.layout, addends, self.options),
            lower(self.layout, outputs=[*values.values()]),
        ]
        return Target(self.priors, self.layout, terms, maps, *compile_programs(programs, self.options.lanes))
