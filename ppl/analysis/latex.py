"""A model as LaTeX, one line for each declaration."""

from collections.abc import Iterable
from typing import Any

from sympy.printing.latex import LatexPrinter, greek_letters_set

from ppl.analysis.symbolic import Writer
from ppl.dsl.model import Statement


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


def latex(statements: Iterable[Statement]) -> str:
    writer, show = Writer(statements, inline=False), _Printer().doprint
    lines = []
    for s in writer.statements:
        index = writer.open(s.value.ndim)
        left = show(writer.named(s.name, index))
        if s.dist is not None:
            given = (
                rf"\mathrm{{{_escaped(k)}}}={show(writer.element(x, index))}" for k, x in s.dist.parameters.items()
            )
            arguments = r",\ ".join(given)
            lines.append(rf"{left} &\sim \mathrm{{{_escaped(type(s.dist).__name__)}}}\left({arguments}\right)")
        elif s.kind != "data":
            right = show(writer.element(s.value.args[0], index))
            lines.append(rf"{left} &= {right}" if s.kind == "derive" else rf"\log p &\mathrel{{+}}= {right}")
        writer.close(index)
    return "$$\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}$$"
