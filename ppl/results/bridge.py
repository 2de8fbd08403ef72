"""Bridge sampling (Meng and Wong 1996), between the posterior and a Gaussian on its free scale.

Whatever the planner integrates out stays out. Group effects are standardised, which takes the funnel from the shape.
"""

import math
from functools import partial

import numpy as np
from scipy import linalg, special

from ppl.analysis.absorb import Couplings
from ppl.analysis.effects import Effect
from ppl.analysis.lower import Layout, lower
from ppl.analysis.unconstrain import Joint, to_free, transforms
from ppl.backend import build
from ppl.backend.curvature import Gauge, compiled_probe
from ppl.backend.rows import log_densities, map_rows
from ppl.backend.scheme import Scheme
from ppl.errors import SamplingError
from ppl.ir.graph import Array, Node, constant
from ppl.ir.rewrite import broadcast, substitute
from ppl.results.diagnostics import diagnose

_FEWEST_DRAWS, _LARGEST_DENSE = 40, 1000


def bridge(compiler: build.Compiler, scheme: Scheme, trace: Array, rng: np.random.Generator) -> tuple[float, float]:
    """The log evidence and its error. The first half of each chain shapes the Gaussian, and the second meets it."""
    if trace.shape[1] < _FEWEST_DRAWS:
        raise SamplingError(f"The evidence needs at least {_FEWEST_DRAWS} draws in each chain.")
    half = trace.shape[1] // 2
    space = _Space(compiler, scheme, trace[:, :half])
    points = space.points(trace, rng)
    centre, root = _gaussian(points[:, :half])
    constant_part = np.log(np.diag(root) if root.ndim == 2 else root).sum() + 0.5 * centre.size * math.log(2 * math.pi)

    def log_ratios(x: Array) -> Array:
        z = (x - centre).reshape(-1, centre.size)
        z = linalg.solve_triangular(root, z.T, lower=True).T if root.ndim == 2 else z / root
        return np.asarray(space.log_density(x) + 0.5 * np.square(z).sum(axis=1).reshape(x.shape[:-1]) + constant_part)

    noise = rng.standard_normal(points.shape)
    own, proposed = (
        log_ratios(points[:, half:]),
        log_ratios(centre + (noise @ root.T if root.ndim == 2 else noise * root)),
    )
    if not (np.isfinite(own).all() and np.isfinite(proposed).any()):
        raise SamplingError("The posterior is too far from a Gaussian for bridge sampling. Fit with method='smc'.")
    return _solve(own, proposed.ravel())


def _solve(own: Array, proposed: Array) -> tuple[float, float]:
    """From log(posterior / Gaussian) at the draws of each. The error is that of Fruehwirth-Schnatter (2004)."""
    effective = min(np.nan_to_num(diagnose(own[..., None])["ess_bulk"][0], nan=own.size), own.size)
    log, odds = float(np.median(own)), math.log(effective / proposed.size)
    for _ in range(1000):
        upper, lower = special.log_expit(proposed - log + odds), special.log_expit(log - own - odds)
        step = special.logsumexp(upper) - special.logsumexp(lower) + math.log(own.size / proposed.size) - odds
        log += float(step)
        if abs(step) < 1e-10:
            break
    above, below = np.exp(upper - upper.max()), np.exp(lower - lower.max())
    error_below = np.nan_to_num(diagnose(below[..., None])["mcse_mean"][0]) / below.mean()
    return log, math.hypot(above.std() / above.mean() / math.sqrt(above.size), error_below)


def _gaussian(points: Array) -> tuple[Array, Array]:
    """Its mean, and its Cholesky factor or its sds."""
    x = points.reshape(-1, points.shape[2])
    centre, sd = x.mean(axis=0), x.std(axis=0)
    if not ((sd > 0) & (sd < math.inf)).all():
        raise SamplingError("The evidence needs chains that move, and stay finite. See the fit's warnings.")
    if not 1 < sd.size <= _LARGEST_DENSE:
        return centre, sd
    first, second = (part.reshape(-1, sd.size) for part in np.array_split((points - centre) / sd, 2, axis=1))
    a, b = first.T @ first / len(first), second.T @ second / len(second)
    # Each eigenvector of one half gets the variance that the other half shows along it, which noise does not inflate.
    covariance = np.zeros_like(a)
    for chooser, judge in ((a, b), (b, a)):
        vectors = np.linalg.eigh(chooser)[1]
        covariance += vectors * np.maximum(((judge @ vectors) * vectors).sum(axis=0), 1e-14) @ vectors.T / 2
    return centre, sd[:, None] * np.linalg.cholesky(covariance)


class _Space:
    """The free coordinates of the unknowns that are left. A whole number stands for the unit interval about it."""

    def __init__(self, compiler: build.Compiler, scheme: Scheme, draws: Array) -> None:
        left = {name: scheme.unknowns[name] for step in scheme.sweep for name in step.names}
        self.layout, self.declared = Layout.of(left), compiler.layout
        couplings = Couplings(vectors=scheme.couplings.vectors, series=scheme.couplings.series)
        self.transforms = transforms(compiler.priors.values(), effects=scheme.effects, couplings=couplings)
        self.inverses = to_free({name: self.transforms[name].free for name in left}, self.transforms)
        self.tuning: dict[Node, Node] = {}
        self.ranges = {name: node.whole_range for name, node in left.items() if node.whole_range}
        values = {node: self.transforms[name].value for name, node in left.items() if name not in self.ranges}
        addends = substitute(scheme.remaining, values) + [self.transforms[name].log_jacobian for name in left]
        effects = {name: effect for name in left if (effect := self.transforms[name].effect)}
        if vectors := [effect for effect in effects.values() if isinstance(effect, Joint)]:
            self.tuning = {x: constant(np.zeros(x.shape)) for e in effects.values() for x in (e.curvature, e.pull)}
            self._measure(vectors, left, addends, draws)
        plain = transforms(compiler.priors.values())
        for name, effect in effects.items():
            if isinstance(effect, Effect):
                self._standardise(effect, effect.rotated(to_free({name: plain[name].free}, plain)[name]), draws)
        self.density = build.compiled(lower(self.layout, terms=build.optimised(substitute(addends, self.tuning))))[0]

    def _at(self, nodes: list[Node], draws: Array) -> Array:
        return map_rows(build.compiled(build.values_program(self.declared, substitute(nodes, self.tuning)))[0], draws)

    def _measure(self, effects: list[Joint], left: dict[str, Node], addends: list[Node], draws: Array) -> None:
        """Tune correlated effects as warm-up does."""
        rng, unset = np.random.default_rng(0), dict(self.tuning)
        points = self._at([self.inverses[name] for name in left], draws[:, :: -(-draws.shape[1] // 8)])
        gradient = build.compiled(build.gradient_program(self.layout, substitute(addends, unset)))[0]
        for effect in effects:
            probe = partial(map_rows, compiled_probe(effect, left, fixed=unset))
            gauge = Gauge(effect, self.layout.part(effect.score.detail), probe)
            found = gauge.measure(points, partial(map_rows, gradient), rng)
            self.tuning |= {node: constant(values) for node, values in found.items()}

    def _standardise(self, effect: Effect, effects: Node, draws: Array) -> None:
        """Match the likelihood's curvature and linear term to the mean and the variance of each effect."""
        shape = effects.shape
        prior = substitute(
            [effect.location, effect.scale], {self.transforms[n].free: x for n, x in self.inverses.items()}
        )
        parts = self._at([effects, *(broadcast(node, shape) for node in prior)], draws)
        u, location, scale = parts.reshape(-1, 3, effects.size).transpose(1, 0, 2)
        # The score (u - mean) / sd has a mean of 0 and a variance of 1 at the right values, so search for those.
        best = np.full((3, effects.size), math.inf)
        for share in (0.0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 1.0):
            curvature = share / u.var(axis=0)
            variance = 1 / (scale**-2 + curvature)
            gap = u - variance * location / scale**2
            pull = gap.mean(axis=0) / variance.mean(axis=0)
            loss = np.log(np.mean((gap - pull * variance) ** 2 / variance, axis=0)) + np.log(variance).mean(axis=0)
            best = np.where(loss < best[0], [loss, curvature, pull], best)
        best = np.where(np.isfinite(best[0]), best, 0)
        self.tuning |= {
            effect.curvature: constant(best[1].reshape(shape)),
            effect.pull: constant(best[2].reshape(shape)),
        }

    def points(self, draws: Array, rng: np.random.Generator) -> Array:
        points = self._at([self.inverses[name] for name in self.layout.starts], draws)
        for name in self.layout.starts:
            part = points[..., self.layout.part(name)]
            if name in self.ranges:
                part += rng.uniform(-0.5, 0.5, part.shape)
            elif spare := self.transforms[name].spare:
                projection = build.values_program(Layout.of({name: self.transforms[name].free}), [spare])
                part += map_rows(build.compiled(projection)[0], rng.standard_normal(part.shape))
        return points

    def log_density(self, points: Array) -> Array:
        points, inside = points.copy(), np.ones(points.shape[:-1], bool)
        for name, (low, high) in self.ranges.items():
            part = points[..., self.layout.part(name)]
            whole = np.round(part)
            part[...] = np.clip(whole, low, high)
            inside &= (part == whole).all(axis=-1)
        return np.where(inside, log_densities(self.density, points), -math.inf)
