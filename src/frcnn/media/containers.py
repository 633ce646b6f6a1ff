"""What MP4, QuickTime, Matroska and WebM files say of their own length, which OpenCV does not."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

_MATROSKA = b"\x1a\x45\xdf\xa3"
_TAIL = 4096


def is_whole(path: Path) -> bool:
    """True if the file's last part ends where the file does."""
    size = path.stat().st_size
    with path.open("rb") as file:
        is_matroska = file.read(4) == _MATROSKA
        file.seek(max(size - _TAIL, 0))
        if not any(file.read()):  # a download that reserved its space
            return False
        file.seek(end := 0)
        while end < size and (length := _element(file) if is_matroska else _box(file)[1]):
            file.seek(min(end := end + length, size))
    return end == size


def playing_time(path: Path) -> float | None:
    """The seconds of an MP4 or QuickTime file, without the frames that a trim has hidden."""
    start, size = 0, path.stat().st_size
    with path.open("rb") as file:
        while start < size and file.seek(start) == start and (box := _box(file))[1]:
            if box[0] == b"mvhd" and len(header := file.read(32)) == 32:
                ticks_a_second, ticks = struct.unpack_from(
                    ">20xIQ" if header[0] else ">12xII", header
                )
                return ticks / ticks_a_second if ticks_a_second else None
            start = file.tell() if box[0] == b"moov" else start + box[1]
    return None


def _box(file: BinaryIO) -> tuple[bytes, int]:
    """An MP4 box's kind and length, which is 0 for anything else."""
    length, kind = int.from_bytes(file.read(4)), file.read(4)
    if not kind.isalnum():
        return kind, 0
    return kind, int.from_bytes(file.read(8)) if length == 1 else length


def _element(file: BinaryIO) -> int:
    """A Matroska element's length: after its id, a number whose leading zeros give its width."""
    file.seek(4, os.SEEK_CUR)
    first = file.read(1)
    width = 9 - int.from_bytes(first).bit_length()
    return 4 + width + int.from_bytes(first + file.read(width - 1)) % (1 << 7 * width)
