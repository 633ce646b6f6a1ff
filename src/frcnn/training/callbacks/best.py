"""Keeping the weights with the best AP, and stopping when it no longer improves."""

from msgspec.structs import replace

from frcnn.accelerate.distributed import gather, rank
from frcnn.checkpoint.description import BEST
from frcnn.checkpoint.model_file import save_model
from frcnn.models.rcnn import RCNN
from frcnn.training.callbacks.callback import Callback
from frcnn.training.run import EpochRecord
from frcnn.training.trainer import Trainer
from frcnn.training.validator import Validation


class BestWeights(Callback):
    validation: Validation | None = None
    """The best weights' results, if this process saw them."""

    def after_epoch(self, trainer: Trainer, record: EpochRecord) -> None:
        if trainer.validation:
            self._consider(trainer, trainer.learner.result, trainer.validation)
            trainer.state.stage_done |= trainer.state.since_best == trainer.recipe.patience

    def after_stage(self, trainer: Trainer) -> None:
        last, is_done = trainer.learner.result, trainer.state.stage_done
        if trainer.should_stop and not trainer.validation:
            self._consider(trainer, last, trainer.validator(last))
        is_end = is_done and trainer.learner.stage is trainer.stages[-1]
        if is_end and trainer.recipe.fit_share and last.config.trunk:
            gather(None)  # the others wait for the file
            best = trainer.best_model()
            self._consider(trainer, best, trainer.validator.fit_share(best))
            last.config = replace(last.config, trunk=best.config.trunk)

    def _consider(self, trainer: Trainer, model: RCNN, validation: Validation) -> None:
        state, scores = trainer.state, validation.scores
        thresholds = tuple(max(t, model.config.head.min_score) for t in scores.class_min_scores)
        model.config = replace(
            model.config, min_score=scores.min_score, class_min_scores=thresholds
        )
        state.since_best = 0 if scores.ap > state.best_ap else state.since_best + 1
        if scores.ap >= state.best_ap:
            state.best_ap, self.validation = scores.ap, validation
            if rank() == 0:
                save_model(model, trainer.folder / BEST)
