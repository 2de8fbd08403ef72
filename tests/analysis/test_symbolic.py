"""The mathematics that a model shows is the mathematics that it computes."""

import numpy as np
import pytest
import sympy
from scipy import special

import ppl

POINT = {"s": np.array(0.7), "v": np.array([0.2, 0.9, 0.4]), "M": np.array([[0.3, 0.8, 0.55], [0.6, 0.15, 0.35]])}
DATA = {"x": np.array([1.5, -2.0, 0.0]), "i": np.array([1, 0, 1])}
FUNCTIONS = "exp log log1p expm1 sqrt abs sin cos tan tanh sigmoid logit softplus erf gammaln normal_cdf"
CASES = [
    *(f"ppl.{name}(s * v)" for name in FUNCTIONS.split()),
    *(f"np.{name}(v, s)" for name in ("minimum", "maximum", "arctan2", "logaddexp", "power", "hypot")),
    *"""
    M * x - s / v; -v ** 2; np.floor(5 * v) * s; v % 0.25; (v > 0.5) * s; abs(np.log(v) + 1); abs(v.sum() - 2)
    np.where(x > 0, v, s); np.where((v > 0.3) & (x < 0), v, s); np.where(v.sum() > s, v, s); ppl.xlogy(x, v + x * x)
    np.maximum(v.sum(), s); np.clip(np.log(v), -1, -0.5); ppl.gammaln(-v); np.sign(v - 0.5) * v; np.arcsinh(v)
    v[1] * v[-1]; v[::-1]; v[1:] * v[:-1]; v[i]; M[i, i]; M[:, i]; M[:, None, 1]; v[[2, 2]]; v[x > 0]; v[i][i]
    M[M.shape[0] - 1]; M[np.eye(2, 3) > 0]; (v * [1, 2, 3])[i]; v * np.ones((1, 1)); v[:0]
    v @ v; M @ v; x @ M.T; M @ M.T; M.sum(0) ** 2; M.mean(-1, keepdims=True) * M; s.sum(); s.sum(()); v.sum() * v.sum()
    v.cumsum() ** 2; M.cumsum(); ppl.logsumexp(M, 1); ppl.softmax(v); M.reshape(3, 2); s.reshape(1); v[:1].reshape(())
    ppl.stack([v, x], 1); ppl.stack([s, 2, v[0]]); ppl.concatenate([v, [1, 2], v[:2]]); ppl.concatenate([M, M], 1)[1, 4]
    ppl.concatenate([[1, 2], v])[i + 1]; ppl.concatenate([v[:0], v]); ppl.stack([s, v[0]]).sum() ** 2
    ppl.Normal(v, precision=s).log_density(x); ppl.StudentT(s, v, s).log_density(x); ppl.Laplace(v, s).log_density(x)
    ppl.Gamma(s, scale=v).log_density(M); ppl.Binomial(3, logit=v).log_density(i); ppl.Poisson(s * v).log_density(i)
    """.replace("\n", ";").split(";"),
]
SCALAR = {
    "Heaviside": lambda x, at_zero=0.5: np.heaviside(x, at_zero),
    "KroneckerDelta": np.equal,
    "loggamma": special.gammaln,
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: np.prod(factors),
    "And": lambda *tests: all(tests),
    "Or": lambda *tests: any(tests),
}


def value_of(e, values):
    """Read a formula as a person would: term by term, and only the branch that applies."""
    if isinstance(e, sympy.Symbol):
        return values[e.name][()] if e.name in values else pytest.fail(f"{e} is not a name of the model")
    if isinstance(e, sympy.Indexed):
        array = np.array(e.base.tolist(), float) if isinstance(e.base, sympy.NDimArray) else values[e.base.name]
        return array[tuple(int(value_of(i, values)) for i in e.indices)]
    if isinstance(e, sympy.Sum):
        index, first, last = e.limits[-1]
        inner = sympy.Sum(e.function, *e.limits[:-1]) if e.limits[:-1] else e.function
        steps = range(first, int(value_of(last, values)) + 1)
        return sum(value_of(inner, values | {index.name: np.array(k)}) for k in steps)
    if isinstance(e, sympy.Piecewise):
        return next(value_of(branch, values) for branch, test in e.args if value_of(test, values))
    if not e.args:
        return float(bool(e)) if e.is_Boolean else float(e)
    args = [float(value_of(arg, values)) for arg in e.args]
    if type(e).__name__ in SCALAR:
        return SCALAR[type(e).__name__](*args)
    return value_of(sympy.N(result) if (result := e.func(*map(sympy.Rational, args))).args else result, values)


def assert_agrees(m, point, data):
    values = {name: np.asarray(x) for name, x in (point | data).items()}
    assert value_of(m.symbolic(), values) == pytest.approx(m.log_density(point))
    for name, gradient in m.gradient(point).items():
        formula = m.symbolic_gradient(name)
        letters = [letter for letter in "ijkl" if letter not in values]
        for at in np.ndindex(gradient.shape):
            found = value_of(formula, values | dict(zip(letters, map(np.array, at), strict=False)))
            assert found == pytest.approx(gradient[at]), (name, at, formula)


@pytest.mark.parametrize("text", list(filter(None, map(str.strip, CASES))))
def test_formulas_evaluate_to_the_density_and_gradient(text):
    m = ppl.Model()
    point = {name: x for name, x in POINT.items() if name in text}
    names = {name: m.prior(name, ppl.Flat(), shape=x.shape) for name, x in point.items()}
    result = eval(text, {"np": np, "ppl": ppl} | names | {name: m.data(name, x) for name, x in DATA.items()})
    m.potential("p", m.derive("named", result) * np.arange(2, result.size + 2).reshape(result.shape))
    assert_agrees(m, point, DATA)
    assert r"\mathrm{named}" in m._repr_latex_()


def test_a_column_and_an_unknown_of_one_name_stay_apart():
    m = ppl.Model()
    d = m.table({"age": [1.0, 2.0, 4.0], "site": list("qpq"), "y": [0.5, 0.0, 3.0]})
    g = d.group("site")
    mean = m.prior("site", ppl.Normal(0, 2), dims=g)[g] + m.prior("age", ppl.Normal(0, 1)) * d["age"]
    m.observe("y", ppl.Normal(mean, 1), d["y"])
    data = {"age_row": [1.0, 2.0, 4.0], "site_row": [1, 0, 1], "y": [0.5, 0.0, 3.0]}
    assert_agrees(m, {"age": 0.3, "site": [1.0, -2.0]}, data)


def test_the_gradient_of_a_plate_is_one_term():
    m = ppl.Model()
    m.observe("y", ppl.Normal(m.prior("a", ppl.Flat(), shape=10**5), 1), np.zeros(10**5))
    assert str(m.symbolic_gradient("a").expand()) == "-a[i] + y[i]"


def test_a_long_sum_is_written_out():
    m = ppl.Model()
    b = m.prior("b", ppl.Flat())
    m.potential("p", sum(k * b for k in range(1500)))
    assert m.symbolic_gradient("b") == 1500 * 1499 // 2
    assert r"\log p" in m._repr_latex_()


@pytest.mark.parametrize("step", [lambda x: 3 * x * (1 - x), ppl.sin, lambda x: x[::-1]])
def test_a_formula_too_large_to_read_is_refused_and_shown_as_a_function(step):
    m = ppl.Model()
    state = m.prior("x", ppl.Flat(), shape=2)
    for _ in range(1500):
        state = step(state)
    m.potential("chaos", state)
    with pytest.raises(ppl.ModelError, match=r"'chaos'.*too"):
        m.symbolic()
    assert r"f\left(x\right)" in m._repr_latex_()


@pytest.mark.parametrize("name", ["a}$$<script>", r"\input{x}", "50% & #1", "a^b_c~", "", "a\nb", "_", "$"])
def test_latex_keeps_names_as_text(name):
    def shown(name):
        m = ppl.Model()
        x = m.prior(name, ppl.Normal(0, 1), shape=2)
        m.observe(name + "yy", ppl.Normal(x**2 * m.table({name + "cc": [1, 2]})[name + "cc"], 1), [1, 2])
        return m._repr_latex_()

    hostile, plain = shown(name), shown("plain")
    assert [hostile.count(c) for c in "$<>%&#{}^~\n"] == [plain.count(c) for c in "$<>%&#{}^~\n"]
    assert r"\input" not in hostile


def test_a_model_reads_as_it_was_declared():
    m = ppl.Model()
    x, sigma = m.data("x", [1, 2]), m.prior("sigma", ppl.HalfNormal(2))
    m.observe("y", ppl.Normal(m.derive("mu", sigma * x), sigma), [3, 4])
    assert repr(m).splitlines() == [
        "Model",
        "  x[2] (data)",
        "  sigma ~ HalfNormal(scale=2)",
        "  mu[2] (derive)",
        "  y[2] ~ Normal(mean=mu, sd=sigma) (observe)",
    ]
    assert repr(sigma * x) == "<expression of 'sigma', 'x', shape (2,)>"
    assert m._repr_latex_().splitlines()[1:-1] == [
        r"\sigma &\sim \mathrm{HalfNormal}\left(\mathrm{scale}=2\right) \\",
        r"{\mu}_{i} &= \sigma {x}_{i} \\",
        r"{y}_{i} &\sim \mathrm{Normal}\left(\mathrm{mean}={\mu}_{i},\ \mathrm{sd}=\sigma\right)",
    ]
