"""Bayesian models, differentiated by SymPy and sampled in compiled code."""

import typing

from ppl import gp, linalg
from ppl.backend.samplers import ADVI, HMC, NUTS, SMC, Conditional, Ensemble, LookAhead, Metropolis, Population
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.distributions.bounded import Beta, Flat, LogUniform, Uniform, VonMises
from ppl.dsl.distributions.categories import Categorical, Dirichlet, Multinomial, OrderedLogistic
from ppl.dsl.distributions.censored import between
from ppl.dsl.distributions.covariances import InverseWishart, LKJCholesky, Wishart
from ppl.dsl.distributions.discrete import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    DiscreteUniform,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from ppl.dsl.distributions.hidden_markov import HiddenMarkov
from ppl.dsl.distributions.mixtures import Mixture, ZeroInflated
from ppl.dsl.distributions.multivariate import MvNormal, MvStudentT
from ppl.dsl.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    LogNormal,
    Pareto,
    Weibull,
)
from ppl.dsl.distributions.real import Cauchy, Gumbel, Laplace, Logistic, Normal, SkewNormal, StudentT
from ppl.dsl.distributions.series import AutoRegressive, GaussianRandomWalk
from ppl.dsl.distributions.truncated import Truncated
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
    standardize,
    sum,
    tan,
    tanh,
    where,
    xlogy,
)
from ppl.dsl.ode import ode
from ppl.dsl.recurrence import scan
from ppl.dsl.supports import Support
from ppl.errors import ConvergenceWarning, ModelError, SamplingError
from ppl.inference import Model, compare, load, sample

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
    "BetaBinomial",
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
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "HiddenMarkov",
    "InverseGamma",
    "InverseWishart",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "LogUniform",
    "Logistic",
    "LookAhead",
    "MarkovChain",
    "Metropolis",
    "Mixture",
    "Model",
    "ModelError",
    "Multinomial",
    "MvNormal",
    "MvStudentT",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "Population",
    "SamplingError",
    "SkewNormal",
    "StudentT",
    "Support",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "ZeroInflated",
    "ZeroSumNormal",
    "abs",
    "arctan2",
    "between",
    "compare",
    "concatenate",
    "cos",
    "cumsum",
    "erf",
    "exp",
    "expm1",
    "external",
    "gammaln",
    "gp",
    "linalg",
    "load",
    "log",
    "log1p",
    "logit",
    "logsumexp",
    "maximum",
    "mean",
    "minimum",
    "normal_cdf",
    "ode",
    "sample",
    "scan",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stack",
    "standardize",
    "sum",
    "tan",
    "tanh",
    "where",
    "xlogy",
]
