"""Naming what occurs twice: a class under two spellings, an image in two splits."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from frcnn.data.labels import Labels
from frcnn.data.sample import Sample
from frcnn.data.tree import fold

_FILES_NAMED = 20
_RARER = 4  # a name one slip away from another is suspect if it is this many times rarer


def report_misspelt(labels: Labels, source: Path, images: Sequence[str | Path | None]) -> None:
    """Name the files that use the rarer of two alike class names."""
    names, counts = list(labels.classes), labels.class_counts()
    if any(count and not name.strip() for name, count in zip(names, counts, strict=True)):
        labels.report(source, "has boxes of a class whose name is blank", "class name")
    for odd, usual, how in _alike(names, counts.tolist()):
        message = (
            f"the class {names[odd]!r} ({counts[odd]:,} in all) {how} {names[usual]!r} "
            f"({counts[usual]:,}); correct it, or merge the two with --classes"
        )
        users = (n for chunk in labels.objects for n in chunk["entry"][chunk["label"] == odd])
        for index in np.unique(np.fromiter(users, int))[:_FILES_NAMED].tolist():
            entry = labels.entries[index]
            owner = f"in {entry.image}, " if entry.pairing == "name" else ""
            labels.report(entry.source, owner + message, "class name", images[index])
        if not counts[odd]:
            labels.report(source, message, "class name")


def _alike(names: list[str], counts: list[int]) -> Iterator[tuple[int, int, str]]:
    """Names that share a spelling once a letter is left out of either are one slip apart."""
    spellings: dict[str, int] = {}
    slips: defaultdict[str, list[int]] = defaultdict(list)
    for label in sorted(range(len(names)), key=lambda label: -counts[label]):
        plain = re.sub(r"[\s_]|(?<=\w)-(?=\w)", "", fold(names[label]))
        if (usual := spellings.setdefault(plain, label)) != label:
            yield label, usual, "differs only in case or spaces from"
            continue
        if len(plain) > 40 or not counts[label]:
            continue
        shorter = (plain[:n] + plain[n + 1 :] for n in range(len(plain)) if plain[n].isalpha())
        forms = [plain, *(shorter if len(plain) > 3 else ["".join(sorted(plain))])]
        commoner = (slips[form][0] for form in forms if slips[form])
        usual = max(commoner, key=counts.__getitem__, default=label)
        if counts[label] <= min(counts[usual] / _RARER, _FILES_NAMED):
            yield label, usual, "may be a misspelling of"
        for form in forms:
            slips[form].append(label)


def report_duplicates(labels: Labels, splits: dict[str, list[Sample]]) -> None:
    seen: dict[str, tuple[str, Sample]] = {}
    for split in reversed(splits):
        for sample in splits[split]:
            if sample.digest:
                home, twin = seen.setdefault(sample.digest, (split, sample))
                if home != split:
                    message = f"is in {split}, and a duplicate of {twin.path} in {home}"
                    labels.report(sample.path, message, "duplicate image", sample.path)
