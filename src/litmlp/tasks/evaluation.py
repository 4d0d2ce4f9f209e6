"""The outcome of one validation or test."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from litmlp.tasks.base import Calibration, Task


@dataclass(frozen=True)
class MemberScores:
    """Each member's loss and headline score on its own rows. All tensors are `(members,)`."""

    scores: dict[str, Tensor]
    living: Tensor
    counted: Tensor  # those that gave these rows' predictions


@dataclass(frozen=True)
class Evaluation:
    """All tensors are on the CPU. With several members, the logits are the ensemble's."""

    task: Task
    logits: Tensor  # (rows, outputs)
    targets: Tensor
    weights: Tensor  # (rows,), all 1 unless the data has its own
    rows: Tensor  # each row's position in its split
    members: MemberScores | None = None

    @cached_property
    def scores(self) -> dict[str, Tensor]:
        return self.task.scores(self.logits, self.targets, self.weights)

    def final_scores(self, split: str) -> dict[str, float]:
        return self.task.final_scores(self.logits, self.targets, self.weights, split)

    def fit_calibration(self) -> Calibration | None:
        return self.task.fit_calibration(self.logits, self.targets, self.weights)

    def of_rows(self, chosen: Tensor | np.ndarray) -> "Evaluation":
        picked = self.logits[chosen], self.targets[chosen], self.weights[chosen], self.rows[chosen]
        return Evaluation(self.task, *picked)

    @property
    def parts(self) -> dict[str, "Evaluation"]:
        """For each target, under the prefix of its scores: the rows that have it."""
        return {
            prefix: Evaluation(task, logits, targets, self.weights[known], self.rows[known])
            for prefix, task, known, logits, targets in self.task.known_rows(
                self.logits, self.targets
            )
        }
