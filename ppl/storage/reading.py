"""Declare a described model again, through the calls that a user makes. Nothing in a description is run as code."""

import json
import math
from typing import Any, get_args

import numpy as np

from ppl.backend.samplers import Request, configured
from ppl.dsl.axes import PLAIN, Axis
from ppl.dsl.expression import Expr, as_expr, make
from ppl.dsl.model import Declarations, Kind
from ppl.dsl.table import Columns, as_labels
from ppl.dsl.tracing import Traced, stand_in
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate
from ppl.storage import families
from ppl.storage.callbacks import Absent
from ppl.storage.values import Json, from_json
from ppl.storage.writing import Description


def declare(description: Description, model: Declarations) -> tuple[Request, ...]:
    """Fill an empty `model`, and return what `method=` asked for."""
    content = json.loads(description.text)
    reader = _Reader(model, description.numbers, content["expressions"])
    labels = {name: as_labels(from_json(items)) for name, items in content["labels"]}
    for table in content["tables"]:
        model.table(reader.columns(table, labels), dim=table["dim"])
    for name, items in labels.items():
        model._dimensions.register_labels(name, items)
    for table in content["tables"]:
        for name, _, has_levels, exact, sets_labels in table["groups"]:
            group = model._tables[table["dim"]].group(name := from_json(name), levels=labels[str(name)])
            group.detail.update(levels=group.detail["levels"] if has_levels else None, exact=exact)
            group.sets_labels = sets_labels
    calls = {kind: getattr(model, kind) for kind in get_args(Kind)}
    for statement in content["statements"]:
        calls[statement.pop("kind")](**{key: reader.value(value) for key, value in statement.items()})
    return tuple(
        Request(tuple(names), configured(method, reader.value(options)), insistent)
        for names, method, insistent, options in content["method"]
    )


class _Reader:
    def __init__(self, model: Declarations, numbers: Array, expressions: list[Json]) -> None:
        self._model, self._numbers, self._records = model, numbers, expressions
        self._built: list[Expr] = []
        self._tags = {
            "array": self._array,
            "expression": self._expression,
            "distribution": lambda fields: families.restored(**self.value(fields)),
            "traced": lambda parts: Traced(*self.value(parts)),
            "function": Absent,
        }

    def value(self, value: Json) -> Any:
        return from_json(value, self._tags)

    def _array(self, place: Json) -> Array:
        start, shape, boolean = place
        values = self._numbers[start : start + math.prod(shape)].reshape(shape)
        return values.astype(bool) if boolean else values

    def columns(self, table: Json, labels: dict[str, Array]) -> Columns:
        found = {from_json(name): self.value(values) for name, values in table["columns"]}
        for name, codes, *_ in table["groups"]:
            found[from_json(name)] = labels[str(from_json(name))][self.value(codes).astype(np.intp)]
        if table["dim"] in labels:
            found[table["dim"]] = labels[table["dim"]]
        return Columns(found or {table["dim"]: np.arange(table["rows"])})

    def _expression(self, number: int) -> Expr:
        # Not all at once, since an expression may name a variable that is yet to be declared.
        while len(self._built) <= number:
            self._built.append(self._build(self._records[len(self._built)]))
        return self._built[number]

    def _build(self, record: Json) -> Expr:
        op = record["op"]
        if "args" in record:
            args, detail = [self._built[k] for k in record["args"]], self.value(record["detail"])
            if "value" in record:
                known = [evaluate(arg.node) for arg in args]
                detail["callee"] = Absent(detail["callee"].__name__, known, self.value(record["value"]))
            return make(op, *args, **detail)
        if op == "constant":
            return as_expr(self.value(record["value"]))
        if op == "traced":
            return self._stand_in(record)
        name = from_json(record["name"])
        if "table" not in record:
            statement = self._model._statements[name]
            return statement.written.result if statement.written else statement.value
        table = self._model._tables[record["table"]]
        if op == "level_column":
            return table.group(from_json(record["group"])).column(name)
        return table.group(name) if op == "group" else table[name]

    def _stand_in(self, record: Json) -> Expr:
        groups = self._model._dimensions.groups
        axes = [groups[name] if labelled else Axis(name) if name else PLAIN for name, labelled in record["axes"]]
        within, whole_range = from_json(record["ranges"])
        x = stand_in(tuple(record["shape"]), tuple(axes), within)
        x.node.whole_range, x.boolean, x.levels = whole_range, record["boolean"], groups.get(record["levels"])
        return x
