"""One setting of some flags under one seed, and what came of it."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import yaml

from litmlp.config.arguments import ALIASES
from litmlp.errors import LitmlpError, suggest
from litmlp.metric_modes import MetricMode

OPTIMIZER = "model.optimizer."
NO_VALIDATION = (
    "Trials are ranked by a validation metric, and this run has none. "
    "Set --data.val_size above 0, or log a metric in validation_step."
)


def full_name(flag: str) -> str:
    """`lr` and `--lr` are `model.optimizer.lr`."""
    flag = f"--{flag.removeprefix('--')}"
    return ALIASES.get(flag, flag).removeprefix("--").replace("init_args.", "")


def as_typed(value: Any) -> str:
    """As it would follow its flag on the command line."""
    return value if isinstance(value, str) else json.dumps(value)


def parse_metric_mode(value: str | None) -> MetricMode | None:
    if value not in (None, "min", "max"):
        raise LitmlpError(f"--metric_mode must be min or max, got {value}.")
    return cast(MetricMode | None, value)


@dataclass(frozen=True)
class Trial:
    """
    Args:
        values: For each flag's full name, its value as typed.
        number: Its seed is this many above the config's.
    """

    values: dict[str, str]
    number: int = 0

    @property
    def optimizer_settings(self) -> dict[str, Any]:
        """The values in which the members of one stack may differ."""
        own = {
            k.removeprefix(OPTIMIZER): v for k, v in self.values.items() if k.startswith(OPTIMIZER)
        }
        return {name: found for name, text in own.items() if (found := _numbers(text)) is not None}

    @property
    def structure(self) -> dict[str, str]:
        """All other values."""
        shared = {OPTIMIZER + name for name in self.optimizer_settings}
        return {flag: value for flag, value in self.values.items() if flag not in shared}


def _numbers(text: str) -> float | list[float] | None:
    try:
        if text.startswith("["):
            return [float(each) for each in yaml.safe_load(text)]
        return float(text)
    except (TypeError, ValueError, yaml.YAMLError):
        return None


class SetUpError(LitmlpError):
    """Would make every trial fail, so it ends them all."""


class PrunedError(Exception):
    """Raised by a callback that gives a trial up."""


@dataclass
class TrialResult:
    """The scores of a trial's selected weights, or the reason why it has none.

    Args:
        scores: The finite validation and test metrics.
        validation_metrics: The names that validation logged, also those with a NaN value.
        curves: For each validation metric, its `(step, value)` pairs during training.
        metric_modes: The modes that the trial's metrics, callbacks and schedulers declare.
        checkpoint: The file name of the selected weights, if they were saved.
        failure: The error message of a failed trial.
        is_retryable: Whether the failure might not recur, unlike a divergence.
    """

    scores: dict[str, float] = field(default_factory=dict)
    validation_metrics: list[str] = field(default_factory=list)
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    metric_modes: dict[str, MetricMode] = field(default_factory=dict)
    steps: int = 0
    checkpoint: str | None = None
    failure: str | None = None
    is_retryable: bool = False

    def validate_metric(self, metric: str) -> None:
        """Raise if the trial finished and its validation did not log `metric`."""
        if self.failure or metric in self.validation_metrics:
            return
        if not self.validation_metrics:
            raise SetUpError(NO_VALIDATION)
        hint = suggest(metric, self.validation_metrics)
        raise SetUpError(f"--metric {metric} is not a validation metric. {hint}")

    def require_finite(self, metric: str) -> Self:
        """Return this result, or a failed one if `metric` is NaN or infinite."""
        self.validate_metric(metric)
        if self.failure or metric in self.scores:
            return self
        return replace(self, scores={}, failure=f"{metric} is NaN or infinite.")
