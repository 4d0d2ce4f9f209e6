"""Keeping the weights that validate best, and stopping early once they no longer improve."""

import copy
from typing import Any, Literal, Self

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from torch import Tensor

from litmlp.callbacks.hooks import find_callback, is_fitting, may_stop, total_steps
from litmlp.callbacks.monitor import collect_metric_modes, find_selecting_checkpoint
from litmlp.errors import MonitorError
from litmlp.members import members_of
from litmlp.metric_modes import require_metric_mode
from litmlp.tasks import Evaluation


class BestWeights(Callback):
    """Ends training with the weights that had the best value of a validation metric.

    Each member of a stack keeps its own best weights if the metric is computed for each member.
    Stochastic weight averaging keeps its average, which exists only once training has ended.

    Args:
        monitor: The metric. By default, a LitMLP uses the validation metric of the Trainer's
            `ModelCheckpoint`, or `val/loss`, and any other module is left as it is.
        mode: Whether to minimise or maximise it. By default, as the metric declares.
        keep_weights: With `last`, the best step is still tracked, for early stopping.
    """

    def __init__(
        self,
        monitor: str | None = None,
        mode: Literal["min", "max"] | None = None,
        keep_weights: Literal["best", "last"] = "best",
    ) -> None:
        if mode not in (None, "min", "max") or keep_weights not in ("best", "last"):
            raise MonitorError(
                "--metric_mode must be min or max, and --keep_weights best or last, "
                f"got {mode} and {keep_weights}."
            )
        self.monitor = monitor
        self.mode = mode
        self.keep_weights = keep_weights
        self._is_required = monitor is not None
        # Scalars, or `(members,)`, on the CPU. `loss` is the best value, negated if maximised.
        self.loss = torch.tensor(torch.inf, dtype=torch.float64)
        self.step = torch.tensor(0)
        self._weights: dict[str, Tensor] = {}
        self._validated_weights: dict[str, Tensor] = {}
        self._member_scores: dict[str, Tensor] = {}

    def copy_arguments(self) -> Self:
        """Return a new callback with the same arguments, and none of this one's state."""
        if self._is_required:
            return type(self)(self.monitor, self.mode, self.keep_weights)
        return type(self)(keep_weights=self.keep_weights)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_litmlp = members_of(pl_module).network is not pl_module
        if self.monitor is not None or not is_litmlp:
            return
        checkpoint = find_selecting_checkpoint(trainer)
        if checkpoint and not str(checkpoint.monitor).startswith(("train", "step", "epoch")):
            self.monitor = checkpoint.monitor
            self.mode = "max" if checkpoint.mode == "max" else "min"
        else:
            self.monitor = "val/loss"
            self.mode = "min"

    def weights(self, module: LightningModule) -> dict[str, Tensor]:
        """Return the best weights so far, or an empty dictionary if the last ones are kept."""
        return self._weights and members_of(module).without_diverged(self._weights)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Copy now: by the time that the metric is known, an average has been swapped out again.
        if self._validated_weights or not self._is_tracking(trainer):
            return
        if self.keep_weights == "best":
            self._validated_weights = copy.deepcopy(trainer.strategy.lightning_module_state_dict())

    def on_evaluation(self, trainer: Trainer, evaluation: Evaluation) -> None:
        scores = evaluation.members.scores if evaluation.members else evaluation.scores
        self._member_scores = {f"val/{name}": values for name, values in scores.items()}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        weights, self._validated_weights = self._validated_weights, {}
        if not self._is_tracking(trainer) or (loss := self._compute_loss(trainer)) is None:
            return
        loss = trainer.strategy.broadcast(loss.cpu())  # GPUs can differ in the last digit
        if (is_better := loss < self.loss).any():
            self.loss = torch.fmin(loss, self.loss)
            self.step = torch.where(is_better, trainer.global_step, self.step)
            members_of(pl_module).update_best(self._weights, weights, is_better)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        has_no_batches = trainer.val_dataloaders is not None and not sum(trainer.num_val_batches)
        if self._is_required and (has_no_batches or not trainer.enable_validation):
            raise MonitorError(
                f"--monitor {self.monitor} needs validation, and this run has none. "
                "Add validation data, or remove --monitor."
            )

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if weights := self.weights(pl_module):
            pl_module.load_state_dict(weights)

    def _is_tracking(self, trainer: Trainer) -> bool:
        is_averaging = find_callback(trainer, StochasticWeightAveraging) is not None
        return self.monitor is not None and is_fitting(trainer) and not is_averaging

    def _compute_loss(self, trainer: Trainer) -> Tensor | None:
        """Return the monitored value with the sign that makes lower better."""
        assert self.monitor is not None
        metrics = {**trainer.callback_metrics, **self._member_scores}
        if self.monitor not in metrics:
            if not self._is_required:
                return None
            raise MonitorError(
                f"--monitor {self.monitor} was not logged by the end of the first validation. "
                f"Choose from: {', '.join(metrics)}. For a metric of a whole training epoch, use "
                "a ModelCheckpoint."
            )
        self.mode = self.mode or require_metric_mode(self.monitor, collect_metric_modes(trainer))
        value = torch.as_tensor(metrics[self.monitor])
        return -value if self.mode == "max" else value

    def state_dict(self) -> dict[str, Any]:
        return {
            "monitor": self.monitor,
            "mode": self.mode,
            "loss": self.loss,
            "step": self.step,
            "weights": self._weights,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.monitor = state_dict["monitor"]
        self.mode = state_dict["mode"]
        self.loss = state_dict["loss"]
        self.step = state_dict["step"]
        self._weights = state_dict["weights"]


class Patience(Callback):
    """Stops training once half the members have not improved for this share of the run's steps."""

    def __init__(self, share: float, best: BestWeights) -> None:
        self.share, self.best = share, best

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_fitting(trainer) and self.best.loss.isfinite().any() and may_stop(trainer):
            waited = trainer.global_step - int(self.best.step.median())
            trainer.should_stop |= waited >= self.share * total_steps(trainer)
