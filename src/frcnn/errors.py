"""The errors that frcnn raises on purpose."""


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
