"""Tasks: what differs between two classes, several classes, regressions and several targets."""

from typing import Literal

from torch import nn

from litmlp.errors import LitmlpError
from litmlp.tables import Outcome, Targets
from litmlp.tasks.amounts import Amounts, Counts, Logarithm
from litmlp.tasks.base import Metrics, Task
from litmlp.tasks.binary import Binary
from litmlp.tasks.evaluation import Evaluation
from litmlp.tasks.intervals import WithIntervals
from litmlp.tasks.losses import Loss
from litmlp.tasks.multiclass import Multiclass
from litmlp.tasks.regression import Regression
from litmlp.tasks.several import Several

__all__ = ["Binary", "Evaluation", "Loss", "Multiclass", "Regression", "Task", "task_for"]


def task_for(
    outcome: Outcome,
    loss: Loss = "auto",
    metrics: Metrics | None = None,
    threshold: float | str = 0.5,
    interval: float | None = None,
    validation: Literal["held out", "folds", "forward"] = "held out",
) -> Task:
    if isinstance(loss, str) and loss.endswith("Loss") and hasattr(nn, loss):
        loss = getattr(nn, loss)()  # as the command line's parser does
    if isinstance(outcome, Targets):
        options = loss, metrics, threshold, interval, validation
        return Several(outcome, [task_for(part, *options) for part in outcome.parts])
    if threshold != 0.5 and outcome.task != "binary":
        raise LitmlpError(
            f"--threshold needs two classes, and this task is {outcome.task}. Drop it."
        )
    if interval is not None and outcome.labels:
        raise LitmlpError(
            f"--interval needs a regression, and {outcome.name} has classes. Drop it or, if they "
            "are numbers, add --data.task regression."
        )
    if outcome.task == "binary":
        return Binary(outcome, loss, metrics, threshold)
    if outcome.task == "multiclass":
        return Multiclass(outcome, loss, metrics)
    loss = "poisson" if isinstance(loss, nn.PoissonNLLLoss) else loss
    kind = Regression if outcome.log_offset is None else Logarithm
    task = (Counts if loss in ("poisson", "tweedie") else kind)(outcome, loss, metrics)
    if isinstance(task, Amounts):
        task.validates_forward = validation == "forward"
    return (
        task if interval is None else WithIntervals(task, interval, has_folds=validation == "folds")
    )
