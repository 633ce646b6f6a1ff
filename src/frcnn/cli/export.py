"""Export a model to ONNX or OpenVINO, and check the result against it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from frcnn.cli import options


def declare(parser: ArgumentParser) -> None:
    options.add(parser, "model")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help="an .onnx file, or .xml for OpenVINO",
    )
    parser.add_argument(
        "--int8",
        type=Path,
        metavar="DATA",
        help="quantise to eight bits, calibrating and checking AP on this dataset",
    )
    options.add(parser, "images", "format", "overwrite")


def run(arguments: Namespace) -> None:
    from frcnn.deploy.exporter import export

    path, effect = export(**vars(arguments))
    print(f"Saved {path}")
    if effect:
        print(
            f"int8 changes AP from {effect.float_ap:.3f} to {effect.int8_ap:.3f} on "
            f"{effect.images} val images, and runs {effect.speed_up:.2f}× as fast as float32."
        )
