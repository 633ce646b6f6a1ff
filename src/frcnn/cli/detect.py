"""Find, count and track objects in images, folders, videos or a camera."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from frcnn.cli import options
from frcnn.cli.printing import print_json
from frcnn.cli.signals import stopping_cleanly
from frcnn.errors import FrcnnError, SettingsError

if TYPE_CHECKING:
    from frcnn.inference.result import Result


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="an image, folder or video; camera:0; or example, a bundled photo",
    )
    options.add(parser, "model", "min-score")
    add("--classes", metavar="A,B", help="report only these classes")
    add("--out", type=Path, metavar="DIR", help="where results go (default: runs/detect)")
    add(
        "--save",
        nargs="*",
        action="extend",
        choices=("pictures", "counts", "crops", "jsonl", "csv", "coco", "voc", "yolo"),
        metavar="KIND",
        help="any of %(choices)s (default: pictures; none with --json alone)",
    )
    add("--no-captions", action="store_true", help="draw boxes without names and scores")
    add("--track", action="store_true", help="give each object in a video an id that it keeps")
    add(
        "--line",
        type=_line,
        metavar="x1,y1,x2,y2",
        help="track, and count the objects that cross between these two pixels",
    )
    options.add(parser, "tile", "proposals", "device", "precision", "json")


def run(arguments: Namespace) -> int:
    from frcnn.inference.loader import load
    from frcnn.inference.saving.places import Places
    from frcnn.inference.saving.saver import saving
    from frcnn.inference.sources import Search, choose_classes, list_sources

    failed = False

    def complain(error: FrcnnError) -> None:
        nonlocal failed
        failed = True
        _say(f"frcnn: {error}")

    out = arguments.out or Path("runs", "detect")
    sources = list_sources(arguments.sources, out, complain)
    if not sources:
        return 1
    kinds, tracked = _kinds(arguments, sources), bool(arguments.track or arguments.line)
    detector = load(arguments.model, device=arguments.device, precision=arguments.precision)
    classes = list(detector.classes)
    if arguments.classes is not None:
        classes = choose_classes(classes, arguments.classes)
    settings = {name: vars(arguments)[name] for name in ("min_score", "tile", "proposals", "line")}
    search = Search(detector, classes, complain, tracked=tracked, **settings)
    places, captions = Places(out, sources), not arguments.no_captions
    totals = {}
    with (
        stopping_cleanly(),
        saving(
            places, kinds, detector, counted=classes, tracked=tracked, captions=captions
        ) as save,
        closing(search.results(sources)) as results,
    ):
        for result in results:
            save(result)
            if result.crossings:
                totals[result.source] = result.crossings.totals
            if arguments.json:
                print_json(result.record)
            else:
                _print(result, detailed=len(sources) == 1 and result.frame is None)
    for source, ways in totals.items():
        each = ", ".join(f"{count} {way}" for way, count in ways.items())
        total = f"{source}: {sum(ways.values())} crossings ({each})"
        print(total, file=sys.stderr if arguments.json else sys.stdout)
    if files := list(places.written):
        _say(f"Saved {files[0] if len(files) == 1 else f'{len(files)} files in {out}'}")
    return int(failed)


def _line(text: str) -> tuple[float, float, float, float]:
    try:
        x1, y1, x2, y2 = map(float, text.split(","))
    except ValueError:
        raise ArgumentTypeError(f"{text} is not four numbers, as in 320,0,320,480") from None
    return x1, y1, x2, y2


def _kinds(arguments: Namespace, sources: list[Path]) -> set[str]:
    """What to save, having said which options do not apply to these sources."""
    from frcnn.media.video import is_video

    default = [] if arguments.json and not arguments.out else ["pictures"]
    kinds = set(default if arguments.save is None else arguments.save)
    videos = sum(map(is_video, sources))
    if arguments.track or arguments.line:
        if not videos:
            raise SettingsError("--track and --line need a video or a camera, not still images.")
        if videos < len(sources):
            _say("Objects are tracked in the videos only, not in the still images.")
    if videos and kinds & {"voc", "yolo"}:
        _say("Videos get no VOC or YOLO label files. Their boxes are in detections.jsonl.")
    if videos and kinds:
        kinds |= {"jsonl", "crossings"} if arguments.line else {"jsonl"}
    return kinds


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _print(result: "Result", *, detailed: bool) -> None:
    frame = "" if result.frame is None else f" frame {result.frame}"
    print(f"{result.source}{frame}: {result.found.summary()}")
    for item in result.record["detections"]:
        if detailed:
            corners = ", ".join(f"{edge:.0f}" for edge in item["box"])
            print(f"  {item['score']:.2f}  {item['name']}  at {corners}")
        if "crossed" in item:
            print(f"  #{item['track_id']} {item['name']} crossed, going {item['crossed']}")
