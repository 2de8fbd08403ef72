"""A normal conditional that known bounds cut short: its draw, its integral, and whether they are worth having."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from ppl.analysis.compress import compress
from ppl.analysis.conditionals import Addend, Conditional, Declined
from ppl.analysis.unconstrain import transforms
from ppl.analysis.wrap import wrap
from ppl.dsl.distributions import tails
from ppl.dsl.distributions.truncated import Truncated
from ppl.dsl.math import expm1, log, log1p, maximum, minimum, normal_cdf, sqrt, where
from ppl.dsl.model import Statement
from ppl.dsl.special import HALF_LOG_TWO_PI, log_add, normal_quantile
from ppl.ir.graph import Node, walk
from ppl.ir.interpret import evaluate
from ppl.ir.ranges import non_negative, value_range
from ppl.ir.rewrite import broadcast, substitute

NAME = "TruncatedNormal"
# In standard deviations. Further from the mean or narrower than these, the density falls almost exponentially.
_FAR, _NARROW = 300.0, 1e-5
# The integral may add this many operations for each element, and this share of the rest.
_OVERHEAD, _GROWTH = 120, 0.25


def cut_normal(prior: Statement, x: Node, addends: Sequence[Addend], linear: Node, square: Node) -> Conditional:
    """From the coefficients of x and x^2. All is measured from the mode, so a large mean costs no digits."""
    assert prior.dist is not None
    precision = -2 * wrap(square)
    _check_concave(precision.node, proper=prior.dist.proper)
    # An element that nothing reads keeps its uniform or exponential prior, as the limit of a very wide normal.
    precision = maximum(precision, 1e-200)
    lower, upper = tails.ends(prior.dist)
    mean, root = wrap(linear) / precision, sqrt(precision)
    mode = minimum(maximum(mean, lower), upper)

    # Standard scores, mirrored so that `near` is the bound nearer to the mean and `far` lies above both.
    from_lower = (mean - lower <= upper - mean) if value_range(upper.node)[0] < math.inf else lower < upper
    sign, bound = where(from_lower, 1.0, -1.0), where(from_lower, lower, upper)
    near, width = sign * (bound - mean) * root, (upper - lower) * root
    beyond = tails.log_difference(log(normal_cdf(-near)), log(normal_cdf(-(near + width))))
    if value_range((upper - lower).node)[0] == math.inf:
        beyond = log(normal_cdf(-near))
    steep = (near > _FAR) | (width < _NARROW)
    # There the hazard at a distance t from the bound is rate + t.
    rate = where(near > _FAR, near + 1 / near, maximum(near, 1e-30))
    kept = -expm1(-width * (rate + where(near > _FAR, 0.5 * width, 0.0)))
    integral = where(steep, log(kept / rate), beyond + 0.5 * maximum(near, 0.0) ** 2 + HALF_LOG_TWO_PI) - log(root)

    draw = Conditional((prior.name,), NAME)
    share = wrap(draw.noise("uniform", x.shape))
    below = log_add(log(share) + beyond, log(normal_cdf(near)))
    above = log_add(log1p(-share) + beyond, log(normal_cdf(-(near + width))))
    score = where(below < above, 1.0, -1.0) * normal_quantile(minimum(below, above))
    wait = -log1p(-share * kept)
    distance = where(near > _FAR, 2 * wait / (rate * (1 + sqrt(1 + 2 * wait / rate**2))), wait / rate)
    value = where(steep, bound + sign * distance / root, mean + sign * score / root)
    inside = broadcast(minimum(maximum(value, lower), upper).node, x.shape)
    free = wrap(substitute([transforms([prior])[prior.name].inverse], {prior.value.node: inside})[0])
    draw.values[prior.name] = minimum(maximum(free, -700.0), 700.0).node
    at_mode = substitute([addend.weighted for addend in addends], {x: broadcast(mode.node, x.shape)})
    draw.marginal = [*at_mode, broadcast(integral.node, x.shape)]
    return draw


def _check_concave(precision: Node, *, proper: bool) -> None:
    if not non_negative(precision):
        raise Declined("its log density may curve upwards")
    if not proper:
        inputs = [node for node in walk([precision], lambda node: node.known) if node.op == "input"]
        point = {node.detail: np.full(node.shape, np.clip(0.5, *value_range(node))) for node in inputs}
        if any(node.whole_range for node in inputs) or not (evaluate(precision, point) > 0).all():
            raise Declined("the data may leave one of its elements with only its flat prior")


def check_worthwhile(prior: Statement, x: Node, addends: Sequence[Addend], draw: Conditional) -> None:
    """Its integral is conjugate in nothing and its steps go one way at a time, so a gradient sampler may do better."""
    sizes = {
        node.detail: node.size
        for node in walk([addend.node for addend in addends], lambda node: node.known)
        if node.op == "input" and node.whole_range is None and node != x
    }
    data = [addend.node for addend in addends if addend.source != x.detail]
    if beside := sorted(map(str, _in_residuals(data, x.detail) & sizes.keys())):
        raise Declined(f"its truncated normal conditional moves with {beside[0]}, so they are better sampled together")
    if max(sizes.values(), default=0) > x.size:
        raise Declined("its truncated normal conditional would tie the elements of a larger unknown together")
    # Bounds on a single value mostly lie far from the data, and then one dimension fewer does not repay the tails.
    if sizes and x.size == 1 and not isinstance(prior.dist, Truncated):
        raise Declined("integrating out a single bounded value would cost more than it saves")
    if sizes and _cost(draw.marginal) > (1 + _GROWTH) * _cost([a.weighted for a in addends]) + _OVERHEAD * x.size:
        raise Declined("its truncated normal conditional costs more than it saves")


def _in_residuals(roots: Sequence[Node], name: Hashable) -> set[Hashable]:
    """The unknowns that share a sum with it, unlike those that only scale its residuals."""
    found: set[Hashable] = set()
    for node in walk(roots, lambda node: name not in node.inputs):
        if node.op in ("add", "subtract") and name in node.inputs:
            found |= node.inputs
    return found


def _cost(addends: Sequence[Node]) -> int:
    return sum(node.size for node in walk(compress(addends), lambda node: node.known) if not node.known)
