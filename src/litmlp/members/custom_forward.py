"""Running a LitMLP subclass's own `forward`, which is written for one network, on a stack."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from litmlp.errors import LitmlpError
from litmlp.members.single import Members
from litmlp.members.stacked import StackedMembers
from litmlp.networks.stack import call_members, map_members
from litmlp.tasks import Task


class CustomForward(nn.Module):
    """Calls `function`, and exposes the parameters of the `net` that it uses to `torch.func`."""

    def __init__(self, net: nn.Module, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.net = net
        self.function = function

    def forward(self, features: Tensor) -> Tensor:
        return self.function(features)


class CustomForwardMembers(StackedMembers):
    """Computes each member's logits by mapping the `forward` of `module`'s class over the stack."""

    def __init__(self, module: Any, members: StackedMembers) -> None:
        super().__init__(members.stack, members.folds, members.forward_folds)
        self.module = module
        self.needs_weights = members.needs_weights
        self.network = CustomForward(self.base_network, self._forward_one_member)

    def _forward_one_member(self, features: Tensor) -> Tensor:
        """Call `forward` while the module looks like one that has a single network."""
        module = self.module
        stack = module.net
        module.net = self.base_network
        module.members = Members(self.base_network)
        try:
            return type(module).forward(module, features)
        finally:
            module.net = stack
            module.members = self

    def forward_ensemble(self, features: Tensor) -> Tensor:
        """Return the logits of the mean prediction. This replaces `forward` on the instance."""
        return self.predict(self.module.task, self.module.net, features)

    def run_stack(self, net: nn.Module, features: Tensor) -> Tensor:
        return map_members(self.network, features)

    def for_export(self, task: Task, module: nn.Module) -> Callable[[Tensor], Tensor]:
        indices = self.delivered.nonzero().flatten().tolist()
        mask = torch.ones(len(indices), dtype=torch.bool)
        return lambda rows: task.decode(
            task.average(call_members(self.network, indices, rows), mask)
        )


def apply_custom_forward(module: Any, members: Members) -> Members:
    """Return `members`, adapted so that every use of the network goes through `module.forward`."""
    if not isinstance(members, StackedMembers):
        members.network = CustomForward(members.base_network, module.forward)
        return members
    mapped = CustomForwardMembers(module, members)
    module.forward = mapped.forward_ensemble
    return mapped


def validate_custom_forward(members: Members, *, is_compiled: bool) -> None:
    """Raise if a stack cannot train with the subclass's `forward`."""
    if not isinstance(members, CustomForwardMembers):
        return
    stacked_parameters = set(members.stack.parameters())
    for name, parameter in members.module.named_parameters():
        if parameter.requires_grad and parameter not in stacked_parameters:
            raise LitmlpError(
                f"The parameter {name} is outside the network, so all members would share it in "
                "forward. Move it into --model.network, or train one network, with "
                "--model.members 1 and --data.folds 1."
            )
    if is_compiled:
        raise LitmlpError(
            "--model.compile does not apply to an overridden forward with members or folds. "
            "Move the code into --model.network, or remove --model.compile."
        )
