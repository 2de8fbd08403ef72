"""The loops of one plate, as LLVM vector code."""

import math
from dataclasses import dataclass

import numpy as np

from ppl.backend.codegen import scalar
from ppl.backend.codegen.builder import Value
from ppl.backend.codegen.carry import Carried
from ppl.backend.codegen.memory import LARGEST_LITERAL, Memory, in_register
from ppl.backend.codegen.slabs import WIDEST
from ppl.backend.codegen.vectormath import at_least
from ppl.ir.plates import Access, Assignment, Buffer, Call, Mode, Plate, Step, Store, dense_strides

_IDENTITY: dict[Mode, float] = {"set": 0.0, "add": 0.0, "max": -math.inf}


def _combine(mode: Mode, old: Value, new: Value) -> Value:
    return new if mode == "set" else old + new if mode == "add" else at_least(old, new)


@dataclass(frozen=True)
class _Index:
    """The position in each open loop. On the last axis that is the first of `lanes` elements.

    In the last vector of a row, only `valid` lanes are inside it.
    """

    counters: tuple[Value, ...]
    lanes: int = 1
    valid: Value | None = None
    lane: int = 0


class Nest:
    """`only` limits some axes to a start and a length."""

    def __init__(
        self,
        memory: Memory,
        registers: dict[Buffer, Value],
        plate: Plate,
        lanes: int,
        carried: Carried | None = None,
        only: dict[int, tuple[Value, Value]] | None = None,
    ) -> None:
        self.carried, self.only = carried, only or {}
        self.builder, self.memory, self.registers, self.plate = memory.builder, memory, registers, plate
        self.rank = len(plate.shape)
        self.lanes = 1 if plate.sequential or not plate.shape else self._width(lanes)
        self.accumulators: dict[Store, Value] = {}
        self.values: list[Value] = []

    def _width(self, lanes: int) -> int:
        """Several vectors at a time keep the processor busy through the long dependent chains of exp and log."""
        length = self.plate.shape[-1]
        direct = all(self._contiguous(a) or not a.varies(-1) for a in self.plate.accesses())
        widest = min(4 * lanes, WIDEST) if direct else min(2 * lanes, WIDEST // 2)
        while 2 * lanes <= widest and length >= 12 * lanes:
            lanes *= 2
        return min(lanes, 1 << (length - 1).bit_length())

    @staticmethod
    def _contiguous(access: Access) -> bool:
        return access.strides[-1] == 1 and not access.gathers(-1)

    def emit(self) -> None:
        self._loops(())

    def _loops(self, counters: tuple[Value, ...]) -> None:
        b, depth = self.builder, len(counters)
        if depth == self.rank:
            return self._body(_Index(counters))
        # A store whose address no inner loop moves adds up in a register.
        opened = [
            store
            for store in self.plate.stores
            if store not in self.accumulators and not any(map(store.access.varies, range(depth, self.rank)))
        ]
        for store in opened:
            self.accumulators[store] = b.variable(b.splat(b.literal(_IDENTITY[store.mode]), self.lanes))
        if depth == self.rank - 1 and self.lanes > 1:
            self._vector_loop(counters)
        else:
            length = self._length(depth)
            with b.loop(length) as counter:
                self._loops(
                    (*counters, length - 1 - counter if self.plate.sequential < 0 else self._at(depth, counter))
                )
        for store in opened:
            total = b.reload(self.accumulators.pop(store), lanes=self.lanes)
            while total.lanes > 1:
                half = total.lanes // 2
                total = _combine(store.mode, b.shuffle(total, range(half)), b.shuffle(total, range(half, 2 * half)))
            self._write(store, total, _Index(counters))
        return None

    def _length(self, axis: int) -> Value:
        return self.only[axis][1] if axis in self.only else self.memory.integer(self.plate.shape[axis])

    def _at(self, axis: int, counter: Value) -> Value:
        return self.only[axis][0] + counter if axis in self.only else counter

    def _vector_loop(self, counters: tuple[Value, ...]) -> None:
        b, lanes, axis, length = self.builder, self.lanes, self.rank - 1, self.plate.shape[-1]
        if length <= LARGEST_LITERAL and axis not in self.only:
            whole, valid = (b.literal(n, "i64") for n in (length - length % lanes, length % lanes))
        else:
            whole = b.binary("and", self._length(axis) - 1, -lanes)
            valid = self._length(axis) - whole
        if whole.name != "0":
            with b.loop(whole, lanes) as counter:
                self._body(_Index((*counters, self._at(axis, counter)), lanes))
        if valid.name != "0":
            self._body(_Index((*counters, self._at(axis, whole)), lanes, valid))

    def _body(self, index: _Index) -> None:
        self.values = []
        for step in self.plate.steps:
            self.values.append(self._step(step, index))
        for store in self.plate.stores:
            value = self.builder.splat(self.values[store.source], index.lanes)
            if store in self.accumulators:
                self._update(self.accumulators[store], store.mode, value, index)
            else:
                self._write(store, value, index)

    def _step(self, step: Step, index: _Index) -> Value:
        b = self.builder
        if isinstance(step, Assignment):
            return scalar.emit(b, step.formula, {symbol: self.values[k] for symbol, k in step.operands.items()})
        if isinstance(step, np.ndarray):
            if step.size == 1:
                return self.memory.scalar(step.item())
            pointer = b.element(self.memory.array(step), self._offset(dense_strides(step.shape), index))
            return b.load(pointer, lanes=index.lanes if step.shape[-1] > 1 else 1)
        if isinstance(step, Call):
            pointers = (
                self._address(step.source, index),
                self.memory.array(step.table),
                *(self._address(access, index) for access in (step.target, *step.adjoints)),
            )
            function = self.memory.function(self.memory.addresses[step])
            b.effect(f"call void {function.name}({', '.join(map(str, pointers))})")
            return b.literal(0)
        if in_register(step.buffer):
            return self.registers.get(step.buffer, b.literal(0))
        if index.lanes == 1 or not step.varies(-1):
            loaded = b.load(self._address(step, index))
            return self.carried.read(step, loaded) if self.carried else loaded
        if self._contiguous(step):
            return b.load(self._address(step, index), lanes=index.lanes)
        return b.pack([b.load(self._address(step, lane)) for lane in self._each_lane(index)])

    def _write(self, store: Store, value: Value, index: _Index) -> None:
        b, access = self.builder, store.access
        if in_register(access.buffer):
            old = self.registers.get(access.buffer)
            self.registers[access.buffer] = value if old is None else _combine(store.mode, old, value)
        elif self.carried and self.carried.takes(store, value):
            return
        elif index.lanes == 1 or self._contiguous(access):
            self._update(self._address(access, index), store.mode, value, index)
        else:
            value = self._masked(value, _IDENTITY[store.mode], index)
            # Lanes past the end share the last element's address; going backwards, the real one is set last.
            for lane, at in reversed(list(enumerate(self._each_lane(index)))):
                self._update(self._address(access, at), store.mode, b.extract(value, lane), at)

    def _update(self, pointer: Value, mode: Mode, value: Value, index: _Index) -> None:
        old = self.builder.reload(pointer, lanes=index.lanes)
        self.builder.store(self._masked(_combine(mode, old, value), old, index), pointer)

    def _masked(self, value: Value, otherwise: Value | float, index: _Index) -> Value:
        if index.valid is None:
            return value
        b = self.builder
        numbers = Value(b, f"<{', '.join(f'i64 {lane}' for lane in range(index.lanes))}>", "i64", index.lanes)
        return b.select(b.binary("icmp slt", numbers, index.valid, "i1"), value, otherwise)

    def _each_lane(self, index: _Index) -> list[_Index]:
        *outer, first = index.counters
        steps: list[Value | float] = list(range(index.lanes))
        if index.valid is not None:
            steps = [self.builder.intrinsic("smin", index.valid - 1, step) for step in steps]
        return [_Index((*outer, first + step), lane=lane) for lane, step in enumerate(steps)]

    def _offset(self, strides: tuple[int, ...], index: _Index, start: int = 0) -> Value:
        offset = self.memory.integer(start)
        for counter, stride in zip(index.counters, strides, strict=False):
            if stride and counter.name != "0":
                term = counter if stride == 1 else counter * self.memory.integer(stride)
                offset = term if offset.name == "0" else offset + term
        return offset

    def _address(self, access: Access, index: _Index) -> Value:
        b = self.builder
        pointer = b.element(self.memory.buffer(access.buffer), self._offset(access.strides, index, access.start))
        if access.computed is not None:
            position, last = self.values[access.computed[0]], self.memory.scalar(access.computed[1] - 1.0)
            held = b.select(position > 0.0, b.select(position < last, position, last), 0.0)
            pointer = b.element(pointer, b.cast("sext", b.extract(b.cast("fptosi", held, "i32"), index.lane), "i64"))
        if access.table is None:
            return pointer
        entry = b.element(
            self.memory.array(access.table), self._offset(dense_strides(access.table.shape), index), "i32"
        )
        return b.element(pointer, b.cast("sext", b.load(entry, "i32"), "i64"))
