"""Shrink a model's fc6 and fc7 by truncated SVD, as in the Fast R-CNN paper."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from frcnn.cli import options


def declare(parser: ArgumentParser) -> None:
    options.add(parser, "model")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE.safetensors", help="the new model file"
    )
    parser.add_argument(
        "--ranks",
        type=int,
        nargs="+",
        metavar="N",
        help="one for each layer (default: 1024 256, or a quarter of a narrower layer)",
    )
    options.add(parser, "overwrite")


def run(arguments: Namespace) -> None:
    from frcnn.inference.compression import compress

    path, before, after = compress(**vars(arguments))
    print(f"Saved {path}: {after / 1e6:.1f} million weights, from {before / 1e6:.1f} million.")
