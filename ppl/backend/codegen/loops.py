"""A program of plates as an LLVM function, with one more for the slabs of each large plate."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ppl.backend import abi
from ppl.backend.codegen import slabs
from ppl.backend.codegen.builder import Builder, Value
from ppl.backend.codegen.carry import Carried
from ppl.backend.codegen.memory import Memory, in_register
from ppl.backend.codegen.nest import Nest
from ppl.backend.codegen.schedule import schedule
from ppl.ir.graph import Array
from ppl.ir.plates import Access, Buffer, Call, Loop, Plate, Program

_POINTERS = ("input", "output", "constants", "work")
_PARAMETERS = ", ".join(f"ptr noalias %{name}" for name in _POINTERS)
_ZEROED_ALONE, _ZEROED_SLABS = 2**15, 16


@dataclass(frozen=True)
class Emitted:
    """`slabs` is the most threads that it can use."""

    functions: list[str]
    declarations: tuple[str, ...]
    constants: Array
    work_size: int
    slabs: int


def emit(name: str, program: Program, lanes: int, addresses: Mapping[Call, int], share: Callable[[], int]) -> Emitted:
    """The function `name` has the signature in `abi`. `share` gives the address of `kernels.team.share`."""
    emitter = _Emitter(name, Memory(builder := Builder(), program, addresses), lanes, share)
    memory = emitter.memory
    builder.declarations["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
    emitter.zero("output", 0, program.output.size)
    emitter.zero("work", abi.BOARD, memory.zeroed_size)
    emitter.each(program.plates)
    builder.effect(f"ret {emitter.registers.get(program.result, builder.literal(0))}")
    functions = [*emitter.functions, _defined(name, _PARAMETERS, builder)]
    return Emitted(functions, tuple(builder.declarations), memory.constants(), memory.work_size, emitter.slabs)


def _defined(name: str, parameters: str, builder: Builder) -> str:
    return f"define double @{name}({parameters}) nounwind alignstack(64) {{\n{builder.body()}\n}}"


class _Emitter:
    def __init__(self, name: str, memory: Memory, lanes: int, share: Callable[[], int]) -> None:
        self.name, self.memory, self.lanes, self.share = name, memory, lanes, share
        self.registers: dict[Buffer, Value] = {}
        self.functions: list[str] = []
        self.slabs = 1

    def zero(self, space: str, start: int, size: int) -> None:
        memory = self.memory
        if size > _ZEROED_ALONE and memory.is_large:
            with self._for_each_slab(bounds := slabs.even_bounds(size, _ZEROED_SLABS), [len(bounds)]) as (
                _,
                first,
                length,
            ):
                self._clear(memory.builder.element(memory.pointer(space, start), first), length)
        elif size:
            self._clear(memory.pointer(space, start), memory.integer(size))

    def _clear(self, pointer: Value, size: Value) -> None:
        self.memory.builder.effect(f"call void @llvm.memset.p0.i64({pointer}, i8 0, {size * 8}, i1 false)")

    def each(self, parts: Sequence[Plate | Loop], carried: Carried | None = None) -> None:
        for part in parts:
            if isinstance(part, Loop):
                self._loop(part)
                continue
            self._lower_maxima(part)
            plate = schedule(part, self.lanes)
            if not carried and (found := slabs.cut(plate)):
                self._by_slabs(found)
            else:
                Nest(self.memory, self.registers, plate, self.lanes, carried).emit()

    def _lower_maxima(self, plate: Plate) -> None:
        memory, b = self.memory, self.memory.builder
        for buffer in (store.access.buffer for store in plate.stores if store.mode == "max"):
            if not in_register(buffer):
                with b.loop(memory.integer(buffer.size)) as counter:
                    b.store(b.literal(-math.inf), b.element(memory.buffer(buffer), counter))

    def _loop(self, loop: Loop) -> None:
        memory = self.memory
        b, length, outside = memory.builder, memory.integer(loop.length), dict(memory.inside)
        inner = Carried(memory, loop)
        with b.loop(length) as counter:
            inner.begin_step()
            memory.counters[loop.name] = length - 1 - counter if loop.backwards else counter
            for buffer in filter(memory.starts.__contains__, loop.own):
                memory.inside[buffer] = b.anew(memory.buffer(buffer))
                if buffer.size and buffer not in memory.unzeroed:
                    self._clear(memory.inside[buffer], memory.integer(buffer.size))
            self.each(loop.body, inner)
        memory.inside = outside
        inner.finish()
        for buffer in loop.own:
            self.registers.pop(buffer, None)

    def _by_slabs(self, cut: slabs.Slabs) -> None:
        memory, b = self.memory, self.memory.builder
        read = dict.fromkeys(s.buffer for s in cut.plate.steps if isinstance(s, Access) and s.buffer in self.registers)
        # The slabs find the registers that they read in the room, before the copies.
        places = {buffer: memory.room + k for k, buffer in enumerate(read)}
        memory.starts[cut.copies] = memory.room + -(-len(read) // 8) * 8
        memory.work_size = max(memory.work_size, memory.starts[cut.copies] + cut.copies.size)
        for buffer, place in places.items():
            b.store(self.registers[buffer], memory.pointer("work", place))
        with self._for_each_slab(cut.bounds, cut.phases) as (slab, first, length):
            inner, size = memory.builder, memory.integer(cut.own.size)
            registers = {buffer: inner.load(memory.pointer("work", place)) for buffer, place in places.items()}
            memory.inside[cut.own] = inner.element(memory.buffer(cut.copies), slab * size)
            self._clear(memory.inside[cut.own], size)
            Nest(memory, registers, cut.plate, self.lanes, only={cut.axis: (first, length)}).emit()
        # The room is used again, so what was read of it before must not stand for these reads.
        memory.inside[cut.copies] = b.anew(memory.buffer(cut.copies))
        for total in cut.totals:
            Nest(memory, self.registers, schedule(total, self.lanes), self.lanes).emit()

    @contextmanager
    def _for_each_slab(self, bounds: Array, phases: list[int]) -> Iterator[tuple[Value, Value, Value]]:
        """What is emitted within is a function of a slab's number, start and length, which is called for each."""
        memory, outer, name = self.memory, self.memory.builder, f"{self.name}.{len(self.functions)}"
        memory.builder = b = Builder()
        b.declarations, slab = outer.declarations, Value(b, "%slab", "i64")
        first, length = (
            b.cast("sext", b.load(b.element(memory.array(bounds), slab * 2 + k, "i32"), "i32"), "i64") for k in range(2)
        )
        yield slab, first, length
        b.effect("ret double 0.0")
        memory.builder = outer
        self.functions.append(_defined(name, f"{_PARAMETERS}, i64 %slab", b))
        share, pointers = memory.function(self.share()), ", ".join(f"ptr %{each}" for each in _POINTERS)
        for start, stop in zip([0, *phases], phases, strict=False):
            outer.effect(f"call void {share.name}({pointers}, ptr @{name}, i64 {start}, i64 {stop})")
            self.slabs = max(self.slabs, stop - start)
