"""Turn a scheme into what a chain runs: a layout for its state, and instructions over compiled functions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.analysis import bends
from ppl.analysis.conditionals import BaseNoise, Conditional
from ppl.analysis.effects import Effect
from ppl.analysis.lower import Layout, lower
from ppl.analysis.unconstrain import transforms
from ppl.backend import abi, build
from ppl.backend.codegen.jit import Function
from ppl.backend.dispatch import dispatch
from ppl.backend.kernels import state
from ppl.backend.samplers import Request
from ppl.backend.scheme import Block, Scheme
from ppl.dsl.model import Statement
from ppl.ir.graph import Node, variable, walk
from ppl.ir.plates import Program
from ppl.ir.rewrite import ZERO, broadcast, substitute

_COSTLY_GRADIENT = 30_000


class CompiledBlock:
    """A block's log density in its free coordinates, which reads the other unknowns from the chain's state."""

    def __init__(self, block: Block, target: "Target", addends: Sequence[Node]) -> None:
        self.spec, self._target, self._addends = block, target, addends
        self.unknowns = {name: target.scheme.unknowns[name] for name in block.names}
        self.layout = Layout.of(self.unknowns)
        self.effects: dict[str, Effect] = {n: e for n in block.names if (e := target.transforms[n].effect)}
        self.bent = [name for name in block.names if name in target.scheme.bent]

    @cached_property
    def density(self) -> Function:
        """With its gradient, if it is smooth."""
        if not self.spec.smooth:
            return self.value
        return build.compiled(self._differentiated)[0]

    @cached_property
    def _differentiated(self) -> Program:
        return build.differentiated(self.layout, self._addends, self._target.state)

    @cached_property
    def force(self) -> Function:
        """The gradient alone, where leaving out the density saves more than compiling again costs."""
        if self.density.operations < _COSTLY_GRADIENT:
            return self.density
        return build.compiled(self._differentiated.without_result())[0]

    @cached_property
    def value(self) -> Function:
        return build.compiled(lower(self.layout, terms=self._addends, given=self._target.state))[0]

    @cached_property
    def work_size(self) -> int:
        """Enough for any of its functions. `value` does part of what `density` does, so it need not be compiled yet."""
        return max(self.density.work_size, self.probe.work_size if self.effects else 0)

    @cached_property
    def probe(self) -> Function:
        """From a point and a wanted value for every effect: their values, sds, priors, offsets and wanted scores."""
        wanted = {
            ("wanted", name): variable(("wanted", name), node.shape)
            for name, node in self.unknowns.items()
            if name in self.effects
        }
        pairs = zip(self.effects.values(), wanted.values(), strict=True)
        parts = [(e.value, e.sd, e.location, e.scale, e.offset, e.standardised(value)) for e, value in pairs]
        nodes = [broadcast(part[k], part[0].shape) for k in range(6) for part in parts]
        return build.compiled(build.values_program(Layout.of({**self.unknowns, **wanted}), nodes, self._target.state))[
            0
        ]


@dataclass(frozen=True)
class _Instruction:
    """As in `kernels.state`, with names in the place of offsets."""

    operation: int
    target: Hashable
    a: Hashable = None
    b: Hashable = None


class Target:
    """A posterior, ready for chains. The unknowns of the sweep, in free coordinates, lead the state."""

    def __init__(self, priors: Mapping[str, Statement], scheme: Scheme) -> None:
        self.priors, self.scheme = priors, scheme
        self.transforms = transforms(
            priors.values(), scheme.drawn_forward, scheme.effects, scheme.couplings, scheme.bent
        )
        self._freed = {
            node: self.transforms[name].value for name, node in scheme.unknowns.items() if not node.whole_range
        }
        blocks = [step for step in scheme.sweep if isinstance(step, Block)]
        swept = [name for step in [*blocks, *scheme.sweep] for name in step.names]
        self.swept = Layout.of({name: scheme.unknowns[name] for name in swept})
        self._slots: dict[Hashable, Node] = {name: scheme.unknowns[name] for name in [*swept, *priors]}
        for effect in filter(None, (transform.effect for transform in self.transforms.values())):
            self._slots.update({node.detail: node for node in (effect.curvature, effect.pull)})
        for name in filter(scheme.bent.__contains__, priors):
            self._slots.update({node.detail: node for node in bends.inputs(scheme.unknowns[name])})
        self._instructions: list[_Instruction] = []
        self._outputs: list[list[Node]] = []
        self._batch: dict[str, Node] = {}
        self.blocks: list[CompiledBlock] = []

        for step in scheme.sweep:
            self._block(step) if isinstance(step, Block) else self._draw(step)
        self._flush()
        self.sweep_end = len(self._instructions)
        for step in scheme.recovery:
            self._draw(step)
        recorded = self._run(self._after_batch([self.transforms[name].value for name in priors]))
        self.state = Layout.of(self._slots)
        self.recorded, self.width = self.state.starts[recorded[0]], sum(node.size for node in scheme.unknowns.values())
        self.functions = build.compiled(*(build.values_program(self.state, nodes) for nodes in self._outputs))
        self.program = np.array([self._encoded(each) for each in self._instructions], dtype=np.intp)
        self.work_size = max([f.work_size for f in self.functions] + [block.work_size for block in self.blocks])
        self.operations = sum(f.operations for f in self.functions) + 30 * self.state.size + 300

    def in_free_coordinates(self, addends: Sequence[Node], names: Sequence[str]) -> Sequence[Node]:
        """The addends and the log Jacobians that these unknowns change."""
        freed = substitute(addends, self._freed) + [self.transforms[name].log_jacobian for name in self.swept.starts]
        return build.optimised([node for node in freed if not node.inputs.isdisjoint(names)])

    @cached_property
    def start(self) -> Function:
        """A density over all of `swept` that is finite where a chain may start."""
        if len(self.scheme.sweep) == 1 and not self.scheme.effects and not self.scheme.bent:
            return self.blocks[0].density
        unset = {n: broadcast(ZERO, n.shape) for n in self._slots.values() if isinstance(n.detail, tuple)}
        addends = substitute(self.in_free_coordinates(self.scheme.remaining, list(self.swept.starts)), unset)
        return build.compiled(lower(self.swept, terms=addends))[0]

    def _run(self, nodes: Sequence[Node]) -> list[Hashable]:
        """Compute `nodes` into new slots, and return the slots' names."""
        names: list[Hashable] = [("output", len(self._outputs), k) for k in range(len(nodes))]
        self._slots.update({name: variable(name, node.shape) for name, node in zip(names, nodes, strict=True)})
        if nodes:
            self._instructions.append(_Instruction(state.RUN, names[0], len(self._outputs)))
            self._outputs.append(list(nodes))
        return names

    def _block(self, block: Block) -> None:
        self._flush()
        addends = self.in_free_coordinates(block.addends, block.names)
        if len(self.scheme.sweep) > 1:
            # What the block's unknowns do not change is computed once a sweep, not once a gradient.
            def is_fixed(node: Node) -> bool:
                return node.inputs.isdisjoint(block.names)

            fixed = [n for n in walk(addends, is_fixed) if is_fixed(n) and n.inputs and n.op != "input"]
            slots = [self._slots[name] for name in self._run(fixed)]
            addends = substitute(addends, dict(zip(fixed, slots, strict=True)))
        self._instructions.append(_Instruction(state.MOVE, block.names[0], len(self.blocks)))
        self.blocks.append(CompiledBlock(block, self, addends))

    def _after_batch(self, nodes: Sequence[Node]) -> list[Node]:
        """`nodes` as they are once the draws in the batch are made."""
        read = {name for node in nodes for name in node.inputs} & self._batch.keys()
        inputs = [node for node in walk(nodes, lambda node: node.inputs.isdisjoint(read)) if node.op == "input"]
        return substitute(nodes, {node: self._batch[node.detail] for node in inputs if node.detail in read})

    def _draw(self, draw: Conditional) -> None:
        """Draws join one batch, and so one function, until a noise's parameters need one of them."""
        parameters = substitute([p for noise in draw.noises for p in noise.parameters], self._freed)
        if any(not p.inputs.isdisjoint(self._batch) for p in parameters) or not self._batch.keys().isdisjoint(
            draw.names
        ):
            self._flush()
        for noises in _stages(draw.noises):
            names = iter(self._run(substitute([p for noise in noises for p in noise.parameters], self._freed)))
            for noise in noises:
                self._slots[noise.node.detail] = noise.node
                operation = state.NORMAL + state.NOISES.index(noise.kind)
                self._instructions.append(
                    _Instruction(operation, noise.node.detail, *(next(names) for _ in noise.parameters))
                )
        values = self._after_batch(substitute(draw.values.values(), self._freed))
        self._batch.update(zip(draw.values, values, strict=True))

    def _flush(self) -> None:
        for name, slot in zip(self._batch, self._run(list(self._batch.values())), strict=True):
            self._instructions.append(_Instruction(state.COPY, name, slot))
        self._batch = {}

    def _encoded(self, instruction: _Instruction) -> tuple[int, ...]:
        starts, count = self.state.starts, self._slots[instruction.target].size
        a, b = starts.get(instruction.a, 0), starts.get(instruction.b, 0)
        if isinstance(instruction.a, int) and instruction.operation == state.RUN:
            function = self.functions[instruction.a]
            a, b = function.address, abi.address(function.constants)
        elif isinstance(instruction.a, int):
            a, count = instruction.a, self.blocks[instruction.a].layout.size
        return instruction.operation, starts[instruction.target], count, a, b


class Planned:
    """A scheme, which is compiled only when it is run."""

    def __init__(self, compiler: build.Compiler, requests: Sequence[Request]) -> None:
        self._priors, self.scheme = compiler.priors, dispatch(compiler.statements, requests)

    @cached_property
    def target(self) -> Target:
        return Target(self._priors, self.scheme)


def _stages(noises: Sequence[BaseNoise]) -> list[list[BaseNoise]]:
    """Runs of noises whose parameters do not depend on one another."""
    stages: list[list[BaseNoise]] = [[]]
    for noise in noises:
        if any(earlier.node.detail in p.inputs for earlier in stages[-1] for p in noise.parameters):
            stages.append([])
        stages[-1].append(noise)
    return stages
