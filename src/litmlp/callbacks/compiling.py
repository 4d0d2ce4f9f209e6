"""`torch.compile` for the training steps."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer


class Compile(Callback):
    """Only training is compiled. Each further shape, as in validation, would be compiled again."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        net = pl_module.get_submodule("net")
        eager, compiled = net.forward, torch.compile(net.forward)
        net.forward = lambda features: (compiled if net.training else eager)(features)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        vars(pl_module.get_submodule("net")).pop("forward", None)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.on_train_end(trainer, pl_module)
