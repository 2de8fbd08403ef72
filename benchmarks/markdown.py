"""Markdown tables and the numbers in them."""


def table(title: str, header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join([f"## {title}\n", *(f"| {' | '.join(row)} |" for row in (header, rule, *rows))])


def number(value: float | None) -> str:
    """Three significant digits, without an exponent."""
    return "" if value is None else f"{float(f'{value:.3g}'):,.10g}"
