"""One number for each row."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from litmlp.tables import Target
from litmlp.tasks.base import Metrics, RowScores, Task, weighted_mean
from litmlp.tasks.losses import Loss, checked

TORCH_LOSSES = ("MSELoss", "L1Loss", "HuberLoss", "SmoothL1Loss")
LOSSES: dict[str, Callable[..., Tensor]] = {
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
}


class Regression(Task):
    """The loss is on the scaled target. The metrics are in the target's own units."""

    headline, error, baseline_answer = "rmse", "rmse", "mean"
    figures: tuple[str, ...] = ("residuals", "predicted_against_actual")
    lowest = -torch.inf  # that a prediction can be

    def __init__(self, target: Target, loss: Loss = "auto", metrics: Metrics | None = None) -> None:
        suitable = ("mse", *LOSSES, "poisson", "tweedie", *TORCH_LOSSES)
        super().__init__(target, checked(loss, suitable, "a regression"), metrics)
        self.target = target
        if loss in tuple(LOSSES) or isinstance(loss, nn.L1Loss | nn.HuberLoss | nn.SmoothL1Loss):
            self.headline = self.error = "mae"

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.chosen_loss in ("auto", "mse"):
            return functional.mse_loss(logits, targets)
        return super().loss(logits, targets)

    def standard_row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        loss = LOSSES.get(str(self.chosen_loss), functional.mse_loss)
        return loss(logits, targets.expand_as(logits), reduction="none").squeeze(-1)

    # A prediction goes from its logit to the scale of the loss, and on to the target's units.

    def scaled(self, logits: Tensor) -> Tensor:
        return logits

    def in_units(self, scaled: Tensor) -> Tensor:
        return scaled.double() * self.target.scale + self.target.shift

    def decode(self, logits: Tensor) -> Tensor:
        return self.in_units(logits)

    def encode(self, predicted: Tensor) -> Tensor:
        return (predicted - self.target.shift) / self.target.scale

    def choose(self, decoded: Tensor) -> Tensor:
        return decoded[..., 0]

    def average(self, logits: Tensor, included: Tensor) -> Tensor:
        included = included[..., None, None]
        return logits.where(included, 0).sum(dim=0) / included.sum(dim=0)

    def columns(self, decoded: Tensor, *, typed: bool) -> dict[str, Any]:
        return {self.target.name: self.choose(decoded).numpy()}

    def exported(self, decoded: Tensor) -> dict[str, Tensor]:
        return {"value": self.choose(decoded)}

    def metrics(self, logits: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        (predicted, actual), weights = self.metric_inputs(logits, targets), weights.double()
        squared = weighted_mean((predicted - actual).square(), weights)
        metrics = {
            "rmse": squared.sqrt(),
            "mae": weighted_mean((predicted - actual).abs(), weights),
        }
        if actual.min() < actual.max():
            variance = weighted_mean((actual - weighted_mean(actual, weights)).square(), weights)
            metrics["r2"] = 1 - squared / variance
        if self.headline not in metrics:
            values, finish = self.row_headlines(logits, targets)
            metrics[self.headline] = finish(weighted_mean(values, weights))
        return metrics

    def metric_inputs(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(logits)[..., 0], self.in_units(self.for_loss(targets.double()))[..., 0]

    def row_headlines(self, logits: Tensor, targets: Tensor) -> RowScores:
        errors = torch.sub(*self.metric_inputs(logits, targets))
        if self.headline == "mae":
            return errors.abs(), torch.positive
        return errors.square(), torch.sqrt

    def baseline(self) -> Tensor:
        return self.encode(torch.tensor(self.target.prior, dtype=torch.float64)).float()

    def describe(self, label_names: list[str]) -> str:
        return f"regression of {self.target.name}"
