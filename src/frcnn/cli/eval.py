"""Score a model, or a COCO results file, on a labelled dataset."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from frcnn.cli import options
from frcnn.cli.printing import print_json, print_table
from frcnn.files import check_output

if TYPE_CHECKING:
    from frcnn.metrics.scores import Scores


def declare(parser: ArgumentParser) -> None:
    options.add_data(parser, several=True)
    options.add(parser, "model")
    add = parser.add_argument
    add(
        "--detections",
        type=Path,
        metavar="FILE",
        help="score this COCO results file instead of a model",
    )
    add(
        "--max-detections",
        type=int,
        metavar="N",
        help="how many of a class count in an image (default: 100, or more for dense scenes)",
    )
    add("--save-detections", type=Path, metavar="FILE.json", help="also write COCO results")
    options.add(
        parser, "split", "proposals", "tile", "device", "precision", "report", "overwrite", "json"
    )


def run(arguments: Namespace) -> None:
    from frcnn.accelerate.distributed import process_group, rank
    from frcnn.data.results import write_results
    from frcnn.inference.evaluation import run_evaluation

    given = vars(arguments)
    report, save, overwrite, as_json = map(
        given.pop, ("report", "save_detections", "overwrite", "json")
    )
    for output in filter(None, (report, save)):
        check_output(output, overwrite, *arguments.data, arguments.images, arguments.detections)
    with process_group():
        scores, dataset, split, samples, found = run_evaluation(**given, open_images=bool(report))
        if rank():
            return
    if save:
        write_results(
            save, zip((s.id for s in samples), found, strict=True), dataset.class_ids(split)
        )
    if report:
        from frcnn.report.evaluation import write_evaluation_report

        write_evaluation_report(report, f"{dataset.name}, {split}", scores, samples, found)
    if as_json:
        print_json(scores.to_dict() | {"split": split})
    else:
        print_scores(scores)


def print_scores(scores: "Scores") -> None:
    print_table(
        ("class", "objects", "AP", "AP50", "AP75", "VOC07", "VOC", "threshold"),
        [
            (name, s.objects, s.ap, s.ap50, s.ap75, s.voc07_ap50, s.voc_ap50, s.min_score)
            for name, s in (*scores.classes.items(), ("all", scores))
        ],
    )
    print(
        f"{scores.images:,} images, counting up to {scores.max_detections} detections of a class "
        f"in each. The best F1 is at --min-score {scores.min_score:g}."
    )
