"""Members with optimiser settings of their own, such as a learning rate each.

Each set of settings has its own parameter groups, whose tensors are slices of the stacked weights.
So any optimiser and scheduler treats those members as it would treat them alone.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.optim import Optimizer

from litmlp.errors import LitmlpError, suggest

Settings = Sequence[Mapping[str, Any]]


def split_groups_by_member(
    module: LightningModule, groups: Sequence[Mapping[str, Any]], settings: Settings
) -> list[dict[str, Any]]:
    """Return a copy of `groups` for each entry of `settings`, over that entry's members.

    A group's own options take precedence, as they do over an optimiser's arguments.
    """
    names = {parameter: name for name, parameter in module.named_parameters()}
    member_groups = []
    for index, member_options in enumerate(settings):
        for group in groups:
            slices = [(names[p], p.detach().chunk(len(settings))[index]) for p in group["params"]]
            member_groups.append({**member_options, **group, "params": slices})
    return member_groups


def check_settings(optimizer: Callable[..., Optimizer], settings: Settings) -> None:
    """torch checks an optimiser's own arguments, but not those of a parameter group."""
    known = optimizer([torch.zeros(1, 1)]).defaults
    for own in settings:
        if unknown := sorted(set(own) - set(known)):
            raise LitmlpError(f"The optimiser has no {unknown[0]}. {suggest(unknown[0], known)}")
        try:
            optimizer([torch.zeros(1, 1)], **own)
        except (TypeError, ValueError) as error:
            raise LitmlpError(f"The optimiser refuses {dict(own)}: {error}. Change it.") from error


class ShareGradients(Callback):
    """The backward pass reaches the stacked weights, and the optimiser knows only their slices."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        weights = dict(pl_module.named_parameters())
        self._slices: dict[Tensor, list[Tensor]] = defaultdict(list)  # in member order
        for group in trainer.optimizers[0].param_groups:
            for name, weight_slice in zip(group["param_names"], group["params"], strict=True):
                self._slices[weights[name]].append(weight_slice)

    def on_before_zero_grad(self, *_: Any) -> None:
        for weight in self._slices:
            weight.grad = None

    def on_before_optimizer_step(self, *_: Any) -> None:
        for weight, slices in self._slices.items():
            gradients = () if weight.grad is None else weight.grad.chunk(len(slices))
            for weight_slice, gradient in zip(slices, gradients, strict=False):
                weight_slice.grad = gradient
