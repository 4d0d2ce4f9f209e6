"""What a Trainer's callbacks, schedulers and metrics declare about the metrics of a run."""

from collections.abc import Iterator
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torchmetrics import MetricCollection

from litmlp.callbacks.hooks import callbacks_of
from litmlp.metric_modes import MetricMode
from litmlp.private import get_logged_metrics


def find_selecting_checkpoint(trainer: Trainer) -> ModelCheckpoint | None:
    """Return the first `ModelCheckpoint` that keeps the best checkpoint by a metric."""
    for callback in callbacks_of(trainer):
        if isinstance(callback, ModelCheckpoint) and callback.monitor and callback.save_top_k:
            return callback
    return None


def collect_metric_modes(trainer: Trainer) -> dict[str, MetricMode]:
    """Return the mode of each metric that has been logged or is monitored, where one is declared.

    A callback's or scheduler's `mode` takes precedence over a metric's `higher_is_better`.
    """
    modes: dict[str, MetricMode] = {}
    metrics = dict(_list_module_metrics(trainer.lightning_module)) | get_logged_metrics(trainer)
    for name, metric in metrics.items():
        if (higher_is_better := getattr(metric, "higher_is_better", None)) is not None:
            modes[name] = "max" if higher_is_better else "min"
    monitors: list[tuple[Any, Any]] = [
        (config.monitor, config.scheduler) for config in trainer.lr_scheduler_configs
    ]
    monitors += [(getattr(item, "monitor", None), item) for item in callbacks_of(trainer)]
    for monitor, owner in monitors:
        mode: Any = getattr(owner, "mode", None)
        if isinstance(monitor, str) and mode in ("min", "max"):
            modes[monitor] = mode
    return modes


def _list_module_metrics(module: LightningModule) -> Iterator[tuple[str, object]]:
    """Yield the metrics that are logged as plain values, under names that they declare."""
    for submodule in module.modules():
        if isinstance(submodule, MetricCollection):
            yield from submodule.items()
    # The `metrics` argument of a LitMLP.
    for prefix, task in getattr(getattr(module, "task", None), "parts", {}).items():
        for name, metric in task.own_metrics.items():
            yield from ((f"{split}/{prefix}{name}", metric) for split in ("train", "val", "test"))
