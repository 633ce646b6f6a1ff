"""The errors that frcnn raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class FrcnnError(Exception):
    """Something the user can put right. The message is one line that names the cause and fix."""


class DataError(FrcnnError):
    """A dataset, label file, proposal file or results file cannot be used."""


class ImageError(FrcnnError):
    """An image cannot be read."""


class ModelError(FrcnnError):
    """A model file or its pretrained weights cannot be used."""


class SettingsError(FrcnnError):
    """An option is out of range, or options contradict each other."""


class NoLabelsError(DataError):
    """A folder or file holds no labels in any known format."""


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around the import of an optional library: say how to install it if it is missing."""
    try:
        yield
    except ImportError as error:
        raise FrcnnError(
            f'This needs the {name} extra. In frcnn\'s source folder, run: pip install ".[{name}]"'
        ) from error
