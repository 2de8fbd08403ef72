"""HTML for notebooks. Every text is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape

# A notebook's MathJax would read a name such as "$x$" as a formula.
_NO_MATH = 'class="tex2jax_ignore mathjax_ignore"'


def paragraph(text: str) -> str:
    return f"<p {_NO_MATH}>{escape(text)}</p>"


def bullets(items: Iterable[str]) -> str:
    return f"<ul {_NO_MATH}>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: bool = False) -> str:
    """With `numbers`, all columns but the first are aligned to the right."""

    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ["left", *["right" if numbers else "left"] * (len(cells) - 1)]
        return "".join(
            f'<{tag} style="text-align:{side};white-space:pre-line">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
    return f"<table {_NO_MATH}><thead><tr>{row('th', header)}</tr></thead><tbody>{body}</tbody></table>"


def folded(title: str, html: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{html}</details>"


def formulas(latex: str) -> str:
    return f"<div>{escape(latex)}</div>"


def listed(names: Sequence[str], most: int = 20) -> str:
    """Plain text."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
