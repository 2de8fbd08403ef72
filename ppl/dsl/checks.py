"""Checks on the data and constants that a declaration uses."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ppl.dsl.arrays import first_true, row_of
from ppl.dsl.axes import Axes
from ppl.dsl.expression import Expr, as_expr, mention
from ppl.dsl.supports import Support
from ppl.errors import ModelError
from ppl.ir.graph import Array
from ppl.ir.interpret import evaluate

_ARITHMETIC = frozenset({"add", "subtract", "multiply", "negative"})


def locate(position: tuple[int, ...], axes: Axes) -> str:
    """Where an element is, with its label or its pandas index if that says more."""
    if not position:
        return ""
    return row_of(position, axes[0].index if axes[0].labels is None else axes[0].labels)


def check_support(x: Expr, support: Support, subject: str) -> None:
    """Refuse known values outside `support`. A test that involves an unknown is left to the density."""
    tests = support.conditions(x)
    if x.node.known and not support.infinite:
        tests.insert(0, (abs(x) < np.inf, "finite", None))
    for test, wording, bound in tests:
        if test.node.known and not (passed := evaluate(test.node)).all():
            at = first_true(passed == 0)
            limit = "" if bound is None else f" {_element(as_expr(bound), test, at)}"
            raise ModelError(
                f"{subject} must be {wording}{limit}, but is {_element(x, test, at)}{locate(at, test.axes)}"
            )


def _element(x: Expr, frame: Expr, at: tuple[int, ...]) -> str:
    return f"{np.broadcast_to(evaluate(x.node), frame.shape)[at]:.15g}"


def _refuse(x: Expr, flags: Array, fault: str, remedy: str) -> None:
    if flags.any():
        source = mention(x)
        subject = (
            "its values have"
            if source == "constants"
            else f"{source} has"
            if not x.args
            else f"a function of {source} has"
        )
        raise ModelError(f"{subject} {fault}{locate(first_true(flags), x.axes)}. {remedy}")


def _is_arithmetic(x: Expr) -> bool:
    return x.op != "elementwise" or x.detail["function"] in _ARITHMETIC


class DataChecks:
    """Remembers what it has seen, so that declarations which share a long expression check it once."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, Expr]] = set()

    def _reach(self, purpose: str, root: Expr, below: Callable[[Expr], Sequence[Expr]]) -> Iterator[Expr]:
        seen, stack = set(), [root]
        while stack:
            x = stack.pop()
            if (key := (purpose, x)) not in seen and key not in self._seen:
                seen.add(key)
                yield x
                stack.extend(below(x))
        self._seen.update(seen)

    def check(self, root: Expr, *, finite: bool) -> None:
        """Refuse missing values under `root` and, if it must be `finite`, infinities that would reach it."""
        for x in self._reach("given", root, _sources):
            if x.node.known and (not x.args or _is_selection(x)):
                _refuse(x, np.isnan(evaluate(x.node)), "a missing value (NaN)", "Drop or fill that row")
            elif x.op == "matmul" or x.detail.get("function") == "multiply":
                for arg in x.args:
                    if arg.node.known and not arg.args and arg.shape:
                        _refuse(arg, np.isinf(evaluate(arg.node)), "an infinite value", "Drop or fill that row")

        def evaluated(x: Expr) -> Sequence[Expr]:
            return () if x.node.known else x.args[:1] if x.detail.get("function") == "where" else x.args

        for x in self._reach("computed", root, evaluated):
            if x.node.known and x.args:
                _refuse(x, np.isnan(evaluate(x.node)), "no value (NaN)", "Check the function's domain")
        if finite:
            for x in self._reach("finite", root, lambda x: x.args if _is_arithmetic(x) and not x.node.known else ()):
                if x.node.known:
                    _refuse(x, np.isinf(evaluate(x.node)), "an infinite value", "Drop or fill that row")


def _sources(x: Expr) -> Sequence[Expr]:
    """The arguments whose missing values matter. Those that the user tests for, drops or fills do not."""
    function = x.detail.get("function")
    if _is_selection(x) or (function == "not_equal" and x.args[0] is x.args[1]):
        return ()
    if function == "where" and x.node.known and not np.isnan(evaluate(x.node)).any():
        return [x.args[0], *(branch for branch in x.args[1:] if branch.args)]
    return x.args


def _is_selection(x: Expr) -> bool:
    """Rows picked from given data, none of them missing: the rows left out do not matter."""
    if x.op != "index" or not x.node.known or x.args[0].args:
        return False
    return not np.isnan(evaluate(x.node)).any()
