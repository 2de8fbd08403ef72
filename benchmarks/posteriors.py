"""Access to the reference posteriors, which are read in place from beside the repository."""

import importlib
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from .protocol import BenchmarkError

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT.parent / "shared" / "posteriors"


def catalogue() -> ModuleType:
    """The module with the data loader, the comparison and its thresholds. It does not import ppl."""
    if not (FOLDER / "catalogue.py").is_file():
        raise BenchmarkError(f"the reference posteriors are missing: expected them in {FOLDER}")
    if str(FOLDER) not in sys.path:
        sys.path.append(str(FOLDER))
    return importlib.import_module("catalogue")


def registry() -> dict[str, Any]:
    """Every posterior by name, each with its group, the name of its data and its ppl model."""
    posteriors: dict[str, Any] = catalogue().POSTERIORS
    importlib.import_module("models")
    return posteriors


def reference(name: str) -> Any:
    return json.loads((FOLDER / "reference" / f"{name}.json").read_text())


def by_group(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(registry()[name].group, []).append(name)
    return groups


def select(names: list[str]) -> list[str]:
    """The posteriors that are named, or whose group is."""
    groups = {name: posterior.group for name, posterior in registry().items()}
    known = dict.fromkeys([*groups.values(), *groups])
    if unknown := [name for name in names if name not in known]:
        raise BenchmarkError(f"no such group or posterior: {', '.join(unknown)}; there are {', '.join(known)}")
    return [name for name, group in groups.items() if name in names or group in names]
