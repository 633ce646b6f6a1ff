"""Count a dataset's images and boxes, and name everything that is wrong with it."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from frcnn.cli import options
from frcnn.cli.printing import print_json, print_table
from frcnn.errors import DataError
from frcnn.files import check_output
from frcnn.presets import PRESETS, with_image_size

if TYPE_CHECKING:
    from frcnn.data.summary import Summary

_PROBLEMS_SHOWN = 200


def declare(parser: ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument(
        "--preset",
        choices=PRESETS,
        default="nano",
        metavar="P",
        help="the preset to advise on (default: nano)",
    )
    parser.add_argument("--image-size", type=int, metavar="N", help="the shorter side to advise on")
    options.add(parser, "report", "overwrite", "json")


def run(arguments: Namespace) -> None:
    import msgspec

    from frcnn.data.dataset import load_dataset
    from frcnn.data.summary import summarise

    if arguments.report:
        check_output(arguments.report, arguments.overwrite, arguments.data, arguments.images)
    config = with_image_size(PRESETS[arguments.preset], arguments.image_size).model
    dataset = load_dataset(arguments.data, images=arguments.images, format=arguments.format)
    summary = summarise(dataset, config)
    if arguments.json:
        print_json(msgspec.to_builtins(summary))
    else:
        _print(summary)
    if arguments.report:
        from frcnn.report.dataset import write_dataset_report

        write_dataset_report(arguments.report, dataset, summary, config)
    if dataset.verdict:
        raise DataError(dataset.verdict)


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
    count = len(summary.problems)
    more = " --json and --report list them all." if count > _PROBLEMS_SHOWN else ""
    print(f"{count or 'No'} problem{'s' * (count != 1)}.{more}")
