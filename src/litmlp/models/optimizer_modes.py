"""Optimisers with `train()` and `eval()`, such as schedule-free ones.

They train at one set of weights, and `eval()` moves the parameters to the set to be evaluated.
"""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor

from litmlp.callbacks import Averaging
from litmlp.callbacks.hooks import callbacks_of
from litmlp.private import named_for

AVERAGING_CALLBACKS = (Averaging, WeightAveraging, StochasticWeightAveraging)
CHECKPOINT_KEY = "training_weights"


class OptimizerModes(Callback):
    """Validates, saves and ends with the weights of `eval()`, unless a callback averages weights.

    `train()` undoes `eval()` only up to rounding, so the training weights are restored from a
    copy. The result then does not depend on when a run validates, saves or resumes.
    """

    def __init__(self) -> None:
        self._optimizers: list[Any] = []
        self._training_weights: dict[str, Tensor] = {}  # empty in training mode

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._optimizers = [
            optimizer
            for optimizer in trainer.optimizers
            if hasattr(optimizer, "train") and hasattr(optimizer, "eval")
        ]
        self._enter_train_mode(pl_module)
        if any(isinstance(callback, AVERAGING_CALLBACKS) for callback in callbacks_of(trainer)):
            self._optimizers = []

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._enter_eval_mode(pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._optimizers:
            self._enter_train_mode(pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._enter_eval_mode(pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._optimizers = []
        self._training_weights = {}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._training_weights = named_for(pl_module, checkpoint.get(CHECKPOINT_KEY, {}))

    def update_checkpoint(self, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Store the evaluation weights as `state_dict`, and the training weights beside it.

        The module calls this, since Lightning skips callbacks when it saves only weights.
        """
        if not self._optimizers:
            return
        was_training = not self._training_weights
        self._enter_eval_mode(module)
        if "optimizer_states" in checkpoint:
            checkpoint[CHECKPOINT_KEY] = self._training_weights
        if was_training:  # `state_dict` aliases the parameters, which are about to change back
            checkpoint["state_dict"] = {
                name: value.clone() if isinstance(value, Tensor) else value
                for name, value in checkpoint["state_dict"].items()
            }
            self._enter_train_mode(module)

    def _enter_eval_mode(self, module: LightningModule) -> None:
        if not self._optimizers or self._training_weights:
            return
        self._training_weights = {name: p.detach().clone() for name, p in module.named_parameters()}
        for optimizer in self._optimizers:
            optimizer.eval()

    @torch.no_grad()
    def _enter_train_mode(self, module: LightningModule) -> None:
        for optimizer in self._optimizers:
            optimizer.train()
        for name, weight in self._training_weights.items():
            module.get_parameter(name).copy_(weight)
        self._training_weights = {}
