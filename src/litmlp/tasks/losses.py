"""Losses that the user chooses: by name, one of torch's, or a function of their own."""

import copy
from collections.abc import Callable, Sequence
from typing import Literal

from torch import Tensor, nn

from litmlp.errors import LitmlpError

LossName = Literal["auto", "mse", "mae", "huber", "poisson", "tweedie"]
Loss = LossName | nn.Module | Callable[[Tensor, Tensor], Tensor]


def checked(loss: Loss, suitable: Sequence[str], task: str) -> Loss:
    """A torch loss that expects other inputs than the task's logits would train on nonsense."""
    is_torchs = type(loss).__module__.startswith("torch.nn.")
    name = type(loss).__name__ if is_torchs else loss
    if isinstance(name, str) and name not in ("auto", *suitable):
        needs_numbers = name in ("mae", "huber", "poisson", "tweedie")
        raise LitmlpError(
            f"--model.loss {name} does not suit {task}. Choose from: auto, {', '.join(suitable)}."
            + " If the target is a count or an amount, add --data.task regression." * needs_numbers
        )
    if is_torchs:
        loss = copy.copy(loss)
        vars(loss)["reduction"] = "none"  # members and weights need each row's loss
    return loss


def own_row_losses(
    loss: Callable[[Tensor, Tensor], Tensor], logits: Tensor, targets: Tensor
) -> Tensor:
    """The function sees plain rows, whichever members they belong to."""
    rows = logits.shape[:-1]
    if targets.is_floating_point():
        targets = targets.expand_as(logits).flatten(0, -2)
    else:
        targets = targets.expand(rows).flatten()
    losses = loss(logits.flatten(0, -2), targets)
    if losses.numel() != rows.numel():
        raise LitmlpError(
            "--model.loss must give one value for each row. Set its reduction to none."
        )
    return losses.view(rows)
