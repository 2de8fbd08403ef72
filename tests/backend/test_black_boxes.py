"""Users' own functions: `ppl.sample` and `ppl.external`, in Python and compiled by Numba."""

import math
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import sympy

import ppl
from ppl.ir.foreign import External
from tests.backend.checks import Y, assert_fit, assert_moments, normal_gamma

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")


def standard(x):
    return -0.5 * np.sum(x * x)


def slope(x):
    return -x


def gaussian(size, condition, scales=1.0):
    """With its mean and sds. The start, 0, is some sds away in each value, and far more across its ridges."""
    rng = np.random.default_rng(0)
    root = (
        np.reshape(scales, (-1, 1))
        * np.linalg.qr(rng.normal(size=(size, size)))[0]
        * np.geomspace(1, 1 / condition, size)
    )
    whitener, sd = np.linalg.inv(root), np.linalg.norm(root, axis=1)
    mean = 3 * sd * rng.normal(size=size)
    return lambda x: standard(whitener @ (x - mean)), mean, sd


@pytest.mark.parametrize("method", ["auto", "ensemble", "metropolis"])
@pytest.mark.parametrize("shape", [(2, 1e6), (4, 100, [1e-9, 1, 1e7, 1e-3]), (8, 1000)], ids=str)
def test_no_gradient_is_needed_to_find_scales_and_ridges(shape, method):
    density, mean, sd = gaussian(*shape)
    assert_moments(ppl.sample(density, np.zeros(shape[0]), seed=1, method=method)["x"], mean, sd)


@pytest.mark.parametrize("method", ["population", "smc", "slice"])
def test_the_other_samplers_serve_a_python_density(method):
    density, mean, sd = gaussian(2, 10)
    assert_moments(ppl.sample(density, [0, 0], seed=1, method=method)["x"], mean, sd)


def test_a_curved_ridge_is_handed_to_an_ensemble():
    fit = ppl.sample(lambda x: -0.5 * x[0] ** 2 - 2 * (x[1] - x[0] ** 2) ** 2, [0, 0], seed=1)
    assert [fit.plan.method_of("x"), fit.kernels[0].name] == ["slice", "ensemble"]
    assert_moments(fit["x"], [0, 1], [1, 1.5])


@pytest.mark.parametrize("outside", [-np.inf, np.nan, np.inf])
def test_a_point_without_a_density_is_rejected(outside):
    x = ppl.sample(lambda x: 0 if 0 < x < 1 else outside, 0.9, seed=1)["x"]
    assert x.shape == (4, 1000)
    assert_moments(x, 0.5, 12**-0.5)


@pytest.mark.parametrize("wrap", [lambda f: f, numba.njit], ids=["python", "numba"])
def test_changing_the_argument_changes_nothing(wrap):
    def vandal(x):
        value = -0.5 * np.sum(x * x)
        x[:] = 99.0
        return value

    def negated(x):
        x *= -1
        return x

    clean = ppl.sample(standard, [0.5, 1], grad=slope, seed=1)["x"]
    np.testing.assert_allclose(ppl.sample(wrap(vandal), [0.5, 1], grad=wrap(negated), seed=1)["x"], clean)


def test_an_argument_that_is_kept_stays_as_it_was():
    seen = []
    fit = ppl.sample(lambda x: seen.append(x) or standard(x), [0.0], seed=1)
    assert np.isin(fit["x"], np.concatenate(seen)).all()


@pytest.mark.parametrize("method", ["auto", "ensemble", "smc"])
def test_an_exception_ends_the_run_at_once_and_names_its_point(method):
    seen = []

    def table(x):
        seen.append(float(x[0]))
        if len(seen) == 300:
            raise KeyError("no such row")
        return standard(x)

    with pytest.raises(KeyError, match="no such row") as caught:
        ppl.sample(table, [0.5], seed=1, method=method)
    assert len(seen) == 300
    assert float(caught.value.__notes__[0].partition("table([")[2].partition("]")[0]) == seen[-1]
    assert ppl.sample(standard, [0.5], seed=1).warnings == []


def test_a_numba_function_runs_without_python_until_it_raises(monkeypatch):
    @numba.njit
    def density(x, limit):
        if x > limit:
            raise ValueError("past the limit")
        return -0.5 * x * x

    def model(limit):
        m = ppl.Model()
        m.potential("p", ppl.external(density, m.prior("x", ppl.Flat()), limit))
        return m

    with pytest.raises(ValueError, match=r"past the limit\n.*density\(\d.*, 2\.\)"):
        model(2.0).fit(seed=1)
    monkeypatch.delattr(External, "__call__")
    assert_moments(model(np.inf).fit(seed=1)["x"], 0, 1)


def test_one_threads_exception_does_not_reach_another():
    started = threading.Event()

    def failing(x):
        started.wait()
        raise ZeroDivisionError

    with ThreadPoolExecutor(2) as pool:
        bad = pool.submit(ppl.sample, failing, [0.0], seed=1)
        good = pool.submit(ppl.sample, lambda x: started.set() or standard(x), [0.0], seed=1)
    assert isinstance(bad.exception(), ZeroDivisionError)
    assert np.array_equal(good.result()["x"], ppl.sample(standard, [0.0], seed=1)["x"])


def test_an_interrupt_on_entering_the_callback_is_not_lost():
    calls = []

    def on_entry(frame, event, _):
        if event == "call" and frame.f_code.co_name == "enter" and len(calls) == 50:
            sys.setprofile(None)
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    before = signal.getsignal(signal.SIGINT)
    sys.setprofile(on_entry)
    try:
        with pytest.raises(KeyboardInterrupt):
            ppl.sample(lambda x: calls.append(1) or standard(x), [0.0], seed=1)
    finally:
        sys.setprofile(None)
    assert len(calls) == 50
    assert signal.getsignal(signal.SIGINT) is before


WRONG = {"sign": lambda x: x, "factor": lambda x: -1.1 * x, "one element": lambda x: -x * [1, 1, 0]}


@pytest.mark.parametrize("start", [0.0, 0.7])
@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_gradient_is_an_error(fault, start):
    with pytest.raises(ppl.ModelError, match="gradient of standard disagrees"):
        ppl.sample(standard, np.full(3, start), grad=WRONG[fault], seed=1)


RIGHT = {
    "a kink": (lambda x: -np.abs(x).sum(), lambda x: -np.where(x < 0, -1, 1), 0.0),
    "single precision": (
        lambda x: standard(x.astype(np.float32)) - np.float32(300),
        lambda x: -x.astype(np.float32),
        0.3,
    ),
    "a large constant": (lambda x: standard(x) - 1e11, slope, 1e-4),
    "a small scale": (lambda x: standard(1e9 * x), lambda x: -1e18 * x, 0.0),
    "a large place": (lambda x: standard(x - 1e9), lambda x: 1e9 - x, 1e9),
    "beside a wall": (lambda x: np.log(x).sum() - x.sum(), lambda x: 1 / x - 1, 1e-12),
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_gradient_passes(case):
    density, gradient, start = RIGHT[case]
    assert ppl.sample(density, [start] * 2, grad=gradient, seed=1, draws=10, check=False).plan.method_of("x") == "nuts"


def likelihood(mean, y, precision):
    return 0.5 * len(y) * math.log(precision / (2 * math.pi)) - 0.5 * precision * np.sum((y - mean) ** 2)


def gradients(mean, y, precision):
    return precision * np.sum(y - mean), None, 0.5 * len(y) / precision - 0.5 * np.sum((y - mean) ** 2)


@pytest.mark.parametrize("wrap", [lambda f: f, numba.njit], ids=["python", "numba"])
@pytest.mark.parametrize("grad", [None, gradients])
def test_an_external_likelihood_is_the_same_model(grad, wrap):
    function, grad = wrap(likelihood), grad and wrap(grad)
    m, moments = normal_gamma(lambda m, a, b: m.potential("y", ppl.external(function, a, Y, b, grad=grad)))
    plain, point = normal_gamma()[0], {"mean": 0.4, "precision": 1.3}
    assert m.log_density(point) == pytest.approx(plain.log_density(point))
    assert m.plan().method_of("mean") == ("nuts" if grad else "slice")
    assert_fit(m.fit(seed=1), moments)
    if grad:
        assert m.gradient(point) == pytest.approx(plain.gradient(point))
    else:
        with pytest.raises(ppl.ModelError, match="likelihood gives no gradient"):
            m.gradient(point)


def test_the_other_unknowns_keep_their_exact_steps():
    m = ppl.Model()
    precision = m.prior("precision", ppl.Gamma(3, rate=2))
    mean = m.prior("mean", ppl.Normal(0, precision=precision))
    m.observe("y", ppl.Normal(ppl.external(float, mean), precision=precision), Y)
    for method in ("auto", "gibbs"):
        fit = m.fit(2000, seed=1, method=method)
        assert [fit.plan.method_of(name) for name in ("mean", "precision")] == ["slice", "gibbs"]
        assert_fit(fit, normal_gamma()[1])


def test_an_external_scale_leaves_the_gaussian_block_exact():
    m = ppl.Model()
    sd = ppl.external(lambda t: t**-0.5, m.prior("precision", ppl.Gamma(3, rate=2)))
    m.observe("y", ppl.Normal(m.prior("mean", ppl.Normal(0, sd)), sd), Y)
    m.derive("sd", sd)
    fit = m.fit(seed=1)
    assert fit.plan.method_of("mean") == "gibbs"
    assert_fit(fit, normal_gamma()[1])
    np.testing.assert_allclose(fit["sd"], fit["precision"] ** -0.5)


def test_gradients_chain_through_nested_functions_of_matrices():
    m = ppl.Model()
    a = m.prior("a", ppl.Flat(), shape=(2, 2))
    inner = ppl.external(np.linalg.det, 2 * a.T, grad=lambda a: np.linalg.det(a) * np.linalg.inv(a).T)
    m.potential("p", ppl.external(math.sin, inner, grad=lambda x: [math.cos(x)]) * a[0, 1])
    twin = ppl.Model()
    b = twin.prior("a", ppl.Flat(), shape=(2, 2))
    twin.potential("p", ppl.sin(4 * (b[0, 0] * b[1, 1] - b[0, 1] * b[1, 0])) * b[0, 1])
    point = {"a": [[0.3, 0.5], [-0.2, 0.9]]}
    np.testing.assert_allclose(m.gradient(point)["a"], twin.gradient(point)["a"])


def test_a_discrete_unknown_reaches_the_function_only_at_its_own_values():
    m, weights = ppl.Model(), [1.0, 2.0, 5.0]
    m.potential("p", ppl.external(lambda k: math.log(weights[int(k)]), m.prior("k", ppl.DiscreteUniform(0, 2))))
    assert_moments(m.fit(seed=1)["k"] == 2, 5 / 8, 15**0.5 / 8)


def test_a_model_with_a_function_takes_new_data_and_is_shown_and_pickled():
    m = ppl.Model()
    m.potential("y", ppl.external(likelihood, m.prior("mean", ppl.Flat()), m.data("values", Y), 1.0))
    assert_moments(pickle.loads(pickle.dumps(m)).fit(seed=1, data={"values": [4, 6, 5, 5]})["mean"], 5, 0.5)
    assert m.symbolic() == sympy.Function("likelihood", real=True)(sympy.Symbol("mean", real=True), 1)
    assert "likelihood" in m._repr_latex_()
    assert float(ppl.external(math.hypot, 3, 4)) == 5


def test_each_row_of_init_is_a_start():
    rows = np.linspace(-50, 50, 9)[:, None]
    stays = ppl.Metropolis(proposal=lambda x: ppl.Normal(x, 1e-9))
    fit = ppl.sample(standard, rows, chains=3, draws=1, warmup=0, method=stays, seed=1, check=False)
    np.testing.assert_allclose(fit["x"][:, 0], rows[::3], atol=1e-6)


REFUSED = [
    (lambda: ppl.sample(lambda x: -x * x, [1, 2]), ppl.ModelError, "one real number"),
    (lambda: ppl.sample(lambda x: (0.0, "blob"), [1]), ppl.ModelError, "one real number"),
    (lambda: ppl.sample(lambda x: None, [1]), ppl.ModelError, "returned None"),
    (lambda: ppl.sample(numba.njit(slope), [1, 2]), ppl.ModelError, "one real number"),
    (lambda: ppl.sample(standard, [1, 2], grad=standard), ppl.ModelError, r"shape \(2,\)"),
    (lambda: ppl.sample(standard, [1], method="nuts"), ppl.ModelError, "Pass grad="),
    (lambda: ppl.sample(standard, [1], grad=True), ppl.ModelError, "takes functions"),
    (lambda: ppl.sample(standard, []), ppl.ModelError, "init must be a vector"),
    (lambda: ppl.sample(standard, [1, np.nan]), ppl.ModelError, "init.*row 1"),
    (lambda: ppl.sample(standard, [np.inf]), ppl.ModelError, "init"),
    (lambda: ppl.sample(lambda x: -np.inf, [1.5]), ppl.SamplingError, r"start at init.*1\.5"),
    (lambda: ppl.sample(standard, [1.5], grad=lambda x: x * np.nan), ppl.SamplingError, "gradient"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSED, ids=[row[2] for row in REFUSED])
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_density_with_no_integral_is_reported():
    with pytest.warns(ppl.ConvergenceWarning):
        fit = ppl.sample(lambda x: -(x[0] ** 2), [0, 0], seed=1)
    assert any("x[1]" in warning and "improper" in warning for warning in fit.warnings)
