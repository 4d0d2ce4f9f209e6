"""Logging from an evaluation in which every rank sees all rows.

Each rank then has the final value already, and a sum over the ranks would multiply it.
"""

from collections.abc import Callable
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from torchmetrics import Metric

from litmlp.data.batches import Batches


def is_evaluation_replicated(trainer: Trainer) -> bool:
    """Return whether a validation or test is running whose rows are the same on several ranks."""
    if trainer.world_size == 1 or not (trainer.evaluating or trainer.sanity_checking):
        return False
    loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
    combined = loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)
    return all(map(_is_replicated, combined.flattened))


def _is_replicated(loader: Any) -> bool:
    """Return False also for a loader that might shard its rows in a way of its own."""
    if isinstance(loader, Batches):
        return not loader.is_share
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return False
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    return isinstance(sampler, DistributedSampler) and sampler.num_replicas == 1


class LocalMetrics(Callback):
    """Turns off the synchronisation of the module's torchmetrics during a replicated evaluation."""

    def __init__(self) -> None:
        self._original_functions: list[tuple[Metric, Callable[[], bool]]] = []

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not is_evaluation_replicated(trainer):
            return
        for metric in pl_module.modules():
            if isinstance(metric, Metric):
                self._original_functions.append((metric, metric.distributed_available_fn))
                metric.distributed_available_fn = _return_false

    def on_validation_end(self, *_: Any) -> None:
        while self._original_functions:
            metric, function = self._original_functions.pop()
            metric.distributed_available_fn = function

    on_test_start = on_validation_start

    def on_test_end(self, *_: Any) -> None:
        self.on_validation_end()

    def on_exception(self, *_: Any) -> None:
        self.on_validation_end()


def _return_false() -> bool:
    return False
