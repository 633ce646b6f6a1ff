"""Asking a model about a dataset's labels."""

from frcnn.data.classes import join_classes
from frcnn.data.dataset import Dataset
from frcnn.inference.detector import Detector
from frcnn.inference.engines.exported import ExportedEngine
from frcnn.inference.predictions import detect_samples, unknown_classes
from frcnn.metrics.suspects import Suspect, rank_suspects, verdicts
from frcnn.progress import console

_CONTESTED = 0.2


def find_suspects(detector: Detector, dataset: Dataset, tile: int | None = None) -> list[Suspect]:
    """The labels that `detector` doubts, and the objects that it finds without one."""
    splits = {sample: name for name, samples in dataset.splits.items() for sample in samples}
    samples, classes = list(splits), dataset.classes
    if not samples:
        return []
    if unknown := unknown_classes(detector, classes):
        console.print(
            f"The model cannot check classes that it does not know: {', '.join(unknown)}."
        )
    found = detect_samples(detector, samples, classes, tile=tile)
    judged = list(map(verdicts, samples, found))
    tiled = detector.config.input.tile if tile is None else tile
    if not tiled and not isinstance(detector.engine, ExportedEngine):
        # Given a label as its proposal, the head judges even an object that the RPN passed over.
        doubted = [i for i, v in enumerate(judged) if (v.rival >= _CONTESTED * v.own).any()]
        again = [samples[i] for i in doubted]
        answers = detect_samples(detector, again, classes, proposals=[s.boxes for s in again])
        for index, answer in zip(doubted, answers, strict=True):
            judged[index] = verdicts(samples[index], answer)
    known = join_classes(detector.classes, classes).tolist()
    return rank_suspects(samples, found, judged, known, list(splits.values()))
