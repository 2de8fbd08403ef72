"""Families over a set of categories, which run along the last axis of their parameters."""

from typing import Any

import numpy as np

from ppl.dsl import indexing
from ppl.dsl.axes import Axes
from ppl.dsl.distributions.base import Distribution, Noise
from ppl.dsl.distributions.vectors import Increasing
from ppl.dsl.expression import Expr, as_expr, call
from ppl.dsl.math import concatenate, expm1, log, logit, maximum, minimum, softmax, softplus, stack, where, xlogy
from ppl.dsl.special import log_gamma
from ppl.dsl.supports import BOUND, COUNT, NON_NEGATIVE, POSITIVE, SIMPLEX, Support
from ppl.errors import ModelError
from ppl.ir.graph import Node, Shape, walk
from ppl.ir.interpret import evaluate
from ppl.ir.whole import whole_range

_RATIONAL = frozenset("input add subtract multiply divide negative square take concatenate sum".split())  # noqa: SIM905


def chances_domain(p: Expr) -> Support:
    return SIMPLEX if p.ndim and not _is_simplex(p) else NON_NEGATIVE


def _is_simplex(p: Expr) -> bool:
    """Whether the rows of `p` sum to 1 whatever the unknowns are. A test of their sum would tie them together."""
    while p.op == "named" or (p.op == "index" and _keeps_rows(p)):
        p = p.args[0]
    if p.detail.get("function") == "where" and p.args[0].shape[-1:] in ((), (1,)):
        return all(choice.shape[-1:] == p.shape[-1:] and _is_simplex(choice) for choice in p.args[1:])
    return bool(p.detail.get("simplex")) or _sums_to_one(p.node)


def _keeps_rows(subscript: Expr) -> bool:
    last = indexing.expand(subscript.detail["key"], subscript.args[0].ndim, subscript.args[1:])[-1]
    return isinstance(last, slice) and last == slice(None)


def _sums_to_one(p: Node) -> bool:
    """A rational function that is 1 at arbitrary points is 1 everywhere, as the sum of q and 1 - q is."""
    nodes = [node for node in walk([p], lambda node: node.known) if not node.known]
    if any(node.op not in _RATIONAL for node in nodes):
        return False
    rng = np.random.default_rng(0)
    points = ({n.detail: rng.uniform(0.1, 0.9, n.shape) for n in nodes if n.op == "input"} for _ in range(2))
    return all((abs(evaluate(p, point).sum(-1) - 1) < 1e-13).all() for point in points)


def _entry(table: Expr, x: Expr) -> Expr:
    """From each row of `table`. A value that is no category reads any entry."""
    bounds = whole_range(x.node)
    if bounds is None or bounds[0] < 0 or bounds[1] >= table.shape[-1]:
        x = call("floor", minimum(maximum(where(x == x, x, 0), 0), table.shape[-1] - 1))
    return table[*np.indices(table.shape[:-1], sparse=True), 1 * x if x.boolean else x]


class _OverCategories(Distribution):
    ranks = dict.fromkeys(("p", "logit", "n", "concentration"), 1)

    def _vector(self, name: str) -> Expr:
        if not self[name].ndim or not self[name].shape[-1]:
            raise ModelError(f"the {name} of {type(self).__name__} needs a last axis with one entry for each category")
        return self[name]

    @property
    def p(self) -> Expr:
        return self._vector("p") if "p" in self.parameters else softmax(self._vector("logit"))

    def event(self) -> tuple[Shape, Axes]:
        chances = self._vector(next(reversed(self.parameters)))
        return (chances.shape[-1:], chances.axes[-1:]) if self.event_rank else ((), ())

    def domain(self, name: str) -> Support:
        if name == "p":
            return chances_domain(self._vector("p"))
        return {"logit": BOUND, "n": COUNT, "concentration": POSITIVE}[name]


class Categorical(_OverCategories):
    """A category from 0 to K - 1, with the chances given as `p=` (rows sum to 1) or `logit=` along the last axis."""

    def __init__(self, *, p: Any = None, logit: Any = None) -> None:
        super().__init__(**self.one_of(p=p, logit=logit))

    @property
    def support(self) -> Support:
        return Support(0.0, self.p.shape[-1] - 1.0, whole=True)

    def formula(self, x: Expr) -> Expr:
        return _entry(log(self.p), x)

    def draw(self, noise: Noise) -> Expr:
        return (self.p.cumsum(-1)[..., :-1] < noise.uniform()[..., None]).sum(-1)


class OrderedLogistic(Distribution):
    """A category from 0 to K: how many of K increasing `cutpoints` lie below `eta` plus standard logistic noise."""

    domains, ranks = {"cutpoints": Increasing()}, {"cutpoints": 1}

    def __init__(self, eta: Any, cutpoints: Any) -> None:
        super().__init__(eta=eta, cutpoints=cutpoints)

    @property
    def support(self) -> Support:
        return Support(0.0, float(self._cutpoints.shape[-1]), whole=True)

    @property
    def _cutpoints(self) -> Expr:
        return self["cutpoints"] if self["cutpoints"].ndim else self["cutpoints"][None]

    def formula(self, x: Expr) -> Expr:
        """sigmoid(a) - sigmoid(b) is sigmoid(a) sigmoid(-b) (1 - exp(b - a)), in which nothing cancels."""
        cuts, eta = self._cutpoints, self["eta"]
        edge = np.zeros((*cuts.shape[:-1], 1))
        below, above = concatenate([edge - np.inf, cuts], -1), concatenate([cuts, edge + np.inf], -1)
        gaps = concatenate([edge, log(-expm1(cuts[..., :-1] - cuts[..., 1:])), edge], -1)
        return _entry(gaps, x) - softplus(eta - _entry(above, x)) - softplus(_entry(below, x) - eta)

    def draw(self, noise: Noise) -> Expr:
        return (self._cutpoints < (self["eta"] + logit(noise.uniform()))[..., None]).sum(-1)


class Multinomial(_OverCategories):
    """The counts in each category of `n` trials, with the chances given as `p=` or `logit=` along the last axis."""

    event_rank = 1

    def __init__(self, n: Any, *, p: Any = None, logit: Any = None) -> None:
        super().__init__(n=as_expr(n, "The n of Multinomial")[..., None], **self.one_of(p=p, logit=logit))

    def keywords(self) -> dict[str, Any]:
        return self.parameters | {"n": self["n"][..., 0]}

    @property
    def support(self) -> Support:
        return Support(0.0, self["n"], whole=True, total=self["n"])

    def formula(self, x: Expr) -> Expr:
        return (xlogy(x, self.p) - log_gamma(x + 1)).sum(-1) + log_gamma(self["n"][..., 0] + 1)

    def draw(self, noise: Noise) -> Expr:
        """Each count is binomial given those before it."""
        rest = self.p[..., ::-1].cumsum(-1)[..., ::-1]
        shares = where(rest > 0, minimum(self.p / rest, 1), 0)
        left, counts = self["n"][..., 0] + np.zeros(noise.shape[:-1]), []
        for k in range(noise.shape[-1] - 1):
            counts.append(noise.over(noise.shape[:-1]).binomial(left, shares[..., k]))
            left = left - counts[-1]
        return stack([*counts, left], -1)


class Dirichlet(_OverCategories):
    """Positive shares that sum to 1 along the last axis, with means in proportion to `concentration`."""

    event_rank = 1
    support = Support(0.0, 1.0, open=True, total=1.0)

    def __init__(self, concentration: Any) -> None:
        super().__init__(concentration=concentration)

    def event(self) -> tuple[Shape, Axes]:
        if self._vector("concentration").shape[-1] < 2:
            raise ModelError("the concentration of Dirichlet needs at least two categories")
        return super().event()

    def formula(self, x: Expr) -> Expr:
        a = self["concentration"]
        return ((a - 1) * log(x)).sum(-1) + (log_gamma(a.sum(-1)) - log_gamma(a).sum(-1))

    def draw(self, noise: Noise) -> Expr:
        return softmax(noise.log_gamma(self["concentration"]))

    def centre(self) -> Expr:
        return self["concentration"] / self["concentration"].sum(-1, keepdims=True)
