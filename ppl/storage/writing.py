"""A model, with its data, as JSON and one vector of numbers. docs/storage.md has the format."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from ppl.backend.samplers import Request, Sampler
from ppl.dsl.arrays import to_numbers
from ppl.dsl.axes import Axis
from ppl.dsl.distributions.base import Distribution, as_shape
from ppl.dsl.expression import Expr
from ppl.dsl.model import Declarations, Statement, statements
from ppl.dsl.replace import named_dims
from ppl.dsl.table import Group, Table
from ppl.dsl.tracing import Traced
from ppl.errors import ModelError
from ppl.ir.foreign import name_of
from ppl.ir.graph import Array, walk
from ppl.ir.interpret import evaluate
from ppl.ir.ranges import value_range
from ppl.storage import families
from ppl.storage.values import Json, to_json

LEAVES = ("unknown", "data", "column", "group", "level_column")


@dataclass(frozen=True)
class Description:
    """`text` is JSON, whose arrays lie in `numbers`."""

    text: bytes
    numbers: Array

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.text)
        digest.update(self.numbers.data)
        return digest.hexdigest()


def describe(model: Declarations, requests: Sequence[Request]) -> Description:
    """Of a table, only the columns that the model used are kept."""
    writer, groups = _Writer(model), model._dimensions.groups
    content = {
        "labels": [[name, _labels(axis)] for name, axis in groups.items()],
        "tables": [writer.table(table) for table in model._tables.values()],
        "statements": [writer.statement(s) for s in statements(model).values() if not s.implied],
        "method": [[r.names, r.method, r.insistent, writer.options(r.sampler)] for r in requests],
        "expressions": writer.expressions,
    }
    text = json.dumps(content, allow_nan=False, separators=(",", ":")).encode()
    return Description(text, np.concatenate([np.empty(0), *writer.arrays]))


def _labels(axis: Axis) -> Json:
    assert axis.labels is not None
    return to_json(axis.labels.tolist())


class _Writer:
    """Expressions are numbered so that each comes after all that it refers to."""

    def __init__(self, model: Declarations) -> None:
        self.expressions: list[Json] = []
        self.arrays: list[Array] = []
        self._numbers: dict[Expr, int] = {}
        self._starts: dict[bytes, int] = {}
        self._size = 0
        self._observed = {s.written.result: name for name, s in statements(model).items() if s.written}

    def array(self, values: Array) -> Json:
        flat = np.ascontiguousarray(values, np.float64).ravel()
        # Libraries mark a missing value with NaNs of different bits.
        flat = np.where(gaps, np.nan, flat) if (gaps := np.isnan(flat)).any() else flat
        if (key := hashlib.sha256(flat.data).digest()) not in self._starts:
            self._starts[key], self._size = self._size, self._size + flat.size
            self.arrays.append(flat)
        return {"array": [self._starts[key], values.shape, values.dtype == bool]}

    def known(self, x: Expr) -> Json:
        values = np.asarray(evaluate(x.node)).astype(bool if x.boolean else float, copy=False)
        return self.array(values) if values.ndim else to_json(values.item())

    def value(self, value: Any) -> Json:
        return to_json(value, self._other)

    def _other(self, value: Any) -> Json:
        if isinstance(value, Expr):
            return {"expression": self.expression(value)}
        if isinstance(value, Distribution):
            return {"distribution": self.value(families.described(value))}
        if isinstance(value, Traced):
            return {"traced": self.value([list(value.inputs), list(value.captured), list(value.results)])}
        return {"function": name_of(value)} if callable(value) else self.array(to_numbers(value, "A setting")[0])

    def options(self, sampler: Sampler) -> Json:
        return self.value({f.name: getattr(sampler, f.name) for f in fields(sampler)})  # type: ignore[arg-type]

    def expression(self, root: Expr) -> int:
        for x in walk([root], lambda x: x in self._numbers or x in self._observed):
            if x not in self._numbers:
                record = self._record(x)
                self._numbers[x] = len(self.expressions)
                self.expressions.append(record)
        return self._numbers[root]

    def _record(self, x: Expr) -> Json:
        if x in self._observed:
            return {"op": "observed", "name": self._observed[x]}
        if x.args:
            record = {"op": x.op, "args": [self._numbers[arg] for arg in x.args], "detail": self.value(x.detail)}
            return record | {"value": self.known(x)} if x.op == "external" and x.node.known else record
        if x.op in LEAVES:
            return {
                "op": x.op,
                **{key: to_json(x.detail[key]) for key in ("name", "table", "group") if key in x.detail},
            }
        if x.op == "traced":
            axes = [[axis.name, axis.labels is not None] for axis in x.axes]
            ranges = to_json([value_range(x.node), x.node.whole_range])
            kinds = {"boolean": x.boolean, "levels": x.levels and x.levels.name}
            return {"op": "traced", "shape": x.shape, "axes": axes, "ranges": ranges, **kinds}
        if not x.node.known:
            raise ModelError(f"An expression of the kind {x.op!r} cannot be stored.")
        return {"op": "constant", "value": self.known(x)}

    def table(self, table: Table) -> Json:
        groups = [x for x in table.used.values() if isinstance(x, Group)]
        return {
            "dim": table.dim,
            "rows": table.columns.rows,
            "columns": [[to_json(name), self.known(x)] for (use, name), x in table.used.items() if use == "column"],
            "groups": [
                [
                    to_json(x.detail["name"]),
                    self.known(x),
                    x.detail["levels"] is not None,
                    x.detail["exact"],
                    x.sets_labels,
                ]
                for x in groups
            ],
        }

    def statement(self, s: Statement) -> Json:
        arguments: dict[str, Any]
        if s.kind == "data":
            return {"kind": "data", "name": s.name, "array": self.known(s.value), "dims": named_dims(s)}
        if s.written:
            arguments = {"dist": s.written.dist, "value": s.written.value, "missing": s.written.missing}
        elif s.dist:
            arguments = {"dist": s.dist, "shape": None if s.shape is None else as_shape(s.shape), "dims": named_dims(s)}
        else:
            arguments = {"expr": s.value.args[0]}
        return {"kind": s.kind, "name": s.name, **{key: self.value(value) for key, value in arguments.items()}}
