"""Find objects in images, folders, videos or a camera."""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from frcnn.cli import options
from frcnn.cli.printing import print_json
from frcnn.errors import FrcnnError

if TYPE_CHECKING:
    from frcnn.detections import Detections


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="an image, folder or video; camera:0; or example, a bundled photo",
    )
    options.add(parser, "model", "min-score")
    add("--out", type=Path, metavar="DIR", help="where results go (default: runs/detect)")
    add(
        "--save",
        nargs="*",
        choices=("pictures", "jsonl", "csv", "coco", "voc", "yolo"),
        metavar="KIND",
        help="any of %(choices)s (default: pictures; none with --json alone)",
    )
    options.add(parser, "tile", "proposals", "device", "json")


def run(arguments: Namespace) -> int:
    from frcnn.inference.loader import load
    from frcnn.inference.saver import Saver
    from frcnn.inference.sources import detect_sources, list_sources

    failed = False

    def complain(error: FrcnnError) -> None:
        nonlocal failed
        failed = True
        print(f"frcnn: {error}", file=sys.stderr)

    out, kinds = arguments.out or Path("runs", "detect"), arguments.save
    if kinds is None:
        kinds = [] if arguments.json and not arguments.out else ["pictures"]
    sources = list_sources(arguments.sources, out, complain)
    if not sources:
        return 1
    detector = load(arguments.model, device=arguments.device)
    settings = {
        "min_score": arguments.min_score,
        "tile": arguments.tile,
        "proposals": arguments.proposals,
    }
    with Saver(out, kinds, sources, detector.classes) as saver:
        for record, found in detect_sources(detector, sources, saver, complain, **settings):
            if arguments.json:
                print_json(record)
            else:
                _print(record, found, detailed=len(sources) == 1 and "frame" not in record)
    if files := saver.written:
        saved = files[0] if len(files) == 1 else f"{len(files)} files in {out}"
        print(f"Saved {saved}", file=sys.stderr)
    return int(failed)


def _print(record: dict[str, Any], found: "Detections", *, detailed: bool) -> None:
    frame = f" frame {record['frame']}" if "frame" in record else ""
    counts = ", ".join(f"{count} {name}" for name, count in Counter(found.names).most_common())
    print(f"{record['source']}{frame}: {counts or 'nothing found'}")
    for item in record["detections"] if detailed else ():
        corners = ", ".join(f"{edge:.0f}" for edge in item["box"])
        print(f"  {item['score']:.2f}  {item['name']}  at {corners}")
