"""The task's primary metric on training batches, from the logits that the loss has used."""

import math
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from litmlp.callbacks.ranks import batch_weight
from litmlp.members.single import at_least_float32

MAX_ROWS = 4096  # a larger batch is subsampled


class TrainingMetrics:
    """Scores the batches of one optimiser step, over all ranks, without another forward pass."""

    def __init__(self) -> None:
        # By batch index, since an optimiser such as L-BFGS evaluates a batch several times.
        self._batches: dict[int, tuple[Tensor, Tensor, Tensor | None]] = {}

    def add_batch(
        self, trainer: Trainer, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> None:
        self._batches[trainer.fit_loop.batch_idx] = logits.detach(), targets, weights

    def compute_scalars(self, trainer: Trainer) -> dict[str, Tensor]:
        """Return the scalars to log for the batches added since the last call."""
        batches, self._batches = self._batches, {}
        module: Any = trainer.lightning_module
        batch_sums = [
            module.task.sum_primary_metrics(*_prepare_batch(trainer, index, *batch))
            for index, batch in batches.items()
        ]
        scalars: dict[str, Tensor] = {}
        for name, (_, finish) in batch_sums[0].items() if batch_sums else ():
            sums = torch.stack([metrics[name][0] for metrics in batch_sums]).sum(dim=0)
            if trainer.world_size > 1:
                sums = trainer.strategy.reduce(sums.to(module.device), reduce_op="sum").cpu()
            values = finish(sums[0] / sums[1]).flatten().squeeze()  # a scalar, or (members,)
            # AUROC is undefined for a member whose batch has only one class.
            if (is_defined := values.isfinite()).any():
                values = values.where(is_defined, values[is_defined].median())
                scalars |= module.members.summarise(f"train/{name}", values)
        return scalars


def _prepare_batch(
    trainer: Trainer, index: int, logits: Tensor, targets: Tensor, weights: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return at most `MAX_ROWS` rows on the CPU, in shapes that broadcast over the members."""
    module: Any = trainer.lightning_module
    fold_count = module.data_sizes.folds
    if fold_count > 1:
        logits = logits.unflatten(0, (-1, fold_count))  # (repeats, folds, rows, outputs)
    row_dim = 1 if fold_count > 1 else 0
    if weights is None:
        weights = torch.ones(targets.shape[: row_dim + 1])
    rows = slice(None, None, math.ceil(logits.shape[-2] / MAX_ROWS))
    selection = (slice(None), rows) if fold_count > 1 else (rows,)
    weights = weights[selection].cpu().double()
    if trainer.world_size > 1:  # a rank may have repeated or borrowed a row
        weights = weights * batch_weight(trainer, index) / targets.shape[row_dim]
    return at_least_float32(logits[..., rows, :]).cpu(), targets[selection].cpu(), weights
