"""Where results go. They mirror the inputs' folders, and a name that is taken gets a number."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from frcnn.files import first_free
from frcnn.inference.result import Result
from frcnn.media.video import is_camera


class Places:
    def __init__(self, out: Path, sources: Sequence[Path]) -> None:
        self.out = out
        self.written: dict[Path, None] = {}
        files = [source for source in sources if not is_camera(source)]
        names = relative_names([Path(os.path.normpath(file.absolute())) for file in files])
        self._names = dict(zip(files, names, strict=True))

    def name(self, source: Path) -> Path:
        """Its path from the folder that all sources share."""
        return self._names.get(source, Path("camera"))

    def name_for(self, result: Result, suffix: str, *, number: int | None = None) -> Path:
        """For a file that belongs to one image, page or frame, or to one object in it."""
        name = self.name(result.source)
        frame = "" if result.frame is None else f"-frame{result.frame}"
        return name.with_name(f"{name.stem}{frame}{f'_{number}' if number else ''}{suffix}")

    def claim(self, name: Path | str) -> Path:
        path = first_free(self.out / name, self.written)
        self.written[path] = None
        return path


def relative_names(paths: Sequence[PurePath]) -> list[Path]:
    """Absolute paths without the folders that they share. Different drives become folders."""
    shared = len(os.path.commonprefix([path.parent.parts for path in paths]))  # noqa: RUF071
    return [
        Path(*(re.sub(r"\W+", "-", path.anchor).strip("-"), *path.parts[1:])[shared:])
        for path in paths
    ]


def folder_name(text: str) -> str:
    """A class name as one folder on any system, with %XX for what a name cannot hold."""
    unsafe = r'[\x00-\x1f<>:"/\\|?*%]|^[. ]|[. ]$|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$)).'
    return re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", text[:60]) or "%"
