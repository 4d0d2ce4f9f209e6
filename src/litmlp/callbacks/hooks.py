"""Questions that callbacks ask of a Trainer, and the one hook that litmlp adds to Lightning's."""

import math

from lightning import Callback, Trainer

from litmlp.tasks import Evaluation


def share_evaluation(trainer: Trainer, evaluation: Evaluation) -> None:
    """Call `on_evaluation(trainer, evaluation)` on each callback that has it."""
    for callback in callbacks_of(trainer):
        if hook := getattr(callback, "on_evaluation", None):
            hook(trainer, evaluation)


def callbacks_of(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def find_callback[Kind](trainer: Trainer, kind: type[Kind]) -> Kind | None:
    for callback in callbacks_of(trainer):
        if isinstance(callback, kind):
            return callback
    return None


def is_fitting(trainer: Trainer) -> bool:
    """Whether a validation is part of training: no sanity check, and no `trainer.validate`."""
    return trainer.state.fn == "fit" and not trainer.sanity_checking


def total_steps(trainer: Trainer) -> float:
    """Infinite where the length is not known."""
    steps = trainer.estimated_stepping_batches
    return steps if steps > 0 else math.inf


def is_last_step(trainer: Trainer, step: int) -> bool:
    """Whether the batch that is under way, which ends as this step, is the run's last."""
    return step == trainer.max_steps or (
        trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
    )


def may_stop(trainer: Trainer) -> bool:
    has_epochs = trainer.current_epoch >= (trainer.min_epochs or 0)
    return has_epochs and trainer.global_step >= (trainer.min_steps or 0)
