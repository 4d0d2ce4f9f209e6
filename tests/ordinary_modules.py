"""LightningModules in the styles that people write, and a config for each. None imports litmlp."""

import random
from collections.abc import Callable

import numpy as np
import torch
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torchmetrics import MeanAbsolutePercentageError, MeanMetric, SumMetric
from torchmetrics.classification import MulticlassAccuracy


def create_mlp(input_size, output_size):
    layers = nn.Linear(input_size, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, output_size)
    return nn.Sequential(*layers)


def create_rows(row_count):
    generator = torch.Generator().manual_seed(row_count)
    features = torch.randn(row_count, 4, generator=generator)
    logits = features[:, :3] + torch.randn(row_count, 3, generator=generator)
    return features, logits.argmax(dim=1)


class TupleData(LightningDataModule):
    def create_dataset(self, row_count):
        return TensorDataset(*create_rows(row_count))

    def train_dataloader(self):
        return DataLoader(self.create_dataset(48), batch_size=8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.create_dataset(21), batch_size=8)

    def test_dataloader(self):
        return DataLoader(self.create_dataset(26), batch_size=8)

    def predict_dataloader(self):
        return DataLoader(self.create_dataset(11), batch_size=4)


class Autoencoder(LightningModule):
    """It has no `configure_optimizers`: the config's top-level keys give it one."""

    def __init__(self, latent_size: int = 2):
        super().__init__()
        self.save_hyperparameters()
        self.encoder = create_mlp(4, latent_size)
        self.decoder = create_mlp(latent_size, 4)

    def compute_loss(self, batch):
        return functional.mse_loss(self.decoder(self.encoder(batch[0])), batch[0])

    def training_step(self, batch, batch_idx):
        loss = self.compute_loss(batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.compute_loss(batch), on_step=True, on_epoch=True, sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.compute_loss(batch), sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return self.encoder(batch[0])


class GAN(LightningModule):
    def __init__(self, learning_rate: float = 0.01):
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.generator = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 4))
        self.discriminator = create_mlp(4, 1)

    def on_train_start(self):
        self.preview_noise = torch.randn(4, 4)

    def training_step(self, batch, batch_idx):
        real = batch[0]
        generator_optimizer, discriminator_optimizer = self.optimizers()
        fake = self.generator(torch.randn_like(real))
        generator_loss = functional.softplus(-self.discriminator(fake)).mean()
        self.step_optimizer(generator_optimizer, generator_loss)
        margins = torch.cat([-self.discriminator(real), self.discriminator(fake.detach())])
        discriminator_loss = functional.softplus(margins).mean()
        self.step_optimizer(discriminator_optimizer, discriminator_loss)
        self.log_dict({"g_loss": generator_loss, "d_loss": discriminator_loss})

    def step_optimizer(self, optimizer, loss):
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()

    def validation_step(self, batch, batch_idx):
        fake = self.generator(torch.randn_like(batch[0]))
        self.log("std_gap", (fake.std() - batch[0].std()).abs(), sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.log("test_realness", self.discriminator(batch[0]).mean(), sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return self.generator(batch[0])

    def configure_optimizers(self):
        networks = self.generator, self.discriminator
        return [torch.optim.Adam(net.parameters(), self.hparams.learning_rate) for net in networks]


class DictData(TupleData):
    def create_dataset(self, row_count):
        return [{"x": x, "y": y} for x, y in zip(*create_rows(row_count), strict=True)]

    def train_dataloader(self):
        generator = torch.Generator().manual_seed(1)
        return DataLoader(self.create_dataset(48), batch_size=8, shuffle=True, generator=generator)

    def val_dataloader(self):
        return [super().val_dataloader(), DataLoader(self.create_dataset(10), batch_size=8)]


class DictClassifier(LightningModule):
    def __init__(self, learning_rate: float = 0.1):
        super().__init__()
        self.learning_rate = learning_rate
        self.net = create_mlp(4, 3)
        self.val_accuracies = nn.ModuleList(MulticlassAccuracy(3) for _ in range(2))
        self.test_accuracy = MulticlassAccuracy(3)
        self.test_row_count = SumMetric()

    def training_step(self, batch, batch_idx):
        loss = functional.cross_entropy(self.net(batch["x"]), batch["y"])
        self.log("train/loss", loss, on_epoch=True, sync_dist=True)
        return {"loss": loss}

    def validation_step(self, batch, batch_idx, dataloader_idx):
        logits = self.net(batch["x"])
        self.val_accuracies[dataloader_idx].update(logits, batch["y"])
        self.log("val/acc", self.val_accuracies[dataloader_idx])
        self.log("val/loss", functional.cross_entropy(logits, batch["y"]), sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.test_accuracy.update(self.net(batch["x"]), batch["y"])
        self.test_row_count.update(len(batch["y"]))
        self.log_dict({"test/acc": self.test_accuracy, "test/rows": self.test_row_count})
        self.log("test/summed_rows", float(len(batch["y"])), reduce_fx="sum", sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return {"probabilities": self.net(batch["x"]).softmax(dim=1)}

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate)


class Classifier(LightningModule):
    """The steps that the next three modules share."""

    def compute_loss(self, batch):
        return functional.cross_entropy(self.net(batch[0]), batch[1])

    def training_step(self, batch, batch_idx):
        loss = self.compute_loss(batch)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", self.compute_loss(batch), sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.log("test/loss", self.compute_loss(batch), sync_dist=True)

    def predict_step(self, batch, batch_idx):
        return self.net(batch[0])


class PlateauClassifier(Classifier):
    def __init__(self, learning_rate: float = 0.3):
        super().__init__()
        self.learning_rate = learning_rate
        self.net = create_mlp(4, 3)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.learning_rate)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.7, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val/loss"}


class Network(nn.Sequential):
    def __init__(self, width: int = 8):
        super().__init__(nn.Linear(4, width), nn.BatchNorm1d(width), nn.Linear(width, 3))


class InjectedClassifier(Classifier):
    """Its hyperparameters are objects."""

    def __init__(
        self,
        net: nn.Module,
        optimizer: OptimizerCallable,
        scheduler: LRSchedulerCallable,
        activation: Callable = torch.tanh,
    ):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net = net
        self.create_optimizer = optimizer
        self.create_scheduler = scheduler
        self.train_loss = MeanMetric()

    def training_step(self, batch, batch_idx):
        loss = self.compute_loss(batch)
        self.train_loss(loss)
        self.log("train/loss", self.train_loss, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self):
        optimizer = self.create_optimizer(self.parameters())
        scheduler = {"scheduler": self.create_scheduler(optimizer), "monitor": "train/loss"}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}


class EndlessRows(IterableDataset):
    def __iter__(self):
        while True:
            features = torch.randn(4) + 0.1 * random.random()
            yield features, features[:3].argmax()


class EndlessData(TupleData):
    def train_dataloader(self):
        return DataLoader(EndlessRows(), batch_size=8)


class StreamClassifier(Classifier):
    def __init__(self, learning_rate: float = 0.1):
        super().__init__()
        self.learning_rate = learning_rate
        self.net = create_mlp(4, 3)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.learning_rate, momentum=0.9)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.cos(step / 50))
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class PhysicsInformedNetwork(LightningModule):
    """Solves u' = -u with u(0) = 1. It has its own loaders, and differentiates in every step."""

    def __init__(self, learning_rate: float = 0.02):
        super().__init__()
        self.learning_rate = learning_rate
        self.net = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
        self.error = MeanAbsolutePercentageError()

    def forward(self, times):
        return 1 + times * self.net(times)

    def compute_residual(self, times):
        with torch.enable_grad():
            times = times.clone().requires_grad_()
            values = self(times)
            (slopes,) = torch.autograd.grad(values.sum(), times, create_graph=True)
            return (slopes + values).square().mean()

    def on_train_epoch_start(self):
        self.offset = np.random.uniform(0, 0.1)

    def training_step(self, batch, batch_idx):
        return self.compute_residual(batch + self.offset)

    def validation_step(self, batch, batch_idx):
        self.error.update(self(batch), torch.exp(-batch))
        self.log("val/mape", self.error)
        self.log("val/residual", self.compute_residual(batch), sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.log("test/residual", self.compute_residual(batch), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate)

    def train_dataloader(self):
        return DataLoader(torch.linspace(0, 1, 48)[:, None], batch_size=8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(torch.linspace(0, 1, 11)[:, None], batch_size=4)

    test_dataloader = predict_dataloader = val_dataloader


def describe(name, **arguments):
    path = name if "." in name else f"{__name__}.{name}"
    return {"class_path": path, "init_args": arguments}


def describe_callback(name, **arguments):
    return describe(f"lightning.pytorch.callbacks.{name}", **arguments)


CONFIGS = {
    "autoencoder": {
        "model": describe("Autoencoder"),
        "data": describe("TupleData"),
        "optimizer": describe("torch.optim.Adam", lr=0.2),
        "lr_scheduler": describe("torch.optim.lr_scheduler.ExponentialLR", gamma=1.1),
        "trainer": {
            "max_epochs": 8,
            "callbacks": [
                describe_callback("ModelCheckpoint", monitor="val_loss_epoch", save_last=True)
            ],
        },
    },
    "gan": {
        "model": describe("GAN"),
        "data": describe("TupleData"),
        "trainer": {"max_epochs": 5, "log_every_n_steps": 2},
    },
    "dict_batches": {
        "model": describe("DictClassifier"),
        "data": describe("DictData"),
        "trainer": {
            "max_epochs": 6,
            "val_check_interval": 0.5,
            "callbacks": [
                describe_callback(
                    "ModelCheckpoint",
                    monitor="val/acc/dataloader_idx_0",
                    mode="max",
                    save_weights_only=True,
                )
            ],
        },
    },
    "plateau": {
        "model": describe("PlateauClassifier"),
        "data": describe("TupleData"),
        "trainer": {
            "max_epochs": 50,
            "callbacks": [
                describe_callback("EarlyStopping", monitor="val/loss", patience=4),
                describe_callback("ModelCheckpoint", monitor="val/loss", filename="best"),
            ],
        },
    },
    "object_hyperparameters": {
        "model": describe(
            "InjectedClassifier",
            net=describe("Network"),
            optimizer=describe("torch.optim.Adam", lr=0.3),
            scheduler=describe("torch.optim.lr_scheduler.ReduceLROnPlateau", patience=0),
        ),
        "data": describe("TupleData"),
        "trainer": {"max_epochs": 6, "accumulate_grad_batches": 2},
    },
    "physics": {"model": describe("PhysicsInformedNetwork"), "trainer": {"max_epochs": 5}},
    "endless": {
        "model": describe("StreamClassifier"),
        "data": describe("EndlessData"),
        "trainer": {"max_steps": 30, "val_check_interval": 8, "log_every_n_steps": 5},
    },
}
