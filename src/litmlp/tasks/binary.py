"""Two classes. The one logit is that of the positive class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from litmlp.tables import Target
from litmlp.tasks.base import Calibration, Metrics, MetricSums, RowScores, weighted_mean
from litmlp.tasks.classification import Classification, class_scores, log_of_sum
from litmlp.tasks.losses import Loss
from litmlp.tasks.ranking import count_ranked_pairs, ranking_scores, weighted_auroc
from litmlp.tasks.threshold import check_rule, operating_points, resolve


class Binary(Classification):
    link = (nn.Sigmoid,)
    figures = ("confusion_matrix", "roc", "calibration", "precision_recall")
    losses, is_calibrated = ("mse", "BCEWithLogitsLoss"), True

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.chosen_loss == "auto":
            return functional.binary_cross_entropy_with_logits(logits, targets)
        if self.chosen_loss == "mse":
            return functional.mse_loss(logits.sigmoid(), targets)
        return super().loss(logits, targets)

    def standard_row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.chosen_loss == "mse":
            return (logits.sigmoid() - targets).square().squeeze(-1)
        return functional.binary_cross_entropy_with_logits(
            logits, targets.expand_as(logits), reduction="none"
        ).squeeze(-1)

    def decode(self, logits: Tensor) -> Tensor:
        return torch.cat([-logits, logits], dim=-1).double().sigmoid()

    def encode(self, predicted: Tensor) -> Tensor:
        return predicted[:, 1:].log() - predicted[:, :1].log()

    def choose(self, decoded: Tensor) -> Tensor:
        return (decoded[..., 1] > self.threshold).long()

    def average(self, logits: Tensor, included: Tensor) -> Tensor:
        yes, no = functional.logsigmoid(logits), functional.logsigmoid(-logits)
        return log_of_sum(yes, included) - log_of_sum(no, included)

    def metrics(self, logits: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        chosen, actual = self.choose(self.decode(logits)), targets.flatten().long()
        metrics = {"accuracy": weighted_mean(chosen == actual, weights)}
        metrics |= {k: each[1] for k, each in class_scores(chosen, actual, weights, 2)[0].items()}
        if actual.min() < actual.max():
            metrics["auroc"] = weighted_auroc(logits.flatten(), actual, weights.double()[None])[0]
        return metrics

    def metric_inputs(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(logits)[:, 1], targets.flatten().long()

    def row_headlines(self, logits: Tensor, targets: Tensor) -> RowScores:
        is_right = (logits.double().sigmoid() > self.threshold) == (targets > 0)
        return is_right.squeeze(-1).float(), torch.positive

    def baseline(self) -> Tensor:
        return torch.tensor(self.target.prior[1:]).logit()

    def describe(self, label_names: list[str]) -> str:
        return f"{super().describe(label_names)}; the positive class is {label_names[1]}"

    @property
    def leading(self) -> str:
        return "auroc" if self.is_imbalanced else "accuracy"

    def sum_primary_metrics(
        self, logits: Tensor, targets: Tensor, weights: Tensor
    ) -> dict[str, MetricSums]:
        sums = super().sum_primary_metrics(logits, targets, weights)
        if self.leading == "auroc":
            pairs = count_ranked_pairs(logits.squeeze(-1), targets.squeeze(-1), weights)
            sums["auroc"] = pairs, torch.positive
        return sums

    def weighted_score(self, name: str, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        if name == "auroc":
            return weighted_auroc(logits.flatten(), targets.flatten(), weights)
        return super().weighted_score(name, logits, targets, weights)

    def final_scores(
        self, logits: Tensor, targets: Tensor, weights: Tensor, split: str
    ) -> dict[str, float]:
        return ranking_scores(*self.metric_inputs(logits, targets), weights, self.threshold, split)

    # The probability above which a row counts as positive.

    def __init__(
        self,
        target: Target,
        loss: Loss = "auto",
        metrics: Metrics | None = None,
        threshold: float | str = 0.5,
    ) -> None:
        super().__init__(target, loss, metrics)
        check_rule(threshold)
        self.rule, self.threshold = threshold, resolve(threshold, None)
        self.needs_calibration = f"--threshold {threshold}" if isinstance(threshold, str) else None

    def calibrate(self, calibration: Calibration | None) -> None:
        super().calibrate(calibration)
        self.threshold = resolve(self.rule, (calibration or {}).get("operating_points"))

    def fit_calibration(
        self, logits: Tensor, targets: Tensor, weights: Tensor
    ) -> Calibration | None:
        if not targets.any():
            return None
        return {"operating_points": operating_points(*self.metric_inputs(logits, targets), weights)}
