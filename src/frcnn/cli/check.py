"""Count a dataset's images and boxes, and name everything that is wrong with it."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from frcnn.cli import options
from frcnn.cli.printing import print_json, print_table
from frcnn.errors import DataError
from frcnn.presets import PRESETS

if TYPE_CHECKING:
    from frcnn.data.summary import Summary
    from frcnn.metrics.suspects import Suspect

_PROBLEMS_SHOWN = 200
_SUSPECTS_SHOWN = 20


def declare(parser: ArgumentParser) -> None:
    options.add_data(parser, several=True)
    parser.add_argument(
        "--model", metavar="M", help="also rank the labels that this model disagrees with"
    )
    parser.add_argument(
        "--preset",
        choices=PRESETS,
        default="nano",
        metavar="P",
        help="the preset to advise on (default: nano)",
    )
    parser.add_argument("--image-size", type=int, metavar="N", help="the shorter side to advise on")
    options.add(parser, "tile", "device", "precision", "report", "overwrite", "json")


def run(arguments: Namespace) -> None:
    from frcnn.curate.checkup import check

    given = vars(arguments)
    as_json = given.pop("json")
    checkup = check(**given)
    if as_json:
        print_json(checkup.to_dict())
    else:
        _print(checkup)
        if checkup.suspects is not None:
            _print_suspects(checkup.suspects)
    if checkup.verdict:
        raise DataError(checkup.verdict)


def _print(summary: "Summary") -> None:
    splits = summary.splits
    print(f"Format: {summary.format}\n")
    print_table(
        ("split", "images", "boxes", "ignored", "no objects", "not labelled"),
        [
            (name, s.images, s.boxes, s.ignored, s.no_objects, s.not_labelled)
            for name, s in splits.items()
        ],
    )
    print()
    print_table(
        ("class", *splits),
        [(name, *(s.classes[name] for s in splits.values())) for name in summary.classes],
    )
    print("", *summary.advice, "", sep="\n")
    for problem in summary.problems[:_PROBLEMS_SHOWN]:
        print(f"{problem['file']}: {problem['message']}")
    _print_count(len(summary.problems), "problem", _PROBLEMS_SHOWN)


def _print_suspects(suspects: "list[Suspect]") -> None:
    print()
    for suspect in suspects[:_SUSPECTS_SHOWN]:
        box = ",".join(f"{edge:.0f}" for edge in suspect.box)
        better = f", looks like {suspect.better_name}" if suspect.better_name else ""
        what = f"{suspect.kind}: {suspect.name} at {box}{better}"
        print(f"{suspect.score:.2f}  {suspect.sample.file}: {what}")
    _print_count(len(suspects), "suspect label", _SUSPECTS_SHOWN)


def _print_count(count: int, noun: str, shown: int) -> None:
    more = " --json lists them all, and --report shows them." if count > shown else ""
    print(f"{count or 'No'} {noun}{'s' * (count != 1)}.{more}")
