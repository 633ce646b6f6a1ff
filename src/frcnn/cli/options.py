"""Options that several commands share."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any, get_args

from frcnn.config import Precision

_SHARED = {
    "images": {
        "type": Path,
        "metavar": "DIR",
        "help": "where the images are, if not with the labels",
    },
    "format": {
        "help": "voc, coco, yolo, labelme, cvat, label-studio, csv, createml, kitti, "
        "hugging-face or detections (default: recognised)"
    },
    "to": {
        "required": True,
        "choices": ("voc", "coco", "yolo", "labelme", "cvat", "label-studio", "csv"),
        "metavar": "FORMAT",
        "help": "the format to write: %(choices)s",
    },
    "val": {
        "type": Path,
        "action": "append",
        "metavar": "DATA",
        "help": "validate on this dataset, instead of a val split or a hold-out; may be repeated",
    },
    "classes": {
        "metavar": "A,B=C+D",
        "help": "keep only these classes; vehicle=truck+bus renames and merges",
    },
    "split": {
        "help": "train, val, test or all (default: val, what the model held out, or all of a file)"
    },
    "model": {
        "metavar": "M",
        "help": "a model file, run folder, exported file, base or another published name "
        "(default: the starter)",
    },
    "device": {"help": "cpu, cuda, cuda:1 or mps (default: cuda if there is one)"},
    "precision": {
        "choices": get_args(Precision),
        "default": "auto",
        "metavar": "P",
        "help": "%(choices)s (default: auto, the fastest that this machine has)",
    },
    "tile": {
        "type": int,
        "metavar": "N",
        "help": "also look at overlapping N-pixel tiles; 0 for none",
    },
    "proposals": {
        "metavar": "FILE",
        "help": "a proposal file, or selective-search, instead of an RPN",
    },
    "min-score": {
        "type": float,
        "metavar": "S",
        "help": "the lowest score to report (default: the model's)",
    },
    "report": {"type": Path, "metavar": "FILE.html", "help": "also write an offline report"},
    "json": {"action": "store_true", "help": "print only JSON on standard output"},
    "overwrite": {"action": "store_true", "help": "replace output files that exist"},
}


def add(parser: ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", **_SHARED[name])  # type: ignore[arg-type]


def add_data(parser: ArgumentParser, *, several: bool = False) -> None:
    """DATA, and the options for reading it. With `several` it is a list, with `--classes`."""
    text = "a dataset's folder, zip or annotation file" + "; several are joined" * several
    nargs: dict[str, Any] = {"nargs": "+"} if several else {}
    parser.add_argument("data", type=Path, metavar="DATA", help=text, **nargs)
    add(parser, "images", "format", *["classes"] * several)
