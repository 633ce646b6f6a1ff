"""A dataset in a zip file, which is unpacked once into the cache."""

import atexit
import shutil
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from frcnn.data.tree import MAX_FILES, path_parts
from frcnn.errors import DataError, FrcnnError
from frcnn.files import atomic_folder, cache_folder, cache_key
from frcnn.progress import track

MAX_EXPANSION = 200
_ANY_EXPANSION = 2**30  # bytes; labels and blank images compress very well


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def unpacked(path: Path) -> Path:
    """The folder that holds the zip's files."""
    try:
        with ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _check(path, members)
            key = cache_key([(m.filename, m.file_size, m.CRC) for m in members])
            folder = cache_folder("archives") / key
            if not _is_whole(folder, members):
                shutil.rmtree(folder, ignore_errors=True)
                # This fails without a writable cache, or if another run gets there first.
                with suppress(FrcnnError), atomic_folder(folder) as scratch:
                    _extract(archive, members, scratch)
            if not _is_whole(folder, members):
                folder = Path(tempfile.mkdtemp(prefix="frcnn-zip-"))
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
                _extract(archive, members, folder)
            return folder
    except (BadZipFile, OSError, RuntimeError, EOFError, ValueError, zlib.error) as error:
        raise DataError(
            f"Cannot unpack {path}: {error}. Unpack it, and name its folder."
        ) from error


def _check(path: Path, members: list[ZipInfo]) -> None:
    size = sum(member.file_size for member in members)
    if len(members) > MAX_FILES or size > max(MAX_EXPANSION * path.stat().st_size, _ANY_EXPANSION):
        raise ValueError(
            f"it is over the limit of {MAX_FILES:,} files or {MAX_EXPANSION} times its own size"
        )
    for member in members:
        member.filename = member.filename.replace("\\", "/").lstrip("/")  # as Windows writes them
        if ".." in path_parts(member.filename):
            raise ValueError(f"{member.filename!r} points outside it")
        if member.flag_bits & 1:
            raise ValueError("it needs a password")


def _is_whole(folder: Path, members: list[ZipInfo]) -> bool:
    try:
        return (
            all((folder / m.filename).stat().st_size == m.file_size for m in members)
            and folder.is_dir()
        )
    except OSError:
        return False


def _extract(archive: ZipFile, members: list[ZipInfo], folder: Path) -> None:
    if sum(member.file_size for member in members) > shutil.disk_usage(folder).free:
        raise ValueError(
            f"{folder.parent} has no room for it, and FRCNN_CACHE names no other place"
        )
    for member in track(members, "Unpacking"):
        archive.extract(member, folder)
