"""Remembering what checking each image showed, so that an unchanged one is decoded only once."""

import os
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from frcnn.errors import FrcnnError
from frcnn.files import atomic_path, cache_folder, cache_key

_REVISION = 1  # raise it whenever the facts about an unchanged file would change


class Facts(msgspec.Struct, array_like=True, gc=False):
    """What decoding an image showed."""

    width: int
    height: int
    """These two are of the upright image."""
    orientation: int
    """Its EXIF tag, where 1 is upright as stored."""
    digest: str
    thumbnail: bytes
    pages: int = 1


_Known = dict[bytes, tuple[tuple[int, int, int], Facts]]


class ImageCache:
    """One file for each dataset. If it is damaged or cannot be written, that only costs time."""

    def __init__(self, root: Path) -> None:
        self._path = cache_folder("images") / cache_key((_REVISION, str(root.resolve())))
        self._fresh: _Known = {}
        try:
            content = zlib.decompress(self._path.read_bytes())  # for its checksum
            self._known = msgspec.msgpack.decode(content, type=_Known)
        except (OSError, zlib.error, msgspec.DecodeError):
            self._known = {}

    def facts(self, path: Path, examine: Callable[[Path], Facts]) -> Facts:
        try:
            status = path.stat()
        except OSError:
            return examine(path)
        key, stamp = _key(path), (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if (known := self._known.get(key)) and known[0] == stamp:
            return known[1]
        self._fresh[key] = stamp, examine(path)
        return self._fresh[key][1]

    def save(self, present: Iterable[Path]) -> None:
        """Keep what is new, and forget the files that are no longer `present`."""
        if self._fresh:
            kept = {key: self._known[key] for key in map(_key, present) if key in self._known}
            with suppress(FrcnnError), atomic_path(self._path) as scratch:
                scratch.write_bytes(zlib.compress(msgspec.msgpack.encode(kept | self._fresh), 1))


def _key(path: Path) -> bytes:
    return os.fsencode(path.absolute())
