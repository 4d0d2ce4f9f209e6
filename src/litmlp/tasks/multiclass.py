"""Three or more classes, with a logit for each."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from litmlp.tasks.base import RowScores, weighted_mean
from litmlp.tasks.classification import Classification, class_scores, log_of_sum
from litmlp.tasks.ranking import weighted_auroc


class Multiclass(Classification):
    """Precision, recall, F1 and AUROC are plain averages over the classes."""

    link = (nn.Softmax,)
    figures = ("confusion_matrix", "roc", "calibration")
    losses = ("CrossEntropyLoss", "MultiMarginLoss")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.outputs = len(self.target.labels)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.chosen_loss == "auto":
            return functional.cross_entropy(logits, targets)
        return super().loss(logits, targets)

    def standard_row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        chosen = targets.expand(logits.shape[:-1]).unsqueeze(-1)
        return -logits.log_softmax(dim=-1).gather(-1, chosen).squeeze(-1)

    def decode(self, logits: Tensor) -> Tensor:
        return logits.double().softmax(dim=-1)

    def encode(self, predicted: Tensor) -> Tensor:
        return predicted.log()

    def choose(self, decoded: Tensor) -> Tensor:
        return decoded.argmax(dim=-1)

    def average(self, logits: Tensor, included: Tensor) -> Tensor:
        return log_of_sum(logits.log_softmax(dim=-1), included)

    def metrics(self, logits: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        chosen = logits.argmax(dim=-1)
        scores, occurs = class_scores(chosen, targets, weights, self.outputs)
        metrics = {"accuracy": weighted_mean(chosen == targets, weights)}
        metrics |= {name: each[occurs].mean() for name, each in scores.items()}
        if len(present := targets.unique()) > 1:
            probabilities, lines = self.decode(logits), weights.double()[None]
            areas = [weighted_auroc(probabilities[:, k], targets == k, lines) for k in present]
            metrics["auroc"] = torch.cat(areas).mean()
        return metrics

    def metric_inputs(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.decode(logits), targets

    def row_headlines(self, logits: Tensor, targets: Tensor) -> RowScores:
        return (logits.argmax(dim=-1) == targets).float(), torch.positive

    @property
    def leading(self) -> str:
        return "loss" if self.is_imbalanced else "accuracy"

    def baseline(self) -> Tensor:
        return torch.tensor(self.target.prior).log()
