"""Checking each labelled image: that it is there, decodes, and has the size its labels assume."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Self

import msgspec
from PIL import ExifTags

from frcnn.data.finder import ImageFinder
from frcnn.data.image_cache import Facts, ImageCache
from frcnn.data.labels import Entry, Labels
from frcnn.data.orientation import drawn_upright, same_shape
from frcnn.data.sample import image_file
from frcnn.data.scenes import thumbnail
from frcnn.errors import DataError, ImageError
from frcnn.media.image import ImageLike, decode, pages
from frcnn.parallel import map_ahead
from frcnn.progress import track


class Found(msgspec.Struct, gc=False):
    """An entry's image."""

    file: str | Path
    width: int
    height: int
    scale: tuple[float, float] = (1.0, 1.0)
    """What takes the entry's boxes to pixels."""
    upright: bool = True
    digest: str = ""
    thumbnail: bytes = b""
    fetch: Callable[[], ImageLike] | None = None

    @classmethod
    def of(cls, file: Path, facts: Facts) -> Self:
        return cls(file, facts.width, facts.height, digest=facts.digest, thumbnail=facts.thumbnail)


def as_stated(entry: Entry) -> Found:
    """The image as its labels describe it, unseen."""
    is_its_own = entry.pairing == "name" or entry.source.stem in entry.image
    found = Found((is_its_own and entry.image) or entry.source, int(entry.width), int(entry.height))
    if entry.relative:
        found.scale = entry.width, entry.height
    return found


def inspect_images(
    labels: Labels, finder: ImageFinder, cache: ImageCache
) -> tuple[list[Found | None], list[Path]]:
    """Each entry's image, or None where it is unusable; and the images that have no labels."""
    paths, claimed = _pair(labels, finder)

    def attempt(path: Path) -> Facts | str:
        try:
            return cache.facts(path, examine)
        except (ImageError, DataError) as error:
            return str(error).removeprefix(f"Cannot read {path}: ")

    seen: dict[int, Facts] = {}
    with closing(map_ahead(attempt, paths.values())) as results:
        for index, result in zip(paths, track(results, "Checking images", len(paths)), strict=True):
            if isinstance(result, str):
                labels.leave_out(paths[index], f"cannot be read: {result}", "unreadable image")
                continue
            seen[index] = result
            if result.pages > 1:
                message = f"has {result.pages} pages; only the first is used"
                labels.report(paths[index], message, "skipped file", paths[index])
    cache.save([*finder.images, *paths.values()])

    upright, unsure = drawn_upright(labels, {n: f for n, f in seen.items() if f.orientation > 1})
    if unsure:
        frame = "turned photo" if upright[unsure[0]] else "stored pixels, as on the other photos"
        message = (
            f"has an EXIF orientation, and its labels do not show whether their tool applied it; "
            f"the boxes are taken to be on the {frame} ({len(unsure):,} such in all)"
        )
        labels.report(paths[unsure[0]], message, "orientation", paths[unsure[0]])
    images: list[Found | None] = [None] * len(labels.entries)
    for index, facts in seen.items():
        entry = labels.entries[index]
        images[index] = _reconcile(entry, paths[index], facts, upright.get(index, True), labels)
    # An image whose label file is unusable has been reported once already.
    spoilt = {problem.file.stem for problem in labels.lost_images}
    return images, [i for i in finder.images if i not in claimed and i.stem not in spoilt]


def _pair(labels: Labels, finder: ImageFinder) -> tuple[dict[int, Path], set[Path]]:
    """Give each entry its image. Within a split, an image goes to one entry only."""
    paths: dict[int, Path] = {}
    claims = defaultdict(list)
    for index, entry in enumerate(labels.entries):
        try:
            path, strength = finder.find(entry)
            claims[path].append((strength, -index))
        except ImageError as error:
            if entry.splits and entry.pairing != "embedded":
                labels.leave_out(entry.source, str(error), "missing image")
        if entry.splits and entry.pairing == "embedded":
            paths[index] = entry.source
    for path, rivals in claims.items():
        owners: dict[str, Entry] = {}
        for index in (-place for _, place in sorted(rivals, reverse=True)):
            entry = labels.entries[index]
            if not entry.splits or entry.pairing == "embedded":
                continue
            if owner := next((owners[split] for split in entry.splits if split in owners), None):
                labels.leave_out(
                    entry.source,
                    f"labels {path.name}, as {owner.source} already does; keep one set of labels",
                )
            else:
                paths[index] = path
                owners |= dict.fromkeys(entry.splits, entry)
    return dict(sorted(paths.items())), set(claims)


def examine(path: Path) -> Facts:
    source, stack = image_file(path), pages(path)
    facts = examine_pixels(stack[0] if stack else source, "")
    facts.pages = len(stack) or 1
    with source.open("rb") if isinstance(source, Path) else source as file:
        file.seek(0)
        facts.digest = hashlib.sha1(file.read(), usedforsecurity=False).hexdigest()
    return facts


def examine_pixels(source: ImageLike, digest: str) -> Facts:
    image, size, turned = decode(source, needed=lambda width, height: (16, 16))
    tag = image.getexif().get(ExifTags.Base.Orientation)
    orientation = tag if isinstance(tag, int) and 1 < tag < 9 else 6 if turned else 1
    return Facts(*size, orientation, digest, thumbnail(image))


def _reconcile(
    entry: Entry, path: Path, facts: Facts, upright: bool, labels: Labels
) -> Found | None:
    """Settle the frame that the boxes are in, from the size that the labels recorded."""
    found = Found.of(path, facts)
    found.upright = upright
    if facts.orientation > 4 and not upright:
        found.width, found.height = found.height, found.width
    elif (
        facts.orientation > 4
        and entry.states_size
        and not same_shape(entry, found.width, found.height)
    ):
        entry.width, entry.height = entry.height, entry.width  # it recorded the stored size
    if entry.states_size and (entry.width, entry.height) != (found.width, found.height):
        sizes = (
            f"says that {path.name} is {entry.width:g}×{entry.height:g}, "
            f"but it is {found.width}×{found.height}"
        )
        if not same_shape(entry, found.width, found.height):
            labels.leave_out(entry.source, f"{sizes}; left out until the two agree", "image size")
            return None
        labels.report(entry.source, f"{sizes}; its boxes are scaled to fit", "image size", path)
        found.scale = found.width / entry.width, found.height / entry.height
    if entry.relative:
        found.scale = found.width, found.height
    return found
