"""Fitting the task's threshold, or whatever else it calibrates, to the validation rows."""

from typing import Any
from unittest.mock import patch

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader
from torchmetrics import Metric

from litmlp.callbacks.hooks import is_fitting
from litmlp.errors import LitmlpError
from litmlp.networks.modes import evaluating
from litmlp.tasks import Evaluation, Task


class Calibration(Callback):
    """Calibrates the final weights, and those of any checkpoint that follows a validation."""

    def __init__(self) -> None:
        self._latest: dict[int, Evaluation] = {}  # by its step

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        task = task_of(pl_module)
        task.calibrate(None)  # it was fitted to other weights
        if task.needs_calibration and _validation_batches(trainer) == []:
            raise LitmlpError(
                f"{task.needs_calibration} needs validation rows. Add some, or do without it."
            )

    def on_evaluation(self, trainer: Trainer, evaluation: Evaluation) -> None:
        if is_fitting(trainer):
            self._latest = {trainer.global_step: evaluation}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if latest := self._latest.get(trainer.global_step):
            checkpoint["calibration"] = latest.fit_calibration()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._latest, task = {}, task_of(pl_module)
        if task.is_calibrated and (batches := _validation_batches(trainer)) != []:
            limits = trainer.num_val_batches if trainer.world_size == 1 else None
            task.calibrate(evaluate(trainer, pl_module, batches, limits).fit_calibration())


def task_of(module: LightningModule) -> Task:
    return module.task  # type: ignore[return-value]


def _validation_batches(trainer: Trainer) -> Any:
    """From the DataModule where there is one, since under DDP the Trainer's are only a share."""
    if not trainer.enable_validation:
        return []
    data = trainer.datamodule  # type: ignore[attr-defined]
    return data.val_dataloader() if data else trainer.val_dataloaders or []


def evaluate(trainer: Trainer, module: Any, batches: Any, limits: Any) -> Evaluation:
    """The kept weights were never validated together, and `trainer.validate` cannot run in `fit`."""
    precision, loader = trainer.precision_plugin, CombinedLoader(batches, "sequential")
    loader.limits = limits or None
    module.to(trainer.strategy.root_device)
    update_counts = {m: m.update_count for m in module.modules() if isinstance(m, Metric)}
    # A subclass's step may log, which Lightning allows only within its own loops.
    with patch.object(module, "log"), evaluating(module), precision.val_step_context():
        for batch, index, _ in loader:
            module.validation_step(
                trainer.strategy.batch_to_device(precision.convert_input(batch)), index
            )
    evaluation = module.members.evaluate(module.task, module.outputs)
    module.outputs.clear()
    for metric, update_count in update_counts.items():
        if metric.update_count != update_count:  # or the next validation would count these rows
            metric.reset()
    module.cpu()
    return evaluation
