"""A dataset's folder tree: its files, and the splits that their names or lists put them in."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from frcnn.errors import DataError
from frcnn.media.image import SUFFIXES

MAX_DEPTH = 32
MAX_FILES = 5_000_000
_NOT_DATA = {"__macosx", "segmentationclass", "segmentationobject"}
_CONTAINERS = {"images", "labels", "jpegimages", "annotations", "..", "."}
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "minival"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def walk(root: Path) -> list[Path]:
    """The visible files under `root`, in a fixed order. Links are followed, but not in circles."""
    found: list[Path] = []

    def visit(folder: Path, above: tuple[Path, ...]) -> None:
        real = folder.resolve()
        if any(ancestor.is_relative_to(real) for ancestor in above):
            return
        if len(above) > MAX_DEPTH or len(found) > MAX_FILES:
            raise DataError(
                f"{root} is over the limit of {MAX_FILES:,} files or {MAX_DEPTH} nested folders. "
                "Name the dataset's own folder."
            )
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _NOT_DATA:
                continue
            if entry.is_dir():
                visit(folder / entry.name, (*above, real))
            elif entry.is_file():
                found.append(folder / entry.name)

    visit(root, ())
    return found


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def fold(text: str) -> str:
    """Text without the differences that file systems disagree on."""
    return unicodedata.normalize("NFC", text).casefold()


def path_parts(written: str | Path) -> list[str]:
    """The folded parts of a path from any operating system."""
    return [part for part in fold(str(written)).replace("\\", "/").split("/") if part]


def image_stem(name: str) -> str:
    """A file name without its image suffix. Other dots belong to the name."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and f".{suffix.lower()}" in SUFFIXES else name


def shared_ending(a: Sequence[str], b: Sequence[str]) -> int:
    """How many last parts two paths have in common."""
    return len(list(takewhile(bool, map(str.__eq__, reversed(a), reversed(b)))))


def split_named(*names: str) -> str | None:
    """The split that the last telling one of `names` speaks of, as in `instances_val2017`."""
    for name in reversed(names):
        splits = {_SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
        if len(splits) == 1:
            return splits.pop()
    return None


def _places(parts: Iterable[str]) -> list[str]:
    """Folders without those that only say whether they hold images or labels."""
    return [part for part in parts if part not in _CONTAINERS]


class Tree:
    """The files under a dataset's folder, and the split of each.

    A file's folders name its split, unless a reader has entered lists or folders for the splits.
    """

    def __init__(self, source: Path) -> None:
        self.source = source
        self.root = source if source.is_dir() else source.parent
        self._listed: defaultdict[str, list[tuple[list[str], str]]] = defaultdict(list)
        self._folders: list[tuple[list[str], str]] = []

    @cached_property
    def files(self) -> list[Path]:
        return walk(self.root)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    @property
    def has_lists(self) -> bool:
        return bool(self._listed or self._folders)

    def enter_list(self, split: str, names: Iterable[str]) -> None:
        for parts in filter(None, map(path_parts, names)):
            self._listed[image_stem(parts[-1])].append((_places(parts[:-1]), split))

    def enter_folder(self, split: str, folder: Path) -> None:
        self._folders.append((_places(path_parts(folder)), split))

    def folder_split(self, path: Path) -> str | None:
        inside = path.is_relative_to(self.root)
        return split_named(
            *(path.relative_to(self.root).parts[:-1] if inside else path.parts[-3:-1])
        )

    def file_split(self, path: Path) -> str:
        """The split of a file that labels many images, whose own name counts too."""
        return split_named(path.stem) or self.folder_split(path) or "train"

    def splits_of(self, path: Path) -> list[str]:
        """The splits of an image or of its own label file: none if the lists leave it out."""
        if not self.has_lists:
            return [self.folder_split(path) or "train"]
        places = _places(path_parts(path.parent))
        claims = [
            (len(folder), split)
            for folder, split in self._folders
            if places[: len(folder)] == folder
        ] or [
            (shared_ending(folder, places), split)
            for folder, split in self._listed.get(fold(path.stem), ())
        ]
        best = max((strength for strength, _ in claims), default=0)
        return sorted({split for strength, split in claims if strength == best})
