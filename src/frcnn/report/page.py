"""One self-contained HTML page: no scripts, nothing fetched, and users' text always escaped."""

import base64
import io
from pathlib import Path
from typing import Any

from PIL import Image

from frcnn.errors import needs_extra
from frcnn.files import write_text
from frcnn.media.draw import class_colour

with needs_extra():
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TEMPLATES = Environment(
    loader=PackageLoader("frcnn.report"), autoescape=True, undefined=StrictUndefined
)


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, _TEMPLATES.get_template(template).render(values, colour=css_colour))


def css_colour(label: int) -> str:
    return "#" + bytes(round(0.85 * value) for value in class_colour(label)).hex()


def new_plot(x: str, y: str) -> Axes:
    axes = Figure((4.4, 3.1), dpi=130, layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def inline(picture: Axes | Image.Image) -> str:
    """A plot or photo as a data URL."""
    buffer = io.BytesIO()
    if isinstance(picture, Axes):
        picture.figure.figure.savefig(buffer, format="png")
    else:
        picture.save(buffer, "JPEG", quality=82)
    kind = "png" if isinstance(picture, Axes) else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
