"""Finding the image that a label file means, on a computer other than the one it was made on."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from frcnn.data.labels import Entry
from frcnn.data.tree import (
    Tree,
    fold,
    image_stem,
    is_image,
    path_parts,
    shared_ending,
    split_named,
    walk,
)
from frcnn.errors import DataError, ImageError

_IMAGE_FOLDERS = "images", "jpegimages", "img", "imgs"


class ImageFinder:
    def __init__(self, tree: Tree, images: Path | None, also: Iterable[Path]) -> None:
        self.tree = tree
        if images and not images.is_dir():
            raise DataError(f"{images} is not a folder. --images names the folder of the images.")
        files = walk(images) if images else [*tree.files, *(f for root in also for f in walk(root))]
        self.images = list(dict.fromkeys(filter(is_image, files)))
        if not self.images and not images:
            self.images = [f for folder in _beside(tree) for f in walk(folder) if is_image(f)]
        self._by_stem = defaultdict(list)
        for image in self.images:
            self._by_stem[fold(image.stem)].append(image)

    def find(self, entry: Entry) -> tuple[Path, int]:
        """The entry's image, and how many of its folders agree with the name as written."""
        *folders, name = path_parts(entry.image) or [""]
        # Label Studio puts eight hexadecimal digits before the names of uploads.
        stems = [image_stem(name), re.sub("^[0-9a-f]{8}-", "", image_stem(name))]
        own_split = self.tree.folder_split(entry.source)
        if entry.pairing != "name":
            stems.insert(0, image_stem(fold(entry.source.stem)))
        candidates = next(filter(None, map(self._by_stem.get, stems)), [])
        if entry.pairing != "name" and own_split:
            candidates = [c for c in candidates if self.tree.folder_split(c) in (None, own_split)]
        if len(candidates) == 1 and not folders:
            return candidates[0], 0

        def likeness(image: Path) -> tuple[int, ...]:
            parts, near = path_parts(image.parent), path_parts(entry.source.parent)
            return (
                image == Path(os.path.normpath(entry.source.parent / entry.image)),
                shared_ending(parts, folders),
                self.tree.folder_split(image) in entry.splits,
                parts == near,
                len(set(parts) & set(near)),
                entry.image.endswith(image.name) or image.stem == entry.source.stem,
                fold(image.name) == name,
            )

        ranked = sorted(((likeness(image), image) for image in candidates), reverse=True)
        wanted = entry.image or entry.source.stem
        if not ranked:
            raise ImageError(
                f"its image {wanted!r} is missing; add it, or name its folder with --images"
            )
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise ImageError(
                f"its image {wanted!r} could be {ranked[1][1]} or {ranked[0][1]}; "
                "remove one, or name the right folder with --images"
            )
        return ranked[0][1], ranked[0][0][1]


def _beside(tree: Tree) -> list[Path]:
    """Where images usually are when the folder that was named holds only labels."""
    root = tree.root.absolute()
    for above in root.parents[:2]:
        folders = [
            folder
            for folder in sorted(above.glob("*/"))
            if folder.name.lower() in _IMAGE_FOLDERS
            or (
                above == root.parent
                and re.fullmatch(r"[a-z]+\d{4}", folder.name)
                and split_named(folder.name)
            )
        ]
        if folders or not split_named(root.name):
            return folders
    return []
