"""Muon for a whole network. torch's accepts only matrices, and leaves the rest to AdamW."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim import AdamW, Optimizer


class MuonWithAdamW(Optimizer):
    """Updates matrices with Muon, and all other parameters with AdamW at the same `lr` and decay.

    Args:
        params: Parameters or parameter groups. Each group is split by `ndim`.
        create_muon: Builds the configured `torch.optim.Muon` from parameters.
    """

    def __init__(self, params: Iterable[Any], create_muon: Callable[..., Optimizer]) -> None:
        # These two supply defaults and `step`. The groups and the state belong to this optimiser.
        self.muon = create_muon([torch.zeros(1, 1)])
        shared_options = {key: self.muon.defaults[key] for key in ("lr", "weight_decay")}
        self.adamw = AdamW([torch.zeros(1)], **shared_options)
        super().__init__(params, self.muon.defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        parameters = list(param_group["params"])
        if matrices := [parameter for parameter in parameters if parameter.ndim == 2]:
            super().add_param_group(param_group | {"params": matrices})
        if others := [parameter for parameter in parameters if parameter.ndim != 2]:
            super().add_param_group(self.adamw.defaults | param_group | {"params": others})

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        # Assigned in every step, since `load_state_dict` replaces the groups and the state.
        self.muon.param_groups = [g for g in self.param_groups if g["params"][0].ndim == 2]
        self.adamw.param_groups = [g for g in self.param_groups if g["params"][0].ndim != 2]
        for optimizer in self.muon, self.adamw:
            optimizer.state = self.state
            optimizer.step()
        return loss
