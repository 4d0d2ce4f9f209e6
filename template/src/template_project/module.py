"""The LightningModule: the loss, the metrics and the optimizer around a network."""

from typing import Literal

from lightning import LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import AUROC, Accuracy, MetricCollection

type Batch = tuple[Tensor, Tensor]  # features (batch, features) and class indices (batch,)


class Classifier(LightningModule):
    """Train a network with binary cross-entropy for two classes, and cross-entropy for more.

    Args:
        network: Returns one logit for two classes, and otherwise one for each class.
        optimizer: Creates the optimizer from the parameters.
        scheduler: Creates a learning-rate scheduler, which steps after each epoch.
        num_classes: The number of classes.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: OptimizerCallable,
        scheduler: LRSchedulerCallable | None = None,
        num_classes: int = 2,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = network
        self.create_optimizer = optimizer
        self.create_scheduler = scheduler
        self.is_binary = num_classes == 2

        task: Literal["binary", "multiclass"] = "binary" if self.is_binary else "multiclass"
        metrics = MetricCollection(
            {
                "accuracy": Accuracy(task, num_classes=num_classes),
                "auroc": AUROC(task, num_classes=num_classes),
            }
        )
        self.val_metrics = metrics.clone(prefix="val/")
        self.test_metrics = metrics.clone(prefix="test/")

    def forward(self, features: Tensor) -> Tensor:
        """Return logits: `(batch,)` for two classes, and otherwise `(batch, num_classes)`."""
        return self.network(features).squeeze(1)

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.is_binary:
            return functional.binary_cross_entropy_with_logits(logits, targets.to(logits.dtype))
        return functional.cross_entropy(logits, targets)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.is_binary else logits.softmax(dim=1)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        features, targets = batch
        loss = self.compute_loss(self(features), targets)
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.evaluate_batch(batch, "val", self.val_metrics)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.evaluate_batch(batch, "test", self.test_metrics)

    def evaluate_batch(self, batch: Batch, split: str, metrics: MetricCollection) -> None:
        features, targets = batch
        logits = self(features)
        metrics.update(self.compute_probabilities(logits), targets)
        self.log(f"{split}/loss", self.compute_loss(logits, targets), prog_bar=True, sync_dist=True)
        self.log_dict(metrics)  # Lightning computes and resets them when the epoch ends

    def predict_step(self, batch: tuple[Tensor, ...], batch_idx: int) -> dict[str, Tensor]:
        logits = self(batch[0])
        class_index = (logits > 0).long() if self.is_binary else logits.argmax(dim=1)
        return {"class_index": class_index, "probability": self.compute_probabilities(logits)}

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self.create_optimizer(self.parameters())
        if self.create_scheduler is None:
            return optimizer
        scheduler = self.create_scheduler(optimizer)
        # Only ReduceLROnPlateau reads the monitor.
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "monitor": "val/loss"},
        }
