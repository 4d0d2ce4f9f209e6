"""One network, which is the trivial ensemble. `StackedMembers` overrides this for several."""

import math
from collections.abc import Callable
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from litmlp.data.batches import weights_of
from litmlp.errors import LitmlpError
from litmlp.members.gathering import from_all_ranks, marked
from litmlp.tasks import Evaluation, Task


class Members:
    count = 1
    needs_weights = False
    gathers_outputs = False  # whether the ranks of DDP may evaluate different rows

    def __init__(self, network: nn.Module) -> None:
        self.base_network = network  # as the `network` factory built it
        self.network = network  # computes one member's logits, also with a subclass's `forward`
        penalty = getattr(network, "penalty", None)
        self.penalty = penalty if callable(penalty) else None

    # Training.

    def compute_logits(self, module: nn.Module, features: Tensor) -> Tensor:
        """Return each member's logits for a training batch, in the shape that `loss` takes."""
        return module(features)

    def loss(
        self, task: Task, logits: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        if weights is None and self.needs_weights:
            raise LitmlpError(
                "The batch has lost its row weights. In a training_step of your own, change it "
                "with dataclasses.replace(batch, features=...), or drop --data.weight."
            )
        loss = self.total_loss(task, logits, targets, weights)
        return loss + self.penalty() if self.penalty else loss

    def total_loss(
        self, task: Task, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> Tensor:
        if weights is None:
            return task.loss(logits, targets)
        return task.training_losses(logits, targets, weights)

    def mean_loss(self, loss: Tensor) -> Tensor:
        """What `loss` returned, as the loss of an average member."""
        return loss

    def clip(
        self, module: LightningModule, optimizer: Optimizer, limit: float, by: str | None
    ) -> None:
        module.clip_gradients(optimizer, limit, by)

    # Predicting and scoring.

    def predict(self, task: Task, net: nn.Module, features: Tensor) -> Tensor:
        return net(features)

    def for_export(self, task: Task, module: nn.Module) -> Callable[[Tensor], Tensor]:
        """From features to decoded predictions, in operations that torch can export."""
        return lambda features: task.decode(module(features))

    def outputs(self, module: nn.Module, batch: Any) -> tuple[Tensor, ...]:
        """What `evaluate` needs of one batch."""
        features, targets = batch
        return marked(
            (at_least_float32(module(features)), targets, weights_or_ones(batch, 1)), batch
        )

    def evaluate(self, task: Task, outputs: list[tuple[Tensor, ...]]) -> Evaluation:
        # On the CPU: scoring is many small operations, and some are in float64.
        logits, targets, weights = map(torch.cat, zip(*from_all_ranks(outputs), strict=True))
        return Evaluation(task, logits, targets, weights, torch.arange(len(logits)))

    # For callbacks.

    def each_loss(self, loss: Tensor) -> Tensor:
        """The latest step's loss for each member, given the one that `training_step` returned."""
        return loss

    def each(self, weight: Tensor) -> Tensor:
        """A weight or its gradient, with the living members as its first dimension."""
        return weight[None]

    def summarise(self, name: str, values: Tensor) -> dict[str, Tensor]:
        """The scalars to log for a value that each member has."""
        return {name: values}

    def any_finite(self, losses: Tensor | None = None) -> bool:
        """Whether a member is left whose weights, and whose loss, are finite."""
        largest = nn.utils.get_total_norm(list(self.base_network.parameters()), math.inf)
        return bool(largest.isfinite()) and (losses is None or bool(losses.isfinite()))

    def update_best(self, best: dict[str, Tensor], new: dict[str, Tensor], better: Tensor) -> None:
        """Copy the new weights of the members that have become better."""
        best.update({name: value.cpu() for name, value in new.items()})

    def without_diverged(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Earlier weights, in which the members that have diverged since are left out too."""
        return weights


def weights_or_ones(batch: Any, dimensions: int) -> Tensor:
    """Shaped as that many leading dimensions of the targets."""
    if (weights := weights_of(batch)) is not None:
        return at_least_float32(weights)
    return torch.ones(batch[1].shape[:dimensions], device=batch[1].device)


def at_least_float32(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))
