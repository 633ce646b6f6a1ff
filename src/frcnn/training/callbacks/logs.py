"""A line for each epoch: on the terminal, in `log.jsonl` and in TensorBoard."""

import math
from pathlib import Path

import msgspec

from frcnn.errors import needs_extra
from frcnn.files import write_text
from frcnn.progress import console
from frcnn.training.callbacks.callback import Callback
from frcnn.training.run import EpochRecord
from frcnn.training.trainer import Trainer


class Progress(Callback):
    def after_epoch(self, trainer: Trainer, record: EpochRecord) -> None:
        parts = [f"Epoch {trainer.epoch_name(record.epoch)}", f"loss {record.loss:.3f}"]
        if record.ap is not None:
            parts += [f"val loss {record['val_loss']:.3f}", f"AP {record.ap:.3f}"]
            parts += [f"AP50 {record.ap50:.3f}"]
        if not trainer.state.stage_done:
            now, epochs = trainer.clock(), trainer.recipe.epochs or math.inf
            pace = (now - trainer.state.stage_began) / record.epoch
            left = round(max(min(pace * (epochs - record.epoch), trainer.deadline - now), 0))
            parts += [f"{left // 60}:{left % 60:02} left"]
        console.print("  ".join(parts))


class JsonLog(Callback):
    def after_epoch(self, trainer: Trainer, record: EpochRecord) -> None:
        lines = msgspec.json.Encoder().encode_lines(trainer.state.history)
        write_text(trainer.folder / "log.jsonl", lines.decode())


class TensorBoard(Callback):
    def __init__(self, folder: Path) -> None:
        with needs_extra("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter
        self._writer = SummaryWriter(folder / "tensorboard")

    def __exit__(self, *error: object) -> None:
        self._writer.close()

    def after_epoch(self, trainer: Trainer, record: EpochRecord) -> None:
        for name, value in (record | record.losses).items():
            if isinstance(value, float):
                self._writer.add_scalar(
                    f"{record.get('stage', 'train')}/{name}", value, record.epoch
                )
