"""Labels and settings as strict JSON, in which an object with one key tags what JSON itself cannot say."""

import datetime
import math
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

Json = Any

# For each tag: its type, the parts that stand for a value, and the value that those parts stand for.
_KINDS: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "float": (float, lambda x: [repr(x)], float),
    "tuple": (tuple, list, lambda *items: items),
    "dict": (Mapping, lambda x: list(map(list, x.items())), lambda *pairs: dict(pairs)),
    "slice": (slice, lambda x: [x.start, x.stop, x.step], slice),
    "ellipsis": (type(...), lambda _: [], lambda: ...),
    "bytes": (bytes, lambda x: [x.hex()], bytes.fromhex),
    "datetime": (datetime.datetime, lambda x: [x.isoformat()], datetime.datetime.fromisoformat),
    "date": (datetime.date, lambda x: [x.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda x: [x.isoformat()], datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda x: [x.days, x.seconds, x.microseconds], datetime.timedelta),
    "uuid": (uuid.UUID, lambda x: [str(x)], uuid.UUID),
    "period": (pd.Period, lambda x: [str(x), x.freqstr], pd.Period),
    "interval": (
        pd.Interval,
        lambda x: [x.left, x.right, x.closed],
        lambda *parts: pd.Interval(*map(_for_pandas, parts)),
    ),
}


def _for_pandas(end: Any) -> Any:
    if isinstance(end, datetime.timedelta):
        return pd.Timedelta(end)
    return pd.Timestamp(end) if isinstance(end, datetime.datetime) else end


def to_json(value: Any, other: Callable[[Any], Json] = str) -> Json:
    """`other` stands in for a value of any other type."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [to_json(item, other) for item in value]
    for tag, (kind, parts, _) in _KINDS.items():
        if isinstance(value, kind):
            return {tag: to_json(parts(value), other)}
    return other(value)


def from_json(value: Json, others: Mapping[str, Callable[[Json], Any]] | None = None) -> Any:
    """`others` read the tags that `other` wrote."""
    if isinstance(value, list):
        return [from_json(item, others) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, parts),) = value.items()
    return others[tag](parts) if others and tag in others else _KINDS[tag][2](*from_json(parts, others))
