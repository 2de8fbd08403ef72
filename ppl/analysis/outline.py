"""A model at a glance: its variables, and which are built from which."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from ppl import markup
from ppl.analysis.latex import latex
from ppl.dsl.distributions.censored import Censored
from ppl.dsl.expression import Expr
from ppl.dsl.model import Statement
from ppl.ir.graph import walk

KINDS = {"data": "data", "prior": "unknown", "derive": "derived", "observe": "observed", "potential": "potential"}
_COLUMNS = ("column", "group", "level_column")
_MOST_ROWS = 50


@dataclass(frozen=True)
class Variable:
    """`parents` are keys of the outline."""

    name: str
    kind: str
    shape: str
    family: str = ""
    parents: tuple[Hashable, ...] = ()


def _shape(value: Expr) -> str:
    pairs = zip(value.axes, value.shape, strict=True)
    lengths = ", ".join(str(n) if axis.name is None else f"{axis.name}: {n}" for axis, n in pairs)
    return lengths and f"[{lengths}]"


def _is_variable(x: Expr) -> bool:
    return x.op in ("unknown", "named", "data", *_COLUMNS)


def _sources(roots: Iterable[Expr]) -> dict[Hashable, Expr]:
    """A column may share its name with a declaration, or with a column of another table."""
    return {
        (x.op, x.detail["table"], x.detail["name"], x.detail.get("group")) if x.op in _COLUMNS else x.detail["name"]: x
        for x in walk(roots, _is_variable)
        if _is_variable(x)
    }


def outline(statements: Mapping[str, Statement]) -> dict[Hashable, Variable]:
    """Parents come first. Data that is only an outcome is left out, since its observed variable stands for it."""
    found: dict[Hashable, Variable] = {}
    for name, s in statements.items():
        if s.kind == "data":
            continue
        given = s.written.dist if s.written else s.dist
        dist = given.unseen() if given else None
        sources = _sources(dist.parameters.values() if dist else s.value.args)
        if s.written and (gaps := statements.get(f"{name}_missing")) and gaps.implied:
            sources[gaps.name] = gaps.value
        for key, x in sources.items():
            found.setdefault(key, Variable(str(x.detail["name"]), "data", _shape(x)))
        family = type(dist).__name__ + ", censored" * isinstance(given, Censored) if dist else ""
        found[name] = Variable(name, s.kind, _shape(s.written.result if s.written else s.value), family, tuple(sources))
    return found


def model_html(statements: Mapping[str, Statement]) -> str:
    """A notebook prefers HTML to LaTeX, so the equations are part of it."""

    def definition(s: Statement) -> str:
        if dist := s.written.dist if s.written else s.dist:
            return f"~ {dist}"
        names = [str(x.detail["name"]) for x in _sources(s.value.args).values()]
        return f"from {markup.listed(names)}" if names else ""

    first = list(statements.values())[:_MOST_ROWS]
    rows = [(s.name, KINDS[s.kind], _shape(s.written.result if s.written else s.value), definition(s)) for s in first]
    html = markup.table(("name", "kind", "shape", "definition"), rows)
    if len(first) < len(statements):
        html += markup.paragraph(f"The first {len(first)} of {len(statements):,} declarations. print(m) lists all.")
    return html + markup.folded("Equations", markup.formulas(latex(first))) if first else html
