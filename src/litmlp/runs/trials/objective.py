"""Choosing the metric that ranks trials, and its mode, before any trial is trained."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from litmlp.callbacks.hooks import callbacks_of
from litmlp.errors import LitmlpError
from litmlp.metric_modes import MetricMode, find_metric_mode, require_metric_mode
from litmlp.models import LitMLP
from litmlp.runs.assembly import Run
from litmlp.runs.trials.runner import Runner
from litmlp.runs.trials.trial import Trial

DEFAULT_METRIC = "val/loss"


@dataclass(frozen=True)
class Objective:
    """
    Args:
        declared_modes: The modes that the model and its callbacks declare for any metric.
    """

    metric: str
    mode: MetricMode
    declared_modes: dict[str, MetricMode] = field(default_factory=dict)

    @property
    def metric_modes(self) -> dict[str, MetricMode]:
        """The content of metric_modes.json, with the ranked metric first."""
        ranked = {self.metric: self.mode}
        return ranked | self.declared_modes | ranked


class DryRun(Callback):
    """Stops training after one batch, and records the metrics that callbacks monitor."""

    def __init__(self) -> None:
        self.monitors: list[str] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.fit_loop.min_epochs = None
        trainer.fit_loop.epoch_loop.min_steps = None
        self.monitors = [
            callback.monitor
            for callback_type in (ModelCheckpoint, EarlyStopping)
            for callback in callbacks_of(trainer)
            if isinstance(callback, callback_type) and callback.monitor
        ]

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        trainer.should_stop = True


def resolve_objective(runner: Runner, run: Run, trials: Iterable[Trial]) -> Objective:
    """Return the objective for the config of `run`, or raise if it is unknown or ambiguous.

    What a user's module or callback logs and declares is known only once it has validated. So
    `trials` are trained for one batch each, until one succeeds.
    """
    config = run.config
    monitor = config.settings["monitor"]
    metric = runner.metric or monitor
    mode = runner.metric_mode
    if mode is None and monitor in (None, metric):
        mode = config.settings["metric_mode"]

    model = config.model
    if type(model) is LitMLP and not model.metrics and not config.trainer["callbacks"]:
        metric = metric or DEFAULT_METRIC
        if metric.startswith("val/") and (known_mode := mode or find_metric_mode(metric)):
            return Objective(metric, known_mode)

    failure = ""
    for trial in trials:
        dry_run = DryRun()
        result = runner.run_alone(trial, None, [dry_run], splits=["val"])
        if result.failure:
            failure = result.failure.rstrip(".")
            continue
        monitors = (name for name in dry_run.monitors if name in result.validation_metrics)
        metric = metric or next(monitors, DEFAULT_METRIC)
        result.validate_metric(metric)
        mode = mode or require_metric_mode(metric, result.metric_modes)
        return Objective(metric, mode, result.metric_modes)

    if metric and mode:
        return Objective(metric, mode)
    raise LitmlpError(
        f"Training one batch to find the validation metrics failed: {failure}. "
        "Fix that, or pass both --metric and --metric_mode."
    )
