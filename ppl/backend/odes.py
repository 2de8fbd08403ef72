"""Compile an ODE's right-hand side and its pullback, and bind them to the solver."""

import ctypes
import threading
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
from ppl.ir import graph
from ppl.ir.graph import Array, Node
from ppl.ir.ode import Solve, System
from ppl.ir.plates import Call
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


def _bind(system: System) -> Link:
    n, weights = system.state.size, graph.variable("weights", (system.state.size,))
    given, point = _layout(system.time, weights, *system.parameters), _layout(system.state, *system.parameters)
    starts = np.cumsum([0, *(part.size for part in system.slopes)])
    terms = [
        apply("multiply", graph.take(weights, start + graph.positions(part.shape)), part)
        for part, start in zip(system.slopes, starts, strict=False)
    ]
    slope, pullback = build.compiled(
        build.values_program(_layout(system.state), system.slopes, given),
        build.differentiated(point, unroll(terms), given).without_result(),
    )
    failures = Failures()
    sizes = dict.fromkeys(ARRAYS, n) | dict.fromkeys(("slopes", "adjoints", "pushes"), (STAGES + 1) * n)
    sizes |= {"given": given.size, "work": max(slope.work_size, pullback.work_size)}
    sizes |= dict.fromkeys(("point", "pulled"), point.size)
    # Generated code looks for what is given at `state_room` before its work, and the two lie in that order.
    rooms = [abi.state_room(size) for size in (SOLVER.itemsize // 8, *sizes.values())]
    *offsets, total = np.cumsum(rooms)
    code = [x for function in (slope, pullback) for x in (function.address, abi.address(function.constants))]
    template = np.zeros(1, SOLVER)
    for name, value in zip((*FIXED, *ARRAYS), (*code, failures.address, n, point.size - n, total, *offsets), strict=True):
        template[name] = value
    source = _BINDING.format(solve=entry.ode_solver().address, template=abi.address(template))
    with jit._LOCK:
        # Past the cache of engines, which it would only crowd.
        engine = jit._engine.__wrapped__(source)
        address = engine.get_function_address("enter")
    inner = [*slope.links, *pullback.links]
    return Link(
        address,
        (engine, template, slope, pullback),
        may_fail=True,
        in_python=any(own.in_python for own in inner),
        failures=(failures, *(x for own in inner for x in own.failures)),
    )
