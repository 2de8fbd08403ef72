"""A model as LaTeX, one line for each declaration."""

from collections.abc import Iterable
from typing import Any

from sympy.printing.latex import LatexPrinter, greek_letters_set

from ppl.analysis.symbolic import Index, Writer
from ppl.dsl.distributions.base import Distribution
from ppl.dsl.distributions.compound import Compound
from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import walk

# A formula with more parts than this is shown as a function of its variables.
_LONGEST = 300


def _escaped(name: str) -> str:
    """Any character with a meaning in LaTeX or HTML is spelt as its code point."""
    special = {"_": r"\_", " ": r"\ "}
    return "".join(c if c.isalnum() or c in ".,:-+()/" else special.get(c, f"(U+{ord(c):04X})") for c in name)


def _name(name: str) -> str:
    if name in greek_letters_set:
        return "o" if name == "omicron" else f"\\{name}"
    return name if len(name) == 1 and name.isalpha() else rf"\mathrm{{{_escaped(name)}}}"


class _Printer(LatexPrinter):
    def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:  # noqa: N802
        return _name(symbol.name)


def _formula(writer: Writer, x: Expr, index: Index) -> str:
    if writer.can_write(x, _LONGEST):
        return _Printer().doprint(writer.element(x, index))
    names = dict.fromkeys(_name(writer.name_of(e)) for e in walk([x], writer.is_symbol) if writer.is_symbol(e))
    return rf"f\left({', '.join(names)}\right)"


def _call(dist: Distribution, values: dict[str, str], prefix: str = "") -> str:
    """A compound holds its parts' parameters as "0.mean". They are shown within their parts."""
    parts, own = (dist.parts, dist.own) if isinstance(dist, Compound) else ([], dist.parameters)
    arguments = r",\ ".join(
        [_call(part, values, f"{prefix}{k}.") for k, part in enumerate(parts)]
        + [rf"\mathrm{{{_escaped(name)}}}={values[prefix + name]}" for name in own]
    )
    return rf"\mathrm{{{_escaped(type(dist).__name__)}}}\left({arguments}\right)"


def _distribution(writer: Writer, dist: Distribution, index: Index) -> str:
    # Each value of a Categorical has a whole vector of chances.
    batch, ranks = index[: len(index) - dist.event_rank], {k: dist.rank(k) for k in dist.parameters}
    along = writer.open(max([dist.event_rank, *ranks.values()]) - dist.event_rank)
    within = index[len(batch) :] + along
    values = {k: _formula(writer, x, batch + within[: ranks[k]]) for k, x in dist.parameters.items()}
    writer.close(along)
    return _call(dist, values)


def latex(statements: Iterable[Statement]) -> str:
    writer = Writer(statements, inline=False)
    lines = []
    for s in writer.statements:
        index = writer.open(s.value.ndim)
        left = _Printer().doprint(writer.named(s.name, index))
        if s.dist is not None:
            lines.append(rf"{left} &\sim {_distribution(writer, s.dist, index)}")
        elif s.kind != "data":
            right = _formula(writer, s.value.args[0], index)
            lines.append(rf"{left} &= {right}" if s.kind == "derive" else rf"\log p &\mathrel{{+}}= {right}")
        writer.close(index)
    return "$$\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}$$"
