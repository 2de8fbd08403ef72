"""Turn a scheme into what a chain runs: a layout for its state, and instructions over compiled functions."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.analysis import bends
from ppl.analysis.conditionals import BaseNoise, Conditional
from ppl.analysis.effects import Effect
from ppl.analysis.handwritten import handwritten
from ppl.analysis.lower import Layout, lower
from ppl.analysis.proposals import from_prior, proposed
from ppl.analysis.relax import relaxed
from ppl.analysis.unconstrain import Joint, in_free, transforms
from ppl.backend import abi, build, samplers, tempering
from ppl.backend.codegen.jit import Function
from ppl.backend.curvature import compiled_probe
from ppl.backend.dispatch import dispatch
from ppl.backend.kernels import state
from ppl.backend.planning import distribution
from ppl.backend.samplers import SMC, Population, Request
from ppl.backend.scheme import Block, Scheme
from ppl.dsl.model import Statement
from ppl.ir.foreign import External, externals
from ppl.ir.graph import Array, Node, variable, walk
from ppl.ir.interpret import evaluate
from ppl.ir.plates import Program
from ppl.ir.rewrite import ZERO, apply, broadcast, substitute

_COSTLY_GRADIENT = 30_000


class CompiledBlock:
    """A block's log density in its free coordinates, which reads the other unknowns from the chain's state.

    `place` is its part of that state. `proposal` names the slot where the user's own is put, if there is one.
    """

    def __init__(self, block: Block, target: "Target", addends: Sequence[Node], proposal: Hashable) -> None:
        self.spec, self._target, self._addends, self.proposal = block, target, addends, proposal
        self.unknowns = {name: target.scheme.unknowns[name] for name in block.names}
        self.layout = Layout.of(self.unknowns)
        self.place = slice(start := target.swept.starts[block.names[0]], start + self.layout.size)
        self.effects = {n: e for n in block.names if (e := target.transforms[n].effect)}
        self.scalar_effects = {n: e for n, e in self.effects.items() if isinstance(e, Effect)}
        self.bent = [name for name in block.names if name in target.scheme.bent]

    @cached_property
    def externals(self) -> list[tuple[External, Node]]:
        return externals(self._addends) if any(link.may_fail for link in self.density.links) else []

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
        return self._lesser(self._differentiated.without_result())

    @cached_property
    def value(self) -> Function:
        program = lower(self.layout, terms=self._addends, given=self._target.state)
        return self._lesser(program) if self.spec.smooth else build.compiled(program)[0]

    def _lesser(self, program: Program) -> Function:
        (function,) = build.compiled(program)
        assert function.work_size <= self.work_size
        return function

    @cached_property
    def work_size(self) -> int:
        """Enough for any of its functions. `value` does part of what `density` does, so it need not be compiled yet."""
        probes = [*([self.probe] if self.scalar_effects else []), *self.vector_probes.values()]
        return max(function.work_size for function in [self.density, *probes])

    @cached_property
    def vector_probes(self) -> dict[Joint, Function]:
        vectors = [effect for effect in self.effects.values() if isinstance(effect, Joint)]
        return {effect: compiled_probe(effect, self.unknowns, self._target.state) for effect in vectors}

    @cached_property
    def probe(self) -> Function:
        """From a point and a wanted value for every effect: their values, sds, priors, offsets and wanted scores."""
        wanted = {
            ("wanted", name): variable(("wanted", name), node.shape)
            for name, node in self.unknowns.items()
            if name in self.scalar_effects
        }
        pairs = zip(self.scalar_effects.values(), wanted.values(), strict=True)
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
    """A posterior, ready for chains. The unknowns of the sweep, in free coordinates, lead the state.

    `program` makes a draw. `opening` draws a walker from the prior, for the methods that start there.
    What is recorded of each draw are the nodes `shown`, of the model's own expressions.
    """

    def __init__(self, priors: Mapping[str, Statement], scheme: Scheme, shown: Sequence[Node]) -> None:
        self.priors, self.scheme = priors, scheme
        self.transforms = transforms(
            priors.values(), scheme.drawn_forward, scheme.effects, scheme.couplings, scheme.bent
        )
        self._freed = {
            node: self.transforms[name].value for name, node in scheme.unknowns.items() if not node.whole_range
        }
        blocks = [step for step in scheme.sweep if isinstance(step, Block)]
        swept = [name for step in [*blocks, *scheme.sweep] for name in step.names]
        self.path = tempering.Path(scheme, self.transforms) if isinstance(scheme.sole, SMC) else None
        self.swept = Layout.of({name: scheme.unknowns[name] for name in swept})
        self._slots: dict[Hashable, Node] = {name: scheme.unknowns[name] for name in [*swept, *priors]}
        for effect in filter(None, (transform.effect for transform in self.transforms.values())):
            self._slots.update({node.detail: node for node in (effect.curvature, effect.pull)})
        for name in filter(scheme.bent.__contains__, priors):
            self._slots.update({node.detail: node for node in bends.inputs(scheme.unknowns[name])})
        self._slots.update({node.detail: node for node in (self.path.inputs if self.path else ())})
        self._instructions: list[_Instruction] = []
        self._outputs: list[list[Node]] = []
        self._batch: dict[str, Node] = {}
        self.blocks: list[CompiledBlock] = []

        for draw in self._opening_draws():
            self._draw(draw)
        self._flush()
        opened = len(self._instructions)
        for step in scheme.sweep:
            self._block(step) if isinstance(step, Block) else self._draw(self._in_free(step))
        self._flush()
        self.sweep_end = len(self._instructions) - opened
        for step in scheme.recovery:
            self._draw(self._in_free(step))
        recorded = self._run(self._after_batch(in_free(shown, self.transforms)))
        self.state = Layout.of(self._slots)
        self.recorded, self.width = self.state.starts[recorded[0]], sum(node.size for node in shown)
        self.functions = build.compiled(*(build.values_program(self.state, nodes) for nodes in self._outputs))
        self.opening, self.program = np.split(np.array(list(map(self._encoded, self._instructions)), np.intp), [opened])
        self.links = [link for f in [*self.functions, *(block.density for block in self.blocks)] for link in f.links]
        self.work_size = max([f.work_size for f in self.functions] + [block.work_size for block in self.blocks])
        self.operations = sum(f.operations for f in self.functions) + 30 * self.state.size + 300

    def in_free_coordinates(self, addends: Sequence[Node], names: Sequence[str]) -> Sequence[Node]:
        """The addends and the log Jacobians that these unknowns change."""
        return _reading(self._with_jacobians(addends), names)

    @cached_property
    def whole(self) -> Function:
        """The log density of `swept` with every constant, less that which the path starts from if there is one."""
        addends = self._with_jacobians(self.scheme.remaining) + [apply("negative", node) for node in self._first()]
        return build.compiled(lower(self.swept, terms=build.optimised(addends), given=self.state))[0]

    def _with_jacobians(self, addends: Sequence[Node]) -> list[Node]:
        return substitute(addends, self._freed) + [self.transforms[name].log_jacobian for name in self.swept.starts]

    def _first(self) -> list[Node]:
        return substitute(self.path.declared, self._freed) + self.path.free if self.path else []

    def _opening_draws(self) -> list[Conditional]:
        if self.path:
            return self.path.draws
        wanted = any(isinstance(step, Block) and isinstance(step.settings, Population) for step in self.scheme.sweep)
        priors = self.priors.values() if wanted and not self.moves_coordinates else ()
        return [from_prior(prior, self.transforms) for prior in priors if distribution(prior).drawable]

    @property
    def moves_coordinates(self) -> bool:
        """Whether warm-up changes what a free coordinate stands for."""
        return bool(self.scheme.effects or self.scheme.bent)

    def _in_free(self, draw: Conditional) -> Conditional:
        twin, declared = copy.copy(draw), self.scheme.drawn_forward.issuperset(draw.names)
        # A draw from the prior is written in the model's own expressions, which know no supports.
        twin.read_through(lambda nodes: in_free(nodes, self.transforms) if declared else substitute(nodes, self._freed))
        return twin

    @cached_property
    def start(self) -> Function:
        """A density over all of `swept` that is finite where a chain may start."""
        if len(self.scheme.sweep) == len(self.blocks) == 1 and not self.moves_coordinates and not self.path:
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
        if isinstance(block.settings, samplers.Conditional):
            self._draw(handwritten(block.settings.draw, block.names, self.priors, self.transforms))
            self._flush()
            return
        addends, proposal = self.in_free_coordinates(block.addends, block.names), None
        if self.path:
            addends = tempering.mixed(_reading(self._first(), block.names), addends)
        if dist := self.scheme.proposals.get(block.names[0]):
            draw, factor = proposed(self.priors[block.names[0]], dist, self.transforms)
            self._fill(draw.noises)
            proposal = self._run([*draw.values.values(), factor])[0]
        if len(self.scheme.sweep) > 1:
            # What the block's unknowns do not change is computed once a sweep, not once a gradient.
            def is_fixed(node: Node) -> bool:
                return node.inputs.isdisjoint(block.names)

            fixed = [n for n in walk(addends, is_fixed) if is_fixed(n) and n.inputs and n.op != "input"]
            slots = [self._slots[name] for name in self._run(fixed)]
            addends = substitute(addends, dict(zip(fixed, slots, strict=True)))
        self._instructions.append(_Instruction(state.MOVE, block.names[0], len(self.blocks)))
        self.blocks.append(CompiledBlock(block, self, addends, proposal))

    def _after_batch(self, nodes: Sequence[Node]) -> list[Node]:
        """`nodes` as they are once the draws in the batch are made."""
        read = {name for node in nodes for name in node.inputs} & self._batch.keys()
        inputs = [node for node in walk(nodes, lambda node: node.inputs.isdisjoint(read)) if node.op == "input"]
        return substitute(nodes, {node: self._batch[node.detail] for node in inputs if node.detail in read})

    def _draw(self, draw: Conditional) -> None:
        """Draws join one batch, and so one function, until a noise's parameters need one of them."""
        read = {name for noise in draw.noises for p in noise.parameters for name in p.inputs}
        if not self._batch.keys().isdisjoint([*read, *draw.names]):
            self._flush()
        self._fill(draw.noises)
        self._batch.update(zip(draw.values, self._after_batch(list(draw.values.values())), strict=True))

    def _fill(self, noises: Sequence[BaseNoise]) -> None:
        for stage in _stages(noises):
            names = iter(self._run([p for noise in stage for p in noise.parameters]))
            for noise in stage:
                self._slots[noise.node.detail] = noise.node
                operation = state.NORMAL + state.NOISES.index(noise.kind)
                self._instructions.append(
                    _Instruction(operation, noise.node.detail, *(next(names) for _ in noise.parameters))
                )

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
        # A sampler that the user chose or wrote must see the unknowns as they were declared.
        own = any(r.method == "conditional" or r.sampler.proposal is not None or r.sampler.alone for r in requests)
        automatic = {name for r in requests if r.method in ("auto", "gibbs") and not own for name in r.names}
        changed = relaxed(compiler.statements, automatic)
        statements, self.relaxed, self._restated = changed.statements, changed.declared, changed.planned
        self._priors = {name: s for name, s in statements.items() if s.kind == "prior"}
        self._values = {name: self.relaxed.get(name, s.value.node) for name, s in statements.items()}
        self._unknowns, self._targets = tuple(compiler.priors), dict[tuple[str, ...], Target]()
        self.scheme = dispatch(statements, requests)

    @property
    def target(self) -> Target:
        return self.recording(self._unknowns)

    def start(self, point: Mapping[str, Array]) -> dict[str, Array]:
        """Declared starting values, for the unknowns as planned. One that needs an absent value is left out."""
        found = dict(point)
        for name, node in self._restated.items():
            if node.inputs <= found.keys():
                found[name] = evaluate(node, found)
            else:
                found.pop(name, None)
        return found

    def recording(self, names: tuple[str, ...]) -> Target:
        """The target that records these unknowns and derived quantities."""
        if names not in self._targets:
            self._targets[names] = Target(self._priors, self.scheme, [self._values[name] for name in names])
        return self._targets[names]


def planned(compiler: build.Compiler, requests: tuple[Request, ...]) -> Planned:
    if not all(request.sampler.is_plain for request in requests):
        return Planned(compiler, requests)
    if requests not in compiler.plans:
        compiler.plans[requests] = Planned(compiler, requests)
    return compiler.plans[requests]


def _reading(addends: Sequence[Node], names: Sequence[str]) -> Sequence[Node]:
    return build.optimised([node for node in addends if not node.inputs.isdisjoint(names)])


def _stages(noises: Sequence[BaseNoise]) -> list[list[BaseNoise]]:
    """Runs of noises whose parameters do not depend on one another."""
    stages: list[list[BaseNoise]] = [[]]
    for noise in noises:
        if any(earlier.node.detail in p.inputs for earlier in stages[-1] for p in noise.parameters):
            stages.append([])
        stages[-1].append(noise)
    return stages
