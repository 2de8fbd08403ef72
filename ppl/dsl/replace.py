"""A model with other data: its declarations, made again and so checked again."""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

from ppl.dsl.expression import Expr, replay
from ppl.dsl.model import Declarations, Statement, statements
from ppl.dsl.table import Group
from ppl.errors import ModelError

M = TypeVar("M", bound=Declarations)


def with_data(model: M, data: Any) -> M:
    """A new model. `data` maps inputs, or tables by their dim, to replacements; or it is the one table's."""
    inputs, frames = sorted_data(model, data)
    new = type(model).__new__(type(model))
    Declarations.__init__(new)
    for dim, table in model._tables.items():
        new.table(frames.get(dim, table.columns), dim=dim)

    def leaf(old: Expr) -> Expr:
        if "table" in old.detail:
            return new._tables[old.detail["table"]].reread(old)
        return new._statements[old.detail["name"]].value

    # Labels come first, each from where it came before, since they define the dimensions that others name.
    used = [x for table in model._tables.values() for x in table.used.values()]
    setters = {x.levels.name: x for x in used if isinstance(x, Group) and x.sets_labels}
    for name, axis in model._dimensions.groups.items():
        if name not in setters and axis.labels is not None:
            new._dimensions.register_labels(name, axis.labels)
    for group in setters.values():
        leaf(group)
    done: dict[int, Expr] = {}
    again = partial(replay, leaf=leaf, done=done)
    for old in (old for old in statements(model).values() if not old.implied):
        if old.kind == "data":
            new.data(old.name, inputs.get(old.name, _unowned(old.value)), dims=named_dims(old))
        elif written := old.written:
            dist, value = written.dist.replaced(again), again(written.value)
            done[id(written.result)] = new.observe(old.name, dist, value, missing=written.missing)
        elif old.dist:
            new.prior(old.name, old.dist.replaced(again), shape=old.shape, dims=named_dims(old))
        else:
            getattr(new, old.kind)(old.name, again(old.value.args[0]))
    return new


def _unowned(value: Expr) -> Expr:
    axes = tuple(type(axis)(index=axis.index) for axis in value.axes)
    return Expr("constant", value.node, axes, boolean=value.boolean)


def named_dims(statement: Statement) -> Any:
    """The statement's dims, by name."""
    return None if statement.dims is None else [axis.name for axis in statement.value.axes]


def sorted_data(model: Declarations, data: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The replacements for inputs, and those for tables."""
    names, tables = statements(model, "data"), model._tables
    if not isinstance(data, Mapping):
        if len(tables) != 1:
            raise ModelError(
                f"data= is a frame, but the model has {len(tables)} tables. "
                "Pass a dict from the names of its inputs, or the dims of its tables, to their replacements."
            )
        return {}, dict.fromkeys(tables, data)
    inputs = {name: value for name, value in data.items() if name in names}
    frames = {
        dim: value
        for dim, value in data.items()
        if dim in tables and dim not in names and (isinstance(value, Mapping) or hasattr(value, "columns"))
    }
    rest = {name: value for name, value in data.items() if name not in inputs and name not in frames}
    if rest and (len(tables) != 1 or frames):
        known = ", ".join(map(repr, [*names, *tables])) or "none: declare them with m.data or m.table"
        raise ModelError(f"data= replaces {next(iter(rest))!r}, which is not an input. The model's inputs are {known}.")
    return inputs, dict.fromkeys(tables, rest) if rest else frames
