"""Write region proposals and, given labels, report how well they cover the objects."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from frcnn.cli import options
from frcnn.cli.printing import print_json, print_table
from frcnn.config import SearchMode


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a dataset, a folder of images, or one image")
    options.add(parser, "images", "format")
    add("--split", default="all", help="train, val, test or all (default: all)")
    add("--model", metavar="M", help="use this model's RPN instead of selective search")
    add(
        "--mode",
        choices=get_args(SearchMode),
        default="fast",
        help="of selective search (default: fast)",
    )
    add(
        "--count",
        type=int,
        default=2000,
        metavar="N",
        help="the most for one image (default: 2000)",
    )
    add(
        "--out",
        type=Path,
        metavar="FILE.jsonl",
        help="where they go (default: a new file under runs)",
    )
    options.add(parser, "device", "overwrite", "json")


def run(arguments: Namespace) -> None:
    from frcnn.inference.proposals import propose
    from frcnn.progress import console

    as_json = vars(arguments).pop("json")
    result = propose(**vars(arguments))
    images, mean = result.images, result.mean_proposals
    if as_json:
        rows = [row._asdict() for row in result.coverage]
        print_json({"images": images, "mean_proposals": mean, "coverage": rows})
    elif result.coverage:
        print_table(("proposals", "recall", "MABO"), result.coverage)
    console.print(
        f"Saved {result.path}: {images:,} images, with {mean:,.0f} proposals each on average."
    )
