"""What every task provides.

Logits are `(rows, outputs)`, targets are as `Target.encode` gives them, and weights are `(rows,)`.
Where a shape begins with `...`, leading dimensions such as members are allowed, and the targets'
are broadcast.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from litmlp.tables import Outcome
from litmlp.tasks.losses import Loss, own_row_losses

# A score's value for each row, and the function that turns their mean into the score.
RowScores = tuple[Tensor, Callable[[Tensor], Tensor]]
# A metric's numerator and denominator `(2, ...)`, and the function that is applied to their ratio.
MetricSums = tuple[Tensor, Callable[[Tensor], Tensor]]
Metrics = Mapping[str, Callable[[Tensor, Tensor], Tensor]]
Calibration = dict[str, Tensor]


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(dim=-1) / weights.sum(dim=-1)


class Task(ABC):
    outputs = 1
    headline: str  # the score that curves and members show beside the loss
    error: str  # the score by which explanations compare predictions
    baseline_answer: str
    figures: tuple[str, ...]  # functions in report/plots/evaluation.py
    # The activation that turns logits into probabilities. The task applies it, not the network.
    link: tuple[type[nn.Module], ...] = ()
    is_linear = True  # whether a straight line in the target is one in the first output too

    def __init__(
        self, target: Outcome, loss: Loss = "auto", metrics: Metrics | None = None
    ) -> None:
        self.outcome, self.chosen_loss, self.own_metrics = target, loss, metrics or {}

    # The loss.

    def standard_row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`(..., rows)`, given what `for_loss` makes of the targets."""
        raise NotImplementedError("A task that wraps others overrides losses_of instead.")

    def for_loss(self, targets: Tensor) -> Tensor:
        return targets

    def losses_of(self, logits: Tensor, wanted: Tensor) -> Tensor:
        if callable(self.chosen_loss):
            return own_row_losses(self.chosen_loss, logits, wanted)
        return self.standard_row_losses(logits, wanted)

    def training_losses_of(self, logits: Tensor, wanted: Tensor) -> Tensor:
        """With whatever else is trained, which `val/loss` leaves out."""
        return self.losses_of(logits, wanted)

    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.losses_of(logits, self.for_loss(targets))

    def training_losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """`(...)`: the mean over the rows. Weights average 1 over all training rows."""
        losses = self.training_losses_of(logits, self.for_loss(targets))
        return (losses if weights is None else losses * weights).mean(dim=-1)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Of one network and unweighted rows. A subclass may know one call that is faster."""
        return self.training_losses(logits, targets, None)

    # Predictions.

    @abstractmethod
    def decode(self, logits: Tensor) -> Tensor:
        """Float64 probabilities `(rows, classes)`, or values `(rows, 1)` in the target's units."""

    @abstractmethod
    def encode(self, predicted: Tensor) -> Tensor:
        """Logits for another model's probabilities or values."""

    @abstractmethod
    def choose(self, decoded: Tensor) -> Tensor:
        """The answer for each row: a class's index, or a value."""

    @abstractmethod
    def average(self, logits: Tensor, included: Tensor) -> Tensor:
        """The logits of the mean prediction over the first dimension, where `included` is True."""

    @abstractmethod
    def columns(self, decoded: Tensor, *, typed: bool) -> dict[str, Any]:
        """Columns for a table of predictions, the answer first.

        Args:
            typed: Whether labels have the target's type, and not its spelling.
        """

    @abstractmethod
    def exported(self, decoded: Tensor) -> dict[str, Tensor]:
        """The outputs of an ONNX file. One that ends in `label` is a class's index."""

    @property
    def parts(self) -> "Mapping[str, Task]":
        """The task of each target, under the prefix of its scores."""
        return {"": self}

    def split(self, values: Tensor) -> tuple[Tensor, ...]:
        """Logits, decoded predictions or targets, for each of `parts`."""
        return (values,)

    def known_rows(
        self, logits: Tensor, targets: Tensor
    ) -> "Iterator[tuple[str, Task, Tensor, Tensor, Tensor]]":
        """For each part: its prefix and task, which rows have it, and their logits and targets."""
        columns = zip(self.parts.items(), self.split(logits), self.split(targets), strict=True)
        for (prefix, task), own, wanted in columns:
            if (known := ~wanted.reshape(len(wanted), -1)[:, 0].isnan()).any():
                yield prefix, task, known, own[known], wanted[known]

    # Scores.

    @abstractmethod
    def metrics(self, logits: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """The scores that are defined for these rows. AUROC needs two classes, and R² a spread."""

    @abstractmethod
    def metric_inputs(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Predictions and targets, as torchmetrics expects them for this task."""

    @abstractmethod
    def row_headlines(self, logits: Tensor, targets: Tensor) -> RowScores: ...

    @abstractmethod
    def baseline(self) -> Tensor:
        """The logits `(outputs,)` of the best answer that ignores the input."""

    @abstractmethod
    def describe(self, label_names: list[str]) -> str: ...

    def scores(self, logits: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        loss = weighted_mean(self.row_losses(logits, targets), weights)
        scores = {"loss": loss, **self.metrics(logits, targets, weights)}
        for name, metric in self.own_metrics.items():
            # A copy each time, since a torchmetrics object remembers what it was given.
            scores[name] = copy.deepcopy(metric)(*self.metric_inputs(logits, targets))
        return scores

    def row_scores(self, logits: Tensor, targets: Tensor) -> dict[str, RowScores]:
        return {
            "loss": (self.row_losses(logits, targets), torch.positive),
            self.headline: self.row_headlines(logits, targets),
        }

    def sum_primary_metrics(
        self, logits: Tensor, targets: Tensor, weights: Tensor
    ) -> dict[str, MetricSums]:
        """Return the primary metrics of a training batch, in a form that adds up over batches."""
        if self.headline == "loss":
            return {}
        values, finish = self.row_headlines(logits, targets)
        weights = weights.expand_as(values)
        sums = torch.stack([(values * weights).sum(dim=-1), weights.sum(dim=-1)])
        return {self.headline: (sums, finish)}

    @property
    def leading(self) -> str:
        """The score that a report leads with."""
        return self.headline

    def weighted_score(self, name: str, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The loss or the leading score, once for each line of `weights`, `(lines, rows)`."""
        values, finish = self.row_scores(logits, targets)[name]
        return finish(weights @ values.double() / weights.sum(dim=1))

    def final_scores(
        self, logits: Tensor, targets: Tensor, weights: Tensor, split: str
    ) -> dict[str, float]:
        """Entries of metrics.json that only the final weights get."""
        return {}

    def uncalibrated(self) -> "Task":
        """For scoring another model than the one that this task was calibrated to."""
        return type(self)(self.outcome, self.chosen_loss)

    def baseline_scores(self, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        task = self.uncalibrated()
        logits = task.baseline().expand(len(targets), -1)
        return task.scores(
            logits.to(torch.promote_types(logits.dtype, targets.dtype)), targets, weights
        )

    # Calibration: whatever is fitted to the validation rows once the weights are chosen.

    calibration: Calibration | None = None
    is_calibrated = False  # whether the task has anything to fit
    needs_calibration: str | None = None  # the setting that cannot work without it

    def fit_calibration(
        self, logits: Tensor, targets: Tensor, weights: Tensor
    ) -> Calibration | None:
        return None

    def calibrate(self, calibration: Calibration | None) -> None:
        self.calibration = calibration
