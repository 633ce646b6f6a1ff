"""Write one dataset or several in another format, with copies of their images."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from frcnn.cli import options
from frcnn.cli.printing import print_json


def declare(parser: ArgumentParser) -> None:
    options.add_data(parser, several=True)
    options.add(parser, "to")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a new or empty folder"
    )
    options.add(parser, "val", "json")


def run(arguments: Namespace) -> None:
    from frcnn.data.conversion import convert

    given = vars(arguments)
    as_json = given.pop("json")
    done = convert(**given)
    if as_json:
        print_json(asdict(done) | {"folder": str(done.folder)})
        return
    counts = ", ".join(f"{count:,} {split}" for split, count in done.images.items())
    print(f"Wrote {counts} images to {done.folder} as {done.format}.", *done.notes, sep="\n")
