"""How training went: learning curves and gradient flow."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from litmlp.callbacks.curves import History
from litmlp.members import band_tags
from litmlp.report.plots.style import (
    BLUE,
    GREY,
    LONG_RUN_STEPS,
    ORANGE,
    colours,
    log_scale_if_wide,
    new_figure,
    set_log_step_axis,
)

METRIC_LABELS = {
    "auroc": "AUROC",
    "accuracy": "accuracy",
    "deviance": "deviance",
    "log_rmse": "log RMSE",
    "rmse": "RMSE",
    "mae": "MAE",
}


def learning_curves(history: History, best_step: int | None) -> Figure:
    metric = find_primary_metric(history)
    figure, panels = new_figure(2 if metric else 1, size=(5.2, 4.0))
    losses = [
        *_draw_score(panels[0], history, "train/loss", "training", BLUE),
        *_draw_score(panels[0], history, "val/loss", "validation", ORANGE),
    ]
    has_members = band_tags("train/loss")[0] in history
    panels[0].set(title="Loss" + ", with 80% of members in the band" * has_members, ylabel="loss")
    log_scale_if_wide(panels[0], losses)
    if metric:
        values = [
            *_draw_score(panels[1], history, f"train/{metric}", "training batch", BLUE),
            *_draw_score(panels[1], history, f"val/{metric}", "validation", ORANGE),
        ]
        label = METRIC_LABELS[metric]
        panels[1].set(title=label[0].upper() + label[1:], ylabel=label)
        log_scale_if_wide(panels[1], values)
    if best_step:
        for panel in panels:
            panel.axvline(best_step, color=GREY, linestyle=":", label="kept weights")
    panels[0].legend()
    return figure


def plot_log_learning_curves(history: History, best_step: int | None) -> Figure | None:
    """Return the learning curves over a logarithmic step axis, or None for a short run."""
    if max(history["train/loss"]) < LONG_RUN_STEPS:
        return None
    figure = learning_curves(history, best_step)
    for axes in figure.axes:
        set_log_step_axis(axes)
    return figure


def find_primary_metric(history: History) -> str | None:
    """Return the metric that training recorded or, after a custom step, a usual validation one."""
    tags = [f"train/{name}" for name in METRIC_LABELS]
    tags += [f"val/{name}" for name in METRIC_LABELS if name != "auroc"]
    return next((tag.partition("/")[2] for tag in tags if tag in history), None)


def as_measured(training: Mapping[int, float]) -> dict[float, float]:
    """A step's loss is that of the weights before it, and a point is the mean since the one before."""
    return {(start + stop - 1) / 2: training[stop] for start, stop in pairwise([0, *training])}


def gradient_flow(history: History) -> Figure | None:
    layers = {name: curve for name, curve in history.items() if name.startswith("gradient_norm/")}
    if not layers:
        return None
    figure, (axes,) = new_figure(size=(6.4, 4.0))
    for (name, curve), colour in zip(layers.items(), colours(len(layers)), strict=True):
        _draw(axes, curve, label=name.partition("/")[2].replace("_", " "), color=colour)
    axes.set(title="Gradient flow (layer 1 is next to the input)", ylabel="gradient norm")
    log_scale_if_wide(axes, [norm for curve in layers.values() for norm in curve.values()], span=10)
    axes.legend(ncols=1 + len(layers) // 8)
    return figure


def _draw_score(axes: Axes, history: History, name: str, label: str, colour: str) -> list[float]:
    """Draw one curve, or the members' band and the ensemble's curve. Returns the values drawn."""
    curves: list[dict[Any, float]] = [history.get(tag, {}) for tag in (name, *band_tags(name))]
    if name == "train/loss":
        curves = [as_measured(curve) for curve in curves]
    elif name.startswith("train/"):  # a step's batch is scored with the weights before its update
        curves = [{step - 1: value for step, value in curve.items()} for curve in curves]
    curve, low, median, high = curves
    if median:
        axes.fill_between(
            list(low), list(low.values()), list(high.values()), color=colour, alpha=0.2, lw=0
        )
        _draw(axes, median, label=f"{label}, median member", color=colour)
        if name.startswith("val"):
            _draw(axes, curve, label=f"{label}, ensemble", color="black", linestyle="--", lw=1)
    elif curve:
        _draw(axes, curve, label=label, color=colour)
    return [*curve.values(), *low.values(), *high.values()]


def _draw(axes: Axes, curve: dict[Any, float], **style: object) -> None:
    axes.plot(list(curve), list(curve.values()), marker="o" if len(curve) < 3 else "", **style)  # type: ignore[arg-type]
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.grid(alpha=0.25)
