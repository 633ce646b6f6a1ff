"""Draw one sheet that follows an image through the detector."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from frcnn.cli import options
from frcnn.errors import SettingsError
from frcnn.files import atomic_path, check_output, first_free


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="a photo, or example for the bundled one")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="a .png or .jpg (default: under runs/explain)"
    )
    options.add(parser, "model", "min-score", "device", "precision", "overwrite")


def run(arguments: Namespace) -> None:
    from frcnn.inference.loader import load
    from frcnn.media.image import find_image, read_image

    source = find_image(arguments.image)
    out = arguments.out or Path("runs", "explain")
    if not out.suffix or out.is_dir():
        out = first_free(out / f"{source.stem}.png")
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise SettingsError(f"--out must be a folder, a .png or a .jpg, not {out}.")
    check_output(out, arguments.overwrite, source)
    detector = load(arguments.model, device=arguments.device, precision=arguments.precision)
    image = read_image(source, detector.config.input.intensity)

    from frcnn.report.explain import explain

    with atomic_path(out) as scratch:
        explain(detector, image, arguments.min_score).save(scratch, quality=88)
    print(f"Saved {out}")
