"""A Gaussian block is found however it is spelt, and its marginal and its draw are exact."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.analysis import elimination
from ppl.analysis.conditionals import Density
from ppl.analysis.lower import Layout
from ppl.backend import build
from ppl.backend.dispatch import dispatch
from ppl.backend.samplers import read_method
from ppl.dsl.model import statements
from ppl.ir.interpret import evaluate


class Case:
    """A model under construction, with data. Its attributes declare unknowns when they are first read."""

    def __init__(self, n=60, levels=5, unit=1.0):
        self.m, self.rng, self.n, self.levels = ppl.Model(), np.random.default_rng(0), n, levels
        self.block, self.others, self.unit = [], {}, unit
        self.X, self.w = self.rng.normal(size=(n, 3)), self.rng.uniform(0.5, 2, n)
        self.x, self.g, self.h = self.X[:, 0], self.rng.permutation(n) % levels, self.rng.integers(3, size=n)
        self.y = unit * (1 + self.x + self.rng.normal(size=levels)[self.g] + self.rng.normal(size=n))

    def normal(self, name, mean=0.0, sd=None, shape=()):
        return self.declare(name, ppl.Normal(mean, 3 * self.unit if sd is None else sd), shape)

    def declare(self, name, dist, shape=()):
        self.block.append(name)
        return self.m.prior(name, dist, shape=shape)

    def scale(self, name, near=None, shape=()):
        self.others[name] = np.full(shape, near or self.unit)
        return self.m.prior(name, ppl.HalfCauchy(near or self.unit), shape=shape)

    def __getattr__(self, name):
        make = {
            **dict.fromkeys("ab", self.normal),
            **dict.fromkeys(("s", "t", "r"), self.scale),
            "c": lambda name: self.normal(name, shape=3),
            "z": lambda name: self.normal(name, sd=1, shape=self.levels),
            "u": lambda name: self.normal(name, sd=self.t, shape=self.levels),
            "centred": lambda name: self.normal(name, self.a, self.t, self.levels),
            "S": lambda name: self.scale(name, shape=self.levels),
            **dict.fromkeys(("f", "f2"), lambda name: self.declare(name, ppl.Flat())),
            "F": lambda name: self.declare(name, ppl.Flat(), self.levels),
        }
        setattr(self, name, make[name](name))
        return getattr(self, name)

    def see(self, mean, sd=None, y=None, **spread):
        dist = ppl.Normal(mean, **(spread or {"sd": self.s if sd is None else sd}))
        self.m.observe(f"y{len(statements(self.m))}", dist, self.y if y is None else y)

    def add(self, term):
        self.m.potential(f"p{len(statements(self.m))}", term)


def check_identities(case, tolerance=1e-9):
    """The joint density at a draw is the marginal times the density of the draw, as its noise implies it."""
    declared = statements(case.m)
    scheme = dispatch(declared, read_method("auto", {n: s for n, s in declared.items() if s.kind == "prior"}))
    draws = [draw for draw in scheme.recovery if set(draw.names) == set(case.block)]
    assert draws, scheme.plan
    (draw,), others = draws, {name: scheme.unknowns[name] for name in case.others}
    noise, block = draw.noises[0].node, Layout.of({name: scheme.unknowns[name] for name in draw.names})
    layout = Layout.of({**others, noise.detail: noise})
    # What does not read the block is common to both sides.
    joint = [addend for term in scheme.terms for addend in term.addends()]
    rest = [a.weighted for a in unrelated(joint, draw.names)]
    marginal, drawn = (
        function.caller()
        for function in build.compiled(
            build.gradient_program(layout, [*draw.marginal, *rest]),
            build.values_program(layout, list(draw.values.values())),
        )
    )
    for _ in range(3):
        point = {name: near * case.rng.uniform(0.5, 2, near.shape) for name, near in case.others.items()}
        theta = np.concatenate([[], *map(np.ravel, point.values())])
        origin = np.append(theta, np.zeros(block.size))
        value, gradient = marginal(origin)
        found = []
        for z in case.rng.normal(size=(4, block.size)):
            u = drawn(np.append(theta, z))[1]
            point.update({name: u[block.part(name)].reshape(shape) for name, shape in block.shapes.items()})
            found.append(sum(evaluate(node, point).sum() for node in joint) - stats.norm.logpdf(z).sum())
        size = case.n + block.size + abs(found[0])
        np.testing.assert_allclose(found, found[0], rtol=0, atol=tolerance * size)
        if block.size < 1000:
            root = np.array([drawn(np.append(theta, z))[1] for z in np.eye(block.size)]) - drawn(origin)[1]
            assert value == pytest.approx(found[0] + np.linalg.slogdet(root)[1], rel=0, abs=tolerance * size)
        step = np.append(1e-4 * theta * case.rng.normal(size=theta.size), np.zeros(block.size))
        difference = (marginal(origin + step)[0] - marginal(origin - step)[0]) / 2
        assert gradient @ step == pytest.approx(difference, rel=1e-5, abs=tolerance * size)


def unrelated(nodes, names):
    density = Density()
    density.add(nodes, "")
    return [addend for addend in density.addends.values() if addend.node.inputs.isdisjoint(names)]


def walk(k, name, sd, drift=0.0):
    path = k.declare(name, ppl.Flat(), k.n)
    k.add(ppl.Normal(path[:-1] + drift, sd).log_density(path[1:]))
    return path


def nested(k):
    outer = k.normal("outer", k.a, k.r, 3)
    k.see(k.normal("inner", outer[np.arange(k.levels) % 3], k.t, k.levels)[k.g])


def slopes(k):
    v = k.normal("v", k.normal("mean", shape=2), k.scale("spread", shape=2), (k.levels, 2))
    k.see(v[k.g, 0] + v[k.g, 1] * k.x)


SPELLINGS = {
    "line": lambda k: k.see(k.a + k.b * k.x),
    "known sd": lambda k: k.see(k.a + k.X @ k.c + k.z[k.g], 2.0),
    "column loop": lambda k: k.see(sum(k.c[j] * k.X[:, j] for j in range(3)) - k.a / 3),
    "row loop": lambda k: [k.see(k.a + k.u[k.g[i]] + k.b * k.x[i], y=k.y[i]) for i in range(k.n)],
    "row loop of products": lambda k: [k.see(k.X[i] @ k.c, y=k.y[i]) for i in range(k.n)],
    "where": lambda k: k.see(ppl.where(k.h == 1, k.a + k.u[k.g], k.b * k.x + 2)),
    "where, undefined elsewhere": lambda k: k.see(ppl.where(k.x > 0, k.a + ppl.log(k.r * k.x), k.b)),
    "reference level": lambda k: k.see(k.a + ppl.concatenate([[0.0], k.u[1:]])[k.g]),
    "sum to zero": lambda k: k.see(k.a + ppl.concatenate([k.u, -k.u.sum()[None]])[k.g + 1]),
    "less its mean": lambda k: k.see(k.a + (k.u - k.u.mean())[k.g]),
    "stack": lambda k: k.see(k.X @ ppl.stack([k.a, k.b, k.a - k.b])),
    "two axes": lambda k: k.see(k.u[k.g][:, None] + k.c, k.scale("by column", shape=3), y=k.X),
    "matrix of coefficients": lambda k: k.see(k.X[:, :2] @ k.normal("B", shape=(2, 3)), y=k.X**2),
    "log normal": lambda k: k.m.observe("y", ppl.LogNormal(k.a + k.u[k.g], k.s), np.exp(k.y)),
    "variance": lambda k: k.see(k.centred[k.g], variance=k.s / k.w),
    "precision": lambda k: k.see(k.centred[k.g], precision=k.s * k.w),
    "power": lambda k: k.see(k.centred[k.g], k.s**-0.5),
    "log scale": lambda k: k.see(k.centred[k.g], ppl.exp(k.s - k.r * k.x / 3)),
    "known weights": lambda k: k.see(k.a + k.u[k.g], k.s / np.sqrt(k.w)),
    "added variance": lambda k: k.see(k.a + k.b * k.x, ppl.sqrt(k.s**2 + k.w)),
    "scale by group": lambda k: k.see(k.centred[k.g] + k.b * k.x, k.S[k.g]),
    "scale by row": lambda k: k.see(k.a + k.u[k.g], k.scale("rows", shape=k.n)),
    "horseshoe": lambda k: k.see(k.X @ k.normal("v", 0, k.t * k.scale("local", shape=3), 3)),
    "non-centred": lambda k: k.see(k.a + k.t * k.z[k.g]),
    "non-centred, then indexed": lambda k: k.see((k.a + k.S * k.z)[k.g] * k.w),
    "divided": lambda k: k.see((k.a + k.z[k.g]) / k.r + k.b / (k.t + k.w)),
    "slopes": slopes,
    "nested": nested,
    "crossed": lambda k: k.see(k.a + k.u[k.g] + k.normal("v", 0, k.r, 3)[k.h]),
    "flat": lambda k: k.see(k.F[k.g] + k.f * k.x),
    "flat mean": lambda k: k.see(k.normal("v", k.f, k.t, k.levels)[k.g]),
    "flat, and zero at typical values": lambda k: (
        k.see(k.f * ppl.exp(-((k.r * 30 - k.w) ** 2))) or k.others.update(r=np.array(0.04))
    ),
    "empty groups": lambda k: k.see(k.centred[k.g // 2 * 2]),
    "wide": lambda k: k.see(k.rng.normal(size=(k.n, 80)) @ k.normal("v", 0, k.t, 80)),
    "bilinear": lambda k: k.see(k.S[k.g] * k.c[k.h] + k.a),
    "shifted predictor": lambda k: k.see(k.c[0] * (k.x - k.r) + (k.c[1] + k.c[2]) * (k.w - k.t)),
    "unknown offset": lambda k: k.see(k.a + k.u[k.g] + ppl.sin(k.r * k.x)),
    "linear term": lambda k: (k.see(k.a + k.z[k.g], 1.0), k.add(2 * k.a - k.z)),
    "scaled linear term": lambda k: (k.see(k.F[k.g], precision=k.s), k.add(3 * k.s * k.F)),
    "sum of squares": lambda k: k.add(-ppl.sum((k.y - k.a - k.u[k.g]) ** 2) / (2 * k.s**2)),
    "squares by column": lambda k: k.add(-(k.r + np.arange(3)) * ((k.X - k.c) ** 2).sum(0)),
    "weighted likelihood": lambda k: k.add(k.w * ppl.Normal(k.a + k.u[k.g], k.s).log_density(k.y)),
    "random walk": lambda k: k.see(walk(k, "level", k.t)),
    "local trend": lambda k: k.see(walk(k, "level", k.t, walk(k, "trend", k.r)[:-1])),
    "autoregression": lambda k: (k.see(k.z[k.g]), k.add(-k.t * (k.z[1:] - k.r * k.z[:-1]) ** 2)),
    "many scalar terms": lambda k: (k.see(k.a + k.t * k.z[k.g]), [k.add(-k.S[j]) for j in range(k.levels)]),
}


@pytest.mark.parametrize("levels", [5, 40])
@pytest.mark.parametrize("name", SPELLINGS)
def test_identities_in_any_spelling(name, levels):
    SPELLINGS[name](case := Case(60 if levels == 40 else 90, levels))
    check_identities(case)


def three_effects(k):
    v = k.normal("v", k.c, k.scale("spread", shape=3), (k.levels, 3))
    k.see((v[k.g] * k.X).sum(-1) + k.b * k.w)


def classes_in_schools(k):
    school = k.normal("school", k.a, k.r, k.levels // 2)
    k.see(k.normal("class", school[np.arange(k.levels) // 2], k.t, k.levels)[k.g] + k.b * k.x)


SIDE_BY_SIDE = {
    **{name: SPELLINGS[name] for name in ("known weights", "log scale", "scale by group", "non-centred", "slopes")},
    **{name: SPELLINGS[name] for name in ("nested", "crossed", "flat", "empty groups", "scaled linear term")},
    "three effects": three_effects,
    "classes in schools": classes_in_schools,
    "some groups have no slope": lambda k: k.see(k.centred[k.g] + k.u[k.g] * (k.g % 2) * k.x, k.r),
}


@pytest.mark.parametrize("name", SIDE_BY_SIDE)
def test_identities_when_levels_are_eliminated_side_by_side(name, monkeypatch):
    stages, found = elimination.stages, []
    monkeypatch.setattr(elimination, "stages", lambda pattern: found.append(stages(pattern)) or found[-1])
    monkeypatch.setattr("ppl.analysis.gaussian._LARGEST_DENSE", 0)
    SIDE_BY_SIDE[name](case := Case(650, 130))
    check_identities(case)
    assert found[0][0]


@pytest.mark.parametrize("name", ["non-centred", "scale by group", "slopes", "nested", "local trend", "two axes"])
def test_identities_past_8192_rows_and_levels(name):
    SPELLINGS[name](case := Case(18_000, 9_000))
    check_identities(case)


@pytest.mark.parametrize("levels", [5, 40])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("name", ["line", "known weights", "non-centred", "slopes", "crossed", "flat mean"])
def test_identities_in_any_unit(name, unit, levels):
    SPELLINGS[name](case := Case(200, levels, unit))
    check_identities(case)


def precise(k, mean):
    k.see(mean, k.scale("s", 1e-6), y=k.rng.normal(size=k.levels)[k.g] + 1e-6 * k.y)


HARD = {
    "data near 1e9": lambda k: k.see(k.normal("v", k.f, k.t, k.levels)[k.g] + k.b * k.x, y=1e9 + k.y),
    "predictor near 1e9": lambda k: k.see(k.f + k.u[k.g] + k.b * (1e9 + 100 * k.x)),
    "powers of a year": lambda k: k.see(k.u[k.g] + np.vander(2000 + 10 * k.x, 3) @ k.declare("v", ppl.Flat(), 3)),
    "collinear, vague": lambda k: k.see(k.u[k.g] + k.normal("a", sd=1e6) + k.normal("v", sd=1e6, shape=3)[k.h]),
    "precise groups": lambda k: precise(k, k.centred[k.g]),
    "precise groups and an intercept": lambda k: precise(k, k.a + k.u[k.g]),
    "large and precise groups": lambda k: k.see(
        k.normal("v", k.f, k.scale("t", 1e6), k.levels)[k.g], y=1e6 * k.rng.normal(size=k.levels)[k.g] + k.y
    ),
    "noisy data": lambda k: k.see(k.centred[k.g] + k.b * k.x, k.scale("s", 1e6), y=1e6 * k.y),
}


@pytest.mark.parametrize("levels", [5, 40, 100])
@pytest.mark.parametrize("name", HARD)
def test_identities_when_ill_conditioned(name, levels):
    HARD[name](case := Case(200, levels))
    # A residual beside 1e9 is itself known only to 1e-7.
    check_identities(case, 1e-7)


IMPROPER = {
    "'f'": lambda k: (k.f, k.see(k.a)),
    "'f', 'f2'": lambda k: k.see(k.f * k.x + k.f2 * (0.1 * k.x) + k.u[k.g]),
    "'f', 'F'": lambda k: k.see(k.f + k.F[k.g] + k.b * k.x, k.S[k.g]),
    "'F'": lambda k: k.see(k.F[k.g // 2]),
    "'f2', 'v', 'f'": lambda k: k.see(k.normal("v", k.f2, k.t, k.levels)[k.g] + k.f),
    "'f', 'level'": lambda k: k.see(k.f + walk(k, "level", k.t)),
}


@pytest.mark.parametrize("size", [(60, 5), (20_000, 300)])
@pytest.mark.parametrize("names", IMPROPER)
def test_an_improper_posterior_names_its_variables(names, size):
    IMPROPER[names](case := Case(*size))
    with pytest.raises(ppl.ModelError, match=f"improper.* hold (a combination of )?{names} in place"):
        case.m.plan()


@pytest.mark.parametrize("levels", [5, 40])
@pytest.mark.parametrize("sd", [1e6, 1e20])
def test_a_vague_prior_is_still_proper(sd, levels):
    k = Case(200, levels)
    k.see((k.normal("a", sd=sd) + k.normal("b", sd=sd)) * (1e9 + k.x) + k.u[k.g])
    plan = k.m.plan()
    assert plan.method_of("a") == "gibbs" or "collinear" in str(plan)


def assert_moments(draws, mean, sd):
    for values, exact in ((draws, mean), ((draws - mean) ** 2, sd**2)):
        batches = values.reshape(80, -1, *values.shape[2:]).mean(axis=1)
        assert np.abs((batches.mean(axis=0) - exact) / stats.sem(batches)).max() < 4.5


@pytest.mark.parametrize("levels", [3, 40])
@pytest.mark.parametrize("spread", ["sd", "variance", "precision"])
def test_normal_inverse_gamma_draws_are_independent(spread, levels):
    k, prior = Case(60, levels), np.linspace(1, 4, levels)
    v = k.m.prior("v", ppl.Gamma(3, rate=2) if spread == "precision" else ppl.InverseGamma(3, scale=2))
    spelt = {"sd": lambda c: ppl.sqrt(v * c), "variance": lambda c: v * c, "precision": lambda c: v / c}[spread]
    k.see(k.declare("u", ppl.Normal(1, **{spread: spelt(prior)}), levels)[k.g], **{spread: spelt(k.w)})
    fit = k.m.fit(seed=1, cores=1)
    assert fit.warmup == 0

    design = np.eye(levels)[k.g]
    solved = np.linalg.solve(np.diag(k.w) + design * prior @ design.T, k.y - 1)
    variance = stats.invgamma(3 + k.n / 2, scale=2 + (k.y - 1) @ solved / 2)
    assert_moments(fit["v"].values ** (-1 if spread == "precision" else 1), variance.mean(), variance.std())
    sd = np.sqrt(variance.mean() / (1 / prior + design.T @ (1 / k.w)))
    assert_moments(fit["u"].values, 1 + prior * (design.T @ solved), sd)
