"""The log likelihood of each row of an observation, at each draw."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray

from ppl.analysis.lower import Layout
from ppl.analysis.ownership import NOBODY, own_elements
from ppl.analysis.unconstrain import in_free, to_free, transforms
from ppl.backend import build
from ppl.backend.codegen.jit import Function
from ppl.backend.job import Settings, check_memory
from ppl.backend.rows import map_rows
from ppl.backend.simulation import Simulation
from ppl.dsl.expression import Expr
from ppl.dsl.math import where
from ppl.dsl.model import Declarations, Statement, statements
from ppl.dsl.rebuild import FROZEN, Rebuilt
from ppl.errors import ModelError
from ppl.ir import graph
from ppl.ir.graph import Array, Node, Shape
from ppl.ir.interpret import evaluate
from ppl.ir.rewrite import add_all, broadcast, move, substitute
from ppl.ir.selection import narrowed
from ppl.results import export, integrals
from ppl.results.variables import Labels

# How many log likelihoods cross-validation holds at a time, and how many integrals, which are to stay in the cache.
_AT_ONCE, _INTEGRALS_AT_ONCE = 2**22, 2**15
# A double integral costs fifty single ones, so it is taken only for this many rows.
_MOST_DOUBLE = 200
_MOST_UNKNOWNS = 3


def observation(statements: Mapping[str, Statement], name: str | None) -> Statement:
    observed = {other: s for other, s in statements.items() if s.written}
    if not observed:
        raise ModelError(
            "This fit has no observed variable, and so no rows to score: a potential, like the density given to "
            "ppl.sample, is one number. Declare the data with m.observe, or compare the fits by fit.evidence()."
        )
    if name not in observed and (name is not None or len(observed) != 1):
        raise ModelError(f"name= must be one of the observed variables, which are {list(observed)}, but is {name!r}.")
    return observed[next(iter(observed)) if name is None else name]


def batch(s: Statement) -> Shape:
    assert s.dist is not None
    return s.value.shape[: s.value.ndim - s.dist.event_rank]


def given_rows(s: Statement) -> Array:
    """Where those that count lie among the rows that were given."""
    assert s.written is not None
    return np.arange(math.prod(batch(s))) if s.written.kept is None else s.written.kept


def selected(s: Statement, rows: Array) -> Statement:
    """Only some of its rows, along one axis."""
    assert s.dist is not None
    shape = batch(s)
    values = s.value.reshape(math.prod(shape), *s.value.shape[len(shape) :])[rows]
    return Statement(s.kind, s.name, values, s.dist.selected(shape, rows))


def _density(s: Statement, *, guarded: bool = True) -> Node:
    """It need not be `guarded` at the draws of a fit to these very rows, which make them all possible."""
    assert s.dist is not None
    x: Expr = s.dist.formula(s.value)
    return broadcast(
        (where(s.dist.supports(s.value) & s.dist.is_defined(), x, -np.inf) if guarded else x).node, batch(s)
    )


def _labelled(s: Statement, values: Array) -> xarray.DataArray:
    assert s.written is not None
    coords = dict(list(Labels.of(s.name, s.value).coords.items())[: len(batch(s))])
    labels = Labels(s.name, coords if s.written.kept is None else {f"{s.name}_row": s.written.kept})
    return export.labelled(labels, values.reshape(values.shape[:2] + batch(s)))


def log_likelihood(compiler: build.Compiler, s: Statement, trace: Array) -> xarray.DataArray:
    doubles = math.prod(trace.shape[:2] + batch(s))
    check_memory(doubles, f"The log likelihoods of {s.name!r}", "fit.loo() needs far less.")
    node = _density(s, guarded=False)
    return _labelled(s, map_rows(build.compiled(build.values_program(compiler.layout, [node]))[0], trace))


def on_new_rows(
    model: Declarations, s: Statement, trace: Array, data: Any, new_levels: str, settings: Settings
) -> xarray.DataArray:
    simulation = Simulation(statements(model, "prior"), model._identity)
    rebuilt = Rebuilt.on(model, data, new_levels, simulation.draw)
    try:
        new = rebuilt.observation(s)
        if rebuilt.could_hide_old_rows:
            rebuilt.longer(Simulation({}, model._identity).draw).observation(s)
    except ModelError as error:
        raise ModelError(f"{error} {FROZEN}" if "shape" in str(error) else str(error)) from None
    return _labelled(new, simulation.run(_density(new), f"the log likelihood of {s.name!r}", trace, settings))


@dataclass(frozen=True)
class Scores:
    """The log likelihoods of some `rows`, as (draw, row), and how far they can be off."""

    rows: Array
    values: Array
    error: float


def scores(compiler: build.Compiler, s: Statement, trace: Array, rows: Array) -> Iterator[Scores]:
    """For cross-validation: some rows at a time, in any order, with each row's own unknowns integrated out.

    Given its own unknown a row is predicted too well, and no weighting of the draws can undo that.
    """
    elements = own_elements(compiler.statements, s)
    owned = np.array([each[rows] != NOBODY for each in elements.values()], bool).reshape(-1, rows.size)
    gapped = _partly_seen(s)
    kinds, kind_of = np.unique(np.vstack([owned, rows >= 0]), axis=1, return_inverse=True)
    for k, kind in enumerate(kinds[:-1].T):
        alike = rows[kind_of.ravel() == k]
        own = _affordable([compiler.priors[name] for name, has in zip(elements, kind, strict=True) if has], alike.size)
        if (partial := np.intersect1d(alike, gapped)).size and not any(p.name == f"{s.name}_missing" for p in own):
            raise ModelError(
                f"Row {given_rows(s)[partial[0]]} of {s.name!r} is only partly seen, and its gaps cannot be integrated "
                "out, so it cannot be scored. Make such rows missing whole."
            )
        pieces = math.ceil(math.prod(trace.shape[:2]) * alike.size / _AT_ONCE)
        for some in np.array_split(alike, min(pieces, alike.size)):
            values = _integrated(compiler.layout, selected(s, some), trace, {p: elements[p.name][some] for p in own})
            yield Scores(some, values, integrals.TOLERANCE if own else 1e-9)


def _partly_seen(s: Statement) -> Array:
    assert s.written is not None
    if s.value.node.known:
        return np.empty(0, int)
    gaps = np.isnan(evaluate(s.written.value.node)).reshape(-1, math.prod(s.value.shape[len(batch(s)) :]))
    return np.flatnonzero(gaps[given_rows(s)].any(axis=1))


def _affordable(own: Sequence[Statement], rows: int) -> list[Statement]:
    """Those nearest the data, in the order of their declaration. To leave the others as drawn is noisier, not wrong."""
    continuous = np.cumsum([p.value.node.whole_range is None for p in own])
    return list(own[: min(int(np.sum(continuous <= 1 + (rows <= _MOST_DOUBLE))), _MOST_UNKNOWNS)])[::-1]


def _integrated(layout: Layout, s: Statement, trace: Array, own: Mapping[Statement, Array]) -> Array:
    found = transforms(own)

    def picked(node: Node, at: Array) -> Node:
        return move(node, lambda a: np.ravel(a)[at])

    priors = [_density(selected(p, at), guarded=p.value.node.whole_range is not None) for p, at in own.items()]
    joint = add_all(
        [*in_free([_density(s), *priors], found), *(picked(found[p.name].log_jacobian, at) for p, at in own.items())]
    )
    free = to_free({p.name: p.value.node for p in own}, found)
    starts = [picked(free[p.name], at) for p, at in own.items()]
    (function, *starting), columns = _on_few_columns([broadcast(joint, batch(s)), *starts], layout)
    points = np.asarray(trace[..., columns]).reshape(math.prod(trace.shape[:2]), -1)
    places = [np.searchsorted(columns, layout.starts[p.name] + at) for p, at in own.items()]
    # The draws are a good place to begin, unless they have rounded to a bound.
    for place, start in zip(places, [map_rows(each, points) for each in starting], strict=True):
        points[:, place] = np.nan_to_num(start, posinf=30, neginf=-30)
    # A sum over values goes outside, so that each value's integral finds its own peak.
    order = sorted(zip(places, (p.value.node.whole_range for p in own), strict=True), key=lambda pair: not pair[1])

    def integral(points: Array, depth: int) -> Array:
        if depth == len(order):
            return np.asarray(np.fmax(map_rows(function, points), -np.inf))
        place, whole = order[depth]

        def integrand(draws: Array, x: Array) -> Array:
            moved = points[draws]
            moved[:, place] = x
            values = integral(moved, depth + 1)
            values[values == np.inf] = -np.inf
            return values

        start = points[:, place]
        return (
            integrals.over_whole_numbers(integrand, start, whole) if whole else integrals.over_reals(integrand, start)
        )

    if not own:
        return integral(points, 0)
    step = max(_INTEGRALS_AT_ONCE // len(s.value), 1)
    with np.errstate(all="ignore"):
        return np.concatenate([integral(points[k : k + step], 0) for k in range(0, len(points), step)])


def _on_few_columns(nodes: Sequence[Node], layout: Layout) -> tuple[list[Function], Array]:
    """Functions of only the columns of a trace that they read, so that a few rows cost as little as a few should."""
    nodes = substitute(nodes, {}, lambda node: narrowed(node, node.size + 1))
    reads: dict[Node, list[Node]] = {}
    for node in graph.walk(nodes, lambda node: node.known):
        for x in (arg for arg in node.args if arg.op == "input"):
            reads.setdefault(x, []).append(node if node.op == "take" else x)
    for x in (node for node in nodes if node.op == "input"):
        reads.setdefault(x, []).append(x)
    smaller, replacements, columns = {}, dict[Node, Node](), [np.empty(0, int)]
    for x in sorted(reads, key=lambda x: layout.starts[x.detail]):
        offsets = {read: graph.positions(x.shape) if read == x else read.detail for read in reads[x]}
        used = np.unique(np.concatenate([np.ravel(each) for each in offsets.values()]))
        part = smaller[x.detail] = graph.variable(x.detail, x.shape if used.size == x.size else used.shape)
        part.whole_range = x.whole_range
        if used.size < x.size:
            replacements |= {read: graph.take(part, np.searchsorted(used, at)) for read, at in offsets.items()}
        columns.append(layout.starts[x.detail] + used)
    programs = (build.values_program(Layout.of(smaller), [node]) for node in substitute(nodes, replacements))
    return build.compiled(*programs), np.concatenate(columns)
