"""Users' own functions, as nodes of a graph."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import GRADIENT, VALUE, Array, Node, Routine
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import apply, broadcast, move

# A function is told apart by its id, which means nothing in another process.
_PROCESS = os.urandom(16)
_FIRST_SLOPE = 2


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def packed(nodes: Sequence[Node]) -> Node:
    """The nodes' elements, end to end."""
    return graph.concatenate([move(node, np.ravel) for node in nodes], 0)


def shown(value: Any) -> str:
    return np.array2string(np.asarray(value), separator=", ", threshold=30, floatmode="unique", max_line_width=10**6)


def handing_slopes(call: Node, count: int) -> Node:
    """For an extern of which only the first element is read, and which can append `count` slopes in its source."""
    (routine, table), source, slopes = call.detail, call.args[0], np.arange(count)
    both = graph.extern(routine, source, np.append(np.int32(GRADIENT), table[1:]), call.size + count)
    handed = apply("multiply", graph.take(both, call.size + slopes), apply("tangent", graph.take(source, slopes)))
    return broadcast(apply("add", graph.take(both, np.array(0)), graph.reduce("sum", handed, [0])), call.shape)


class External(Routine):
    """A scalar function of floats and arrays. The arguments that are not `fixed` lie at `parts` of its source.

    It writes its value, a spare element since a buffer of one has no address, and then its gradient if asked.
    """

    passing = True

    def __init__(self, function: Callable[..., Any], grad: Callable[..., Any] | None, args: Sequence[Node]) -> None:
        self.function, self.grad, self.name = function, grad, name_of(function)
        self.shapes = [arg.shape for arg in args]
        self.fixed = {k: evaluate(arg) for k, arg in enumerate(args) if arg.known}
        ends = np.cumsum([0, *(0 if arg.known else arg.size for arg in args)]).tolist()
        self.parts = {k: slice(ends[k], ends[k + 1]) for k in range(len(args)) if k not in self.fixed}
        self._zeros = np.zeros(ends[-1])
        self._one_vector = len(args) == 1 and len(args[0].shape) == 1 and not self.fixed
        identity = id(function), id(grad), [arg.key if arg.known else arg.shape for arg in args]
        self.key = _PROCESS + repr(identity).encode()

    def handing_gradient(self, call: Node) -> Node:
        return handing_slopes(call, call.args[0].size) if self.grad else call

    def arguments(self, source: Array) -> list[Any]:
        """Copies, which the function is free to change."""
        found = []
        for k, shape in enumerate(self.shapes):
            value = source[self.parts[k]] if k in self.parts else self.fixed[k]
            found.append(
                value.item() if not shape else value.copy() if len(shape) == 1 else value.reshape(shape).copy()
            )
        return found

    def call_at(self, source: Array) -> str:
        return f"{self.name}({', '.join(map(shown, self.arguments(source)))})"

    def __call__(self, source: Array, mode: int) -> Array | float:
        # Each is NaN unless every value is finite. The first is the faster for a few.
        if 0 * sum(source.tolist()) if source.size < 16 else source.dot(self._zeros):
            return math.nan
        try:
            value = self.function(source.copy()) if self._one_vector else self.function(*self.arguments(source))
            value = value if isinstance(value, float) else self._number(value)
            if mode == VALUE or not math.isfinite(value):
                return value
            return self._with_gradient(value, source)
        except Exception as error:
            error.add_note(f"It was raised at the point {self.call_at(source)}.")
            raise

    def _number(self, value: Any) -> float:
        array = None if isinstance(value, tuple) else np.asarray(value)
        if array is None or array.size != 1 or array.dtype.kind not in "fiu":
            raise ModelError(f"{self.name} must return one real number, but returned {value!r}.")
        return float(array.item())

    def _with_gradient(self, value: float, source: Array) -> Array:
        assert self.grad is not None
        result, slopes = np.empty(_FIRST_SLOPE + source.size), self.grad(*self.arguments(source))
        result[0] = result[1] = value
        if len(self.shapes) == 1:
            slopes = [slopes]
        elif not hasattr(slopes, "__len__") or len(slopes) != len(self.shapes):
            raise ModelError(
                f"The grad of {self.name} must return a gradient for each of its {len(self.shapes)} arguments."
            )
        for k, part in self.parts.items():
            slope = np.asarray(slopes[k])
            if slope.size != part.stop - part.start or slope.dtype.kind not in "fiu":
                raise ModelError(
                    f"Argument {k} of {self.name} has shape {self.shapes[k]}, but grad returned {slopes[k]!r} for it."
                )
            result[_FIRST_SLOPE + part.start : _FIRST_SLOPE + part.stop] = slope.ravel()
        return result

    def gradient(self, source: Array) -> Array:
        """NaN where the value is not finite."""
        return np.broadcast_to(self(source, GRADIENT), _FIRST_SLOPE + source.size)[_FIRST_SLOPE:]


def external(function: Callable[..., Any], grad: Callable[..., Any] | None, args: Sequence[Node]) -> Node:
    routine, unknown = External(function, grad, args), [arg for arg in args if not arg.known]
    if not unknown:
        return graph.constant(routine(np.empty(0), VALUE))
    call = graph.extern(routine, packed(unknown), np.array([VALUE], np.int32), _FIRST_SLOPE)
    return graph.take(call, np.array(0))


def externals(roots: Sequence[Node]) -> list[tuple[External, Node]]:
    """Each user's function below `roots`, with its source."""
    calls = [node for node in graph.walk(roots, lambda node: node.known) if node.op == "extern"]
    return [(call.detail[0], call.args[0]) for call in calls if isinstance(call.detail[0], External)]
