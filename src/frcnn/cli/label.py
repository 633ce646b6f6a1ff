"""Draft labels for new images with a model, to correct in a labelling tool."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from frcnn.cli import options
from frcnn.cli.printing import print_json


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGES", help="images, or folders of them")
    options.add(parser, "to")
    add("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add("--pick", type=int, metavar="N", help="write only N doubtful images, unlike each other")
    options.add(parser, "model", "classes", "min-score", "tile", "device", "precision", "json")


def run(arguments: Namespace) -> int:
    from frcnn.curate.drafts import label

    given = vars(arguments)
    as_json = given.pop("json")
    drafts = label(**given)
    if as_json:
        paths = {"folder": str(drafts.folder), "images": list(map(str, drafts.images))}
        print_json(asdict(drafts) | paths)
    else:
        counts = f"{len(drafts.images):,} images with {drafts.boxes:,} model-labelled boxes"
        print(f"Wrote {counts} to {drafts.folder} as {drafts.format}.", *drafts.notes, sep="\n")
    return 1 if drafts.skipped else 0
