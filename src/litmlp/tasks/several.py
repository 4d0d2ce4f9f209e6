"""Several targets at once: all numbers, or all of two classes.

Targets are `(rows, targets)`, with NaN where a row lacks one. Logits and decoded predictions hold
those of each target's own task, side by side.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from litmlp.tables import Targets
from litmlp.tables.names import unused_name
from litmlp.tasks.base import Calibration, RowScores, Task


class Several(Task):
    """The loss is the mean over the targets, in which a missing one counts as 0."""

    headline = error = "loss"
    figures = ()

    def __init__(self, outcome: Targets, tasks: Sequence[Task]) -> None:
        first = tasks[0]
        super().__init__(outcome, first.chosen_loss)
        self.tasks, self.outputs, self.link = tasks, len(tasks) * first.outputs, first.link
        self.baseline_answer, self.is_calibrated = first.baseline_answer, first.is_calibrated
        self.needs_calibration = first.needs_calibration

    @property
    def parts(self) -> Mapping[str, Task]:
        return {f"{task.outcome.name}/": task for task in self.tasks}

    def split(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.chunk(len(self.tasks), dim=-1)

    def _each(self, values: Tensor) -> Iterator[tuple[Any, Tensor]]:
        return zip(self.tasks, self.split(values), strict=True)

    def _known(
        self, logits: Tensor, targets: Tensor, weights: Tensor
    ) -> Iterator[tuple[str, Task, tuple[Tensor, Tensor, Tensor]]]:
        for prefix, task, known, own, wanted in self.known_rows(logits, targets):
            yield prefix, task, (own, wanted, weights[..., known])

    # The loss.

    def for_loss(self, targets: Tensor) -> Tensor:
        """`(..., rows, targets, ...)`, so that the first task's loss can take all of them at once."""
        return torch.stack([task.for_loss(own) for task, own in self._each(targets)], dim=-2)

    def losses_of(self, logits: Tensor, wanted: Tensor) -> Tensor:
        return self._mean_over_targets(self.tasks[0].losses_of, logits, wanted)

    def training_losses_of(self, logits: Tensor, wanted: Tensor) -> Tensor:
        return self._mean_over_targets(self.tasks[0].training_losses_of, logits, wanted)

    def _mean_over_targets(
        self, loss: Callable[[Tensor, Tensor], Tensor], logits: Tensor, wanted: Tensor
    ) -> Tensor:
        losses = loss(logits.unflatten(-1, (len(self.tasks), -1)), wanted.nan_to_num())
        return (losses * ~wanted[..., 0].isnan()).mean(dim=-1)

    # Predictions.

    def decode(self, logits: Tensor) -> Tensor:
        return torch.cat([task.decode(own) for task, own in self._each(logits)], dim=-1)

    def encode(self, predicted: Tensor) -> Tensor:
        return torch.cat([task.encode(own) for task, own in self._each(predicted)], dim=-1)

    def choose(self, decoded: Tensor) -> Tensor:
        return torch.stack([task.choose(own) for task, own in self._each(decoded)], dim=-1)

    def average(self, logits: Tensor, included: Tensor) -> Tensor:
        return self.tasks[0].average(logits, included)

    def columns(self, decoded: Tensor, *, typed: bool) -> dict[str, Any]:
        """The answers come first. A probability is named like `probability_<target>=<label>`."""
        each = [task.columns(own, typed=typed) for task, own in self._each(decoded)]
        names = [task.outcome.name for task in self.tasks]
        columns = {name: own.pop(name) for name, own in zip(names, each, strict=True)}
        for task, own in zip(self.tasks, each, strict=True):
            for title, values in own.items():
                if task.outcome.labels:
                    title = title.replace("_", f"_{task.outcome.name}=", 1)
                columns[unused_name(title, columns)] = values
        return columns

    def exported(self, decoded: Tensor) -> dict[str, Tensor]:
        return {
            prefix + name: values
            for prefix, (task, own) in zip(self.parts, self._each(decoded), strict=True)
            for name, values in task.exported(own).items()
        }

    # Scores.

    def metrics(self, logits: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        return {
            prefix + name: score
            for prefix, task, rows in self._known(logits, targets, weights)
            for name, score in task.scores(*rows).items()
        }

    def metric_inputs(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError("Each of the parts has its own.")

    def row_headlines(self, logits: Tensor, targets: Tensor) -> RowScores:
        return self.row_losses(logits, targets), torch.positive

    def weighted_score(self, name: str, logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        for prefix, task, rows in self._known(logits, targets, weights) if name != "loss" else ():
            if name == prefix + task.leading:
                return task.weighted_score(task.leading, *rows)
        return super().weighted_score(name, logits, targets, weights)

    def final_scores(
        self, logits: Tensor, targets: Tensor, weights: Tensor, split: str
    ) -> dict[str, float]:
        scores = {}
        for prefix, task, rows in self._known(logits, targets, weights):
            for key, value in task.final_scores(*rows, split).items():
                start, _, name = key.rpartition("/")
                scores[f"{start}/{prefix}{name}" if start else f"{name}/{prefix[:-1]}"] = value
        return scores

    def baseline(self) -> Tensor:
        return torch.cat([task.baseline() for task in self.tasks])

    def uncalibrated(self) -> Task:
        assert isinstance(self.outcome, Targets)
        return Several(self.outcome, [task.uncalibrated() for task in self.tasks])

    def describe(self, label_names: list[str]) -> str:
        first = self.tasks[0]
        others = ", ".join(task.outcome.name for task in self.tasks[1:])
        return f"{first.describe(first.outcome.labels)}; likewise {others}"

    # Calibration.

    def fit_calibration(self, logits: Tensor, targets: Tensor, weights: Tensor) -> Calibration:
        return {
            prefix + name: value
            for prefix, task, rows in self._known(logits, targets, weights)
            for name, value in (task.fit_calibration(*rows) or {}).items()
        }

    def calibrate(self, calibration: Calibration | None) -> None:
        super().calibrate(calibration)
        names = [(*key.rpartition("/"), value) for key, value in (calibration or {}).items()]
        for task in self.tasks:
            own = {name: value for target, _, name, value in names if target == task.outcome.name}
            task.calibrate(own or None)
