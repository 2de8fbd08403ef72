"""What rows of MvNormal data say through their scatter matrix: a short density, and a Wishart conditional."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ppl.analysis.cells import Cells
from ppl.analysis.conditionals import Addend, Conditional, Declined
from ppl.analysis.forward import drawn
from ppl.analysis.wrap import wrap
from ppl.dsl import linalg
from ppl.dsl.distributions.covariances import Covariance, InverseWishart, Wishart, log_wishart_volume
from ppl.dsl.distributions.multivariate import MvNormal
from ppl.dsl.matrix_supports import PositiveDefinite
from ppl.dsl.model import Statement
from ppl.ir import graph, matrices
from ppl.ir.graph import Array, Node, constant, positions
from ppl.ir.interpret import evaluate
from ppl.ir.matrices import TINY, cholesky, log_diagonal, part
from ppl.ir.rewrite import add_all, apply, broadcast, move
from ppl.ir.whitening import Spread

_LOG_TWO_PI = math.log(2 * math.pi)


def _summary(statement: Statement, dist: MvNormal) -> tuple[Node, Node] | None:
    """For many rows of data about one mean, few vectors with the same sum of outer products as their residuals.

    They are the triangular factor of the centred rows, and the residual of their mean, scaled.
    """
    n, mean = dist.n, dist["mean"].node
    rows = statement.value.size // n
    if not statement.value.node.known or rows <= 2 * n or len(mean.shape) > 1:
        return None
    values = evaluate(statement.value.node).reshape(rows, n)
    centre, one_cell = values.mean(axis=0), Cells((rows,), np.zeros(rows, np.intp), np.zeros(1, np.intp))
    gap = apply("multiply", math.sqrt(rows), apply("subtract", constant(centre), mean))
    return constant(one_cell.triangles(values - centre)[0]), gap


def summarised(statement: Statement) -> list[Node] | None:
    """Addends for an MvNormal likelihood whose cost does not grow with its rows. `compress` does this for tiny ones."""
    dist = statement.dist
    if type(dist) is not MvNormal or dist.n <= TINY or dist.matrix.ndim > 2:
        return None
    if (summary := _summary(statement, dist)) is None:
        return None
    spread, rows = Spread.of(dist.kind, dist.matrix.node), statement.value.size // dist.n
    (within, log), (between, _) = (spread.squares(vectors, linear=True) for vectors in summary)
    halves = [apply("multiply", -0.5, squares) for squares in (within, between)]
    return [*halves, apply("multiply", -rows, log), constant(-0.5 * rows * dist.n * _LOG_TWO_PI)]


def _uses(prior: Statement, inverted: bool, child: MvNormal) -> tuple[Node, Array] | None:
    """If the child's covariance is a scalar times the conjugate one: that scalar, and which matrix each row takes."""
    x, n = prior.value.node, child.n
    scalar, core = matrices.scalar_and_matrix(child.matrix.node)
    if prior.name in scalar.inputs or prior.name in child["mean"].node.inputs or x.shape[-1] != n:
        return None
    variance = {"cov": scalar, "chol": apply("square", scalar), "precision": apply("divide", 1.0, scalar)}[child.kind]
    matrix = prior.value if inverted != (child.kind == "precision") else linalg.inv(prior.value)
    wanted = (linalg.cholesky(matrix) if child.kind == "chol" else matrix).node
    if core == wanted:
        return variance, positions(x.shape[:-2])
    if wanted == x and core.op == "take" and core.args[0] == x:
        owners = core.detail[..., 0, 0] // n**2
        if np.array_equal(core.detail, positions(x.shape).reshape(-1, n, n)[owners]):
            return variance, owners
    return None


def _scatter(child: Statement, dist: MvNormal, owners: Array, shape: graph.Shape) -> Node:
    """For each matrix of `shape`, the sum of the outer products of its rows' residuals."""
    n, single = shape[-1], math.prod(shape[:-2]) == 1
    if single and (summary := _summary(child, dist)):
        parts = [move(vectors, lambda a: a.reshape(-1, n)) for vectors in summary]
    else:
        parts = [move(apply("subtract", child.value.node, dist["mean"].node), lambda a: a.reshape(-1, n))]
    if single:
        return add_all(matrices.outer_square(matrices.transposed(rows)) for rows in parts)
    products = apply("multiply", part(parts[0], None), part(parts[0], None, slice(None)))
    return graph.scatter(products, constant(positions(shape).reshape(-1, n, n)[owners.ravel()]), shape)


def wishart(
    prior: Statement,
    statements: Mapping[str, Statement],
    addends: Sequence[Addend],
    in_support: Callable[[Sequence[Node]], Sequence[Node]],
) -> Conditional:
    """The conditional of a matrix that is only the covariance, or the precision, of normal vectors."""
    dist, shape = prior.dist, prior.value.shape
    if not isinstance(dist, Covariance) or type(dist) not in (Wishart, InverseWishart):
        raise Declined("no conjugate family has its prior")
    sources = tuple(dict.fromkeys([prior.name, *(addend.source for addend in addends)]))
    draw, n = Conditional((prior.name,), type(dist).__name__, sources=sources), dist.n
    # For either family, these are the parameters of the covariance.
    df, scale = dist["df"].node, Spread("cov" if dist.inverted else "precision", dist["scale"].node).covariance()
    marginal = [broadcast(apply("negative", _log_volume(df, scale)), shape[:-2])]
    for source in sources[1:]:
        child = statements.get(source)
        if child is None or type(child.dist) is not MvNormal or not (use := _uses(prior, dist.inverted, child.dist)):
            role = "covariance" if dist.inverted else "precision"
            raise Declined(f"{source!r} does not have it as the {role} of an MvNormal")
        variance, owners = use[0], np.broadcast_to(use[1], child.value.shape[:-1])
        df = apply(
            "add", df, constant(np.bincount(owners.ravel(), minlength=math.prod(shape[:-2])).reshape(shape[:-2]))
        )
        scale = apply("add", scale, apply("divide", _scatter(child, child.dist, owners, shape), variance))
        marginal.append(apply("multiply", -0.5 * n * owners.size, apply("add", apply("log", variance), _LOG_TWO_PI)))
    draw.marginal = list(in_support([*marginal, broadcast(_log_volume(df, scale), shape[:-2])]))
    posterior = type(dist)(wrap(df), wrap(scale if dist.inverted else Spread("precision", scale).covariance()))
    draw.values[prior.name] = PositiveDefinite.coordinates(cholesky(drawn(draw, posterior, prior.value)))
    draw.read_through(in_support)
    return draw


def _log_volume(df: Node, scale: Node) -> Node:
    """The log normalising constant of an inverse Wishart density."""
    volume = log_wishart_volume(wrap(df), scale.shape[-1]).node
    return apply("subtract", volume, apply("multiply", df, log_diagonal(cholesky(scale))))
