"""Handing each result to everything that `--save` asks for. Nothing is ever overwritten."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial

from frcnn.inference.detector import Detector
from frcnn.inference.result import Result
from frcnn.inference.saving import labels, tables
from frcnn.inference.saving.pictures import Painter
from frcnn.inference.saving.places import Places


@contextmanager
def saving(
    places: Places,
    kinds: Collection[str],
    detector: Detector,
    *,
    counted: Sequence[str],
    tracked: bool = False,
    captions: bool = True,
) -> Iterator[tables.Add]:
    """Yields the function that saves a result. What came before a failure or Ctrl-C is kept."""

    def keep[T](output: AbstractContextManager[T]) -> T:
        """Enter it, to be left as if all were well, whatever happens to the others."""
        own = ExitStack()
        stack.callback(own.close)
        return own.enter_context(output)

    @cache
    def outputs() -> list[tables.Add]:
        """Opened for the first result, so that a refused command leaves no empty files."""
        files = {
            "jsonl": tables.json_lines(places),
            "csv": tables.box_table(places, tracked=tracked),
            "coco": tables.coco_results(places),
            "counts": tables.count_table(places, counted),
            "crossings": tables.crossing_table(places),
        }
        adders = [keep(file) for kind, file in files.items() if kind in kinds]
        if "voc" in kinds:
            adders.append(partial(labels.save_voc, places))
        if "yolo" in kinds:
            folder = labels.yolo_folder(places, detector.classes)
            adders.append(partial(labels.save_yolo, places, folder))
        pictures, crops = "pictures" in kinds, "crops" in kinds
        if pictures or crops:
            painter = Painter(places, pictures, crops, captions, detector.config.input.intensity)
            adders.append(keep(painter).add)
        return adders

    def save(result: Result) -> None:
        for add in outputs():
            add(result)

    with ExitStack() as stack:
        yield save
