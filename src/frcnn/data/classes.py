"""Matching class names, and the selection that keeps, renames and merges them."""

import difflib
import unicodedata
from collections.abc import Sequence

import numpy as np

from frcnn.data.tree import fold
from frcnn.errors import SettingsError

Selection = str | Sequence[str]
"""Items such as `car` or `vehicle=truck+bus`, in a list or between commas."""


def join_classes(known: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """For each `known` class, its place among `wanted`, or -1. Case and spaces only break ties."""
    exact = {name: index for index, name in enumerate(wanted)}
    loose = {_loose(name): index for name, index in exact.items() if name not in known}
    return np.array([exact.get(name, loose.get(_loose(name), -1)) for name in known], np.int64)


def _loose(name: str) -> str:
    return " ".join(fold(name).split())


def selection_items(selection: Selection) -> list[str]:
    written = selection.split(",") if isinstance(selection, str) else selection
    items = [unicodedata.normalize("NFC", str(item)).strip() for item in written]
    if not any(items):
        raise SettingsError("--classes names no class. Write it as car,vehicle=truck+bus.")
    return list(filter(None, items))


def select_classes(
    classes: Sequence[str], selection: Selection
) -> tuple[tuple[str, ...], np.ndarray]:
    """The selected classes, and for each of `classes` its place among them, or -1."""
    names: dict[str, int] = {}
    places = np.full(len(classes), -1, np.int64)
    for item in selection_items(selection):
        name, equals, sources = (item, "", "") if item in classes else item.partition("=")
        name, sources = name.strip(), sources.strip() if equals else item
        members = [sources] if sources in classes else [m.strip() for m in sources.split("+")]
        if not name or not all(members) or (len(members) > 1 and not equals):
            raise SettingsError(f"--classes: write {item!r} as a name, or as new=old+other.")
        place = names.setdefault(name, len(names))
        for member, index in zip(members, join_classes(members, classes).tolist(), strict=True):
            if index < 0:
                close = difflib.get_close_matches(member, classes, 1)
                hint = f"Did you mean {close[0]!r}?" if close else f"It has {_some(classes)}."
                raise SettingsError(f"--classes: the data has no class {member!r}. {hint}")
            if places[index] not in (-1, place):
                raise SettingsError(f"--classes puts {member!r} in two classes. Name it once.")
            places[index] = place
    for index, name in enumerate(classes):
        if places[index] < 0:  # `wbc=WBC` means that what is already `wbc` stays so
            places[index] = names.get(name, -1)
    return tuple(names), places


def _some(classes: Sequence[str]) -> str:
    return ", ".join(classes[:20]) + ", …" * (len(classes) > 20)
