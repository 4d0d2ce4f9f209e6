"""Ordinary LightningModules and DataModules for the tests of predict and export."""

from pathlib import Path

import torch
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import BasePredictionWriter
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from litmlp.models import LitMLP

FEATURES = torch.randn(11, 3, generator=torch.Generator().manual_seed(0))
TARGETS = FEATURES[:, :2] * 2
NAMES = [f"item {index}" for index in range(11)]


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class TrainingData(LightningDataModule):
    def __init__(self, batch_format: str = "tuple"):
        super().__init__()
        self.batch_format = batch_format

    def setup(self, stage):
        self.rows = {
            "tensor": list(FEATURES),
            "tuple": list(zip(FEATURES, TARGETS, strict=True)),
            "dict": [
                {"name": name, "x": x, "y": y}
                for name, x, y in zip(NAMES, FEATURES, TARGETS, strict=True)
            ],
        }[self.batch_format]

    def train_dataloader(self):
        return DataLoader(self.rows, 4)


class PredictionData(TrainingData):
    def __init__(self, batch_format: str = "tuple", loaders: tuple[str, ...] = ("plain",)):
        super().__init__(batch_format)
        self.loaders = loaders

    def predict_dataloader(self):
        return [self.create_loader(kind) for kind in self.loaders]

    def create_loader(self, kind):
        rank, world_size = self.trainer.global_rank, self.trainer.world_size
        if kind == "padded":
            return DataLoader(self.rows, 4, sampler=DistributedSampler(self.rows, world_size, rank))
        if kind == "sharded_stream":
            batches = list(DataLoader(self.rows, 4))
            return DataLoader(Stream(batches[rank::world_size]), None)
        rows = Stream(self.rows) if kind == "stream" else self.rows
        return DataLoader(rows, 4, shuffle=kind == "shuffled")


def get_features(batch):
    if isinstance(batch, dict):
        return batch["x"]
    return batch if isinstance(batch, torch.Tensor) else batch[0]


class ForwardOnly(LightningModule):
    """Builds its layer in setup, and restores an offset in on_load_checkpoint."""

    def setup(self, stage):
        if not hasattr(self, "layer"):
            self.layer = nn.Linear(3, 2)
            self.offset = 0.0

    def forward(self, x):
        return self.layer(x) + self.offset

    def training_step(self, batch, batch_idx):
        return self(get_features(batch)).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["offset"] = 5.0

    def on_load_checkpoint(self, checkpoint):
        self.offset = checkpoint["offset"]


class TwoArguments(ForwardOnly):
    def __init__(self):
        super().__init__()
        self.example_input_array = (torch.ones(1, 3), torch.ones(1, 1))

    def forward(self, x, gain=1.0):
        return super().forward(x) * gain


class WithPredictStep(ForwardOnly):
    def __init__(self, output_format: str = "dict"):
        super().__init__()
        self.output_format = output_format

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        values = self(get_features(batch))
        match self.output_format:
            case "dict":
                names = {"name": batch["name"]} if isinstance(batch, dict) else {}
                return names | {"values": values, "largest": values.argmax(1)}
            case "tuple":
                return values[:, :1], values[:, 1]
            case "list":
                return values.tolist()
            case "scalar":
                return values.sum()
            case "transposed":
                return values.T
            case "random":
                return values + torch.randn_like(values)
            case "branching":
                return values if values.sum() > 0 else -values


class RankWriter(BasePredictionWriter):
    def __init__(self):
        super().__init__("epoch")

    def write_on_epoch_end(self, trainer, pl_module, predictions, batch_indices):
        torch.save((predictions, batch_indices), Path(f"rank_{trainer.global_rank}.pt"))


class MarginMLP(LitMLP):
    def predict_step(self, batch, batch_idx):
        return {"margin": 2 * self(batch)[:, 0]}
