"""Dense linear algebra as externs: what each one reads and writes, and its value under NumPy.

A source holds `count` matrices and then, for each of them, `m` vectors of length `n`.
`backend.lapack` is the native code.
"""

import importlib
import math
from typing import Any

import numpy as np

from ppl.ir import graph
from ppl.ir.graph import VALUE, Array, Node, Routine
from ppl.ir.interpret import evaluate

# Each writes, for one matrix after another:
(
    CHOLESKY,  # the factor of the lower triangle
    NUDGED,  # the same, after adding to the diagonal as little as rounding calls for
    LOWER,  # each vector solved by the lower triangle
    UPPER,  # each vector solved by its transpose
    GAUSSIAN,  # half the log determinant and each v'A^-1 v; then the factor and the whitened vectors
    GENERAL,  # log |det|, its sign and each solution; then room for the LU factors
    PRODUCT,  # the (m, n) product of an (m, k) matrix with the (k, n) one in the place of the vectors
) = range(7)
FIRST_NUDGE, LAST_NUDGE = 1e-10, 2e-7


class Dense(Routine):
    provider = "ppl.backend.lapack"
    reversible = True

    def __init__(self, kind: int, count: int, n: int, m: int, k: int) -> None:
        self.kind, self.count, self.n, self.m, self.k = kind, count, n, m, k
        self.key = f"dense{kind, count, n, m, k}".encode()
        sizes = {GAUSSIAN: 1 + m + n * n + m * n, GENERAL: 2 + m * n + n * n + n}
        self.width = n * n if kind in (CHOLESKY, NUDGED) else sizes.get(kind, m * n)
        products = n * m * k if kind == PRODUCT else n * n * m + n**3 // 3 * (kind not in (LOWER, UPPER))
        self.operations = count * (100 + 2 * self.width + products // (1 if n < 32 else 3))

    def __call__(self, source: Array, mode: int) -> Array:
        shape = (self.m, self.k) if self.kind == PRODUCT else (self.n, self.n)
        matrices, rest = np.split(np.ravel(source), [self.count * math.prod(shape)])
        matrices, rest = matrices.reshape(self.count, *shape), rest.reshape(self.count, -1, self.n)
        target = np.zeros(max(self.count * self.width, 2))
        for k, pair in enumerate(zip(matrices, rest, strict=True)):
            values = self._one(*pair).ravel()
            target[k * self.width :][: values.size] = values
        return target

    def _one(self, matrix: Array, vectors: Array) -> Array:
        if self.kind == PRODUCT:
            return np.asarray(matrix @ vectors)
        if self.kind in (CHOLESKY, NUDGED):
            return _factor(matrix, self.kind == NUDGED)
        if self.kind == GENERAL:
            sign, log = np.linalg.slogdet(matrix)
            solved = np.linalg.solve(matrix, vectors.T).T if abs(sign) == 1 else vectors * np.nan
            return np.append([log, sign], solved)
        if self.kind != GAUSSIAN:
            return _solved(matrix, vectors, self.kind == UPPER)
        factor = _factor(matrix, False)
        return np.append(np.log(factor.diagonal()).sum(), np.square(_solved(factor, vectors, False)).sum(axis=1))


def _lapack() -> Any:
    return importlib.import_module("scipy.linalg.lapack")


def _factor(matrix: Array, nudged: bool) -> Array:
    nudge = 0.0
    while nudge <= (LAST_NUDGE if nudged else 0):
        factor, failed = _lapack().dpotrf(matrix + np.diag(nudge * matrix.diagonal()), lower=True)
        if not failed and np.isfinite(factor.diagonal()).all():
            return np.asarray(factor)
        nudge = max(10 * nudge, FIRST_NUDGE)
    return np.full(matrix.shape, np.nan)


def _solved(factor: Array, vectors: Array, transposed: bool) -> Array:
    solved, failed = _lapack().dtrtrs(factor, vectors.T, lower=True, trans=int(transposed))
    return np.asarray(solved.T * (np.nan if failed else 1))


def call(kind: int, source: Node, count: int, n: int, m: int = 0, k: int = 0) -> tuple[Node, Array]:
    """The target, which is a constant if the source is known, and where each matrix's part of it starts."""
    routine = Dense(kind, count, n, m, k)
    starts = routine.width * np.arange(count)
    if source.known:
        with np.errstate(all="ignore"):
            return graph.constant(routine(evaluate(source), VALUE)), starts
    table = np.array([VALUE, kind, count, n, m, k, routine.width], np.int32)
    return graph.extern(routine, source, table, max(count * routine.width, 2)), starts
