"""Compile programs for this machine with llvmlite."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from ppl.backend import abi
from ppl.backend.callbacks import Link, running
from ppl.backend.codegen.loops import emit
from ppl.ir.graph import Array
from ppl.ir.plates import Call, Program

_LOCK = threading.Lock()
# A long recurrence keeps thousands of values alive for its gradient, and LLVM's better register allocator
# then takes quadratic time, only to spill them all.
_MOST_OPTIMISED_LINES = 30_000


@dataclass(frozen=True)
class Function:
    """A compiled program with its data. It may run on many threads at once, each with its own workspace."""

    address: int
    constants: Array
    work_size: int
    input_size: int
    output_size: int
    operations: int
    slabs: int  # the most threads that one call can use
    engine: "Module"  # owns the machine code
    links: tuple[Link, ...]

    def caller(self) -> Callable[[Array], tuple[float, Array]]:
        """A Python function, for one thread, from an input to the result and the output."""
        source, target, work = (abi.allocate(size) for size in (self.input_size, self.output_size, self.work_size))
        native, arrays = abi.SIGNATURE(self.address), (source, target, self.constants, work)
        pointers = list(map(abi.address, arrays))

        def call(values: Array, _alive: object = (self, arrays)) -> tuple[float, Array]:
            source[:] = values
            with running(self.links):
                return native(*pointers), target.copy()

        return call


@cache
def _host_features() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_features()


def host_lanes() -> int:
    """How many doubles one vector register holds. The tests set it, to try other processors' code."""
    features = _host_features()
    if chosen := os.environ.get("PPL_VECTOR_WIDTH"):
        return int(chosen)
    return 8 if features.get("avx512f") else 4 if features.get("avx2") else 2


def compile_programs(
    programs: Sequence[Program], lanes: int | None, links: Mapping[Call, Link], share: Callable[[], int]
) -> list[Function]:
    called = {call: link.address for call, link in links.items()}
    emitted = [emit(f"f{k}", program, lanes or host_lanes(), called, share) for k, program in enumerate(programs)]
    declarations = dict.fromkeys(line for code in emitted for line in code.declarations)
    functions = [function for code in emitted for function in code.functions]
    engine = compile_module("\n".join([*declarations, *functions]))
    addresses = [engine.address(f"f{k}") for k in range(len(programs))]
    return [
        Function(
            address,
            code.constants,
            code.work_size,
            p.input.size,
            p.output.size,
            p.operations,
            code.slabs,
            engine,
            tuple(map(links.__getitem__, p.calls())),
        )
        for address, code, p in zip(addresses, emitted, programs, strict=True)
    ]


class Module:
    """Machine code, which lasts as long as this does."""

    def __init__(self, engine: Any, context: Any) -> None:
        self._engine = engine
        # Left to the cycle collector, the context could go before the engine that lives in it, which crashes LLVM.
        weakref.finalize(self, _dispose, engine, context).atexit = False

    def address(self, name: str) -> int:
        with _LOCK:
            return int(self._engine.get_function_address(name))


def _dispose(engine: Any, context: Any) -> None:
    engine.close()
    context.close()


def compile_module(source: str) -> Module:
    with _LOCK:
        return _module(source)


@lru_cache(maxsize=32)
def _module(source: str) -> Module:
    """The code holds no data, so a model refitted to other rows finds its machine code here."""
    features = _host_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    level = 2 if source.count("\n") < _MOST_OPTIMISED_LINES else 0
    machine = target.create_target_machine(llvm.get_host_cpu_name(), features, opt=level, jit=True)
    context = llvm.create_context()
    engine = llvm.create_mcjit_compiler(prepared(source, machine, context), machine)
    engine.finalize_object()
    return Module(engine, context)


def prepared(source: str, machine: Any, context: Any) -> Any:
    """LLVM's module, ready for a machine's code generator."""
    module = llvm.parse_assembly(source, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # The builder has already shared, hoisted and vectorised, so LLVM's slow general passes have nothing to do.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return module
