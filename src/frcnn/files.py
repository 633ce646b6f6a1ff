"""Writing files without ever leaving half of one."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from platformdirs import user_cache_path

from frcnn.errors import FrcnnError


def cache_folder(name: str) -> Path:
    """Where one kind of recomputable result is kept. It may not exist yet, or be writable."""
    return Path(os.environ.get("FRCNN_CACHE") or user_cache_path("frcnn")) / name


def cache_key(description: object) -> str:
    """A file name for whatever has this `repr`."""
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:32]


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FrcnnError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` if the block succeeds."""
    scratch = path.parent / f".{secrets.token_hex(8)}{path.suffix}"
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, which fills the new or empty `path` if the block succeeds."""
    check_new_folder(path)
    exists = path.is_dir()  # it may be a mount or the working folder, so it is not replaced
    scratch = (path if exists else path.parent) / f".{secrets.token_hex(8)}"
    with _explained(path):
        scratch.mkdir(parents=True)
        try:
            yield scratch
            for part in list(scratch.iterdir()) if exists else [scratch]:
                part.rename(path / part.relative_to(scratch))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def numbered(path: Path) -> Iterator[Path]:
    """`path`, then the same name with -2, -3 and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def first_free(path: Path, taken: Container[Path] = ()) -> Path:
    return next(free for free in numbered(path) if free not in taken and not os.path.lexists(free))


def check_output(output: Path, overwrite: bool, *inputs: str | os.PathLike[str] | None) -> None:
    """Refuse to write into or over an input, or over anything else unasked."""
    for source in map(Path, filter(None, inputs)):
        if output.resolve().is_relative_to(source.resolve()):
            raise FrcnnError(f"{output} would change the input {source}. Write somewhere else.")
    if output.exists() and not overwrite:
        raise FrcnnError(f"{output} already exists. Choose another name, or pass --overwrite.")


def check_new_folder(folder: Path, *inputs: str | os.PathLike[str] | None) -> None:
    """Refuse a folder that holds anything, or that lies in an input."""
    check_output(folder, True, *inputs)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FrcnnError(f"{folder} already exists and is not empty. Name a new folder.")
