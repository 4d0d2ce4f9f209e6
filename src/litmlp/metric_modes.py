"""Whether a metric is minimised or maximised. It imports no torch, so that `runs` stays quick."""

from collections.abc import Mapping
from typing import Literal

from litmlp.errors import MonitorError

MetricMode = Literal["min", "max"]

MODES_FILE = "metric_modes.json"  # in a run directory: the modes that the run's objects declared
MINIMIZED_METRICS = (
    *("loss", "rmse", "mae", "log_rmse", "deviance"),
    *("width", "width_narrow", "width_wide"),
)
MAXIMIZED_METRICS = (
    *("accuracy", "balanced_accuracy", "precision", "recall", "f1"),
    *("auroc", "average_precision", "r2"),
)


def find_metric_mode(
    name: str, declared_modes: Mapping[str, MetricMode] | None = None
) -> MetricMode | None:
    """Return the declared mode of `name`, else that of litmlp's metric of exactly that name.

    litmlp's metrics are named `<split>/<metric>`, or `<split>/<target>/<metric>`.
    """
    if declared_modes and name in declared_modes:
        return declared_modes[name]
    split, metric = name.partition("/")[0], name.rpartition("/")[2]
    if split not in ("train", "val", "test", "baseline", "seen", "unseen"):
        return None
    if metric in MINIMIZED_METRICS:
        return "min"
    return "max" if metric in MAXIMIZED_METRICS else None


def require_metric_mode(
    name: str, declared_modes: Mapping[str, MetricMode] | None = None
) -> MetricMode:
    """Return the mode as `find_metric_mode` does, or raise if nothing declares one."""
    if mode := find_metric_mode(name, declared_modes):
        return mode
    raise MonitorError(
        f"Nothing declares whether a lower or a higher {name} is better. "
        "Pass --metric_mode min or --metric_mode max."
    )
