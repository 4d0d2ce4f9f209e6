"""What two classes and several classes share."""

from abc import ABC
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from litmlp.tables import Target
from litmlp.tables.texts import TEXT
from litmlp.tasks.base import Metrics, Task
from litmlp.tasks.losses import Loss, checked

LOPSIDED = 0.7


class Classification(Task, ABC):
    headline, error, baseline_answer = "accuracy", "loss", "majority class"
    losses: tuple[str, ...]  # those that may be chosen by name

    def __init__(self, target: Target, loss: Loss = "auto", metrics: Metrics | None = None) -> None:
        super().__init__(
            target, checked(loss, self.losses, f"{len(target.labels)} classes"), metrics
        )
        self.target = target

    @property
    def is_imbalanced(self) -> bool:
        """Then always answering the commonest class has a flattering accuracy."""
        return max(self.target.prior, default=0) > LOPSIDED

    def columns(self, decoded: Tensor, *, typed: bool) -> dict[str, Any]:
        target = self.target
        classes = target.classes if typed else pd.array(target.labels, TEXT)
        probabilities: dict[str, np.ndarray] = {
            f"probability_{target.labels[place]}": decoded[:, place].numpy()
            for place in target.sorted_places
        }
        return {target.name: classes.take(self.choose(decoded).numpy()), **probabilities}

    def exported(self, decoded: Tensor) -> dict[str, Tensor]:
        order = self.target.sorted_places
        return {"label": self.choose(decoded), "probabilities": decoded[:, order]}

    def describe(self, label_names: list[str]) -> str:
        return f"{len(label_names)} classes of {self.target.name}"


def log_of_sum(log_probabilities: Tensor, included: Tensor) -> Tensor:
    return log_probabilities.where(included[..., None, None], -torch.inf).logsumexp(dim=0)


def class_scores(
    chosen: Tensor, actual: Tensor, weights: Tensor, classes: int
) -> tuple[dict[str, Tensor], Tensor]:
    """Each class's precision, recall and F1, and which classes occur or are predicted.

    torchmetrics takes no row weights, and scikit-learn is too slow to call at every validation.
    """
    hits, claimed, present = (
        index.bincount(each.double(), classes)
        for index, each in (
            (actual, weights * (chosen == actual)),
            (chosen, weights),
            (actual, weights),
        )
    )
    scores = {
        "precision": hits / claimed,
        "recall": hits / present,
        "f1": 2 * hits / (claimed + present),
    }
    return {name: each.nan_to_num() for name, each in scores.items()}, claimed + present > 0
