"""Draw the labels of a mixture, or the states of a hidden Markov model, for each draw of a fit."""

import numpy as np

from ppl.analysis.lower import Layout
from ppl.backend import build
from ppl.backend.job import check_memory
from ppl.backend.rows import map_rows
from ppl.dsl.distributions.mixtures import Hidden
from ppl.dsl.expression import Expr
from ppl.errors import ModelError
from ppl.ir.graph import Array, variable
from ppl.results.variables import Labels

_NOISE_AT_ONCE = 2**20


def hidden_labels(compiler: build.Compiler, name: str, trace: Array, rng: np.random.Generator) -> tuple[Labels, Array]:
    s = compiler.statements.get(name)
    if s is None or not isinstance(s.dist, Hidden):
        names = [repr(other.name) for other in compiler.statements.values() if isinstance(other.dist, Hidden)]
        raise ModelError(f"{name!r} has no hidden labels. Those that have are: {', '.join(names) or 'none'}.")
    shape = s.dist.label_shape(s.value.shape)
    uniform = Expr("noise", variable(("uniform",), shape), s.value.axes[: len(shape)])
    check_memory(trace[..., 0].size * uniform.size, f"The labels of {name!r}", "Take them from fit.thin(step).")
    inputs = Layout.of({**{n: prior.value.node for n, prior in compiler.priors.items()}, ("uniform",): uniform.node})
    function = build.compiled(build.values_program(inputs, [s.dist.labels(s.value, uniform).node]))[0]
    rows, step = trace.reshape(-1, trace.shape[2]), _NOISE_AT_ONCE // inputs.size + 1
    labels = np.empty((len(rows), uniform.size), np.int64)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        labels[start : start + step] = map_rows(function, np.hstack([part, rng.random((len(part), uniform.size))]))
    return Labels.of(name, uniform), labels.reshape(*trace.shape[:2], *shape)
