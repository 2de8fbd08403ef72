"""What a spreadsheet leaves in a table, which would otherwise pass for data."""

import datetime
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from ppl.dsl.axes import as_label
from ppl.errors import ModelError
from ppl.ir.graph import Array

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_WHOLE = re.compile(r"0*(\d+)(\.0+)?")
_TOTAL = re.compile(r"(grand |sub-?)?(total[es]?|totaal|sum|summe|gesamt|all|overall)( ?:| \(.*\))?")


def _bare(text: str) -> str:
    """Without differences of spacing or of Unicode form, and without invisible characters."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", _COLOUR.sub("", text))
        text = "".join(c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
    return " ".join(text.split())


def likeness(label: Any) -> Hashable:
    """What two spellings of one label share: 7 and '07', a date and its text, 'Ann' and 'ann '."""
    if isinstance(label, datetime.datetime):
        label = label.replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
    elif isinstance(label, float):
        label = f"{label:.15g}"
    elif not isinstance(label, str | int):
        return (label,)
    text = _bare(str(label)).casefold()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def _is_slip(first: Any, second: Any) -> bool:
    """Of two labels with one likeness. Codes such as 'Aa' and 'aa', or '7' and '07', are spelt so on purpose."""
    if not (isinstance(first, str) and isinstance(second, str)):
        # Clocks in two zones, or either side of the end of summer time, can read the same.
        return not (getattr(first, "tzinfo", None) and getattr(second, "tzinfo", None))
    first, second = _bare(first), _bare(second)
    is_word = len(set(filter(str.isalpha, first.casefold()))) >= 3 and not any(map(str.isdigit, first))
    return first == second or (
        is_word and all(x in (x.lower(), x.upper(), x.title(), x.capitalize()) for x in (first, second))
    )


def lookalikes(labels: Iterable[Any], known: Iterable[Any] = ()) -> tuple[Any, Any] | None:
    """The first of `labels` that is another spelling of an earlier or a `known` one, after that one."""
    settled = dict.fromkeys(map(as_label, known))
    new = [label for label in map(as_label, labels) if label not in settled]
    alike: dict[Hashable, list[Any]] = {}
    for label in [*settled, *new] if new else ():
        earlier = alike.setdefault(likeness(label), [])
        for first in () if label in settled else earlier:
            if first != label and _is_slip(first, label):
                return first, label
        earlier.append(label)
    return None


def lookalike_error(name: Any, first: Any, second: Any, where: str = "") -> ModelError:
    show: Callable[[Any], str] = repr
    if not (isinstance(first, str) and isinstance(second, str)):
        cause = "rounding" if type(first) is type(second) is float else "type or time zone"
    elif first.split() == second.split():
        cause = "spaces"
    elif first.casefold().split() == second.casefold().split():
        cause = "case"
    else:
        cause, show = "Unicode form or invisible characters", ascii
    return ModelError(
        f"In the column {name!r}, the label {show(second)}{where} differs from {show(first)} only in {cause}. "
        f"Spell them alike or, if they really differ, declare group({name!r}, exact=True)."
    )


def rows_that_sum_the_rest(values: Array) -> list[int]:
    """A few at most, from the end. A printed total may be rounded."""
    values = np.where(np.isfinite(values), values, 0)
    if np.count_nonzero(values) < 3:
        return []
    with np.errstate(all="ignore"):
        close = np.abs(values.sum() - 2 * values) < 0.005 * np.abs(values)
    return list(map(int, np.flatnonzero(close)[-3:]))


def says_total(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_TOTAL.fullmatch(_bare(cell).casefold()))


def why_absent(name: Any, names: Sequence[Any]) -> str:
    """The likely reason that a table lacks a column, as a sentence to add, or nothing."""
    texts = [other for other in names if isinstance(other, str)]
    for other in names:
        if likeness(other) == likeness(name):
            return f" Is it {other!r}?"
    for other in texts:
        for separator in ";\t|,":
            if separator in other and likeness(name) in map(likeness, other.replace('"', "").split(separator)):
                return f" Read the file with the separator {separator!r}."
    if any(re.fullmatch(r"Unnamed: [1-9]\d*|_duplicated_\d+", other) for other in texts):
        return " Is there a title above the file's header?"
    return ""
