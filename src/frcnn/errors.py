"""The errors that frcnn raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager

from frcnn.install import install_advice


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
def needs_extra(name: str | None = None) -> Iterator[None]:
    """Say how to install a library that is missing: the extra `name`, or the library's own."""
    try:
        yield
    except ImportError as error:
        if advice := install_advice(error, name):
            raise FrcnnError(advice) from error
        raise
