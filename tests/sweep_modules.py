"""Users' modules, DataModules and callbacks for the tests of sweep, search and runs."""

import os
import signal
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanAbsolutePercentageError, R2Score

from litmlp.data import TabularDataModule


def create_loader(row_count, slope):
    features = torch.linspace(1, 2, row_count)[:, None]
    return DataLoader(TensorDataset(features, slope * features), batch_size=8)


class Line(LightningModule):
    """Has no DataModule. It learns a slope of 3 and validates on 2, so validation peaks early."""

    def __init__(self, lr: float = 0.02, name: str = "val_loss", on_step: bool = False):
        super().__init__()
        self.lr = lr
        self.name = name
        self.on_step = on_step
        self.slope = torch.nn.Parameter(torch.rand(()) / 10)

    def compute_loss(self, batch):
        return torch.nn.functional.mse_loss(self.slope * batch[0], batch[1])

    def training_step(self, batch, batch_idx):
        return self.compute_loss(batch)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        loss = self.compute_loss(batch)
        self.log(self.name, loss, on_step=self.on_step, on_epoch=True)

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.compute_loss(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)

    def train_dataloader(self):
        return create_loader(16, slope=3)

    def val_dataloader(self):
        return create_loader(8, slope=2)

    def test_dataloader(self):
        return create_loader(8, slope=2.5)


class WithTorchmetrics(Line):
    def __init__(self, lr: float = 0.02):
        super().__init__(lr)
        self.mape = MeanAbsolutePercentageError()
        self.r2 = R2Score()

    def validation_step(self, batch, batch_idx):
        # The second name ends in "error", and a higher value is better.
        for name, metric in ("val/mape", self.mape), ("r2_not_error", self.r2):
            metric(self.slope * batch[0], batch[1])
            self.log(name, metric)


class WithTwoLoaders(Line):
    def val_dataloader(self):
        return [create_loader(8, slope=2), create_loader(8, slope=0)]


class WithSharedStep(Line):
    def test_step(self, batch, batch_idx):
        self.validation_step(batch, batch_idx)


class WithManualOptimization(Line):
    def __init__(self, lr: float = 0.02):
        super().__init__(lr)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(self.compute_loss(batch))
        optimizer.step()
        self.logger.log_metrics({"slope": self.slope.item()})


class WithOwnCheckpoint(Line):
    def configure_callbacks(self):
        return ModelCheckpoint("shared", monitor="val_loss")


class GeneratedTable(TabularDataModule):
    target_column = "y"

    def prepare_data(self):
        x = np.linspace(-1, 1, 60)
        pd.DataFrame({"x": x, "y": x > 0}).to_csv("generated.csv", index=False)

    def load(self):
        return pd.read_csv("generated.csv")


class Inject(Callback):
    """Calls the next function of `actions`, if any, in the third step of each trial."""

    actions: ClassVar[list] = []

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 2 and self.actions:
            self.actions.pop(0)()


def send_sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


def find_sweep_directory():
    (directory,) = Path().glob("lightning_logs/*/sweep_*")
    return directory


def read_sweep_table():
    return pd.read_csv(find_sweep_directory() / "sweep.csv")
