"""A user's own LightningModule and DataModule, which the stored example runs name."""

import torch
from lightning import LightningDataModule, LightningModule
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset


class Classifier(LightningModule):
    def __init__(self, learning_rate: float = 0.5):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 3)

    def training_step(self, batch, batch_idx):
        features, labels = batch
        return cross_entropy(self.layer(features), labels)

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", self.training_step(batch, batch_idx))

    def test_step(self, batch, batch_idx):
        self.log("test/loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.learning_rate)


class NoisyLabels(LightningDataModule):
    """Labels are noisy enough that the best validation loss precedes the last step."""

    def create_loader(self, row_count, **options):
        generator = torch.Generator().manual_seed(row_count)
        features = torch.randn(row_count, 4, generator=generator)
        logits = features[:, :3] + torch.randn(row_count, 3, generator=generator)
        return DataLoader(TensorDataset(features, logits.argmax(dim=1)), 8, **options)

    def train_dataloader(self):
        return self.create_loader(32, shuffle=True)

    def val_dataloader(self):
        return self.create_loader(40)

    def test_dataloader(self):
        return self.create_loader(48)
