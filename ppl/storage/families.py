"""Distributions as plain data: ppl's by their name and arguments, and a user's by what its methods compute."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, partialmethod
from typing import Any, ClassVar, get_args

from ppl.dsl.axes import PLAIN, Axes
from ppl.dsl.distributions import tails
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.distributions.noise import NamedNoise, Noise, NoiseKind
from ppl.dsl.expression import Expr, as_expr, replay
from ppl.dsl.supports import Support
from ppl.dsl.tracing import Traced, stand_in
from ppl.ir.graph import Shape
from ppl.storage.callbacks import Absent

# The methods that are traced if the family has them, and how many values each takes.
_OPTIONAL = {"log_cdf_formula": 1, "log_survival_formula": 1, "interval_formula": 2, "mass_formula": 2, "quantile": 2}
_ENDS = ("lower", "upper", "total")


@cache
def _own_families() -> dict[str, type[Distribution]]:
    """Those that are defined in ppl.dsl.distributions, all of which `import ppl` has loaded."""
    found, left = {}, [Distribution]
    while left:
        if (family := left.pop()).__module__.startswith("ppl.dsl.distributions."):
            found[family.__name__] = family
            left += family.__subclasses__()
    return found


def described(dist: Distribution) -> dict[str, Any]:
    name = type(dist).__name__
    if _own_families().get(name) is type(dist):
        return {"family": name, "arguments": dist.keywords()}
    return {"family": name, "arguments": dist.parameters, "definition": _definition(dist, dist.frame()[0])}


def restored(family: str, arguments: dict[str, Any], definition: dict[str, Any] | None = None) -> Distribution:
    if definition is None:
        return _own_families()[family](**arguments)
    methods = {name: partialmethod(_Defined.run, name) for name in definition["methods"].keys() & _OPTIONAL.keys()}
    methods |= {"draw": _Defined.replayed_draw} if "draw" in definition["methods"] else {}  # type: ignore[dict-item]
    members = {
        # As for the user's own class, nothing is inherited that belongs to another density.
        "__module__": "stored",
        "definition": definition,
        "domains": {name: Support(**fields) for name, fields in definition["domains"].items()},
        **{name: definition[name] for name in ("proper", "event_rank", "ranks", "any_length")},
    }
    return type(family, (_Defined,), members | methods)(**arguments)


class _Recorder(NamedNoise):
    """Each noise is a stand-in, and its parameters are kept."""

    def __init__(self, shape: Shape) -> None:
        self.shape = self._whole = shape
        self.calls: list[tuple[str, Shape | None, list[Expr], Expr]] = []

    def named(self, kind: NoiseKind, *parameters: Any) -> Expr:
        value = stand_in(self.shape, (PLAIN,) * len(self.shape))
        self.calls.append((kind, None if self.shape is self._whole else self.shape, [*map(as_expr, parameters)], value))
        return value


def _definition(dist: Distribution, shape: Shape) -> dict[str, Any]:
    # A fixed number stays one, since Python may branch on it.
    twin = dist.replaced(lambda x: stand_in(x.shape, x.axes) if x.shape or x.owner else x)
    inputs, methods = list(twin.parameters.values()), {}

    def trace(name: str, count: int, method: Callable[..., Any]) -> None:
        # A method that needs the numbers themselves cannot be traced. It is left out, and says so when it is needed.
        with contextlib.suppress(Exception):
            values = [stand_in(shape, (PLAIN,) * len(shape)) for _ in range(count)]
            if (result := method(*values)) is not None:
                methods[name] = ([*inputs, *values], as_expr(result))

    recorder = _Recorder(shape)
    trace("formula", 1, twin.formula)
    trace("centre", 0, twin.centre)
    for name in _ENDS:
        trace(name, 0, partial(lambda name: getattr(twin.support, name), name))
    for name in filter(partial(tails.is_own, dist), _OPTIONAL):
        trace(name, _OPTIONAL[name], getattr(twin, name))
    if dist.drawable:
        trace("draw", 0, partial(twin.draw, recorder))
    return {
        "methods": methods,
        "noises": recorder.calls if "draw" in methods else [],
        "support": _fixed(replace(_plain(dist.support), lower=None, upper=None, total=None)),
        "domains": {name: _fixed(_plain(dist.domain(name))) for name in dist.parameters},
        "ranks": {name: dist.rank(name) for name in dist.parameters},
        "event": dist.event()[0],
        **{name: getattr(dist, name) for name in ("proper", "event_rank", "any_length")},
    }


def _plain(support: Support) -> Support:
    return Support(support.lower, support.upper, support.open, support.whole, support.infinite, support.total)


def _fixed(support: Support) -> dict[str, Any]:
    """Its fields, without the ends that are expressions."""
    return {name: None if isinstance(value, Expr) else value for name, value in vars(support).items()}


class _Defined(Distribution):
    """A user's family, which replays what its methods did."""

    definition: ClassVar[dict[str, Any]]

    def run(self, method: str, *values: Expr) -> Any:
        if method not in self.definition["methods"]:
            return None
        inputs, result = self.definition["methods"][method]
        return Traced(inputs, (), [result]).again([*self.parameters.values(), *values], ())[0]

    @property
    def support(self) -> Support:
        return Support(**self.definition["support"] | {name: self.run(name) for name in _ENDS})

    def event(self) -> tuple[Shape, Axes]:
        return self.definition["event"], (PLAIN,) * len(self.definition["event"])

    def formula(self, x: Expr) -> Expr:
        found = self.run("formula", x)
        return as_expr(Absent(f"{type(self).__name__}.formula")() if found is None else found)

    def centre(self) -> Any:
        return self.run("centre")

    def replayed_draw(self, noise: Noise) -> Expr:
        inputs, result = self.definition["methods"]["draw"]
        done = {id(old): new for old, new in zip(inputs, self.parameters.values(), strict=True)}
        again = partial(replay, leaf=lambda leaf: leaf, done=done)
        for kind, shape, parameters, value in self.definition["noises"]:
            assert kind in get_args(NoiseKind)
            done[id(value)] = getattr(noise if shape is None else noise.over(shape), kind)(*map(again, parameters))
        return again(result)
