"""Counts and money: targets that are never negative, and whose predictions should add up."""

from typing import Any

import torch
from torch import Tensor

from litmlp.errors import LitmlpError
from litmlp.tasks.base import Calibration, RowScores, weighted_mean
from litmlp.tasks.regression import Regression

# Tweedie's power. At 1 it would be Poisson, and at 2 gamma, which allows no zeros.
POWER = 1.5
ROUNDING = 1e-6  # of the mean; a zero comes back from its float32 encoding within this
LARGEST_LOGIT = 30.0


class Amounts(Regression):
    """Predictions are multiplied by one factor, so that those of the validation rows add up."""

    lowest, is_calibrated = 0.0, True
    # Later rows may be higher or lower as a whole, which says nothing of the rows after them.
    validates_forward = False

    @property
    def mean(self) -> float:
        return self.target.prior[0] if self.target.prior else 1.0

    @property
    def factor(self) -> float:
        return float(self.calibration["factor"]) if self.calibration else 1.0


class Counts(Amounts):
    """Poisson or Tweedie deviance. The logit is the logarithm of the prediction over the mean."""

    is_linear = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.headline = self.error = "deviance"
        target, flag = self.target, f"--model.loss {self.chosen_loss}"
        if target.log_offset is not None:
            raise LitmlpError(f"{flag} takes the logarithm itself. Drop --data.log_target.")
        if target.lowest < 0 or self.mean <= 0:
            raise LitmlpError(
                f"{flag} needs values of 0 or more, and some above 0, but {target.name} goes down "
                f"to {target.lowest:g}. Correct those rows, or use another loss."
            )

    def for_loss(self, targets: Tensor) -> Tensor:
        """As multiples of the mean."""
        shares = targets * (self.target.scale / self.mean) + self.target.shift / self.mean
        return shares.masked_fill(shares < ROUNDING, 0)

    def standard_row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = logits.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
        if self.chosen_loss == "poisson":
            halves = logits.exp() - targets * logits + (targets.xlogy(targets) - targets)
            return 2 * halves.squeeze(-1)
        root = (logits / 2).exp()  # the general formula comes down to this at a power of 1.5
        return (4 * (targets.sqrt() - root).square() / root).squeeze(-1)

    def scaled(self, logits: Tensor) -> Tensor:
        return logits.clamp(max=LARGEST_LOGIT).exp()

    def in_units(self, scaled: Tensor) -> Tensor:
        return self.mean * scaled.double()

    def decode(self, logits: Tensor) -> Tensor:
        return self.factor * self.in_units(self.scaled(logits))

    def encode(self, predicted: Tensor) -> Tensor:
        return (predicted / self.mean).clamp(min=ROUNDING).log()

    def row_headlines(self, logits: Tensor, targets: Tensor) -> RowScores:
        deviances = self.row_losses(self.encode(self.decode(logits)), targets.double())
        unit = self.mean ** (1 if self.chosen_loss == "poisson" else 2 - POWER)
        return unit * deviances, torch.positive

    def fit_calibration(
        self, logits: Tensor, targets: Tensor, weights: Tensor
    ) -> Calibration | None:
        if self.validates_forward:
            return None
        actual, predicted = self.for_loss(targets).flatten(), self.scaled(logits).flatten()
        factor = weighted_mean(actual, weights) / weighted_mean(predicted, weights)
        return {"factor": factor} if factor > 0 else None

    def describe(self, label_names: list[str]) -> str:
        return f"{str(self.chosen_loss).capitalize()} {super().describe(label_names)}"


class Logarithm(Amounts):
    """The network learns the mean logarithm. Without the factor, that would predict too little."""

    needs_calibration = "--data.log_target"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.headline = self.error = "log_rmse"
        self.offset = self.target.log_offset or 0.0

    def _raised(self, scaled: Tensor) -> Tensor:
        """The value plus its offset."""
        return super().in_units(scaled).clamp(max=80).exp()

    def in_units(self, scaled: Tensor) -> Tensor:
        return self._raised(scaled) - self.offset

    def decode(self, logits: Tensor) -> Tensor:
        return (self.factor * self._raised(logits) - self.offset).clamp(min=0)

    def encode(self, predicted: Tensor) -> Tensor:
        return super().encode((predicted.clamp(min=0) + self.offset).log())

    def row_headlines(self, logits: Tensor, targets: Tensor) -> RowScores:
        errors = self.target.scale * (self.encode(self.decode(logits)) - targets)
        return errors.square().squeeze(-1), torch.sqrt

    def fit_calibration(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Calibration:
        weights = weights.double()
        if self.validates_forward:
            logits = logits + weighted_mean((targets - logits).flatten(), weights)
        return {"factor": (weights @ self._raised(targets) / (weights @ self._raised(logits)))[0]}

    def describe(self, label_names: list[str]) -> str:
        return f"{super().describe(label_names)}, on its logarithm"
