"""Where a fit is stored."""

import os
from pathlib import Path

from ppl.errors import ModelError


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "://" in str(path):
        raise ModelError(f"A fit is stored in a folder, so it needs a path on this machine, but got {path!r}.")
    return Path(path).expanduser().resolve()
