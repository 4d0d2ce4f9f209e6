"""A regression whose every prediction has an interval, by conformalised quantiles.

Two further outputs learn how far below and above the prediction a row's value may lie. On the
validation rows, they are then stretched until the wanted share of the values is inside.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from litmlp.errors import LitmlpError
from litmlp.tasks.base import Calibration, RowScores, Task, weighted_mean
from litmlp.tasks.regression import Regression

TAIL = 0.05  # the share of values that training leaves beyond each end
# A validation row is predicted by one fold. A new row gets the mean of all, which errs less.
ENSEMBLE_NARROWING = 0.95
FIRST_WIDTH, LEAST_WIDTH = 0.5, 1e-4
LEVELS = torch.linspace(0, 1, 1001, dtype=torch.float64)


class WithIntervals(Task):
    """Logits and decoded predictions are `(rows, 3)`. The latter are the value, its low and high."""

    outputs, is_calibrated = 3, True

    def __init__(self, point: Regression, level: float, *, has_folds: bool = False) -> None:
        if not 0 < level < 1:
            raise LitmlpError(f"--interval must be between 0 and 1, such as 0.9, got {level}.")
        super().__init__(point.target, point.chosen_loss, point.own_metrics)
        self.point, self.target, self.level, self.stretch = point, point.target, level, 1.0
        self.headline, self.error, self.is_linear = point.headline, point.error, point.is_linear
        self.baseline_answer, self.figures = point.baseline_answer, (*point.figures, "intervals")
        self.narrowing = ENSEMBLE_NARROWING if has_folds else 1.0
        self.needs_calibration = f"--interval {level}"

    def _widths(self, logits: Tensor) -> Tensor:
        """`(..., rows, 2)`: below and above the prediction, on the scale of the loss."""
        return LEAST_WIDTH + FIRST_WIDTH * functional.softplus(2 * logits[..., 1:])

    def _distances(self, logits: Tensor, wanted: Tensor) -> Tensor:
        """Likewise for the actual values. The lesser of each pair is negative."""
        above = wanted - self.point.scaled(logits[..., :1].detach())
        return torch.cat([-above, above], dim=-1)

    # The loss.

    def for_loss(self, targets: Tensor) -> Tensor:
        return self.point.for_loss(targets)

    def losses_of(self, logits: Tensor, wanted: Tensor) -> Tensor:
        return self.point.losses_of(logits[..., :1], wanted)

    def training_losses_of(self, logits: Tensor, wanted: Tensor) -> Tensor:
        widths = self._widths(logits)
        pinball = TAIL * widths + (self._distances(logits, wanted) - widths).relu()
        return self.losses_of(logits, wanted) + pinball.sum(dim=-1)

    # Calibration.

    def fit_calibration(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Calibration:
        """For each of `LEVELS`, the stretch that covers that share of the rows."""
        distances = self._distances(logits, self.for_loss(targets))
        needed, order = (distances / self._widths(logits)).amax(-1).sort()
        # A new row counts as one more, which is what makes the coverage hold on few rows.
        shares = weights[order].double().cumsum(0) / (weights.sum() + weights.mean())
        stretches = needed[torch.searchsorted(shares, LEVELS - 1e-9).clamp(max=len(needed) - 1)]
        own = self.point.fit_calibration(logits[:, :1], targets, weights) or {}
        return own | {"stretches": self.narrowing * stretches}

    def calibrate(self, calibration: Calibration | None) -> None:
        super().calibrate(calibration)
        own = dict(calibration or {})
        stretches = own.pop("stretches", torch.ones(len(LEVELS)))
        self.stretch = float(stretches[torch.searchsorted(LEVELS, self.level - 1e-9)])
        self.point.calibrate(own or None)

    # Predictions.

    def decode(self, logits: Tensor) -> Tensor:
        value, centre = self.point.decode(logits[..., :1]), self.point.scaled(logits[..., :1])
        below, above = (self.stretch * self._widths(logits)).split(1, dim=-1)
        low = self.point.in_units(centre - below).clamp(min=self.point.lowest)
        high = self.point.in_units(centre + above)
        return torch.cat([value, low.minimum(value), high.maximum(value)], dim=-1)

    def encode(self, predicted: Tensor) -> Tensor:
        return functional.pad(self.point.encode(predicted), (0, 2))

    def choose(self, decoded: Tensor) -> Tensor:
        return self.point.choose(decoded)

    def average(self, logits: Tensor, included: Tensor) -> Tensor:
        return self.point.average(logits, included)

    def columns(self, decoded: Tensor, *, typed: bool) -> dict[str, Any]:
        names = (f"{self.target.name}{end}" for end in ("", "_low", "_high"))
        return dict(zip(names, decoded.T.numpy(), strict=True))

    def exported(self, decoded: Tensor) -> dict[str, Tensor]:
        return dict(zip(("value", "low", "high"), decoded.unbind(-1), strict=True))

    # Scores.

    def metrics(self, logits: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        return self.point.metrics(logits[..., :1], targets, weights)

    def metric_inputs(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.point.metric_inputs(logits[..., :1], targets)

    def row_headlines(self, logits: Tensor, targets: Tensor) -> RowScores:
        return self.point.row_headlines(logits[..., :1], targets)

    def final_scores(
        self, logits: Tensor, targets: Tensor, weights: Tensor, split: str
    ) -> dict[str, float]:
        """Coverage and width, also of the third of the rows with the narrowest and widest ones."""
        (_, low, high), actual = self.decode(logits).T, self.metric_inputs(logits, targets)[1]
        slack = 1e-6 * (high - low + actual.abs())  # a zero comes back from float32 a little off
        is_inside, widths = (low - slack <= actual) & (actual <= high + slack), high - low
        narrowest, _, widest = widths.argsort(stable=True).tensor_split(3)
        return {
            f"{split}/{name}{part}": float(weighted_mean(values[rows], weights[rows]))
            for part, rows in (("", widths.argsort()), ("_narrow", narrowest), ("_wide", widest))
            for name, values in (("coverage", is_inside), ("width", widths))
            if len(rows)
        }

    def baseline(self) -> Tensor:
        return functional.pad(self.point.baseline(), (0, 2))

    def uncalibrated(self) -> Task:
        return self.point.uncalibrated()

    def describe(self, label_names: list[str]) -> str:
        return f"{self.point.describe(label_names)}, with {100 * self.level:g}% intervals"
