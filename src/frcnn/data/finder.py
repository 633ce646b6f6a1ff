"""Finding the image that a label file means, on a computer other than the one it was made on."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from frcnn.data.labels import Entry
from frcnn.data.split_names import split_named
from frcnn.data.tree import (
    CONTAINERS,
    Tree,
    absolute,
    fold,
    image_stem,
    is_image,
    path_parts,
    shared_ending,
    walk,
)
from frcnn.errors import DataError, ImageError

_IMAGE_FOLDERS = "images", "jpegimages", "img", "imgs"
_DERIVED = re.compile(
    r"(?<![a-z])(mask|seg|segment|panoptic|pixelmap|trimap|depth|gt|label|annotat|preview|thumb"
    r"|thumbnail|vis|viz|visuali[sz]|overlay|predict|detect)(s|e|ed|ions?|ations?)?(?![a-z])"
)
_FEW = 16

Parts = tuple[str, ...]


class Match(NamedTuple):
    image: Path
    strength: tuple[int, ...]
    """Of two entries that want one image, the stronger gets it."""


class ImageFinder:
    """Images go by their stems, and namesakes are told apart by their places.

    A place is a folder name that occurs both among the images and among the labels, such as
    `camera_a` or `train`. Labels never take an image from a place other than their own.
    """

    def __init__(self, tree: Tree, images: Path | None, entries: Sequence[Entry]) -> None:
        if images and not images.is_dir():
            raise DataError(f"{images} is not a folder. --images names the folder of the images.")
        self._tree, self._entries, self._follows_paths = tree, entries, not images
        self.images = list(filter(is_image, walk(images) if images else tree.files))
        self._parts = cache(self._parts_below_root)
        if not images and self._lacks_images():
            beside = (file for folder in self._folders_beside() for file in walk(folder))
            self.images = list(dict.fromkeys([*self.images, *filter(is_image, beside)]))
        self._homes = {self._home(entry) for entry in entries}
        named = {word for home in self._homes for word in home} | {
            fold(entry.source.stem) for entry in entries if entry.pairing == "name"
        }
        self.derived = self._derived_folders(named - CONTAINERS)
        """The folders of masks and previews, whose pictures share the photos' names."""
        self._folders = {image.parent for image in self.images} - self.derived
        self._places = {w for f in self._folders for w in self._parts(f)} & named - CONTAINERS
        self._index: defaultdict[tuple[str, str], list[Path]] = defaultdict(list)
        for image in self.images:
            if (folder := image.parent) not in self.derived:
                for place in ("", *self._places.intersection(self._parts(folder))):
                    self._index[fold(image.stem), place].append(image)

    def find(self, entry: Entry) -> Match:
        wanted = entry.image or entry.source.stem
        folders, home = path_parts(entry.image)[:-1], self._home(entry)
        own = {*home, fold(entry.source.stem)} if entry.pairing == "name" else set(home)
        places, refused = own & self._places, None
        for attempt, stem in enumerate(self._stems(entry)):
            candidates = self._index.get((stem, ""), [])
            if len(candidates) > _FEW and places:
                candidates = min((self._index.get((stem, place), []) for place in places), key=len)
            if len(candidates) > 8 * _FEW:
                raise ImageError(
                    f"its image {wanted!r} could be any of {len(candidates):,}; "
                    "give the labels the folders that the images have"
                )
            allowed = [c for c in candidates if not self._is_foreign(c, entry, home, places)]
            if allowed:
                best = self._best(allowed, entry, places)
                shared = shared_ending(path_parts(best.parent), folders) if folders else 0
                # `detect` saves drawn copies beside a table that gives the originals' paths.
                exact = self._at_path(entry) if entry.source.stem.startswith("detections") else None
                return Match(exact or best, (-attempt, shared))
            refused = refused or next(iter(candidates), None)
        if exact := self._at_path(entry):
            return Match(exact, (0, len(folders)))
        namesake = f" ({refused} is from another place)" if refused else ""
        raise ImageError(
            f"its image {wanted!r} is missing{namesake}; add it, or name its folder with --images"
        )

    def _stems(self, entry: Entry) -> list[str]:
        stems = _spellings(_written_stem(entry))
        if entry.pairing == "name":
            return stems
        # A copied label file still names the image of the file that it was copied from.
        return _spellings(_own_stem(entry)) + [s for s in stems if s not in self._own_stems]

    def _best(self, candidates: list[Path], entry: Entry, places: set[str]) -> Path:
        if len(candidates) == 1:
            return candidates[0]
        *folders, name = path_parts(entry.image) or [""]
        near, home = self._parts(entry.source.parent), _without_containers(self._home(entry))
        twin = tuple(re.sub("label|annotation", "image", part) for part in near)

        def likeness(image: Path) -> tuple[int, ...]:
            parts = self._parts(image.parent)
            return (
                image == Path(os.path.normpath(entry.source.parent / entry.image)),
                shared_ending(path_parts(image.parent), folders),
                len(places.intersection(parts)),
                self._tree.folder_split(image) in entry.splits,
                fold(image.name) == name,
                parts == near,
                parts == twin,
                -len(self._places.intersection(parts)),
                shared_ending(_without_containers(parts), home) if places else 0,
                any(part in _IMAGE_FOLDERS for part in parts),
                entry.image.endswith(image.name) or image.stem == entry.source.stem,
            )

        first, second, *_ = sorted(((likeness(c), c) for c in candidates), reverse=True)
        if first[0] == second[0]:
            raise ImageError(
                f"its image {entry.image or entry.source.stem!r} could be {second[1]} or "
                f"{first[1]}; remove one, or name the right folder with --images"
            )
        return first[1]

    def _is_foreign(self, image: Path, entry: Entry, home: Parts, places: set[str]) -> bool:
        """Whether the image is only a namesake of the entry's."""
        parts = self._parts(image.parent)
        theirs = self._places.intersection(parts)
        ending = _without_containers(parts)
        if ending and _without_containers(home)[-len(ending) :] == ending:
            return False
        if places - theirs and theirs - places:
            return True
        # A stray picture among the label files does not make their folder a place of images.
        written = home[len(self._parts(entry.source.parent)) :]
        if any(p in written or (p in home and p in self._used_places) for p in places - theirs):
            return True
        # The entry's own folder of images is gone, and the labels next to it have this one.
        neighbours = {
            (*home[:at], place, *home[at + 1 :])
            for at, word in enumerate(home)
            if word not in places and word not in CONTAINERS
            for place in theirs - places
        }
        if entry.pairing != "name":
            neighbours.discard(parts)  # some label files may simply lie beside their images
        return not neighbours.isdisjoint(self._homes) or self._is_another_splits(image, entry)

    def _is_another_splits(self, image: Path, entry: Entry) -> bool:
        """A file that labels many images may draw on any folder, but not on what another has."""
        split = self._tree.folder_split(image)
        if split is None or split in entry.splits:
            return False
        if entry.pairing != "name":
            return self._tree.folder_split(entry.source) not in (None, split)
        return (split, fold(image.stem)) in self._named and any(
            own in self._splits_with_folders for own in entry.splits
        )

    def _home(self, entry: Entry) -> Parts:
        """The folders of the entry's label file, then those that it gives for the image."""
        written = path_parts(entry.image)[:-1] if entry.pairing == "name" else ()
        return *self._parts(entry.source.parent), *written

    def _parts_below_root(self, folder: Path) -> Parts:
        """A folder's names, without those that it shares with the dataset's own folder."""
        parts, root = path_parts(absolute(folder)), path_parts(absolute(self._tree.root))
        return tuple(parts[shared_ending(parts[::-1], root[::-1]) :])

    def _at_path(self, entry: Entry) -> Path | None:
        """The image at the very path that the labels give, if it is there."""
        written = entry.image.replace("\\", "/")
        if not self._follows_paths or "/" not in written or written.startswith("//"):
            return None
        paths = (Path(os.path.normpath(base / written)) for base in (entry.source.parent, Path()))
        return next((p for p in paths if is_image(p) and os.path.isfile(p)), None)  # noqa: PTH113

    @cached_property
    def _own_stems(self) -> set[str]:
        return {_own_stem(entry) for entry in self._entries}

    @cached_property
    def _used_places(self) -> set[str]:
        stems = {stem for entry in self._entries for stem in self._stems(entry)}
        return {place for stem, place in self._index if stem in stems}

    @cached_property
    def _named(self) -> set[tuple[str, str]]:
        return {(split, _written_stem(entry)) for entry in self._entries for split in entry.splits}

    @cached_property
    def _splits_with_folders(self) -> set[str | None]:
        return {self._tree.folder_split(folder / "_") for folder in self._folders}

    def _derived_folders(self, named: set[str]) -> set[Path]:
        """Folders whose names and contents both say so: a class may well be called `mask`."""
        stems = defaultdict(set)
        for image in self.images:
            stems[image.parent].add(fold(image.stem))
        suspects = {folder for folder in stems if self._looks_derived(folder, named)}
        photos = set().union(*(stems[folder] for folder in stems.keys() - suspects))
        return {f for f in suspects if 2 * len(stems[f] & photos) >= len(stems[f])}

    def _looks_derived(self, folder: Path, named: set[str]) -> bool:
        parts = self._parts(folder)
        return any(_DERIVED.search(part) and part not in named for part in parts)

    def _lacks_images(self) -> bool:
        """Whether the folder holds only labels, perhaps with masks or a stray picture."""
        if self._tree.root.name.lower() in ("annotations", "labels"):
            return True
        stems = {fold(image.stem) for image in self.images}
        return not any(stems.intersection(self._stems(entry)) for entry in self._entries)

    def _folders_beside(self) -> list[Path]:
        """Where images usually are when the folder that was named holds only labels."""
        root = absolute(self._tree.root)
        written = {parts[0] for e in self._entries if len(parts := path_parts(e.image)) > 1}
        for above in root.parents[:2]:
            folders = [
                folder
                for folder in sorted(above.glob("*/"))
                if folder != root
                and (
                    fold(folder.name) in _IMAGE_FOLDERS
                    or (above == root.parent and fold(folder.name) in written)
                    or (
                        above == root.parent
                        and re.fullmatch(r"[a-z]+\d{4}", folder.name)
                        and split_named(folder.name)
                    )
                )
            ]
            if folders or not split_named(root.name):
                return folders
        return []


def _own_stem(entry: Entry) -> str:
    return image_stem(fold(entry.source.stem))


def _written_stem(entry: Entry) -> str:
    return image_stem(["", *path_parts(entry.image)][-1])


def _spellings(stem: str) -> list[str]:
    """Exporters percent-encode names, and Label Studio starts them with a short hash."""
    decoded = [stem, fold(unquote(stem))] if "%" in stem else [stem]
    return list(dict.fromkeys(decoded + [re.sub("^[0-9a-f]{8}(-|__)", "", s) for s in decoded]))


def _without_containers(parts: Parts) -> Parts:
    return tuple(part for part in parts if part not in CONTAINERS)
