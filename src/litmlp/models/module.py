"""The LightningModule: a network, a loss and an optimiser."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import Metric

from litmlp.callbacks import Curves
from litmlp.callbacks.hooks import find_callback, share_evaluation
from litmlp.callbacks.schedule import is_logging_step
from litmlp.data.batches import Batch, weights_of
from litmlp.members.custom_forward import apply_custom_forward, validate_custom_forward
from litmlp.members.independence import ValidateCustomStep
from litmlp.members.replicated import LocalMetrics, is_evaluation_replicated
from litmlp.models import building, optimizers, saving
from litmlp.models.arguments import ValidateArguments
from litmlp.models.callbacks import callbacks_for
from litmlp.models.optimizer_modes import OptimizerModes
from litmlp.models.parameter_groups import GroupRule
from litmlp.models.sizes import NotBuilt, Sizes
from litmlp.networks import MLP
from litmlp.private import set_module_attribute
from litmlp.tasks import Loss


class LitMLP(LightningModule):
    """Trains any network on any task.

    Args:
        sizes: The inputs and the target, as in `Sizes.of(data)`. Without them, the network is
            built when the Trainer has set the data up.
        network: Builds a module from the input and output sizes. It must return logits.
            If it has a `penalty()`, a sum over its weights, that is added to the training loss.
            By default, `MLP`.
        optimizer: Any torch optimiser. By default, Adam.
        parameter_groups: Optimiser options by parameter name, such as
            `[{pattern: "*.bias", weight_decay: 0}, {pattern: "0.*", lr_scale: 0.1}]`.
        elementwise_optimizer: Declares that an optimiser from outside torch updates each element
            independently, so that it may train members and folds.
        scheduler: Any torch learning-rate scheduler.
        scheduler_interval: When the scheduler steps. By default after each epoch, but `OneCycleLR`
            and `CyclicLR` after each step, and `ReduceLROnPlateau` after each validation.
        warmup: The steps over which the rate first rises or, below 1, their share of the run.
        members: How many initialisations to train at once, as an ensemble.
        member_settings: Optimiser settings that differ, such as `[{lr: 0.1}, {lr: 0.01}]`. Each
            entry gets `members` networks.
        averaging: Validate and keep a moving average of the weights over this share of the run.
        patience: Stop early once validation has not improved for this fraction of the run.
        threshold: For two classes, the probability above which a row is positive, or a rule that
            is fitted on the validation rows: `f1`, or `recall:0.8`.
        interval: For a regression, the share of the values that each row's interval should hold.
        loss: `auto` is cross-entropy for classes and squared error for regression. Or a name, a
            torch loss, or a function of the logits and the targets that gives each row's loss.
        metrics: Further scores by name: torchmetrics metrics, or functions, of the predicted
            probabilities or values and the targets.
        compile: Whether to train the network under `torch.compile`.
    """

    loss: Loss
    metrics: dict[str, Any] | None
    __setattr__ = set_module_attribute  # as nn.Module's, but faster in Lightning's hooks

    def __init__(
        self,
        *,
        sizes: Sizes | None = None,
        # Not MLP and Adam themselves: the parser would pass their defaults on to any other
        # class that has arguments of the same names, so that AdamW lost its weight decay.
        network: Callable[[int, int], nn.Module] | None = None,
        optimizer: OptimizerCallable | None = None,
        parameter_groups: list[GroupRule] | None = None,
        elementwise_optimizer: bool = False,
        scheduler: LRSchedulerCallable | None = None,
        scheduler_interval: Literal["epoch", "step"] | None = None,
        warmup: float = 0,
        members: int = 1,
        member_settings: list[dict[str, float | list[float]]] | None = None,
        averaging: float = 0.0,
        patience: float | None = None,
        threshold: float | str = 0.5,
        interval: float | None = None,
        loss: Loss = "auto",
        metrics: dict[str, Metric | Callable[[Tensor, Tensor], Tensor]] | None = None,
        compile: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=["sizes", "loss", "metrics"])
        self.network, self.optimizer = network or MLP, optimizer or torch.optim.Adam
        self.parameter_groups = parameter_groups or []
        self.elementwise_optimizer = elementwise_optimizer
        self.scheduler, self.scheduler_interval, self.warmup = scheduler, scheduler_interval, warmup
        self.averaging, self.patience = averaging, patience
        self.threshold, self.interval = threshold, interval
        self.member_settings, self.compiles = member_settings or [{}], compile
        self.member_count = members * len(self.member_settings)
        vars(self).update(loss=loss, metrics=metrics)  # not as submodules, which would be saved
        self.outputs: list[tuple[Tensor, ...]] = []  # of the validation or test under way
        self.net: nn.Module = NotBuilt()
        if sizes:
            self.build(sizes)

    def build(self, sizes: Sizes) -> None:
        self.data_sizes, self.task = sizes, building.new_task(self, sizes)
        self.net, self.members = building.joined(building.new_networks(self, sizes), sizes)
        self.example_input_array = building.example_input(self.members.network, sizes)
        if type(self).forward is not LitMLP.forward:
            self.members = apply_custom_forward(self, self.members)

    def setup(self, stage: str) -> None:
        building.build_if_needed(self, self.trainer)
        if stage == "fit":
            validate_custom_forward(self.members, is_compiled=self.compiles)

    def forward(self, features: Tensor) -> Tensor:
        """Return logits `(rows, outputs)`: with several members, those of their mean prediction.

        Override this as for one network. In a stack, the override is applied to each member.
        """
        return self.members.predict(self.task, self.net, features)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        features, targets = batch
        weights = weights_of(batch)
        logits = self.members.compute_logits(self, features)
        loss = self.members.loss(self.task, logits, targets, weights)
        if is_logging_step(self.trainer):
            self.log("train/loss", self.members.mean_loss(loss), sync_dist=True)
            if curves := find_callback(self.trainer, Curves):
                curves.record_batch(self.trainer, logits, targets, weights)
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.outputs.append(self.members.outputs(self, batch))

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self.log_scores("val")

    def on_test_epoch_end(self) -> None:
        self.log_scores("test")

    def log_scores(self, split: str) -> None:
        """Over all rows at once, since scores such as AUROC are no mean over batches."""
        evaluation = self.members.evaluate(self.task, self.outputs)
        self.outputs.clear()
        self.log_dict({f"{split}/{name}": score for name, score in evaluation.scores.items()})
        share_evaluation(self.trainer, evaluation)

    def log(self, *args: Any, **kwargs: Any) -> None:
        """Log as Lightning does, but reduce over the ranks only if they evaluated different rows."""
        if kwargs.get("sync_dist") and torch.distributed.is_initialized():
            kwargs["sync_dist"] = not is_evaluation_replicated(self.trainer)
        super().log(*args, **kwargs)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = optimizers.create_optimizer(
            self, self.optimizer, self.member_settings, self.parameter_groups
        )
        if self.scheduler is None:
            return optimizer
        scheduler = optimizers.schedule(
            self.scheduler, optimizer, self.scheduler_interval, self.warmup, self.trainer
        )
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val:
            self.members.clip(self, optimizer, gradient_clip_val, gradient_clip_algorithm)

    def configure_callbacks(self) -> list[Callback]:
        callbacks = callbacks_for(self, self.trainer)
        if self.trainer.state.fn == "fit":
            callbacks = [ValidateArguments(), OptimizerModes(), *callbacks]
            if type(self).training_step is not LitMLP.training_step:
                callbacks.append(ValidateCustomStep())
        if self.trainer.world_size > 1:
            callbacks.append(LocalMetrics())
        return callbacks

    # Checkpoints carry their settings, so that they open without the code that made them.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if optimizer_modes := find_callback(self.trainer, OptimizerModes):
            optimizer_modes.update_checkpoint(self, checkpoint)
        saving.add_to_checkpoint(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saving.take_from_checkpoint(self, checkpoint)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = "cpu",
        *,
        trust: Iterable[type | str] = (),
    ) -> "LitMLP":
        """Unlike Lightning's own, it imports no class that `trust` does not name."""
        return saving.load_module(cls, checkpoint_path, trust).to(map_location)

    @property
    def backbone(self) -> nn.Module:
        """What Lightning's `BackboneFinetuning` freezes: all but the last layer."""
        return dict(self.named_children()).get("backbone") or building.all_but_last(self)
