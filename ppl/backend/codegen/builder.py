"""Writes one LLVM function as text. Repeated instructions are shared and invariant ones leave their loops."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

# In lines of LLVM.
_LARGE_FUNCTION = 5000
_LONGEST_BLOCK = 100


@dataclass(frozen=True, slots=True)
class Value:
    """An LLVM value. `depth` counts the loops that it lives in."""

    builder: Builder
    name: str
    kind: str
    lanes: int = 1
    depth: int = 0

    @property
    def type(self) -> str:
        return type_of(self.kind, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _arithmetic(self, name: str, a: Operand, b: Operand) -> Value:
        # No flag here may assume finite values: -inf and NaN carry meaning.
        return self.builder.binary(f"f{name} contract" if self.kind == "double" else name, a, b)

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self._arithmetic("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._arithmetic("div", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Value:
        negated = self.builder.pure(f"fneg {self}", self.kind, self.lanes, self)
        self.builder.negations[negated.name] = self
        return negated

    def __abs__(self) -> Value:
        # |-x| is |x|, which lets sigmoid(x), sigmoid(-x) and softplus(x) share one exponential.
        original = self.builder.negations.get(self.name)
        return abs(original) if original else self.builder.intrinsic("fabs", self)

    def __lt__(self, other: Operand) -> Value:
        return self.builder.compare("olt", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.builder.compare("ogt", self, other)


Operand = Value | float


def type_of(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    seen: dict[str, Value] = field(default_factory=dict)


class Builder:
    def __init__(self) -> None:
        self.scopes = [_Scope()]
        self.entry: list[str] = []
        self.declarations: dict[str, None] = {}
        self.negations: dict[str, Value] = {}
        self.iterated: dict[tuple[str, ...], list[Value]] = {}
        self.count = 0

    def _fresh(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def pure(self, text: str, kind: str, lanes: int, *operands: Value) -> Value:
        """An instruction that depends on nothing but its operands, placed as far out as they allow."""
        depth = max(operand.depth for operand in operands)
        scope = self.scopes[depth]
        if text not in scope.seen:
            scope.seen[text] = Value(self, self._fresh(), kind, lanes, depth)
            scope.lines.append(f"{scope.seen[text].name} = {text}")
        return scope.seen[text]

    def effect(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    def literal(self, number: float, kind: str = "double") -> Value:
        if kind == "double":
            return Value(self, "0x" + struct.pack(">d", number).hex().upper(), kind)
        return Value(self, str(int(number)), kind)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.name.startswith("%"):
            return Value(self, f"splat ({value})", value.kind, lanes)
        first = self.insert(Value(self, "poison", value.kind, lanes), value, 0)
        return self.shuffle(first, [0] * lanes)

    def align(self, *operands: Operand) -> list[Value]:
        """The operands at one width, with Python numbers as literals of the others' kind."""
        given = [operand for operand in operands if isinstance(operand, Value)]
        lanes = max(value.lanes for value in given)
        kind = next((value.kind for value in given if value.kind != "i1"), "double")
        return [self.splat(o if isinstance(o, Value) else self.literal(o, kind), lanes) for o in operands]

    def binary(self, opcode: str, left: Operand, right: Operand, kind: str = "") -> Value:
        a, b = self.align(left, right)
        return self.pure(f"{opcode} {a}, {b.name}", kind or a.kind, a.lanes, a, b)

    def compare(self, predicate: str, left: Operand, right: Operand) -> Value:
        return self.binary(f"fcmp {predicate}", left, right, "i1")

    def select(self, condition: Value, yes: Operand, no: Operand, *, likely: bool = False) -> Value:
        """A `likely` choice of single numbers in a loop becomes a branch, for which the next turn need not wait."""
        c, a, b = self.align(condition, yes, no)
        hint = ', !prof !{!"branch_weights", i32 100000, i32 1}' * (likely and c.lanes == 1 and c.depth > 0)
        return self.pure(f"select {c}, {a}, {b}{hint}", a.kind, a.lanes, c, a, b)

    def cast(self, opcode: str, value: Value, kind: str) -> Value:
        return self.pure(f"{opcode} {value} to {type_of(kind, value.lanes)}", kind, value.lanes, value)

    def call(self, function: str, *args: Value) -> Value:
        result = args[0]
        types = ", ".join(arg.type for arg in args)
        self.declarations[f"declare {result.type} @{function}({types}) nounwind willreturn memory(none)"] = None
        text = f"call {result.type} @{function}({', '.join(map(str, args))})"
        return self.pure(text, result.kind, result.lanes, *args)

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        args = self.align(*operands)
        width = f"v{args[0].lanes}" if args[0].lanes > 1 else ""
        return self.call(f"llvm.{name}.{width}{'f64' if args[0].kind == 'double' else 'i64'}", *args)

    def extract(self, vector: Value, lane: int) -> Value:
        if vector.lanes == 1:
            return vector
        return self.pure(f"extractelement {vector}, i32 {lane}", vector.kind, 1, vector)

    def insert(self, vector: Value, value: Value, lane: int) -> Value:
        return self.pure(f"insertelement {vector}, {value}, i32 {lane}", vector.kind, vector.lanes, vector, value)

    def pack(self, values: list[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        vector = Value(self, "poison", values[0].kind, len(values))
        for lane, value in enumerate(values):
            vector = self.insert(vector, value, lane)
        return vector

    def shuffle(self, vector: Value, lanes: Any) -> Value:
        if len(lanes) == 1:
            return self.extract(vector, lanes[0])
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.pure(f"shufflevector {vector}, {vector.type} poison, {mask}", vector.kind, len(lanes), vector)

    def element(self, pointer: Value, offset: Value, kind: str = "double") -> Value:
        if offset.name == "0":
            return pointer
        return self.pure(f"getelementptr {kind}, {pointer}, {offset}", "ptr", 1, pointer, offset)

    def anew(self, pointer: Value) -> Value:
        """The same address, for memory that changes with each turn of the present loop. No read of it moves outside."""
        value = Value(self, self._fresh(), "ptr", 1, len(self.scopes) - 1)
        self.effect(f"{value.name} = getelementptr double, {pointer}, i64 0")
        return value

    def load(self, pointer: Value, kind: str = "double", lanes: int = 1) -> Value:
        """Read memory that will not change again."""
        return self.pure(f"load {type_of(kind, lanes)}, {pointer}, align 4", kind, lanes, pointer)

    def reload(self, pointer: Value, kind: str = "double", lanes: int = 1) -> Value:
        """Read memory as it is at this point."""
        value = Value(self, self._fresh(), kind, lanes, len(self.scopes) - 1)
        self.effect(f"{value.name} = load {value.type}, {pointer}, align 8")
        return value

    def store(self, value: Value, pointer: Value) -> None:
        self.effect(f"store {value}, {pointer}, align 8")

    def variable(self, initial: Value) -> Value:
        """A pointer to a mutable value, which LLVM turns into a register."""
        pointer = Value(self, self._fresh(), "ptr")
        self.entry.append(f"{pointer.name} = alloca {initial.type}")
        self.store(initial, pointer)
        return pointer

    @contextmanager
    def loop(self, stop: Value, step: int = 1) -> Iterator[Value]:
        """Count from 0 up to `stop`, which is positive and a multiple of `step`."""
        if stop.name == str(step):
            yield self.literal(0, "i64")
            return
        counter, label = self.variable(self.literal(0, "i64")), self._fresh()[1:]
        self.scopes.append(_Scope())
        index = self.reload(counter, "i64")
        yield index
        following = index + step
        self.store(following, counter)
        self._close_loop(label, self.binary("icmp ne", following, stop, "i1"))

    def iterate(
        self,
        name: str,
        operands: Sequence[Value],
        state: Sequence[Value],
        step: Callable[[Sequence[Value]], tuple[Sequence[Value], Value]],
    ) -> list[Value]:
        """The state after repeating `step` until no lane of its test holds.

        It is a function, called `name`, of nothing but `operands`, so it is shared and placed as `pure` would place it.
        """
        key = (name, *map(str, operands))
        if key not in self.iterated:
            depth = max(operand.depth for operand in operands)
            inner, self.scopes = self.scopes[depth + 1 :], self.scopes[: depth + 1]
            pointers, label = list(map(self.variable, state)), self._fresh()[1:]

            def read() -> list[Value]:
                return [self.reload(p, x.kind, x.lanes) for p, x in zip(pointers, state, strict=True)]

            self.scopes.append(_Scope())
            following, test = step(read())
            for value, pointer in zip(following, pointers, strict=True):
                self.store(value, pointer)
            bits = self.pure(f"bitcast {test} to i{test.lanes}", f"i{test.lanes}", 1, test)
            again = self.pure(f"icmp ne {bits}, 0", "i1", 1, bits)
            self._close_loop(label, again)
            self.iterated[key] = read()
            self.scopes += inner
        return self.iterated[key]

    def _close_loop(self, label: str, again: Value) -> None:
        self.effect(f"br {again}, label %{label}, label %{label}.end")
        body = self.scopes.pop().lines
        self.scopes[-1].lines += [f"br label %{label}", f"{label}:", *body, f"{label}.end:"]

    def body(self) -> str:
        lines = self.scopes[0].lines
        return "\n".join(self.entry + (_in_short_blocks(lines) if len(lines) > _LARGE_FUNCTION else lines))


def _in_short_blocks(lines: list[str]) -> list[str]:
    """LLVM takes quadratic time over a long block, and rejoins blocks unless a branch that it cannot decide parts them.

    These branches are never taken: each compares an aligned pointer with an odd address.
    """
    result, run = [], 0
    for k, line in enumerate(lines):
        run = 0 if line.endswith(":") else run + 1
        if run > _LONGEST_BLOCK:
            test = f"%cut{k} = icmp eq ptr %work, inttoptr (i64 {2 * k + 1} to ptr)"
            result += [test, f"br i1 %cut{k}, label %never, label %block{k}", f"block{k}:"]
            run = 0
        result.append(line)
    return [*result, "never:", "ret double 0.0"]
