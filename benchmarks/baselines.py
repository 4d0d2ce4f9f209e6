"""What people write without litmlp: a plain loop, and Lightning as its introduction shows it."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from unittest.mock import patch

import lightning
import torch
import torchmetrics
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


@dataclass(frozen=True)
class Problem:
    training: tuple[Tensor, Tensor]
    validation: tuple[Tensor, Tensor]
    network: Callable[[], nn.Module]
    loss: nn.Module
    optimizer: Callable[[Iterable[Tensor]], torch.optim.Optimizer]
    batch_size: int | None = None

    def loader(self, rows: tuple[Tensor, Tensor], *, shuffle: bool) -> DataLoader:
        if self.batch_size is None:
            return DataLoader(TensorDataset(*rows), len(rows[0]))
        return DataLoader(TensorDataset(*rows), self.batch_size, shuffle=shuffle)


# Importing Lightning sets this, which slows each step of Adam. A plain loop would not import it.
@patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="0")
def plain_loop(problem: Problem, epochs: int, device: str = "cpu") -> None:
    network = problem.network().to(device)
    optimizer = problem.optimizer(network.parameters())
    whole = [problem.training]
    batches = problem.loader(problem.training, shuffle=True) if problem.batch_size else whole
    for _ in range(epochs):
        for features, targets in batches:
            if device != "cpu":
                features, targets = features.to(device), targets.to(device)
            optimizer.zero_grad()
            loss = problem.loss(network(features), targets)
            loss.backward()
            optimizer.step()
    loss.item()  # waits for a GPU to finish


class StockModule(lightning.LightningModule):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem = problem
        self.network = problem.network()
        self.train_accuracy = torchmetrics.Accuracy("binary")
        self.val_accuracy = torchmetrics.Accuracy("binary")

    def step(self, batch: list[Tensor], name: str, accuracy: torchmetrics.Metric) -> Tensor:
        outputs = self.network(batch[0])
        loss = self.problem.loss(outputs, batch[1])
        accuracy(outputs, batch[1])
        self.log(f"{name}_loss", loss, on_step=False, on_epoch=True)
        self.log(f"{name}_accuracy", accuracy, on_step=False, on_epoch=True)
        return loss

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        return self.step(batch, "train", self.train_accuracy)

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.step(batch, "val", self.val_accuracy)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.problem.optimizer(self.parameters())


def stock_lightning(problem: Problem, epochs: int) -> None:
    with warnings.catch_warnings(action="ignore"):
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=epochs,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(
            StockModule(problem),
            problem.loader(problem.training, shuffle=True),
            problem.loader(problem.validation, shuffle=False),
        )
