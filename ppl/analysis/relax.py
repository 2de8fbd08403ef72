"""Plan an unknown as another that suits the planner better, of which it is a function.

- A zero-sum vector becomes independent normal values, less their mean.
- The normal steps of a running sum, or of a linear recurrence, become the differences of the series that they make.
- Normal scores that are only ever multiplied by one unknown scale, as in a non-centred model, become that product,
  with any mean that is added to it. If the scale may well be minute, the change goes the other way.

Each can then join a Gaussian block, or be standardised.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl.dsl.distributions.base import Distribution
from ppl.dsl.distributions.positive import LogNormal
from ppl.dsl.distributions.real import Normal
from ppl.dsl.distributions.series import AutoRegressive
from ppl.dsl.distributions.vectors import ZeroSumNormal
from ppl.dsl.expression import Expr, as_expr, replay
from ppl.dsl.math import concatenate
from ppl.dsl.model import Statement
from ppl.dsl.tracing import stand_in
from ppl.ir.graph import Node, walk
from ppl.ir.interpret import evaluate

# Each row then reads every element, through their mean.
_LONGEST_ZERO_SUM = 500
_REACH = 12
# Below this scale, and beside data of about unit size, the centred form loses its digits.
_MINUTE, _UNLIKELY, _LIKELY = 1e-5, 1e-4, 1e-3
_PROBES = np.outer([1, -1], np.geomspace(1e-30, 1e30, 1201)).ravel()

# The new prior; what some expressions become if the unknown stands for the new one; and the new one's value.
_Change = tuple[Distribution, dict[int, Expr], Expr]


@dataclass(frozen=True)
class Relaxed:
    """A changed unknown keeps its name. `declared` has its old value in terms of the new unknowns.

    `planned` has its new value, in terms of the unknowns as they were just before its change.
    """

    statements: dict[str, Statement]
    declared: dict[str, Node]
    planned: dict[str, Node]


def relaxed(statements: Mapping[str, Statement], names: Container[str]) -> Relaxed:
    """Only unknowns among `names` are changed."""
    found, declared, planned = dict(statements), dict[str, Expr](), dict[str, Node]()
    # Without a gradient in every unknown, nothing would spare the centred form its funnel.
    is_plain = all(n in names and not s.value.node.whole_range for n, s in statements.items() if s.kind == "prior")
    is_plain &= not any(x.node.passing for s in statements.values() for x in _read(s))
    for name in [name for name, s in statements.items() if s.kind == "prior" and name in names and s.value.ndim]:
        x, dist = found[name].value, found[name].dist
        if type(dist) is ZeroSumNormal and x.shape[-1] <= _LONGEST_ZERO_SUM:
            change: _Change | None = Normal(0.0, dist["sd"]), {id(x): x - x.mean(-1, keepdims=True)}, x
        elif type(dist) is Normal:
            change = _series(found, x, dist)
            if is_plain and not change:
                change = _centred(found, x, dist) or _uncentred(found, x, dist)
        else:
            change = None
        if change is None:
            continue
        prior, done, planned[name] = *change[:2], change[2].node

        def again(old: Expr, name: str = name, done: dict[int, Expr] = done) -> Expr:
            return replay(old, lambda leaf: leaf, done) if name in old.node.inputs else old

        own = replace(found.pop(name), dist=prior)
        rest = [replace(s, dist=s.dist and s.dist.replaced(again), value=again(s.value)) for s in found.values()]
        parents = {parent for p in prior.parameters.values() for parent in p.node.inputs}
        rest.insert(max([k + 1 for k, s in enumerate(rest) if s.name in parents], default=0), own)
        found = {s.name: s for s in rest}
        declared = {other: again(value) for other, value in declared.items()} | {name: done[id(x)]}
    return Relaxed(found, {name: value.node for name, value in declared.items()}, planned)


def _read(statement: Statement) -> list[Expr]:
    """What a statement's term of the density reads, besides an unknown's own value."""
    given = [] if statement.kind in ("prior", "derive") else [statement.value]
    return [*given, *(statement.dist.parameters.values() if statement.dist else ())]


def _centred(statements: Mapping[str, Statement], x: Expr, dist: Normal) -> _Change | None:
    """The prior of `x` once scaled and shifted, and what each such use and `x` are if `x` stands for that."""
    name, (mean, sd) = x.detail["name"], dist.location_and_scale()
    reading = [(s.kind, part) for s in statements.values() for part in _read(s) if name in part.node.inputs]
    if not (mean.node.known and sd.node.known) or any(kind == "prior" for kind, _ in reading):
        return None
    for match in (partial(_shifted, x), partial(_scaled, x)):
        parts = walk([p for _, p in reading], partial(_is_end, name, match))
        uses = {id(part): use for part in parts if (use := match(part))}
        forms = {(shift.node, scale.node): (shift, scale) for shift, scale, _ in uses.values()}
        # What is multiplied by another single unknown is not on the scale that the likelihood sees.
        products = [pair for part in parts if id(part) not in uses for pair in _operands(part, "multiply")]
        scaled_again = any(name in a.node.inputs and not (b.node.known or b.shape) for a, b in products)
        if len(forms) == 1 and not scaled_again and not any(part.node == x.node for part in parts):
            ((shift, scale),) = forms.values()
            if not _chance_of_minute(scale.node, statements) < _UNLIKELY:
                break
            done = {key: scores for key, (_, _, scores) in uses.items()}
            location = shift + scale * mean if evaluate(mean.node).any() else shift
            return Normal(location, scale * sd), done | {id(x): (x - shift) / scale}, shift + scale * x
    return None


def _is_end(name: str, match: Callable[[Expr], object], part: Expr) -> bool:
    return name not in part.node.inputs or bool(match(part))


def _operands(part: Expr, function: str) -> list[Sequence[Expr]]:
    """Both ways round, if `part` is this function."""
    return [part.args, part.args[::-1]] if part.op == "elementwise" and part.detail["function"] == function else []


def _scaled(x: Expr, part: Expr) -> tuple[Expr, Expr, Expr] | None:
    """0, b and z, if `part` is b z, where z is `x` or some of its elements."""
    for scale, scores in _operands(part, "multiply"):
        source = scores.node.args[0] if scores.node.op == "take" else scores.node
        if source == x.node and not (scale.shape or scale.node.known or x.detail["name"] in scale.node.inputs):
            return as_expr(0.0), scale, scores
    return None


def _shifted(x: Expr, part: Expr) -> tuple[Expr, Expr, Expr] | None:
    """a, b and z, if `part` is a + b z for a single unknown a."""
    for shift, rest in _operands(part, "add"):
        if shift.node.op == "input" and not shift.shape and (found := _scaled(x, rest)):
            return shift, *found[1:]
    return None


def _uncentred(statements: Mapping[str, Statement], x: Expr, dist: Normal) -> _Change | None:
    """A Gaussian block is as well off with scores, and keeps its digits however small their scale becomes."""
    mean, sd = dist.location_and_scale()
    terms = [s for s in statements.values() if s.kind in ("observe", "potential")]
    if sd.shape or sd.node.known or not all(type(s.dist) in (Normal, LogNormal) for s in terms):
        return None
    if not _chance_of_minute(sd.node, statements) > _LIKELY:
        return None
    return Normal(0.0, 1.0), {id(x): mean + sd * x}, (x - mean) / sd


def _chance_of_minute(scale: Node, statements: Mapping[str, Statement]) -> float:
    """Under the prior. NaN unless it is a positive function of one unknown with a fixed prior."""
    name, *others = map(str, scale.inputs)
    prior = statements[name]
    if others or prior.value.shape or not prior.dist:
        return math.nan
    density = prior.dist.log_density(prior.value).node
    parts = walk([scale, density], lambda part: part.known)
    if density.inputs - {name} or not all(part.known or part.elementwise or part.op == "input" for part in parts):
        return math.nan
    with np.errstate(all="ignore"):
        scales, logs = (evaluate(node, {name: _PROBES}) for node in (scale, density))
        logs = np.nan_to_num(logs + np.log(np.abs(_PROBES)), nan=-np.inf, neginf=-np.inf)
        weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    return float(weights[scales < _MINUTE].sum()) if weights[~(scales > 0)].sum() < 1e-9 else math.nan


def _series(statements: Mapping[str, Statement], x: Expr, dist: Normal) -> _Change | None:
    """The prior of a series that `x` drives, and what that series and `x` are if `x` stands for the series."""
    name, dists = x.detail["name"], [(s.kind, s.dist) for s in statements.values() if s.dist]
    reading = [(kind, p) for kind, dist in dists for p in dist.parameters.values() if name in p.node.inputs]
    if x.shape[-1] < 2 or any(kind == "prior" for kind, _ in reading):
        return None
    for whole in walk([p for _, p in reading], lambda part: name not in part.node.inputs):
        if whole.op in ("cumsum", "scan") and whole.shape == x.shape and (rule := _rule(whole, x)):
            carry, first, gain, constant = rule
            before = concatenate([first + np.zeros((*x.shape[:-1], 1)), x[..., :-1]], -1)
            mean, sd = dist.location_and_scale()
            start = (
                0.0
                if first.node.known and not evaluate(first.node).any()
                else carry * first * (np.arange(x.shape[-1]) == 0)
            )
            prior = AutoRegressive(carry, variance=(gain * sd) ** 2, constant=constant + gain * mean + start)
            return prior, {id(whole): x, id(x): (x - carry * before - constant) / gain}, whole
    return None


def _rule(whole: Expr, x: Expr) -> tuple[Expr, Expr, Expr, Expr] | None:
    """a, s[-1], b and c, if `whole` is s[t] = a s[t - 1] + b x[t] + c."""
    carry, first, drive = as_expr(1.0), as_expr(0.0), whole.args[0]
    if whole.op == "scan":
        traced, state = whole.detail["traced"], stand_in((), ())
        parts = [*traced.inputs, *traced.captured]
        inner = walk(traced.results, lambda part: part.owner is None or any(part is other for other in parts))
        if len(traced.results) > 1 or any(part.shape for part in inner):
            return None
        first, count = whole.args[0], len(traced.inputs)
        if any(part.op != "elementwise" and part.args and not any(part is other for other in parts) for part in inner):
            return None
        if not (split := _linear(traced.again([state, *whole.args[1:count]], whole.args[count:])[0], state)):
            return None
        carry, drive = split
    elif whole.detail["axis"] % x.ndim != x.ndim - 1:
        return None
    if not (split := _linear(drive, x)) or carry.shape or x.detail["name"] in carry.node.inputs | first.node.inputs:
        return None
    return None if split[0].node.known and not evaluate(split[0].node).all() else (carry, first, *split)


def _linear(root: Expr, x: Expr, reach: int = _REACH) -> tuple[Expr, Expr] | None:
    """b and c, if `root` is b x + c element by element, with `x` in it once."""
    if root is x:
        return as_expr(1.0), as_expr(0.0)
    reads = [x.node.detail in arg.node.inputs for arg in root.args]
    function = (
        "same" if root.args and root.node == root.args[0].node else root.op == "elementwise" and root.detail["function"]
    )
    if sum(reads) != 1 or not reach or not (inner := _linear(root.args[reads.index(True)], x, reach - 1)):
        return None
    (b, c), other = inner, root.args[-1 if reads[0] else 0]
    match function:
        case "same":
            return b, c
        case "negative":
            return -b, -c
        case "add":
            return b, c + other
        case "subtract":
            return (b, c - other) if reads[0] else (-b, other - c)
        case "multiply" | "divide" if reads[0] or function == "multiply":
            factor = other if function == "multiply" else 1 / other
            return b * factor, c if c.node.known and not c.shape and not evaluate(c.node) else c * factor
    return None
