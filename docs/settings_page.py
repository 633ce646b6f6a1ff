"""Write docs/settings.md from the declarations in frcnn/config.py.

python docs/settings_page.py
"""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from frcnn import config
from frcnn.presets import PRESETS

PAGE = Path(__file__).with_name("settings.md")
SHOWN = "base", "balanced", "faster-vgg16"
INTRODUCTION = """# Settings

Each table is a section of a [settings file](training.md#settings). The columns give three presets'
values before they are fitted to the data; `nano` is `base` without `[model.trunk]`. In a file,
`"null"` turns a setting or a whole section off. `python docs/settings_page.py` writes this page.
"""


def docstrings(kind: type) -> dict[str, str]:
    """The text under each field of a class."""
    [definition] = ast.parse(inspect.getsource(kind)).body
    return {
        field.target.id: text.value.value
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def sections(name: str, kind: Any, values: list[Any]) -> Iterator[str]:
    rows, nested, texts = [], [], docstrings(kind.cls)
    for field in kind.fields:
        own = [getattr(value, field.name, None) for value in values]
        inner = getattr(field.type, "types", [field.type])[0]
        if isinstance(inner, msgspec.inspect.StructType):
            nested += sections(f"{name}.{field.name}".strip("."), inner, own)
            continue
        if isinstance(inner, msgspec.inspect.Metadata):
            flag = field.name.replace("_", "-")
            texts[field.name] = f"`--{flag}`: {inner.extra_json_schema['description']}."
        elif isinstance(inner, msgspec.inspect.LiteralType):
            texts[field.name] += f" One of {', '.join(f'`{value}`' for value in inner.values)}."
        cells = [json.dumps(round(v, 4) if isinstance(v, float) else v) for v in own]
        cells = ["" if cell == "null" else f"`{cell}`" for cell in cells]
        rows.append(f"| `{field.name}` | {texts[field.name]} | {' | '.join(cells)} |")
    if rows:
        header = f"| Setting | Meaning | {' | '.join(f'`{preset}`' for preset in SHOWN)} |"
        yield "\n".join([f"## `[{name}]`\n", header, "|---" * (2 + len(SHOWN)) + "|", *rows, ""])
    yield from nested


def page() -> str:
    whole = msgspec.inspect.type_info(config.Preset)
    return "\n".join([INTRODUCTION, *sections("", whole, [PRESETS[name] for name in SHOWN])])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
