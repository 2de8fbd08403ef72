"""ppl.ode against closed forms and SciPy, and its gradients against closed forms and differences."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, stats

import ppl

TIGHT = {"rtol": 1e-10, "atol": 1e-10}


def reference(rhs, y0, times, method="DOP853", atol=1e-13):
    found = integrate.solve_ivp(rhs, (0, times[-1]), y0, method, times, rtol=1e-11, atol=atol)
    return found.y.T


def weighed(solution, exact, point, rel=1e-6):
    """A weighted sum of `solution(x)`, and its gradient, against those of `exact`."""
    m, point = ppl.Model(), np.array(point, float)
    solved = solution(m.prior("x", ppl.Flat(), shape=len(point)))
    weights = np.random.default_rng(0).uniform(0.5, 1.5, solved.shape)
    m.potential("sum", weights * solved)
    assert m.log_density({"x": point}) == pytest.approx(np.sum(weights * exact(point)), rel=rel)
    steps = 1e-4 * np.where(point, np.abs(point), 1)
    rises = np.array([np.sum(weights * (exact(point + step) - exact(point - step))) for step in np.diag(steps)])
    assert m.gradient({"x": point})["x"] * steps == pytest.approx(rises / 2, rel=rel, abs=rel * np.abs(rises).max())


def predation(x):
    return lambda t, z: [(x[0] - x[1] * z[1]) * z[0], (x[3] * z[0] - x[2]) * z[1]]


def robertson(x):
    def rhs(t, y):
        slow, back, fast = x[0] * y[0], x[1] * y[1] * y[2], x[2] * y[1] ** 2
        return [back - slow, slow - back - fast, fast]

    return rhs


def test_with_no_unknowns_it_is_an_array_at_times_in_any_order():
    times = np.array([3.0, 1.0, 7.5, 1.0, 3.0, 2.0])
    found = ppl.ode(lambda t, y: [y[1], -y[0]], [0, 1], times, t0=1)
    assert isinstance(found, np.ndarray)
    assert found == pytest.approx(np.column_stack([np.sin(times - 1), np.cos(times - 1)]), abs=1e-5)
    assert ppl.ode(lambda t, y: -y, 2.0, [0, 0]).tolist() == [2, 2]
    assert ppl.ode(lambda t, y: -y, [2.0], []).shape == (0, 1)


# The tight solve outruns its tape.
@pytest.mark.parametrize(("tolerances", "rel"), [({}, 1e-4), (TIGHT, 1e-6)])
def test_a_nonlinear_system(tolerances, rel):
    times = np.arange(21.0)
    weighed(
        lambda x: ppl.ode(predation(x), x[4:], times, **tolerances),
        lambda x: reference(predation(x), x[4:], times),
        [0.55, 0.028, 0.8, 0.024, 34, 5.9],
        rel,
    )


def test_an_array_right_hand_side():
    times, size = np.array([0.3, 1.0]), 6
    weighed(
        lambda x: ppl.ode(lambda t, y: x.reshape(size, size) @ y, np.ones(size), times, **TIGHT),
        lambda x: np.array([linalg.expm(x.reshape(size, size) * t).sum(axis=1) for t in times]),
        np.random.default_rng(1).normal(size=size**2),
    )


def test_a_stiff_system():
    times, scale = np.logspace(-2, 6, 9), np.array([1, 1e4, 1])
    weighed(
        lambda x: scale * ppl.ode(robertson(x), [1, 0, 0], times, max_steps=1000),
        lambda x: scale * reference(robertson(x), [1, 0, 0], times, "LSODA", 1e-16),
        [0.04, 1e4, 3e7],
        1e-4,
    )


def test_a_stiff_system_with_forcing():
    times = np.linspace(0.5, 10, 20)[:, None]
    weighed(
        lambda x: ppl.ode(lambda t, y: -x[0] * (y - ppl.sin(x[1] * t)), [0.0], times[:, 0], max_steps=2000),
        lambda x: x[0] * (x[0] * np.sin(x[1] * times) - x[1] * np.cos(x[1] * times)) / (x[0] ** 2 + x[1] ** 2),
        [1e6, 1.3],
        1e-4,
    )


def test_a_relaxation_oscillator_changes_method_back_and_forth():
    def rhs(t, y):
        return [y[1], 300 * (1 - y[0] ** 2) * y[1] - y[0]]

    times = np.array([100.0, 350, 600])
    assert ppl.ode(rhs, [2, 0], times) == pytest.approx(reference(rhs, [2, 0], times, "LSODA"), rel=1e-3)


def test_small_states_are_as_exact_as_large_ones():
    times = np.array([1.0, 2.0])
    found = ppl.ode(lambda t, y: [-0.01 * y[0], 5 * y[2], -5 * y[1]], [1e9, 0, 1e-8], times)
    assert found[:, 1] == pytest.approx(1e-8 * np.sin(5 * times), rel=1e-3, abs=0)


def test_the_gradient_at_rest():
    times = np.array([[1.0], [4.0], [30.0]])
    weighed(
        lambda x: ppl.ode(lambda t, y: x[0] - x[1] * y, x[2:], times[:, 0]),
        lambda x: x[0] / x[1] + (x[2] - x[0] / x[1]) * np.exp(-x[1] * times),
        [2, 1, 2],
        1e-4,
    )


def infused(times, start, length, rate):
    return (np.exp(-rate * np.maximum(times - start - length, 0)) - np.exp(-rate * np.maximum(times - start, 0))) / rate


def test_a_short_pulse_at_an_unknown_time():
    times = np.array([1.0, 50.5, 53.0])
    weighed(
        lambda x: ppl.ode(lambda t, y: ppl.where((t > x[0]) & (t - x[0] < x[1]), 1, 0) - x[2] * y, 0, times, **TIGHT),
        lambda x: infused(times, *x),
        [50, 0.01, 0.3],
        1e-5,
    )


@pytest.mark.parametrize(
    "on", [lambda t: t % 24 < 0.1, lambda t: ppl.sum((t >= np.arange(0, 96, 24)) & (t < np.arange(0, 96, 24) + 0.1))]
)
def test_repeated_doses(on):
    times = np.array([12.0, 24, 49, 90])
    exact = sum(infused(times, start, 0.1, 0.05) for start in range(0, 96, 24))
    assert ppl.ode(lambda t, y: on(t) - 0.05 * y, 0, times) == pytest.approx(exact, rel=1e-5)


def test_repeated_doses_with_an_unknown_lag_length_and_period():
    times = np.array([12.0, 24, 49, 90])
    weighed(
        lambda x: ppl.ode(lambda t, y: ((t - x[0]) % x[2] < x[1]) - 0.05 * y, 0, times, **TIGHT),
        lambda x: sum(infused(times, x[0] + k * x[2], x[1], 0.05) for k in range(4)),
        [2, 0.1, 24],
    )


def test_a_rate_for_each_week():
    times = np.array([3.0, 7, 20])
    weighed(
        lambda x: ppl.ode(lambda t, y: -x[t // 7] * y, 1, times, **TIGHT),
        lambda x: np.exp(-np.clip(times[:, None] - [0, 7, 14], 0, 7) @ x),
        [0.1, -0.2, 0.3],
    )


def test_a_switch_that_is_not_affine_in_time():
    found = ppl.ode(lambda t, y: ppl.where(ppl.sin(t) > 0.9999, 1, 0), 0, [20 * np.pi])
    assert found == pytest.approx(20 * np.arccos(0.9999), rel=1e-6)


def test_a_smooth_pulse_is_not_stepped_over():
    assert ppl.ode(lambda t, y: ppl.exp(-((t - 60) ** 2)), 0, [100.0]) == pytest.approx(np.sqrt(np.pi), rel=1e-5)


def test_a_solve_for_each_level():
    rng = np.random.default_rng(2)
    who, times = rng.choice([0, 1, 3], 15), rng.uniform(0, 9, 15).round()

    def solution(x):
        def rhs(t, y, rate, lag):
            return [ppl.where(t > lag, x[8], 0) - rate * y[0], 1]

        return ppl.ode(rhs, [x[:4], 0], times, by=who, args=(x[4:8], x[9] * np.arange(1, 5)), **TIGHT)

    def exact(x):
        rate = x[4:8][who]
        return np.column_stack(
            [x[who] * np.exp(-rate * times) + x[8] * infused(times, x[9] * (who + 1), np.inf, rate), times]
        )

    weighed(solution, exact, [*rng.uniform(0.3, 1, 9), 0.7])


def test_inside_a_scan():
    weighed(
        lambda x: ppl.scan(lambda y, dose: ppl.ode(lambda t, z: -x[0] * z, y + dose, [1.0], **TIGHT)[0], 0.0, x[1:]),
        lambda x: np.exp(-x[0]) * np.array([x[1], x[2] + x[1] * np.exp(-x[0])]),
        [0.4, 1, 2],
    )


def decay(frame):
    m = ppl.Model()
    d, rate = m.table(frame), m.prior("rate", ppl.LogNormal(0, 0.5))
    curve = m.derive("curve", ppl.ode(lambda t, y: [-rate * y[0]], [3.0], d["t"])[:, 0])
    m.observe("y", ppl.Normal(curve, 0.3), d["y"])
    return m


FRAME = pd.DataFrame({"t": [2, 0.5, 0, 1, 0.5], "y": [0.9, 2.1, 3.1, 1.2, 2.3]})


@pytest.fixture(scope="module")
def decaying():
    return pickle.loads(pickle.dumps(decay(FRAME)))


def posterior_mean(frame):
    rates = np.linspace(0.01, 5, 5000)
    curves = 3 * np.exp(-np.outer(rates, frame.t))
    return np.average(rates, weights=stats.lognorm.pdf(rates, 0.5) * stats.norm.pdf(frame.y, curves, 0.3).prod(axis=1))


@pytest.mark.parametrize("method", ["auto", "nuts", "slice", "smc"])
def test_the_posterior_against_quadrature(decaying, method):
    fit = decaying.fit(seed=1, method=method)
    mean = fit.expect(lambda draws: draws["rate"])
    assert abs(mean.value - posterior_mean(FRAME)) < 4.5 * mean.error
    assert fit["curve"].values == pytest.approx(3 * np.exp(-fit["rate"].values[..., None] * FRAME.t.values), abs=2e-5)
    assert fit.failed_solves.sampling == 0


@pytest.mark.parametrize("method", ["laplace", "advi", "pathfinder"])
def test_approximations(decaying, method):
    fit = decaying.fit(seed=1, method=method, check=False)
    assert float(fit["rate"].mean()) == pytest.approx(posterior_mean(FRAME), abs=0.03)


def test_new_times(decaying):
    other = pd.DataFrame({"t": [0.1, 3, 0.4], "y": [2.5, 0.1, 1.5]})
    mean = decaying.fit(seed=1, data=other).expect(lambda draws: draws["rate"])
    assert abs(mean.value - posterior_mean(other)) < 4.5 * mean.error
    with pytest.raises(ppl.ModelError, match=r"at least t0 = 0, but is -3 at row 1"):
        decaying.fit(data=other.assign(t=[0.1, -3, 0.4]))


def test_failed_solves_reject_the_point_and_are_counted_for_each_fit():
    m = ppl.Model()
    rate = m.prior("rate", ppl.Normal(0, 1))
    # The solution, 1 / (1 - rate t), blows up before t = 1 if the rate is over 1.
    m.potential("solved", 1e-30 * ppl.ode(lambda t, y: rate * y**2, 1, [1.0]))
    assert m.log_density({"rate": 1.5}) == -np.inf

    def fitted(seed, cores=2):
        return m.fit(500, seed=seed, method="metropolis", check=False, cores=cores)

    alone = [fitted(seed, cores=1) for seed in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        assert [fit.failed_solves for fit in pool.map(fitted, (1, 2))] == [fit.failed_solves for fit in alone]
    fit = alone[0]
    assert min(fit.failed_solves) > 0
    assert f"ppl.ode failed in {fit.failed_solves.sampling:,} of its solves" in fit.warnings[0]
    mean = fit.expect(lambda draws: draws["rate"])
    assert abs(mean.value - stats.truncnorm.mean(-np.inf, 1)) < 4.5 * mean.error


def test_chains_find_the_period_of_an_oscillation():
    times, truth = np.arange(1.0, 21), np.array([0.55, 0.028, 0.8, 0.024])
    seen = reference(predation(truth), [34, 6], times) * np.random.default_rng(3).lognormal(0, 0.25, (20, 2))
    m = ppl.Model()
    x = m.prior("x", ppl.LogNormal(np.log([1, 0.05, 1, 0.05]), 0.7))
    first = m.prior("first", ppl.LogNormal(np.log(10), 1), shape=2)
    noise = m.prior("noise", ppl.LogNormal(-1, 1))
    m.observe("seen", ppl.LogNormal(ppl.log(ppl.ode(predation(x), first, times)), noise), seen)
    for seed in range(4):
        assert m.fit(50, seed=seed, check=False)["noise"].mean("draw").max() < 0.4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"times": [1, np.nan]}, "must be finite, but is nan at row 1"),
        ({"times": [[1.0]]}, "a vector of times"),
        ({"y0": [1, np.inf]}, "y0 of ppl.ode must be finite, but is inf at row 1"),
        ({"rhs": lambda t, y: [y[0]]}, r"returns shape \(1,\), but the state has shape \(2,\)"),
        ({"rhs": lambda t, y: None}, "returned None"),
        ({"rhs": lambda t, y: y**2}, r"failed at t = 0\.5.*blows up"),
        ({"rhs": lambda t, y: ppl.log(-y)}, "failed at t = 0: the right-hand side is not finite"),
        ({"times": [30], "max_steps": 3}, "max_steps"),
        ({"atol": 0}, "positive atol"),
        ({"atol": [1, 1, 1]}, "atol of ppl.ode has shape"),
        ({"by": [0, 2], "y0": [[1, 2], [3, 4]]}, "from 0 to 1, but is 2 at row 1"),
        ({"t0": ppl.Model().prior("start", ppl.Normal(0, 1))}, "cannot depend on unknowns"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.ode(**{"rhs": lambda t, y: -y, "y0": [1, 2], "times": [1, 2]} | changes)
