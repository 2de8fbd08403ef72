"""Where a generated function finds its constants and its scratch space.

Data, and all but small lengths and offsets, are read at run time, so the code does not depend on them.
Arrays lie at and after the `constants` pointer; single numbers lie before it.
"""

from collections.abc import Mapping

import numpy as np

from ppl.backend import abi
from ppl.backend.codegen import slabs
from ppl.backend.codegen.builder import Builder, Value
from ppl.ir.graph import Array
from ppl.ir.plates import Buffer, Call, Program, flattened

# Up to here a length is written into the code, which lets short loops vanish.
LARGEST_LITERAL = 256
_LITERALS = frozenset({0.0, 0.5, 1.0, 2.0, -0.5, -1.0, -2.0, np.inf, -np.inf})


def _rounded(doubles: int) -> int:
    return -(-doubles // 8) * 8


def in_register(buffer: Buffer) -> bool:
    return buffer.space == "work" and buffer.size == 1


class Memory:
    def __init__(self, builder: Builder, program: Program, addresses: Mapping[Call, int]) -> None:
        self.builder, self.addresses = builder, addresses
        self.numbers: dict[tuple[str, bytes], int] = {}
        self.arrays: dict[tuple[object, ...], tuple[int, Array]] = {}
        self.arrays_size = 0

        # Within a loop: the number of its step, and the pointers to its own buffers.
        self.counters: dict[object, Value] = {}
        self.inside: dict[Buffer, Value] = {}

        plates = flattened(program.plates)
        self.unzeroed = unzeroed = {s.access.buffer.root for plate in plates for s in plate.stores if s.mode != "add"}
        unzeroed |= {call.target.buffer for call in program.calls()}
        used = dict.fromkeys(access.buffer.root for plate in plates for access in plate.accesses())
        scratch = [buffer for buffer in used if buffer.space == "work" and not in_register(buffer)]
        self.starts: dict[Buffer, int] = {}
        # A thread that rewrites the doubles past one buffer must not meet another that writes the next.
        self.is_large = is_large = program.operations >= slabs.LARGE
        self.room, self.zeroed_size = abi.BOARD, 0
        for buffer in sorted(scratch, key=lambda buffer: (buffer in unzeroed, buffer.size)):
            self.starts[buffer] = self.room
            self.room += _rounded(buffer.size) + slabs.WIDEST * is_large
            if buffer not in unzeroed:
                self.zeroed_size = self.room - abi.BOARD
        # The room for slabs comes last. It is always given in full, so that a part of a program never needs more work.
        self.work_size = self.room + (slabs.ROOM + 4096) * is_large

    def pointer(self, name: str, offset: int = 0) -> Value:
        return self.builder.element(Value(self.builder, f"%{name}", "ptr"), self.integer(offset, name))

    def _number(self, value: np.generic, kind: str, role: str = "") -> Value:
        slot = self.numbers.setdefault((role, value.tobytes()), len(self.numbers))
        constants = Value(self.builder, "%constants", "ptr")
        return self.builder.load(self.builder.element(constants, self.builder.literal(-1 - slot, "i64")), kind)

    def integer(self, n: int, role: str = "") -> Value:
        """Numbers share a slot only within a `role`, or the code would change when an offset met a length."""
        return self.builder.literal(n, "i64") if abs(n) <= LARGEST_LITERAL else self._number(np.int64(n), "i64", role)

    def function(self, address: int) -> Value:
        return self._number(np.int64(address), "ptr", "function")

    def scalar(self, x: float) -> Value:
        return self.builder.literal(x) if x in _LITERALS else self._number(np.float64(x), "double")

    def array(self, values: Array) -> Value:
        """A pointer to `values` in row-major order. Views of the same memory are stored once."""
        key = (abi.address(values), values.shape, values.strides, values.dtype)
        if key not in self.arrays:
            self.arrays[key] = (self.arrays_size, values)
            self.arrays_size += _rounded(-(-values.nbytes // 8))
        return self.pointer("constants", self.arrays[key][0])

    def buffer(self, buffer: Buffer) -> Value:
        if buffer in self.inside:
            return self.inside[buffer]
        if buffer.parent:
            return self.builder.element(
                self.buffer(buffer.parent), self.counters[buffer.loop] * self.integer(buffer.step)
            )
        if buffer.space == "given":
            return self.pointer("work", -abi.state_room(buffer.size))
        return self.pointer(buffer.space, self.starts.get(buffer, 0))

    def constants(self) -> Array:
        """The block that the `constants` pointer points at. Its single numbers lie before this view."""
        head = _rounded(len(self.numbers))
        block = abi.allocate(head + self.arrays_size + 1)
        block[head - len(self.numbers) : head] = np.frombuffer(b"".join(raw for _, raw in reversed(self.numbers)))
        for start, values in self.arrays.values():
            block[head + start :].view(values.dtype)[: values.size].reshape(values.shape)[...] = values
        return block[head : head + self.arrays_size + 1]
