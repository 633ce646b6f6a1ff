"""Write region proposals and, given labels, report how well they cover the objects."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from frcnn.cli import options
from frcnn.cli.printing import print_json, print_table
from frcnn.config import SearchConfig, SearchMode, override
from frcnn.files import check_output, first_free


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
    from frcnn.inference.loader import load
    from frcnn.inference.proposals import propose, sources_to_propose_for
    from frcnn.metrics.recall import coverage
    from frcnn.progress import console
    from frcnn.proposals.files import write_proposals

    search = override(SearchConfig(), {"mode": arguments.mode, "count": arguments.count})
    out = arguments.out or first_free(Path("runs", "proposals.jsonl"))
    check_output(out, arguments.overwrite, arguments.data, arguments.images)
    paths, samples = sources_to_propose_for(
        arguments.data, arguments.images, arguments.format, arguments.split
    )
    detector = load(arguments.model, device=arguments.device) if arguments.model else None
    proposals = propose(samples or paths, search, detector)
    write_proposals(out, zip(paths, proposals, strict=True))

    counts = [count for count in (10, 50, 100, 300, 1000, 2000, 5000) if count < search.count]
    rows = coverage(samples, proposals, [*counts, search.count]) if samples else []
    mean = sum(map(len, proposals)) / len(paths)
    if arguments.json:
        print_json(
            {
                "images": len(paths),
                "mean_proposals": mean,
                "coverage": [row._asdict() for row in rows],
            }
        )
    elif rows:
        print_table(("proposals", "recall", "MABO"), rows)
    console.print(
        f"Saved {out}: {len(paths):,} images, with {mean:,.0f} proposals each on average."
    )
