"""Keeping the weights with the best AP, and stopping when it no longer improves."""

from msgspec.structs import replace

from frcnn.accelerate.distributed import rank
from frcnn.checkpoint.description import BEST
from frcnn.checkpoint.model_file import save_model
from frcnn.training.callbacks.callback import Callback
from frcnn.training.run import EpochRecord
from frcnn.training.trainer import Trainer
from frcnn.training.validator import Validation


class BestWeights(Callback):
    validation: Validation | None = None
    """The best weights' results, if this process saw them."""

    def after_epoch(self, trainer: Trainer, record: EpochRecord) -> None:
        if trainer.validation:
            self._consider(trainer, trainer.validation)
            trainer.state.stage_done |= trainer.state.since_best == trainer.recipe.patience

    def after_stage(self, trainer: Trainer) -> None:
        if trainer.should_stop and not trainer.validation:
            self._consider(trainer, trainer.validator(trainer.learner.result))

    def _consider(self, trainer: Trainer, validation: Validation) -> None:
        state, model, scores = trainer.state, trainer.learner.result, validation.scores
        thresholds = tuple(max(t, model.config.head.min_score) for t in scores.class_min_scores)
        model.config = replace(
            model.config, min_score=scores.min_score, class_min_scores=thresholds
        )
        state.since_best = 0 if scores.ap > state.best_ap else state.since_best + 1
        if scores.ap >= state.best_ap:
            state.best_ap, self.validation = scores.ap, validation
            if rank() == 0:
                save_model(model, trainer.folder / BEST)
