"""A text file with a class name on each line: `classes.txt`, `obj.names` and their like."""

import re
from pathlib import Path

from frcnn.data.formats.parsing import read_lines
from frcnn.data.tree import Tree
from frcnn.errors import DataError

_NAMES = re.compile(r"classes\.txt|.*\.names|_darknet\.labels")


def read_class_list(tree: Tree) -> list[str] | None:
    """The longest of the dataset's lists. The others may lack the classes that came later."""
    files = [file for file in tree.files if _NAMES.fullmatch(file.name.lower())]
    nearby = (folder / "classes.txt" for folder in (tree.root, tree.root.absolute().parent))
    files = files or [file for file in nearby if file.is_file()][:1]
    lists = sorted(((_read_names(file), file) for file in files), key=lambda pair: -len(pair[0]))
    for other, file in lists[1:]:
        if other != lists[0][0][: len(other)]:
            raise DataError(f"{lists[0][1]} and {file} list different classes. Make them agree.")
    return lists[0][0] if lists else None


def _read_names(file: Path) -> list[str]:
    names = [line for line in read_lines(file) if not line.startswith("# ")]
    if names and re.fullmatch(r"(class(es)?|labels?|(class.)?names?):?", names[0].lower()):
        raise DataError(f"{file}: {names[0]!r} looks like a heading. List only the class names.")
    return names
