"""Which names of folders and files mean a split, and which only contain the word."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "minival"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["eval", "evaluation", "holdout", "heldout"], "eval"),
}
_FILLER = re.compile(
    r"(set|split|data|dataset|image|img|label|annotation|anno|instance|box|boxe|bbox|file|obj"
    r"|coco|voc|yolo|createml|det|detection|keypoint|person|stuff|panoptic|v)s?"
)


class Claim(NamedTuple):
    split: str
    strength: int
    """0 if the name is taken for that of a class or place, up to 3 among nothing but splits."""


def _parsed(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split that a name mentions, and its words that say something else."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    meanings = [_SPLIT_WORDS.get(re.sub("(?<=.)(set|data|images|labels)$", "", w)) for w in words]
    rest = tuple(
        w for w, m in zip(words, meanings, strict=True) if not m and not _FILLER.fullmatch(w)
    )
    if rest == ("dev",):  # it is a split only beside others, or in COCO's `test-dev`
        return ("test", ()) if "test" in meanings else ("eval", rest)
    splits = set(filter(None, meanings))
    return splits.pop() if len(splits) == 1 else None, rest


def split_named(name: str) -> str | None:
    """The split that `name` speaks of, where it is known to be the name of a split."""
    split, _ = _parsed(name)
    return "val" if split == "eval" else split


def claims_among(siblings: Iterable[str]) -> dict[str, Claim]:
    """The names that mention a split, judged by their company.

    `val2017` is a split anywhere. `pets_val` is one beside `pets_train`, or where all else is a
    split. `test_tube` beside `beaker` is not.
    """
    parsed = {name: _parsed(name) for name in siblings}
    by_rest = defaultdict(set)
    for split, rest in parsed.values():
        if split:
            by_rest[rest].add(split)
    splits = set().union(*by_rest.values())
    only_splits = len(splits) > 1 and all(split for split, _ in parsed.values())
    claims = {}
    for name, (split, rest) in parsed.items():
        if split is None:
            continue
        if len(by_rest[rest]) > 1:
            strength = 3 if only_splits else 2
        else:
            strength = int(not rest or only_splits or len(by_rest.get((), ())) > 1)
        held = "test" if "val" in splits else "val"
        claims[name] = Claim(held if split == "eval" else split, strength)
    return claims


def chosen_split(claims: Iterable[Claim | None]) -> str | None:
    """The split of a path, from the claims of its parts, outermost first."""
    real = [claim for claim in claims if claim and claim.strength]
    # Among equals, nothing inside a val or test folder is trained on.
    best = max(real, key=lambda claim: (claim.strength, claim.split != "train"), default=None)
    return best.split if best else None
