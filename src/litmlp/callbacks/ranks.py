"""Training in several processes whose batches differ in length."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, distributed

from litmlp.data.batches import ShuffledBatches


class UnevenBatches(Callback):
    """DDP averages the ranks' gradients, which is only right if their batches are equally long.

    This weights each rank's loss by its share of the rows.
    """

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:  # the weights are built and shared; dropout is each rank's own
            torch.manual_seed(torch.initial_seed() + trainer.global_rank)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._weight = batch_weight(trainer, batch_idx)

    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: Tensor
    ) -> None:
        if self._weight != 1:
            loss.register_hook(lambda gradient: gradient * self._weight)


def batch_weight(trainer: Trainer, batch_idx: int) -> float:
    batches = trainer.train_dataloader
    return batches.weight(batch_idx) if isinstance(batches, ShuffledBatches) else 1.0


def from_each_rank[Item](value: Item, trainer: Trainer) -> list[Item]:
    values = [value] * trainer.world_size
    if trainer.world_size > 1:
        distributed.all_gather_object(values, value)
    return values
