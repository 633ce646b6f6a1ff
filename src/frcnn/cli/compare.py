"""Set models side by side: AP by class, speed, size, and whether they really differ."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from frcnn.cli import options
from frcnn.cli.printing import print_json, print_table

if TYPE_CHECKING:
    from frcnn.curate.comparison import Comparison, Difference


def declare(parser: ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument(
        "models", nargs="+", metavar="M", help="two or more models; the first is the baseline"
    )
    options.add(parser, "classes", "split", "tile", "device", "precision", "json")


def run(arguments: Namespace) -> None:
    from frcnn.curate.comparison import compare

    given = vars(arguments)
    as_json = given.pop("json")
    comparison = compare(**given)
    if as_json:
        print_json(comparison.to_dict())
    else:
        _print(comparison)


def _print(comparison: "Comparison") -> None:
    first, *others = entries = comparison.models

    def marked(ap: float, difference: "Difference") -> str:
        return f"{ap:.3f}{'*' if difference.real else ' '}"

    rows = [
        (name, *(marked(e.scores.classes[name].ap, e.class_differences[name]) for e in entries))
        for name in first.scores.classes
    ]
    print_table(
        ("AP", *(f"{entry.model} " for entry in entries)),
        [
            *rows,
            ("all", *(marked(entry.scores.ap, entry.difference) for entry in entries)),
            ("AP50", *(f"{entry.scores.ap50:.3f} " for entry in entries)),
            ("ms an image", *(f"{entry.milliseconds:,.1f} " for entry in entries)),
            ("MB", *(f"{entry.megabytes:,.1f} " for entry in entries)),
        ],
    )
    print(f"\n* A real difference from {first.model}, on {comparison.images:,} images.")
    for entry in others:
        gain = entry.difference
        verdict = "not shown to differ" if not gain.real else "better" if gain.low > 0 else "worse"
        interval = f"95% interval {gain.low:+.3f} to {gain.high:+.3f}"
        print(f"{entry.model} is {verdict}: AP {gain.ap:+.3f}, {interval}.")
