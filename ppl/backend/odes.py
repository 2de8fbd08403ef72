"""Compile an ODE's right-hand side and its pullback, and bind them to the solver."""

import ctypes
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from weakref import WeakValueDictionary

import numpy as np

from ppl.analysis.lower import Layout
from ppl.analysis.unroll import unroll
from ppl.backend import abi, build
from ppl.backend.callbacks import Failures, Link, running
from ppl.backend.codegen import jit
from ppl.backend.kernels import entry
from ppl.backend.kernels.ode.memory import ARRAYS, FIXED, SOLVER
from ppl.backend.kernels.ode.tableaus import STAGES
from ppl.ir import algebra, graph
from ppl.ir.graph import Array, Node
from ppl.ir.ode import Solve, System
from ppl.ir.plates import Assignment, Call, Program, flattened
from ppl.ir.rewrite import apply

# An extern has no argument for what it is bound to, so this supplies one. A forward call leaves the last two unset.
_BINDING = """
@bound = global [2 x ptr] [ptr inttoptr (i64 {solve} to ptr), ptr inttoptr (i64 {template} to ptr)]
define void @enter(ptr %source, ptr %table, ptr %target, ptr %seeds, ptr %gradient) nounwind {{
  %solve = load ptr, ptr @bound
  %template = load ptr, ptr getelementptr (ptr, ptr @bound, i64 1)
  call void %solve(ptr %template, ptr %source, ptr %table, ptr %target, ptr %seeds, ptr %gradient)
  ret void
}}
"""
# With these, a finite value has a finite gradient, unless a choice hides what has overflowed.
_TAME = {"input", "take", "sum", "concatenate", "add", "subtract", "multiply", "negative", "square", "sin", "cos"}
_CHOICES, _GROWING = {"where", "less", "less_equal", "not_equal", "floor"}, {"divide", "exp"}
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)
# Functions that are compiled apart must report one system's failures to one place, so a link lasts while it is in use.
_LINKS: WeakValueDictionary[System, Link] = WeakValueDictionary()
_LOCK = threading.RLock()


def link(call: Call) -> Link:
    assert isinstance(call.routine, Solve)
    return _linked(call.routine.system)


def run(routine: Solve, source: Array) -> Array:
    """The target, for the interpreter."""
    bound, values, target = _linked(routine.system), abi.allocate(source.size), abi.allocate(routine.size)
    values[:], table = source, routine.table
    with running([bound]):
        _SIGNATURE(bound.address)(abi.address(values), abi.address(table), abi.address(target), None, None)
    return target


@lru_cache(maxsize=16)
def _linked(system: System) -> Link:
    with _LOCK:
        return _LINKS.get(system) or _LINKS.setdefault(system, _bind(system))


def _layout(*nodes: Node) -> Layout:
    return Layout.of({node.detail: node for node in nodes})


def _pullback(parts: Sequence[Node], weights: Node, point: Layout, given: Layout) -> Program:
    """The gradient of the weighted sum of `parts`, which lie end to end."""
    starts = np.cumsum([0, *(part.size for part in parts)])
    terms = [
        apply("multiply", graph.take(weights, start + graph.positions(part.shape)), part)
        for part, start in zip(parts, starts, strict=False)
    ]
    program = build.differentiated(point, unroll(terms), given).without_result()
    used = {node.op for node in graph.walk(parts, lambda node: node.known) if not node.known}
    return _unguarded(program) if used <= _TAME | _CHOICES or used <= _TAME | _GROWING else program


def _unguarded(program: Program) -> Program:
    """Without the tests for products that are not finite. Each stage waits for the last, so they would be slow."""
    for plate in flattened(program.plates):
        plate.steps = [
            replace(step, formula=algebra.A)
            if isinstance(step, Assignment) and step.formula == algebra.FORMULAS["finite_or_zero"]
            else step
            for step in plate.steps
        ]
    return program


def _bind(system: System) -> Link:
    n, count = system.state.size, sum(part.size for part in system.switches)
    weights, switch_weights = graph.variable("weights", (n,)), graph.variable("switch weights", (count,))
    given = _layout(system.time, weights, *system.parameters, switch_weights)
    point = _layout(system.state, *system.parameters)
    functions = build.compiled(
        build.values_program(_layout(system.state), system.slopes, given),
        _pullback(system.slopes, weights, point, given),
        build.values_program(_layout(system.state), system.switches, given),
        _pullback(system.switches, switch_weights, point, given),
    )
    failures = Failures()
    sizes = dict.fromkeys(ARRAYS, n) | dict.fromkeys(("slopes", "adjoints", "pushes"), (STAGES + 1) * n)
    sizes |= {"given": given.size, "work": max(f.work_size for f in functions), "switches": count}
    sizes |= dict.fromkeys(("point", "pulled"), point.size)
    # Generated code looks for what is given at `state_room` before its work, and the two lie in that order.
    rooms = [abi.state_room(size) for size in (SOLVER.itemsize // 8, *sizes.values())]
    *offsets, total = np.cumsum(rooms)
    code = [x for function in functions for x in (function.address, abi.address(function.constants))]
    template = np.zeros(1, SOLVER)
    filled = (*code, count, failures.address, n, point.size - n, total, *offsets)
    for name, value in zip((*FIXED, *ARRAYS), filled, strict=True):
        template[name] = value
    source = _BINDING.format(solve=entry.ode_solver().address, template=abi.address(template))
    engine = jit.compile_module(source)
    inner = [own for function in functions for own in function.links]
    return Link(
        engine.address("enter"),
        (engine, template, functions),
        may_fail=True,
        in_python=any(own.in_python for own in inner),
        failures=(failures, *(x for own in inner for x in own.failures)),
    )
