"""Bayesian models, differentiated by SymPy and sampled in compiled code."""

import typing

from ppl.backend.samplers import ADVI, HMC, NUTS, SMC, Conditional, Ensemble, LookAhead, Metropolis, Population
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.distributions.bounded import Beta, Flat, Uniform
from ppl.dsl.distributions.categories import Categorical, Dirichlet, Multinomial, OrderedLogistic
from ppl.dsl.distributions.discrete import Bernoulli, Binomial, DiscreteUniform, Poisson
from ppl.dsl.distributions.hidden_markov import HiddenMarkov
from ppl.dsl.distributions.mixtures import Mixture, ZeroInflated
from ppl.dsl.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    LogNormal,
)
from ppl.dsl.distributions.real import Cauchy, Laplace, Logistic, Normal, StudentT
from ppl.dsl.distributions.series import AutoRegressive, GaussianRandomWalk
from ppl.dsl.distributions.vectors import Ordered, ZeroSumNormal
from ppl.dsl.math import (
    abs,
    arctan2,
    concatenate,
    cos,
    cumsum,
    erf,
    exp,
    expm1,
    external,
    gammaln,
    log,
    log1p,
    logit,
    logsumexp,
    maximum,
    mean,
    minimum,
    normal_cdf,
    sigmoid,
    sin,
    softmax,
    softplus,
    sqrt,
    stack,
    sum,
    tan,
    tanh,
    where,
    xlogy,
)
from ppl.dsl.recurrence import scan
from ppl.dsl.supports import Support
from ppl.errors import ConvergenceWarning, ModelError, SamplingError
from ppl.inference import Model, sample

if typing.TYPE_CHECKING:
    from ppl.markov.chain import MarkovChain
else:
    # MarkovChain needs SciPy and pandas, so it loads on first use.
    def __getattr__(name):
        if name != "MarkovChain":
            raise AttributeError(f"module 'ppl' has no attribute {name!r}")
        from ppl.markov.chain import MarkovChain

        return MarkovChain

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "ADVI",
    "HMC",
    "NUTS",
    "SMC",
    "AutoRegressive",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Conditional",
    "ConvergenceWarning",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Ensemble",
    "Exponential",
    "Flat",
    "Gamma",
    "GaussianRandomWalk",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "HiddenMarkov",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "LookAhead",
    "MarkovChain",
    "Metropolis",
    "Mixture",
    "Model",
    "ModelError",
    "Multinomial",
    "Normal",
    "Ordered",
    "OrderedLogistic",
    "Poisson",
    "Population",
    "SamplingError",
    "StudentT",
    "Support",
    "Uniform",
    "ZeroInflated",
    "ZeroSumNormal",
    "abs",
    "arctan2",
    "concatenate",
    "cos",
    "cumsum",
    "erf",
    "exp",
    "expm1",
    "external",
    "gammaln",
    "log",
    "log1p",
    "logit",
    "logsumexp",
    "maximum",
    "mean",
    "minimum",
    "normal_cdf",
    "sample",
    "scan",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stack",
    "sum",
    "tan",
    "tanh",
    "where",
    "xlogy",
]
