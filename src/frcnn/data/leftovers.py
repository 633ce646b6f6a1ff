"""Accounting for the files in a dataset's folder that no label leads to."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from frcnn.data.labels import Kind, Labels
from frcnn.data.sample import Sample
from frcnn.data.tree import Tree
from frcnn.media.video import is_video

_UNREAD = {
    **dict.fromkeys(
        [
            ".dcm",
            ".dicom",
            ".nii",
            ".fits",
            ".exr",
            ".hdr",
            ".jp2",
            ".jxl",
            ".psd",
            ".svs",
            ".ndpi",
            ".czi",
            ".nd2",
            ".tga",
            ".dng",
            ".cr2",
            ".cr3",
            ".nef",
            ".arw",
            ".orf",
            ".raf",
            ".rw2",
        ],
        "is a picture in a format that is not read; save it as PNG or TIFF",
    ),
    **dict.fromkeys([".zip", ".tar", ".tgz", ".7z", ".rar"], "is an archive, and is not opened"),
}
_HOW_TO_USE = {
    "yolo": "give it an empty label file",
    "kitti": "give it an empty label file",
    "csv": "give it a row with only its file name",
}


def count_unlabelled(
    images: list[Path], tree: Tree, splits: dict[str, list[Sample]], labels: Labels, format: str
) -> dict[str, int]:
    """Name the images that have no labels, and count them by the split that they lie in."""
    homes = {sample.path.parent: split for split in reversed(splits) for sample in splits[split]}
    advice = f"if it shows no objects, {_HOW_TO_USE.get(format, 'export it with empty labels')}"
    counts: Counter[str] = Counter()
    elsewhere = []
    for image in images:
        if split := homes.get(image.parent) or tree.folder_split(image):
            counts[next(iter(tree.splits_of(image) if tree.has_lists else ()), split)] += 1
            labels.report(image, f"is not labelled, so it is not used; {advice}", "not labelled")
        else:
            elsewhere.append(image)
    message = "lies apart from the labelled images and has no labels, so it is not used"
    report_by_folder(elsewhere, message, "skipped file", labels)
    return dict(counts)


def report_unread(tree: Tree, labels: Labels) -> None:
    causes = defaultdict(list)
    for file in tree.files:
        video = "is a video; label its frames as images" if is_video(file) else None
        if cause := _UNREAD.get(file.suffix.lower(), video):
            causes[cause].append(file)
    for cause, files in causes.items():
        report_by_folder(files, cause, "skipped file", labels)


def report_by_folder(files: Iterable[Path], message: str, kind: Kind, labels: Labels) -> None:
    """One problem for each folder, under the first of its files."""
    folders = defaultdict(list)
    for file in files:
        folders[file.parent].append(file)
    for first, *others in folders.values():
        more = f" (as for {len(others):,} more in its folder)" if others else ""
        labels.report(first, message + more, kind)
