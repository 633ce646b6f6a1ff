"""A dataset's folder tree: its files, and the splits that their names or lists put them in."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from frcnn.data.endings import Endings
from frcnn.data.split_names import Claim, chosen_split, claims_among
from frcnn.errors import DataError
from frcnn.media.image import SUFFIXES

MAX_DEPTH = 32
MAX_FILES = 5_000_000
_NOT_DATA = {"__macosx", "segmentationclass", "segmentationobject"}
CONTAINERS = {"images", "labels", "jpegimages", "annotations", "..", "."}
"""Folder names that only say whether they hold images or labels."""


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
            # A broken link to an image is kept, so that reading it names the fault.
            elif entry.is_file() or (is_image(Path(entry)) and not Path(entry).exists()):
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


def absolute(path: Path) -> Path:
    """Without `..`, but with its links as they are."""
    return Path(os.path.normpath(path.absolute()))


def _places(path: str | Path) -> list[str]:
    return [part for part in path_parts(path) if part not in CONTAINERS]


class Tree:
    """The files under a dataset's folder, and the split of each.

    A file's folders name its split, unless a reader has entered lists or folders for the splits.
    """

    def __init__(self, source: Path) -> None:
        self.source = source
        self.root = source if source.is_dir() else source.parent
        self.label_files: Sequence[Path] = ()
        self.doubted: dict[Path, str] = {}
        """Folders and files that mention a split and were not taken for it."""
        self._listed: Endings[tuple[str, tuple[str, ...]]] = Endings()
        self._folders: list[tuple[list[str], str]] = []
        self._claims: dict[Path, list[Claim | None]] = {}
        self._file_claims: dict[tuple[Path, str], dict[str, Claim]] = {}

    @cached_property
    def files(self) -> list[Path]:
        return walk(self.root)

    def extend(self, folders: Iterable[Path], *, alone: bool) -> None:
        """Take in folders that lie elsewhere. With `alone`, they are all that the dataset has."""
        outside = [folder for folder in folders if alone or not folder.is_relative_to(self.root)]
        tops = [f for f in sorted(set(outside)) if not set(f.parents).intersection(outside)]
        found = [file for folder in tops for file in walk(folder)]
        self.files = found if alone else list(dict.fromkeys([*self.files, *found]))
        if alone:
            self.root = Path(os.path.commonpath(tops))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    @property
    def has_lists(self) -> bool:
        return bool(self._listed or self._folders)

    def enter_list(self, split: str, names: Iterable[str]) -> None:
        for *folders, name in filter(None, map(path_parts, names)):
            places = tuple(part for part in folders if part not in CONTAINERS)
            self._listed.add([*places, image_stem(name)], (split, places))

    def enter_folder(self, split: str, folder: Path) -> None:
        self._folders.append((_places(absolute(folder)), split))

    def folder_split(self, path: Path) -> str | None:
        return chosen_split(self._folder_claims(path.parent))

    def file_split(self, path: Path) -> str:
        """The split of a file that labels many images, whose own name counts too."""
        if (key := (path.parent, path.suffix)) not in self._file_claims:
            files = (
                self.label_files if self.source.is_dir() else path.parent.glob(f"*{path.suffix}")
            )
            stems = [file.stem for file in files if (file.parent, file.suffix) == key]
            self._file_claims[key] = claims_among(stems)
        claims = [*self._folder_claims(path.parent), self._file_claims[key].get(path.stem)]
        self._note_doubt(path, claims)
        return chosen_split(claims) or "train"

    def splits_of(self, path: Path) -> list[str]:
        """The splits of an image or of its own label file: none if the lists leave it out."""
        if not self.has_lists:
            for folder in () if (split := self.folder_split(path)) else path.parents:
                if folder.is_relative_to(self.root):
                    self._note_doubt(folder, self._folder_claims(folder))
            return [split or "train"]
        places = _places(absolute(path.parent))
        claims = [(len(f), split) for f, split in self._folders if places[: len(f)] == f]
        if claims:
            return sorted({split for depth, split in claims if depth == max(claims)[0]})
        shared, listed = self._listed.closest([*places, image_stem(fold(path.stem))])
        # A list that names `day/a.jpg` does not mean `night/a.jpg`.
        differs = len(places) >= shared and places[-shared] in self._folder_names
        return sorted(
            {
                split
                for split, folders in listed
                if not (
                    differs and len(folders) >= shared and folders[-shared] in self._folder_names
                )
            }
        )

    @cached_property
    def _folder_names(self) -> set[str]:
        """The names of the folders that hold both images and label files, at any depth."""
        images = {file.parent for file in self.files if is_image(file)}
        others = {file.parent for file in self.files if not is_image(file)}
        names = [{name for f in side for name in _places(f)} for side in (images, others)]
        return names[0] & names[1] - set(_places(self.root))

    @cached_property
    def _levels(self) -> dict[Path, dict[str, Claim]]:
        """For each folder, the claims of those in it that hold images or labels."""
        children = defaultdict(set)
        for folder in {file.parent for file in (*filter(is_image, self.files), *self.label_files)}:
            for inner in (folder, *folder.parents):
                if fold(inner.name) not in CONTAINERS:
                    children[inner.parent].add(inner.name)
        return {folder: claims_among(names) for folder, names in children.items()}

    def _folder_claims(self, folder: Path) -> list[Claim | None]:
        if folder not in self._claims:
            claims: list[Claim | None] = []
            if not folder.is_relative_to(self.root):
                claims = [claims_among([name]).get(name) for name in folder.parts[-2:]]
            elif folder != self.root:
                own = self._levels.get(folder.parent, {}).get(folder.name)
                claims = [*self._folder_claims(folder.parent), own]
            self._claims[folder] = claims
        return self._claims[folder]

    def _note_doubt(self, path: Path, claims: list[Claim | None]) -> None:
        if claims and claims[-1] and claims[-1].split != "train" and not chosen_split(claims):
            self.doubted[path] = claims[-1].split
