"""Shrink a model's fc6 and fc7 by truncated SVD, as in the Fast R-CNN paper."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from frcnn.cli import options
from frcnn.errors import SettingsError
from frcnn.files import check_output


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
    from frcnn.checkpoint.model_file import save_model
    from frcnn.inference.loader import load_torch_model
    from frcnn.models.svd import compress

    if arguments.out.suffix != ".safetensors":
        raise SettingsError(f"--out must end in .safetensors, which {arguments.out} does not.")
    check_output(arguments.out, arguments.overwrite)
    model = load_torch_model(arguments.model or "starter")
    smaller = compress(model, arguments.ranks)
    save_model(smaller, arguments.out)
    before, after = (sum(p.numel() for p in m.parameters()) / 1e6 for m in (model, smaller))
    print(f"Saved {arguments.out}: {after:.1f} million weights, from {before:.1f} million.")
