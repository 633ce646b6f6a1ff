"""Choosing the images to train on and to score, and keeping the two apart."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from frcnn.config import HeldOut
from frcnn.data.archive import is_archive
from frcnn.data.dataset import Dataset
from frcnn.data.sample import Sample
from frcnn.data.scenes import find_scenes
from frcnn.data.split_names import split_named
from frcnn.errors import DataError
from frcnn.progress import console

VAL_SHARE = 0.2
SPLIT_RULE = 3
"""Runs resume on their own version: 1 knew no scenes, and 2 none among unlabelled images."""
_FAIR_SHARES = 0.1, 0.35
_SEED = b"frcnn"

Sides = tuple[list[Sample], list[Sample]]


def hold_out(
    samples: Sequence[Sample], held_out: HeldOut | None = None, version: int = SPLIT_RULE
) -> Sides:
    """Split into train and val by a hash of each scene, so that adding images moves few or none.

    Copies of a file share their side, as do Roboflow's augmented versions of one photo and
    near-identical frames. The images that `held_out` records keep the side that they had.
    """
    origins = [_origin(sample) for sample in samples]
    firsts = dict(sorted(zip(origins, samples, strict=True), key=lambda pair: pair[0]))
    if len(firsts) < 2:
        raise DataError("A dataset without a val split needs at least two different images.")
    numbers, needed = (
        find_scenes(list(firsts.values())) if version > 1 else (list(range(len(firsts))), set())
    )
    leaders: dict[int, str] = {}
    scene_of = {o: leaders.setdefault(number, o) for o, number in zip(firsts, numbers, strict=True)}
    scenes = [scene_of[origin] for origin in origins]
    chosen = _choose(
        Counter(scenes), {leaders[n] for n in needed}, balance=len(leaders) < len(firsts)
    )
    in_val = [scene in chosen for scene in scenes]
    if held_out:
        known = dict.fromkeys(held_out.train, False) | dict.fromkeys(held_out.val, True)
        was = [known.get(_short(sample)) for sample in samples]
        sides = {scene: side for scene, side in zip(scenes, was, strict=True) if side is not None}
        in_val = [
            sides.get(scene, fresh) if side is None else side
            for scene, side, fresh in zip(scenes, was, in_val, strict=True)
        ]
    return (
        [sample for sample, side in zip(samples, in_val, strict=True) if not side],
        [sample for sample, side in zip(samples, in_val, strict=True) if side],
    )


def _origin(sample: Sample) -> str:
    photo = re.match(r"(.+)\.rf\.[0-9a-f]{32}$", sample.path.stem)
    return photo[1] if photo else sample.digest


def _short(sample: Sample) -> str:
    return sample.digest[:12]


def _draw(scene: str) -> float:
    hashed = hashlib.blake2b(scene.encode(errors="replace"), digest_size=8, key=_SEED)
    return int.from_bytes(hashed.digest()) / 2**64


def _choose(sizes: Counter[str], barred: set[str], *, balance: bool) -> set[str]:
    """The val scenes. With `balance`, large scenes may not make val much too large or small."""
    order = sorted(sizes, key=_draw)
    cut = min(max(VAL_SHARE, _draw(order[0])), _draw(order[-2]))  # neither side may be empty
    chosen = {scene for scene in order if _draw(scene) <= cut} - barred
    least, most = _FAIR_SHARES
    if not balance or least <= sum(sizes[scene] for scene in chosen) / sizes.total() <= most:
        return chosen
    order = [scene for scene in order if scene not in barred]
    chosen, lacking = set(), VAL_SHARE * sizes.total()
    for scene in order:
        if sizes[scene] < 2 * lacking:
            chosen.add(scene)
            lacking -= sizes[scene]
    return chosen or {min(order, key=sizes.__getitem__)}


def own_sides(
    dataset: Dataset, held_out: HeldOut | None = None, version: int = SPLIT_RULE
) -> Sides:
    """Each part's train and val splits, or its hold-out where it has no val split."""
    train: list[Sample] = []
    val: list[Sample] = []
    for part in dataset.parts or [dataset]:
        sides = part.splits.get("train", []), part.splits.get("val", [])
        # Beside others, a dataset of one image only adds to training.
        if not part.has_val and len(set(map(_origin, sides[0]))) > bool(dataset.parts):
            sides = hold_out(sides[0], held_out, version)
        train += sides[0]
        val += sides[1]
    return train, val


def train_and_val(
    dataset: Dataset, held_out: HeldOut | None = None, *, version: int = SPLIT_RULE
) -> Sides:
    """The training images, without any that are also in val or test, and the validation images.

    Given a run's `held_out`, that run's images are on the sides that they were.
    """
    if "train" not in dataset.splits:
        raise DataError(
            f"{dataset.name} has no train split, only {' and '.join(dataset.splits)}. "
            "Name the dataset's whole folder."
        )
    train, val = own_sides(dataset, held_out, version)
    if held_out and not (train and val):
        train, val = own_sides(dataset, None, version)
    if not val:
        raise DataError(f"{dataset.name} has no images to validate on. Add some, or pass --val.")
    in_val, in_test = ({s.digest for s in part} for part in (val, dataset.splits.get("test", ())))
    train = [sample for sample in train if sample.digest not in in_test]
    if not train:
        raise DataError(f"Every training image of {dataset.name} is also in its test split.")
    if apart := [sample for sample in train if sample.digest not in in_val]:
        return apart, val
    console.print("The val split holds every training image, so its scores show only the fit.")
    return train, val


def record_split(
    dataset: Dataset, train: Sequence[Sample], val: Sequence[Sample]
) -> HeldOut | None:
    """What a run keeps of the split that it made. None if the labels gave it one."""
    if dataset.has_val:
        return None
    return HeldOut(*(tuple(sorted(set(map(_short, side)))) for side in (train, val)))


def scoring_split(
    dataset: Dataset,
    split: str | None,
    held_out: HeldOut | None = None,
    *,
    version: int = SPLIT_RULE,
) -> tuple[str, list[Sample]]:
    """The named split. By default val, or what training holds out, or all of a single file.

    The file that a model trained on is known by the model's `held_out`, and is not scored whole.
    """
    if split is None:
        each = [_default_split(part, held_out, version) for part in dataset.parts or [dataset]]
        name = "val" if any(name == "val" for name, _ in each) else "all"
        return name, [sample for _, samples in each for sample in samples]
    if split == "all":
        return split, dataset.samples
    if split in ("train", "val") and not dataset.has_val and "train" in dataset.splits:
        return split, own_sides(dataset, held_out, version)[split == "val"]
    if split not in dataset.splits:
        raise DataError(
            f"{dataset.name} has no split {split!r}. It has: {', '.join(dataset.splits)}."
        )
    return split, dataset.splits[split]


def count_trained_on(samples: Sequence[Sample], held_out: HeldOut | None) -> int:
    trained = set(held_out.train if held_out else ())
    return sum(_short(sample) in trained for sample in samples)


def _default_split(
    dataset: Dataset, held_out: HeldOut | None, version: int
) -> tuple[str, list[Sample]]:
    if "val" in dataset.splits:
        return "val", dataset.splits["val"]
    if "train" not in dataset.splits:
        return "all", dataset.samples
    if held_out:
        pool, recorded = dataset.splits["train"], set(held_out.val)
        val = [sample for sample in pool if _short(sample) in recorded]
        if val and 2 * count_trained_on(pool, held_out) >= min(len(pool), len(held_out.train)):
            return "val", val
    if not dataset.places or _is_one_split(dataset.source):
        return "all", dataset.samples
    return "val", hold_out(dataset.splits["train"], held_out, version)[1]


def _is_one_split(source: Path) -> bool:
    """Whether `source` is a single file, or the val or test folder of a larger dataset."""
    source = source.resolve()
    siblings = (split_named(folder.name) for folder in source.parent.glob("*/"))
    if source.is_file():
        return not is_archive(source)
    return split_named(source.name) in ("val", "test") and "train" in siblings
