"""A model as SymPy mathematics in the user's names. It is for reading: compiled code never comes from it."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import sympy

from ppl.dsl import indexing
from ppl.dsl.distributions.tails import written_out
from ppl.dsl.expression import Expr, as_expr
from ppl.dsl.model import Statement
from ppl.errors import ModelError
from ppl.ir.foreign import name_of
from ppl.ir.graph import Shape, walk
from ppl.ir.interpret import evaluate

Index = tuple[Any, ...]
# An unnamed array up to this size shows its values.
_LARGEST_SHOWN = 12
# SymPy recurses, and writes a shared part out each time it is used, so a user's loop can be too much for it.
_DEEPEST, _LONGEST, _LONGEST_MASS = 100, 200_000, 2_000

_RELATIONS: dict[str, Any] = {
    "less": sympy.Lt,
    "less_equal": sympy.Le,
    "equal": sympy.Eq,
    "not_equal": sympy.Ne,
}


def _normal_cdf(x: Any) -> Any:
    return sympy.erfc(-x / sympy.sqrt(2), evaluate=False) / 2


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(sympy, name) for name in ("sqrt", "exp", "log", "floor", "sin", "cos", "tan", "tanh", "erf")},
    "multiply": operator.mul,
    "times": lambda a, b: a if a == 0 else a * b,
    **dict.fromkeys(("gammaln", "log_gamma"), sympy.loggamma),
    "divide": operator.truediv,
    "negative": operator.neg,
    "power": operator.pow,
    "square": lambda x: x**2,
    "abs": sympy.Abs,
    "arctan2": sympy.atan2,
    "minimum": sympy.Min,
    "maximum": sympy.Max,
    "log1p": lambda x: sympy.log(1 + x),
    "expm1": lambda x: sympy.exp(x) - 1,
    "sigmoid": lambda x: 1 / (1 + sympy.exp(-x)),
    "softplus": lambda x: sympy.log(1 + sympy.exp(x)),
    "logaddexp": lambda a, b: sympy.log(sympy.exp(a) + sympy.exp(b)),
    "normal_cdf": _normal_cdf,
    "log_complement": lambda x: sympy.log(1 - sympy.exp(x)),
    "refined": lambda tail, _: tail,
    "log_hazard_cdf": lambda x: sympy.log(1 - sympy.exp(-sympy.exp(x))),
    "log_rising_excess": lambda a, n: sympy.loggamma(a + n) - sympy.loggamma(a) - n * sympy.log(a),
    "log_beta": lambda a, b: sympy.loggamma(a) + sympy.loggamma(b) - sympy.loggamma(a + b),
    "log_lower_gamma": lambda a, x: sympy.log(sympy.lowergamma(a, x, evaluate=False)) - sympy.loggamma(a),
    "log_upper_gamma": lambda a, x: sympy.log(sympy.uppergamma(a, x, evaluate=False)) - sympy.loggamma(a),
    "log_lower_beta": lambda a, b, t: sympy.log(sympy.betainc_regularized(a, b, 0, 1 / (1 + sympy.exp(-t)))),
    "log_upper_beta": lambda a, b, t: sympy.log(sympy.betainc_regularized(a, b, 1 / (1 + sympy.exp(-t)), 1)),
    "log_scaled_bessel": lambda x: sympy.log(sympy.besseli(0, x)) - x,
}


def _number(x: float) -> Any:
    exact = abs(x) < 2**53 and (2 * x).is_integer()
    return sympy.Rational(int(2 * x), 2) if exact else sympy.Float(x)


def _is_sum(x: Expr) -> bool:
    return x.detail.get("function") in ("add", "subtract")


def _column(x: Expr) -> tuple[Any, ...]:
    """What tells a table's inputs apart."""
    return x.op, x.detail["name"], x.detail.get("table"), x.detail.get("group")


class Writer:
    """Writes one element of an expression. With `inline`, derived quantities give way to their definitions."""

    def __init__(self, statements: Iterable[Statement], *, inline: bool) -> None:
        self.statements = list(statements)
        self.inline = inline
        roots = [x for s in self.statements for x in (s.value, *(s.dist.parameters.values() if s.dist else ()))]
        named = [x for x in walk(roots) if "name" in x.detail]
        self._taken = {str(x.detail["name"]) for x in named}
        self._columns = self._name_columns([x for x in named if "table" in x.detail])
        self._array_names = self._unused(f"c{k}" for k in itertools.count(1))
        self._index_names = self._unused(f"{letter}{k or ''}" for k in itertools.count() for letter in "ijkl")
        self._indices: list[Any] = []
        self._arrays: dict[bytes, str] = {}
        self._depth = 0

    def _unused(self, names: Iterable[str]) -> Iterator[str]:
        return (name for name in names if name not in self._taken)

    def _name_columns(self, columns: Sequence[Expr]) -> dict[tuple[Any, ...], str]:
        """A column whose name means something else in the model takes that of its rows as a suffix."""
        meanings = {
            s.name: _column(s.value.args[0]) if s.value.args and "table" in s.value.args[0].detail else None
            for s in self.statements
        }
        names = {}
        for key, x in {_column(x): x for x in columns}.items():
            name = str(x.detail["name"])
            if meanings.setdefault(name, key) != key:
                name = next(self._unused(f"{name}_{x.axes[0].name}{'_' * k}" for k in itertools.count()))
                self._taken.add(name)
            names[key] = name
        return names

    def is_symbol(self, x: Expr) -> bool:
        if x.op == "named":
            return not self.inline or (x.args[0].op == "constant" and x.ndim > 0)
        return "name" in x.detail

    def _is_opaque(self, x: Expr) -> bool:
        return not hasattr(self, f"_{x.op}")

    def can_write(self, root: Expr, longest: int = _LONGEST) -> bool:
        """Whether `root` has at most `longest` parts when written out, and is not nested too deeply."""
        lengths: dict[int, int] = {}
        depths: dict[int, int] = {}
        for x in walk([root], self.is_symbol):
            args = () if self.is_symbol(x) else x.args
            lengths[id(x)] = 1 + sum(
                lengths[id(a)] * (a.size if self._is_opaque(x) and not a.node.known else 1) for a in args
            )
            depths[id(x)] = max((depths[id(a)] + (not (_is_sum(x) and _is_sum(a))) for a in args), default=0)
            if lengths[id(x)] > longest or depths[id(x)] > _DEEPEST:
                return False
        return True

    def name_of(self, x: Expr) -> str:
        return self._columns[_column(x)] if "table" in x.detail else x.detail["name"]

    def open(self, rank: int) -> Index:
        """Index symbols that no enclosing sum uses. `close` frees them."""
        self._depth += rank
        while len(self._indices) < self._depth:
            self._indices.append(sympy.Symbol(next(self._index_names), integer=True))
        return tuple(self._indices[self._depth - rank : self._depth])

    def close(self, index: Index) -> None:
        self._depth -= len(index)

    def total(self, stops: Sequence[Any], body: Callable[[Index], Any]) -> Any:
        if 0 in stops:
            return sympy.S.Zero
        index = self.open(len(stops))
        summand = body(index)
        self.close(index)
        limits = [(i, 0, stop - 1) for i, stop in zip(index, stops, strict=True)]
        return sympy.Sum(summand, *limits) if limits and summand != 0 else summand

    @staticmethod
    def named(name: str, index: Index) -> Any:
        symbol = sympy.Symbol(name, real=True)
        return sympy.IndexedBase(symbol, real=True)[index] if index else symbol

    def element(self, x: Expr, index: Index) -> Any:
        """`index` may be that of an array to which `x` broadcasts."""
        index = tuple(sympy.S.Zero if n == 1 else i for i, n in zip(index[len(index) - x.ndim :], x.shape, strict=True))
        if x.op == "constant":
            return self._constant(x, index)
        if self.is_symbol(x):
            return self.named(self.name_of(x), index)
        if _is_sum(x):
            return self._sum(x, index)
        if self._is_opaque(x):
            return self._opaque(x, index)
        return getattr(self, f"_{x.op}")(
            index, *x.args, shape=x.shape, **{k: v for k, v in x.detail.items() if k != "shape"}
        )

    def _sum(self, root: Expr, index: Index) -> Any:
        """Without recursion, since Python's `sum` nests as deeply as it has terms."""
        terms, stack = [], [(1, root)]
        while stack:
            sign, x = stack.pop()
            if _is_sum(x):
                stack += [(sign if x.detail["function"] == "add" else -sign, x.args[1]), (sign, x.args[0])]
            else:
                terms.append(sign * self.element(x, index))
        return sympy.Add(*terms)

    def _constant(self, x: Expr, index: Index) -> Any:
        values = evaluate(x.node)
        if all(isinstance(i, int | sympy.Integer) for i in index):
            return _number(float(values[tuple(map(int, index))]))
        if 0 < x.size <= _LARGEST_SHOWN:
            return sympy.Indexed(sympy.Array([_number(v) for v in values.ravel().tolist()], x.shape), *index)
        if x.node.key not in self._arrays:
            self._arrays[x.node.key] = next(self._array_names)
        return self.named(self._arrays[x.node.key], index)

    def _named(self, index: Index, x: Expr, **_: Any) -> Any:
        return self.element(x, index)

    def _opaque(self, x: Expr, index: Index) -> Any:
        """An undefined function of its index and its arguments' elements. Arrays of data are left out."""
        written = [arg for arg in x.args if not (arg.node.known and arg.shape)]
        elements = [self.element(arg, tuple(map(sympy.Integer, at))) for arg in written for at in np.ndindex(arg.shape)]
        return sympy.Function(name_of(x.detail["callee"]) if "callee" in x.detail else x.op, real=True)(
            *index, *elements
        )

    def _holds(self, x: Expr, index: Index) -> Any:
        if relation := _RELATIONS.get(x.detail.get("function", "")):
            return relation(*(self.element(arg, index) for arg in x.args))
        return sympy.Ne(self.element(x, index), 0)

    def _elementwise(self, index: Index, *args: Expr, function: str, **_: Any) -> Any:
        if function == "where":
            holds = self._holds(args[0], index)
            return sympy.Piecewise((self.element(args[1], index), holds), (self.element(args[2], index), True))
        values = [self.element(arg, index) for arg in args]
        if function in _RELATIONS:
            return sympy.Piecewise((1, _RELATIONS[function](*values)), (0, True))
        return _FUNCTIONS[function](*values)

    def _special(self, index: Index, *args: Expr, function: str, **_: Any) -> Any:
        if function == "shown_as":
            return self.element(args[1], index)
        return (_FUNCTIONS.get(function) or sympy.Function(function, real=True))(
            *(self.element(a, index) for a in args)
        )

    def _log_mass(self, index: Index, *args: Expr, family: Any, **_: Any) -> Any:
        """A numerical integral, or whatever else is too long to read, is a function of the bounds and parameters."""
        written = written_out(*args, family=family)
        if self.can_write(written, _LONGEST_MASS) and not any(x.op == "highest" for x in walk([written])):
            return self.element(written, index)
        plain = [arg for arg, name in zip(args[2:], family.parameters, strict=True) if not family.rank(name)]
        return sympy.Function(f"log_P_{type(family).__name__}", real=True)(
            *(self.element(arg, index) for arg in (*args[:2], *plain))
        )

    def _reduce(self, index: Index, x: Expr, *, function: str, axis: Any, keepdims: bool, **_: Any) -> Any:
        axes = sorted(range(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim)
        stops = [x.shape[k] for k in axes]

        def body(summed: Index) -> Any:
            inner, outer = iter(summed), iter(i for k, i in enumerate(index) if not (keepdims and k in axes))
            value = self.element(x, tuple(next(inner if k in axes else outer) for k in range(x.ndim)))
            return sympy.exp(value) if function == "logsumexp" else value

        total = self.total(stops, body)
        return (
            sympy.log(total) if function == "logsumexp" else total / math.prod(stops) if function == "mean" else total
        )

    def _cumsum(self, index: Index, x: Expr, *, axis: int, **_: Any) -> Any:
        at = axis % x.ndim
        return self.total([index[at] + 1], lambda k: self.element(x, index[:at] + k + index[at + 1 :]))

    def _transpose(self, index: Index, x: Expr, *, axes: Sequence[int], **_: Any) -> Any:
        return self.element(x, tuple(index[k] for k in np.argsort(np.array(axes, dtype=int) % max(x.ndim, 1))))

    def _reshape(self, index: Index, x: Expr, *, shape: Shape) -> Any:
        flat = sympy.Add(*(i * math.prod(shape[k + 1 :]) for k, i in enumerate(index)))
        wholes = [sympy.floor(flat / math.prod(x.shape[k + 1 :])) for k in range(x.ndim)]
        return self.element(x, tuple(sympy.Mod(i, x.shape[k]) if k else i for k, i in enumerate(wholes)))

    def _join(self, index: Index, *parts: Expr, axis: int, stacked: bool, **_: Any) -> Any:
        at, start, pieces = axis % len(index), 0, []
        for part in parts:
            stop = start + (1 if stacked else part.shape[at])
            if index[at].is_number and not start <= index[at] < stop:
                start = stop
                continue
            own = () if stacked else (index[at] - start,)
            pieces.append((self.element(part, index[:at] + own + index[at + 1 :]), index[at] < stop))
            start = stop
        return sympy.Piecewise(*pieces[:-1], (pieces[-1][0], True))

    def _matmul(self, index: Index, a: Expr, b: Expr, **_: Any) -> Any:
        columns = index[len(index) - (b.ndim > 1) :]
        left = index[: len(index) - len(columns)]
        batch = left[: len(left) - (a.ndim > 1)]
        return self.total([a.shape[-1]], lambda k: self.element(a, left + k) * self.element(b, batch + k + columns))

    def _index(self, index: Index, x: Expr, *arrays: Expr, key: Sequence[Any], **_: Any) -> Any:
        parts = indexing.expand(key, x.ndim, arrays)
        checked, _axes, gathered = indexing.resolve(x, parts)
        own = iter(index[: gathered.start] + index[gathered.stop :])
        written = {id(k): part for k, part in zip(checked, parts, strict=False) if isinstance(part, Expr)}
        source: list[Any] = []
        for part in checked:
            if part is None:
                next(own)
            elif isinstance(part, slice):
                start, _stop, step = part.indices(x.shape[len(source)])
                source.append(start + step * next(own))
            elif isinstance(part, int):
                source.append(sympy.Integer(part % x.shape[len(source)]))
            else:
                array = written.get(id(part))
                if array is None or array.boolean or (array.node.known and (evaluate(array.node) != part).any()):
                    array = as_expr(part)
                source.append(self._subscript(array, index[gathered]))
        return self.element(x, tuple(source))

    def _subscript(self, array: Expr, index: Index) -> Any:
        """Subscripts that count along one axis are that axis's own index."""
        if array.op == "constant" and array.size > 1 and array.size in array.shape:
            counts = np.array_equal(evaluate(array.node).ravel(), np.arange(array.size))
            return index[array.shape.index(array.size) - array.ndim] if counts else self.element(array, index)
        return self.element(array, index)


def _log_posterior(writer: Writer) -> Any:
    def term(s: Statement) -> Any:
        density = s.dist.formula(s.value) if s.dist else s.value
        if not writer.can_write(density):
            raise ModelError(
                f"The formula of {s.name!r} is too large to write out. log_density and gradient still work."
            )
        shape = s.value.shape[: s.value.ndim - (s.dist.event_rank if s.dist else 0)]
        return writer.total(shape, lambda index: writer.element(density, index))

    return sympy.Add(*(term(s) for s in writer.statements if s.dist or s.kind == "potential"))


def log_posterior(statements: Iterable[Statement]) -> Any:
    return _log_posterior(Writer(statements, inline=True))


def derivative(statements: Iterable[Statement], prior: Statement) -> Any:
    """For an array, the derivative in one element, whose indices are free symbols."""
    writer = Writer(statements, inline=True)
    index = writer.open(prior.value.ndim)
    result = sympy.diff(_log_posterior(writer), writer.named(prior.name, index))
    result = result.replace(_is_slope_of_floor, lambda _: sympy.S.Zero)
    return result.replace(lambda x: isinstance(x, sympy.Sum), lambda x: _picked(x, index, prior.value.shape))


def _is_slope_of_floor(x: Any) -> bool:
    """SymPy leaves it unevaluated. It is 0 wherever it exists."""
    x = x.expr if isinstance(x, sympy.Subs) else x
    return x == 0 or (isinstance(x, sympy.Derivative) and isinstance(x.expr, sympy.floor))


def _picked(total: Any, free: Index, shape: Shape) -> Any:
    """A sum over a whole axis against a Kronecker delta is one of its terms."""
    summand, limits = sympy.factor_terms(total.function), []
    for limit in total.limits:
        deltas = {
            sympy.KroneckerDelta(limit[0], i): i for i, n in zip(free, shape, strict=True) if limit[1:] == (0, n - 1)
        }
        delta = next((factor for factor in sympy.Mul.make_args(summand) if factor in deltas), None)
        if delta is None:
            limits.append(limit)
        else:
            summand = summand.subs(limit[0], deltas[delta])
    if len(limits) == len(total.limits):
        return total
    return sympy.Sum(summand, *limits) if limits else summand
