"""Parsing text, JSON, XML and YAML within limits, with errors that name the file and place."""

import codecs
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import msgspec
import yaml
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from frcnn.errors import DataError

MAX_BYTES = 4 * 2**30
MAX_YAML_BYTES = 2**20
MAX_NESTING = 64
MAX_ALIASES = 16
_GLIMPSE = 2**16
_IGNORED = "difficult", "iscrowd", "isgroupof", "ignore"


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise DataError(f"{path}: over the limit of {limit >> 20:,} MiB for this kind of file.")
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}.") from error


def glimpse(path: Path) -> str:
    """Enough of a file's start and end, in lower case, to tell its format from ASCII keywords."""
    try:
        with path.open("rb") as file:
            start = file.read(_GLIMPSE)
            file.seek(max(file.tell(), path.stat().st_size - _GLIMPSE))
            return (start + file.read()).replace(b"\0", b"").decode("ascii", "ignore").lower()
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}.") from error


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from error


def read_lines(path: Path) -> list[str]:
    """The lines that hold something, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json[T](path: Path, shape: type[T]) -> T:
    return _parse_json(read_bytes(path), shape, str(path))


def read_json_lines[T](path: Path, shape: type[T]) -> Iterator[tuple[int, T]]:
    for index, line in enumerate(read_bytes(path).removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if line.strip():
            yield index, _parse_json(line, shape, f"{path}: line {index}")


def _parse_json[T](content: bytes, shape: type[T], place: str) -> T:
    try:
        try:
            return msgspec.json.decode(content, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # Scripts write NaN and Windows writes byte order marks. `json` takes both, and it
            # gives the line and column of a real fault.
            return msgspec.convert(json.loads(content), shape, strict=False)
    except RecursionError as error:
        raise DataError(f"{place}: nested beyond the limit of about 1,000 levels.") from error
    except (msgspec.ValidationError, ValueError) as error:
        raise DataError(f"{place}: {error}. Correct it or export it again.") from error


def read_xml(path: Path) -> Element:
    """The root element, with all tags in lower case and without namespaces."""
    depth = 0
    try:
        for event, element in iterparse(io.BytesIO(read_bytes(path).lstrip()), ("start", "end")):
            depth += 1 if event == "start" else -1
            element.tag = element.tag.rpartition("}")[2].lower()
            if depth > MAX_NESTING:
                raise DataError(f"{path}: nested beyond the limit of {MAX_NESTING} levels.")
    except DefusedXmlException as error:
        raise DataError(f"{path}: XML entities are not allowed. Remove its DOCTYPE.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path}: {error}. Correct it or export it again as UTF-8.") from error
    return element


def read_yaml(path: Path) -> Any:
    """Plain lists, dictionaries and text: names such as `no` or `1` stay as they are written."""
    text = read_text(path, MAX_YAML_BYTES)
    depth = aliases = 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > MAX_NESTING or aliases > MAX_ALIASES:
                raise DataError(
                    f"{path}: over the limit of {MAX_NESTING} levels or {MAX_ALIASES} aliases."
                )
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise DataError(f"{path}: {' '.join(str(error).split())}") from error


def number(text: str | None, path: Path, place: str) -> float:
    """A number with a decimal point or comma."""
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        found = f"{text.strip()[:40]!r} is not a number" if text else "a number is missing"
        raise DataError(f"{path}: {place}: {found}.") from None


def is_set(flag: object) -> bool:
    """Whether a flag is on, in any of the spellings that tools use. The text "0" is off."""
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def is_ignored(attributes: Mapping[str, object]) -> bool:
    """Whether an object's attributes call it a crowd or difficult, under any tool's name for it."""
    return any(is_set(v) for k, v in attributes.items() if k.lower().replace("_", "") in _IGNORED)
