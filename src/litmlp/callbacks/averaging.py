"""An exponential moving average (EMA) of the weights, which is what gets validated and kept.

At a high learning rate the weights jitter around a good point, and their average is nearer to it.
Lightning's `WeightAveraging` does the same job, but makes the host wait for a GPU at every step.
"""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from litmlp.callbacks.hooks import total_steps
from litmlp.private import named_for

# Early on, the average covers only this share of the steps so far, to forget the initial weights.
EARLY_SHARE = 0.25
LENGTH_IF_UNKNOWN = 1000


class Averaging(Callback):
    """Averages over this share of the run's steps."""

    def __init__(self, share: float) -> None:
        self.share = share
        self.average: dict[str, Tensor] = {}  # empty outside training

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = total_steps(trainer)
        self._span = max(self.share * (LENGTH_IF_UNKNOWN if total == torch.inf else total), 1)
        self.last_step = trainer.global_step  # the latest step that the average includes
        self._weights = dict(pl_module.named_parameters())
        start = named_for(pl_module, self.average) or self._weights
        self.average = {
            name: start[name].detach().to(weight, copy=True)
            for name, weight in self._weights.items()
        }

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        # Equal while gradients accumulate, and when a CUDA graph has already made the update.
        if trainer.global_step != self.last_step:
            self.last_step = trainer.global_step
            self.update_average(self.compute_rate(self.last_step))

    def compute_rate(self, step: int) -> float:
        """Return the fraction by which the average moves toward the weights after `step`."""
        return 1 / min(self._span, 1 + EARLY_SHARE * (step - 1))

    @torch.no_grad()
    def update_average(self, rate: float | Tensor) -> None:
        for name, weight in self._weights.items():
            self.average[name].lerp_(weight, rate)

    @torch.no_grad()
    def swap(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Exchange the average and the weights in place: a CUDA graph holds their addresses."""
        for name, weight in pl_module.named_parameters() if self.average else ():
            current = weight.clone()
            weight.copy_(self.average[name])
            self.average[name].copy_(current)

    on_validation_epoch_start = on_validation_epoch_end = swap

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.swap(trainer, pl_module)
        self.average = {}

    def state_dict(self) -> dict[str, Any]:
        return {"average": self.average}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.average = state_dict["average"]

    # As with Lightning's `WeightAveraging`, a checkpoint's `state_dict` is the average, and the
    # weights that training goes on from lie beside it.

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not self.average:
            return
        by_weight = {weight: self.average[name] for name, weight in pl_module.named_parameters()}
        # A tied weight has several names.
        named = pl_module.named_parameters(remove_duplicate=False)
        if "optimizer_states" in checkpoint:
            checkpoint["current_model_state"] = checkpoint["state_dict"]
        checkpoint["state_dict"] = checkpoint["state_dict"] | {n: by_weight[w] for n, w in named}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == "fit" and "current_model_state" in checkpoint:
            pl_module.load_state_dict(named_for(pl_module, checkpoint["current_model_state"]))
