"""Each expression is run twice, on unknowns and on NumPy arrays, and must give the same shape and values."""

import math
import operator

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ppl

RNG = np.random.default_rng(1)
POINT = {name: RNG.uniform(0.1, 0.9, shape) for name, shape in {"s": (), "v": 3, "M": (2, 3), "T": (2, 3, 4)}.items()}
NAMES = {
    "np": np,
    "sp": special,
    "i": np.array([1, 0, 1]),
    "c": np.array([0.3, -2.0, 0.0]),
    "C": RNG.normal(size=(3, 4)),
}
UFUNCS = (
    "exp log log1p expm1 sqrt square abs fabs sin cos tan tanh sinh cosh arctan arcsin arccos arcsinh arctanh exp2 "
    "log2 log10 reciprocal cbrt negative positive deg2rad rad2deg"
)
CASES = [
    *(f"np.{name}(v)" for name in UFUNCS.split()),
    *(f"np.{name}(9 * v - 5)" for name in ("floor", "ceil", "trunc", "sign", "cbrt", "arcsinh", "abs")),
    *(f"np.{name}(M, v)" for name in ("minimum", "maximum", "arctan2", "hypot", "logaddexp", "power", "greater")),
    *(f"sp.{name}(v)" for name in ("expit", "logit", "log_expit", "erf", "erfc", "ndtr", "log_ndtr", "gammaln")),
    *"""
    M + v; s - M; c * M; M / v; 2 ** v; v ** c; (v - 2) ** 3; v ** -2; -v; +v; v // 0.25; (v - 1) % 0.25; 2 % v
    v[:, None] * v; T * M[..., None]; np.float32(2) * v; [1, 2, 3] * v; v + (1, 2, 3); np.arccosh(1 + v)
    v > 0.5; c <= v; v == v[1]; v != v[1]; (v > 0.3) & (c < 0); (c > 0) | (v > 0.8); ~(v > 0.5); (v > 0.3) ^ (c < 0)
    v[-1]; v[::-1]; v[1:]; v[5:]; v[np.int8(1)]; M[1]; M[:, 1]; M[None, ..., None]; T[..., 1::2]; T[1, :, -1]; s[None]
    v[i]; v[[2, 2]]; v[range(2)]; v[np.array(1)]; v[i[:0]]; v[c > 0]; M[i, i]; M[:, i]; M[i[:, None], i]; v[i][i]
    T[i, :, i]; T[0, :, i]; T[:, i, i]; T[:, i, 0]; T[:, C > 0]; T[i, None, i]; M[[True, False]]; v[i.astype('u1')]
    v @ v; M @ v; v @ C; M @ C; c @ M.T; M @ T; v @ T; T @ C.T; T @ C[0]; T.transpose(0, 2, 1) @ T; C.T @ v
    M.sum(); M.sum(0); T.sum((0, -1)); T.mean(1, keepdims=True); s.sum(); v[:0].sum(); M.cumsum(); T.cumsum(-2); sum(v)
    T.T; T.reshape(4, -1); M.reshape((6,)); M.T.ravel(); s.reshape(1, 1); M.reshape(np.array([3, 2])); M.flatten()
    M.std(); M.var(0, ddof=1); M.dot(v); v.clip(0.3, 0.6); M[:, None].squeeze(1); (v > 0.5).astype(float); v.copy()
    np.sum(M, axis=1); np.mean(M); np.cumsum(M, axis=1); np.where(c > 0, M, s); np.diff(T, 2, axis=1); np.std(M, 1)
    np.dot(M, v); np.dot(s, v); np.outer(v, c); np.subtract.outer(v, M); np.clip(v, None, 0.5); np.clip(v, min=0.5)
    np.stack([v, c], -1); np.concatenate([v, c, [1]]); np.concatenate([M, M], axis=1); np.concatenate([M, v], axis=None)
    np.column_stack([v, c]); np.hstack([s, v]); np.hstack([M, M]); np.vstack([v, M]); np.append(0, v)
    np.transpose(T, (1, 0, 2)); np.reshape(M, (3, 2)); np.expand_dims(M, -1); np.squeeze(M[None]); np.flip(M, 1)
    np.roll(M, 1); np.roll(T, (1, -2), (0, -1)); np.roll(M, -7, 1); np.roll(v, 0)
    np.flip(M); np.swapaxes(T, 0, 1); np.take(M, i, axis=1); np.take(M, i); np.zeros_like(M); np.ones_like(v)
    np.broadcast_to(v, (2, 3)); np.linalg.norm(v); np.linalg.norm(M, axis=1); np.add.reduce(M); np.add.accumulate(v)
    np.logaddexp.reduce(M, axis=1); sp.xlogy(c, v); np.isfinite(v); np.isnan(v); np.arcsinh(1e200 * v)
    np.append(M, M, 0); np.transpose(T, np.array([1, 0, 2])); np.transpose(M, None)
    """.replace("\n", ";").split(";"),
]
OWN = {
    "ppl.softmax(M)": "sp.softmax(M, -1)",
    "ppl.softmax(2000 * M, 0)": "sp.softmax(2000 * M, 0)",
    "ppl.logsumexp(2000 * T, (0, 2))": "sp.logsumexp(2000 * T, (0, 2))",
    "ppl.softplus(2000 * v - 1000)": "np.logaddexp(0, 2000 * v - 1000)",
    "ppl.log(ppl.exp(2000 * v))": "2000 * v",
    "ppl.logit(ppl.sigmoid(2000 * v))": "2000 * v",
    "ppl.log(ppl.normal_cdf(-90 * v))": "sp.log_ndtr(-90 * v)",
    "ppl.gammaln(-3 * v)": "sp.gammaln(-3 * v)",
    "ppl.sum([s, 1, v[0]])": "s + 1 + v[0]",
    "ppl.sum(x * x for x in v)": "v @ v",
    "ppl.exp([[s, 1], [2, s]])": "np.exp([[s, 1], [2, s]])",
    "ppl.stack([s, v])": "np.stack([s + 0 * v, v])",
}


def unknowns(m):
    return {name: m.prior(name, ppl.Flat(), shape=value.shape) for name, value in POINT.items()}


@pytest.mark.parametrize("text", [*filter(None, map(str.strip, CASES)), *OWN])
def test_value_and_gradient(text):
    def oracle(point):
        return np.asarray(eval(OWN.get(text, text), NAMES | point), dtype=float)

    m = ppl.Model()
    result = eval(text, NAMES | {"ppl": ppl} | unknowns(m))
    assert result.shape == oracle(POINT).shape
    rng = np.random.default_rng(2)
    weights = rng.normal(size=result.shape)
    m.potential("p", weights * result)
    assert m.log_density(POINT) == pytest.approx((weights * oracle(POINT)).sum(), rel=1e-11)
    way = {name: rng.normal(size=x.shape) for name, x in POINT.items()}
    ahead, behind = (oracle({name: x + h * way[name] for name, x in POINT.items()}) for h in (1e-6, -1e-6))
    slope = sum((x * way[name]).sum() for name, x in m.gradient(POINT).items())
    assert slope == pytest.approx((weights * (ahead - behind)).sum() / 2e-6, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(
    "mask",
    [
        "(x > 0) * (x < 3)",
        "np.maximum(x < 0, x > 3)",
        "np.minimum(x > 0, x < 3)",
        "np.where(x, x > 3, x < 1)",
        "np.vstack([x[0] > 0, x[1] > 3])",
        "np.stack([x[0] > 0, x[1] > 3])",
        "np.roll(x > 0, 1)",
        "np.broadcast_to(x[0] > 0, (2, 3))",
        "np.triu(x > 0)",
        "np.diag(x > 3)",
        "(x > 0) * 1",
        "np.where(x > 0, x > 3, 0)",
    ],
)
def test_a_mask_made_of_masks_selects_as_in_numpy(mask):
    m, x = ppl.Model(), np.array([[-1.0, 0.0, 2.0], [1.0, 4.0, -2.0]])
    chosen = unknowns(m)["M"][eval(mask, {"np": np, "x": m.data("x", x)})]
    expected = POINT["M"][eval(mask, {"np": np, "x": x})]
    assert chosen.shape == expected.shape
    m.potential("p", chosen)
    assert m.log_density(POINT) == pytest.approx(expected.sum())


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "ge", "eq"])
@pytest.mark.parametrize("side", [1, -1])
def test_a_series_on_either_side(name, side):
    m, series, function = ppl.Model(), pd.Series([0.4, 2.0, 0.7], index=list("zyx")), getattr(operator, name)
    m.potential("p", function(*(unknowns(m)["v"], series)[::side]) * [1, 10, 100])
    assert m.log_density(POINT) == pytest.approx(function(*(POINT["v"], series.to_numpy())[::side]) @ [1, 10, 100])


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("max(s, 0)", "ppl.maximum"),
        ("0 < s < 1", "ppl.where"),
        ("math.exp(s)", "math's"),
        ("np.array([s, s])", "ppl.stack"),
        ("np.ma.array([1, 2, 3]) * v", "masked array"),
        ("int(s)", "'s'"),
        ("range(s)", "integer"),
        ("np.sort(v)", "np.sort"),
        ("np.ones(3).__iadd__(v)", "a = a \\+ b"),
        ("operator.setitem(v, 0, 1)", "ppl.where"),
        ("len(s)", "scalar"),
    ],
)
def test_what_cannot_work_says_what_does(text, advice):
    with pytest.raises(TypeError, match=advice):
        eval(text, {"np": np, "math": math, "operator": operator} | unknowns(ppl.Model()))


def test_functions_of_plain_numbers_can_be_used_as_numbers():
    assert float(ppl.sigmoid(0)) == 0.5
    np.testing.assert_allclose(np.asarray(ppl.softmax([1, 2])), special.softmax([1, 2]))
