"""The lists in an `ImageSets` folder, which give VOC and KITTI their splits."""

import re
from pathlib import Path

from frcnn.data.formats.parsing import read_lines
from frcnn.data.labels import Labels
from frcnn.data.split_names import claims_among
from frcnn.data.tree import Tree


def read_image_sets(files: list[Path], tree: Tree, labels: Labels) -> None:
    """Enter the lists as splits. `files` are the label files that they should name."""
    texts = [
        file
        for file in tree.with_suffix(".txt")
        if file.parent.name.lower() in ("main", "imagesets")
        and re.fullmatch(r"[a-z]+\d*", file.stem.lower())
    ]
    claims = claims_among(file.stem for file in texts)
    trains = {file.parent for file in texts if file.stem.lower() == "train"}
    stems = {file.stem for file in files}
    for file in texts:
        if file.stem not in claims or (file.stem.lower() == "trainval" and file.parent in trains):
            continue
        names = [n if n in stems else re.sub(r"\s+(-?1|0)$", "", n) for n in read_lines(file)]
        tree.enter_list(claims[file.stem].split, names)
        for name in names:
            if not stems.intersection((name, Path(name).name, Path(name).stem)):
                labels.report(file, f"lists {name!r}, which has no label file", "split")
