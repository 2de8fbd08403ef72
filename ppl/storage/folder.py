"""The Zarr directory of a fit. Its root's attributes are the manifest, and replacing them commits a change."""

import asyncio
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import LocalStore

from ppl.errors import ModelError, SamplingError
from ppl.ir.graph import Array, Shape

FORMAT_VERSION = 1
_ROOT, _LOCK = "zarr.json", "lock"
_CHUNK_VALUES = 2**20


class _Whole(LocalStore):
    """Zarr would read a chunk that has gone missing as a fill value."""

    async def get(self, key: str, *args: Any, **options: Any) -> Any:
        if (found := await super().get(key, *args, **options)) is None and "/c/" in key:
            raise FileNotFoundError(f"{key} is missing")
        return found


class _Durable(LocalStore):
    """A file reaches the disk before the manifest that counts on it, in case the machine itself goes down."""

    async def set(self, key: str, value: Any) -> None:
        await super().set(key, value)
        with (self.root / key).open("r+b") as file:
            await asyncio.to_thread(os.fsync, file.fileno())


@contextmanager
def undamaged(path: Path) -> Iterator[None]:
    """What a damaged file raises depends on which library reads it, and on where the damage lies."""
    try:
        yield
    except (MemoryError, PermissionError, SamplingError):
        raise
    except Exception as error:
        raise ModelError(f"The fit at {str(path)!r} is damaged, or was copied only in part: {error}") from error


class Folder:
    """The arrays lie in the group `manifest["group"]`, which is new for each fit, so two fits never mix."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self.manifest = path, manifest

    @staticmethod
    def open(path: Path) -> "Folder":
        if not path.exists():
            raise FileNotFoundError(f"There is no fit at {str(path)!r}.")
        if not (path / _ROOT).is_file():
            raise ModelError(f"{str(path)!r} is not a fit that ppl stored, or it is damaged: it has no {_ROOT}.")
        with undamaged(path):
            manifest = zarr.open(LocalStore(path, read_only=True), mode="r").attrs.get("ppl")
        if not isinstance(manifest, dict) or not isinstance(version := manifest.get("format_version"), int):
            raise ModelError(f"{str(path)!r} is a Zarr directory, but not a fit that ppl stored.")
        if version > FORMAT_VERSION:
            raise ModelError(
                f"The fit at {str(path)!r} has format version {version}, from a newer ppl. "
                f"This one reads up to version {FORMAT_VERSION}: upgrade it."
            )
        if not str(manifest.get("group")).isalnum():
            raise ModelError(f"The fit at {str(path)!r} is damaged: its manifest names no group.")
        return Folder(path, manifest)

    @property
    def checkpoints(self) -> Path:
        return self.path / f"{self.manifest['group']}-checkpoints"

    def _place(self, name: str) -> str:
        return f"{self.manifest['group']}/{name}"

    def array(self, name: str, *, writable: bool = False) -> Any:
        store = _Durable(self.path) if writable else _Whole(self.path, read_only=True)
        found = zarr.open_array(store, path=self._place(name), mode="r+" if writable else "r", zarr_format=3)
        return found.with_config({"write_empty_chunks": True}) if writable else found

    def create(self, name: str, shape: Shape, chunks: Shape, dims: tuple[str, ...], *, dtype: Any = float) -> Any:
        """Draws do not compress. Vectors, which hold data and text, do."""
        return zarr.create_array(
            _Durable(self.path),
            name=self._place(name),
            shape=shape,
            chunks=tuple(max(n, 1) for n in chunks),
            dtype=dtype,
            compressors=[ZstdCodec(level=1)] * (len(shape) == 1) + [Crc32cCodec()],
            dimension_names=dims,
            overwrite=True,
            config={"write_empty_chunks": True},
        )

    def put(self, name: str, vector: Array) -> None:
        chunks = (min(vector.size, _CHUNK_VALUES),)
        self.create(name, vector.shape, chunks, (f"{name}_offset",), dtype=vector.dtype)[:] = vector

    def get(self, name: str) -> Array:
        return np.asarray(self.array(name)[...])

    def discard(self) -> None:
        """Once the manifest names another group."""
        for part in (self.path / self.manifest["group"], self.checkpoints):
            shutil.rmtree(part, ignore_errors=True)

    def commit(self, **changes: Any) -> None:
        """Zarr replaces a file in one step."""
        zarr.open_group(_Durable(self.path), mode="a", zarr_format=3).attrs["ppl"] = self.manifest | changes
        self.manifest |= changes


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens."""
    try:
        held = filelock.FileLock(path / _LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise ModelError(f"Another run is writing to {str(path)!r}. Wait for it, or choose another path.") from None
    with held:
        yield


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _check_vacant(path: Path) -> None:
    if not is_vacant(path):
        raise FileExistsError(f"{str(path)!r} exists. Choose another path, or pass overwrite=True to replace a fit.")


@contextmanager
def creating(path: Path, *, overwrite: bool = False) -> Iterator[Folder]:
    """A folder beside `path`, which takes its place once it is whole. Only a fit is ever replaced."""
    if not overwrite:
        _check_vacant(path)
    old = Folder.open(path) if overwrite and not is_vacant(path) else None
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".ppl-", path.parent) as scratch:
        # Within the scratch folder, so that it gets the user's usual permissions.
        new = Folder(Path(scratch, "fit"), {"format_version": FORMAT_VERSION, "group": secrets.token_hex(6)})
        yield new
        if old is None:
            try:
                os.rename(new.path, path)
            except OSError:
                _check_vacant(path)
                raise
        else:
            with locked(path):
                old = Folder.open(path)
                for name in (new.manifest["group"], _ROOT):
                    os.replace(new.path / name, path / name)
                old.discard()
