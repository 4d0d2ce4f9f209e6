"""The run's history: training loss, learning rate, gradient norms and validation scores."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from litmlp.callbacks.divergence import stop_if_diverged
from litmlp.callbacks.hooks import is_fitting
from litmlp.callbacks.ranks import batch_weight
from litmlp.callbacks.schedule import is_on_the_curves
from litmlp.callbacks.training_metrics import TrainingMetrics
from litmlp.members import members_of
from litmlp.private import observe_logged_metrics
from litmlp.tasks import Evaluation

# For each name, its value by step.
History = dict[str, dict[int, float]]
MAX_LOGGED_POINTS = 2000  # of one curve: every checkpoint stores the history
MAX_PROGRESS_CURVES = 3


class CurveRecorder(Callback):
    """Keeps the history for the progress bar and the plots."""

    state_key = "Curves"

    def __init__(self) -> None:
        self.history: History = {}

    def latest(self, name: str) -> float | None:
        return next(reversed(self.history.get(name, {}).values()), None)

    def get_progress_labels(self) -> dict[str, str]:
        """Return the curves that the progress bar shows, each with its label."""
        return {name: name for name in list(self.history)[:MAX_PROGRESS_CURVES]}

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]


class LoggedCurves(CurveRecorder):
    """Records whatever a user's own module logs, and logs nothing itself."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        observe_logged_metrics(trainer, partial(self._record, trainer))

    def _record(self, trainer: Trainer, metrics: Mapping[str, Any]) -> None:
        if not is_fitting(trainer):
            return
        for name, value in metrics.items():
            if name not in ("step", "epoch"):
                curve = self.history.setdefault(name, {})
                curve[trainer.global_step] = float(value)
                if len(curve) > MAX_LOGGED_POINTS:
                    self.history[name] = _thin_curve(curve)


def _thin_curve(curve: dict[int, float]) -> dict[int, float]:
    """Keep the first points, for a logarithmic axis, and one in each even interval of steps."""
    points = list(curve.items())
    interval = math.ceil(points[-1][0] / (MAX_LOGGED_POINTS // 2))
    last_in_interval = {step // interval: (step, value) for step, value in points}
    return dict(sorted({*points[: MAX_LOGGED_POINTS // 20], *last_in_interval.values()}))


class Curves(CurveRecorder):
    """Records a LitMLP's curves, and logs those that the module does not.

    Each point of the history's training loss is the mean over the steps since the one before.
    """

    def __init__(self) -> None:
        super().__init__()
        self._losses: list[Tensor] = []
        self._before_step: dict[str, Tensor] = {}
        self._training_metrics = TrainingMetrics()

    def get_progress_labels(self) -> dict[str, str]:
        return {"train/loss": "loss", "val/loss": "val"}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._members, self._step = members_of(pl_module), trainer.global_step
        self._has_ranks = trainer.world_size > 1
        self._losses = [loss.to(pl_module.device) for loss in self._losses]

    def record_batch(
        self, trainer: Trainer, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> None:
        """Keep a LitMLP's training batch for the primary metric, if its step is on the curves."""
        if is_on_the_curves(trainer, self._step + 1):
            self._training_metrics.add_batch(trainer, logits, targets, weights)

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        if not is_on_the_curves(trainer, self._step + 1):
            return
        self._before_step["learning_rate"] = torch.tensor(float(optimizer.param_groups[0]["lr"]))
        for name, weight in layer_weights(pl_module).items():
            if weight.grad is not None:
                norms = self._members.each(weight.grad).flatten(1).norm(dim=1)
                self._before_step[f"gradient_norm/{name}"] = norms.where(
                    norms.isfinite(), torch.nan
                ).nanmean()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if outputs and "loss" in outputs:  # kept as tensors: a step must not wait for a GPU
            loss, batches = outputs["loss"], trainer.accumulate_grad_batches
            # Lightning has divided the loss by the batches in a step.
            loss = self._members.each_loss(loss if batches == 1 else loss * batches)
            self._losses.append(loss * batch_weight(trainer, index) if self._has_ranks else loss)
        if (step := trainer.global_step) != self._step:  # not while gradients accumulate
            self._step = step
            if is_on_the_curves(trainer, step):
                self._add_training_point(trainer)

    def _add_training_point(self, trainer: Trainer) -> None:
        values, self._before_step = self._before_step, {}
        if self._losses:
            losses = torch.stack(self._losses).mean(dim=0).flatten().squeeze()
            losses = trainer.strategy.reduce(losses, reduce_op="mean")
            self._losses.clear()
            stop_if_diverged(trainer, losses)
            values |= self._members.summarise("train/loss", losses)
        self._add(trainer, values | self._training_metrics.compute_scalars(trainer))

    def on_evaluation(self, trainer: Trainer, evaluation: Evaluation) -> None:
        if is_fitting(trainer) and evaluation.members:
            for name, each in evaluation.members.scores.items():
                bands = self._members.summarise(f"val/{name}", each)
                del bands[f"val/{name}"]  # that name is the ensemble's
                self._add(trainer, bands)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_fitting(trainer):
            logged = trainer.callback_metrics.items()
            self._add(trainer, {name: value for name, value in logged if name.startswith("val")})

    def _add(self, trainer: Trainer, values: dict[str, Tensor]) -> None:
        numbers = {name: float(value) for name, value in values.items()}
        for name, number in numbers.items():
            self.history.setdefault(name, {})[self._step] = number
        logged = trainer.callback_metrics
        if unlogged := {name: number for name, number in numbers.items() if name not in logged}:
            for logger in trainer.loggers:  # not by `self.log`, which adds a cost to every epoch
                # Lightning numbers the first step 0.
                logger.log_metrics(unlogged, self._step - 1 + getattr(logger, "first_step", 0))

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "losses": []}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # Those since the last point, so that a resume does not change the next.
        if self._losses and trainer.state.fn == "fit":
            losses = torch.stack(self._losses).to(trainer.strategy.root_device)
            losses = trainer.strategy.reduce(losses, reduce_op="mean")
            checkpoint["callbacks"][self.state_key]["losses"] = losses

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self._losses = state_dict["history"], list(state_dict["losses"])


def layer_weights(module: LightningModule) -> dict[str, Tensor]:
    """The weights of linear and convolutional layers, from the input on: `layer_1`, `layer_2`."""
    least = 2 if members_of(module).count == 1 else 3
    weights = (p for name, p in module.named_parameters() if p.dim() >= least and "weight" in name)
    return {f"layer_{number}": weight for number, weight in enumerate(weights, start=1)}
