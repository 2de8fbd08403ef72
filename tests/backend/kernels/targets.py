"""Non-Gaussian targets with exact draws, as C functions with the signature of generated code."""

import math
from functools import cache

import numba
import numpy as np
from scipy import special

from ppl.backend import abi

_SIGNATURE = numba.float64(*[numba.types.CPointer(numba.float64)] * 4)
_compiled = cache(numba.cfunc(_SIGNATURE, error_model="numpy"))


class Target:
    """`bounds` is for whole numbers. `features(x)` are the functions whose means a kernel must preserve."""

    bounds = None

    def __init__(self, source, constants):
        self.function, self.constants = _compiled(source), np.array(constants, float)

    def evaluate(self, x):
        """The log density and the gradient at one point."""
        x, gradient = np.array(x, float), np.zeros(self.size)
        call = abi.SIGNATURE(self.function.address)
        return call(abi.address(x), abi.address(gradient), abi.address(self.constants), None), gradient


def _skewed(x, gradient, constants, _work):
    a = b = c = d = e = 0.0
    for i in range(5):
        a += constants[i] * x[i]
        b += constants[5 + i] * x[i]
        c += constants[10 + i] * x[i]
        d += constants[15 + i] * x[i]
        e += constants[20 + i] * x[i]
    tail, growth, bend, spread = math.exp(-abs(a)), math.exp(b), e - 0.3 * d * d, 1 + c * c / 5
    undefined = d > constants[26]
    for i in range(5):
        slope = (
            constants[i] * math.copysign((1 - tail) / (1 + tail), -a)
            + constants[5 + i] * (2 - growth)
            - constants[10 + i] * 1.2 * c / spread
            + constants[15 + i] * (0.6 * bend - 1) * d
            - constants[20 + i] * bend
        )
        gradient[i] = math.nan if undefined else slope
    if undefined:
        return math.nan
    if a < constants[25]:
        return -math.inf
    return -abs(a) + 2 * b - growth - math.log((1 + tail) ** 2 * spread**3) - 0.5 * (d * d + bend * bend)


class Skewed(Target):
    """A linear mix of a logistic, a log-gamma, a Student-t and a banana. Five values leave the vectors padded.

    The log density is -inf where the logistic is below `wall`. It is NaN, and so is its gradient, where the
    banana's first coordinate is above `cliff`.
    """

    size = 5
    scale = np.array([0.01, 1.0, 30.0, 0.5, 2.0])

    def __init__(self, wall=-np.inf, cliff=np.inf):
        self.wall, self.cliff = wall, cliff
        self.mix = self.scale[:, None] * (np.eye(5) + 0.15 * np.random.default_rng(0).normal(size=(5, 5)))
        self.unmix = np.linalg.inv(self.mix)
        super().__init__(_skewed, [*self.unmix.ravel(), wall, cliff])

    def draw(self, rng, count):
        n = 3 * count + 50
        d = rng.normal(size=n)
        u = np.stack([rng.logistic(size=n), np.log(rng.gamma(2, size=n)), rng.standard_t(5, n), d, 0.3 * d * d], 1)
        u[:, 4] += rng.normal(size=n)
        return u[(u[:, 0] > self.wall) & (d < self.cliff)][:count] @ self.mix.T

    def features(self, x):
        u = x @ self.unmix.T
        u[:, 4] -= 0.3 * u[:, 3] ** 2
        bounded = 2 * special.expit(u) - 1
        return np.hstack([bounded, bounded**2, bounded * np.roll(bounded, 1, axis=1)])


def _tabled(x, _gradient, constants, _work):
    return constants[(int(x[0]) + 2) % 6 * 36 + (int(x[1]) + 2) % 6 * 6 + (int(x[2]) + 2) % 6]


class Tabled(Target):
    """Three dependent values from -2 to 3, with -inf and NaN cells. The table repeats outside its bounds."""

    size, bounds, scale = 3, (-2, 3), np.array([1.0, 0.5, 2.0])

    def __init__(self):
        rng = np.random.default_rng(0)
        logs = 1.5 * rng.normal(size=216)
        logs[rng.choice(216, 30, replace=False)] = [-np.inf, np.nan] * 15
        self.weights = np.nan_to_num(np.exp(logs))
        super().__init__(_tabled, logs)

    def draw(self, rng, count):
        cells = rng.choice(216, count, p=self.weights / self.weights.sum())
        return np.stack(np.unravel_index(cells, (6, 6, 6)), axis=1) - 2.0

    def features(self, x):
        return (x[:, :, None] == np.arange(-2, 4)).reshape(len(x), -1) * 1.0


def _thinned(x, _gradient, _constants, _work):
    kept, lost = x[1], x[0] - x[1]
    if lost < 0:
        return -math.inf
    return kept * math.log(2.0) + lost * math.log(5.0) - math.lgamma(kept + 1) - math.lgamma(lost + 1)


class Thinned(Target):
    """A Poisson count and a binomial part of it, with no upper bound."""

    size, bounds, scale = 2, (0, np.inf), np.array([2.0, 1.0])

    def __init__(self):
        super().__init__(_thinned, [0])

    def draw(self, rng, count):
        total = rng.poisson(7, count)
        return np.stack([total, rng.binomial(total, 2 / 7)], axis=1) * 1.0

    def features(self, x):
        return np.column_stack([x, x**2, x % 2, x.prod(axis=1), x[:, 1] == 0, x[:, 0] == x[:, 1]])
