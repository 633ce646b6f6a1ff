"""Text in any script, from the fonts that this machine has."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from frcnn.progress import console

Font = Path | None
"""A font file, or None for Pillow's own, which has little more than ASCII."""

_FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"),
    *("$WINDIR/Fonts", "$LOCALAPPDATA/Microsoft/Windows/Fonts"),
)
_BROAD = "dejavusans.", "notosanscjk", "notosans", "arial uni", "pingfang", "msyh", "malgun"
_NO_CHARACTER = "\U0010ffff"


@lru_cache(4096)
def lettering(text: str, size: int) -> Image.Image:
    """One line as a mask, which callers share. Its height depends on `size` alone."""
    runs = [(part, _sized(font, size)) for part, font in _runs(text)]
    widths = [font.getlength(part) for part, font in runs]
    mask = Image.new("L", (round(sum(widths)) + 1, round(1.3 * size)))
    pen = ImageDraw.Draw(mask)
    for index, (part, font) in enumerate(runs):
        pen.text((sum(widths[:index]), size), part, 255, font, anchor="ls")
    return mask


@lru_cache(4096)
def _runs(text: str) -> list[tuple[str, Font]]:
    """Stretches of text with their fonts. A character that none has is spelt by its number."""
    if text.isascii() and text.isprintable():
        return [(text.replace("\\", "\\\\"), None)]
    if text.isprintable() and (whole := _font_for(text)):
        return [(text, whole)]  # in one piece, so that joined and right-to-left scripts are shaped
    fonts = {c: _font_for(c) if c.isprintable() and not c.isascii() else None for c in set(text)}
    if any(font is None and c.isprintable() and not c.isascii() for c, font in fonts.items()):
        console.print(f"No font on this machine can draw {text}. Install one, such as Noto Sans.")
    runs = (("".join(part), font) for font, part in groupby(text, fonts.get))
    return [(part if font else part.encode("unicode_escape").decode(), font) for part, font in runs]


@lru_cache(4096)
def _font_for(text: str) -> Font:
    return next((font for font in installed_fonts() if _covers(font, text)), None)


def _covers(path: Path, text: str) -> bool:
    with suppress(OSError):  # a damaged font, or one of bitmaps at other sizes
        font = ImageFont.truetype(path, 24, layout_engine=ImageFont.Layout.BASIC)
        lacking = b"", bytes(font.getmask(_NO_CHARACTER))
        return all(bytes(font.getmask(c)) not in lacking for c in text.replace(" ", ""))
    return False


@cache
def installed_fonts() -> list[Path]:
    """Upright fonts that cover many scripts come first."""

    def rank(path: Path) -> tuple[bool, int, int]:
        name = path.name.lower()
        styled = any(style in name for style in ("bold", "italic", "oblique", "thin", "light"))
        return styled, [*map(name.startswith, _BROAD), True].index(True), len(name)

    files = (file for folder in _font_folders() for file in folder.rglob("*.[oOtT][tT][cCfF]"))
    # A last-resort font answers every character with a placeholder.
    return sorted((file for file in files if "lastresort" not in file.name.lower()), key=rank)


def _font_folders() -> Iterator[Path]:
    if (plots := find_spec("matplotlib")) and plots.origin:
        yield Path(plots.origin).parent / "mpl-data" / "fonts" / "ttf"
    for folder in _FOLDERS:
        yield Path(os.path.expanduser(os.path.expandvars(folder)))  # noqa: PTH111 (Path's may raise)


@lru_cache(64)
def _sized(font: Font, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(font, size) if font else ImageFont.load_default(size)
