"""Whatever a user's own LightningModule logs, with a figure for each metric."""

import math
import re
from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from litmlp.callbacks.curves import History
from litmlp.report.plots import style

MAX_FIGURES = 24
# Curves whose names differ only in these parts share a figure.
SPLIT_PARTS = re.compile(r"^(train|val)[/_]|/dataloader_idx_\d+$|_(step|epoch)(?=$|/dataloader)")


def plot_logged_metrics(history: History, best_step: int | None) -> Iterator[Figure]:
    """Yield the figures. In a long run, each has a second panel with a logarithmic step axis."""
    groups: dict[str, History] = {}
    for name, curve in history.items():
        if finite := {step: value for step, value in curve.items() if math.isfinite(value)}:
            groups.setdefault(SPLIT_PARTS.sub("", name), {})[name] = finite
    for title, curves in list(groups.items())[:MAX_FIGURES]:
        is_long = max(map(max, curves.values())) >= style.LONG_RUN_STEPS
        figure, panels = style.new_figure(2 if is_long else 1, size=(5.2, 3.6))
        for axes in panels:
            _draw_curves(axes, curves, best_step)
            axes.set(title=style.literal(title), xlabel="step")
        if is_long:
            style.set_log_step_axis(panels[1])
        panels[0].legend(fontsize="small")
        yield figure


def _draw_curves(axes: Axes, curves: History, best_step: int | None) -> None:
    for (name, curve), colour in zip(curves.items(), style.colours(len(curves)), strict=True):
        marker = "o" if len(curve) < 3 else ""
        label = style.literal(name)
        axes.plot(list(curve), list(curve.values()), marker=marker, color=colour, label=label)
    values = [value for curve in curves.values() for value in curve.values()]
    if min(values) > 0:
        style.log_scale_if_wide(axes, values)
    if best_step:
        axes.axvline(best_step, color=style.GREY, linestyle=":", label="kept weights")
    axes.grid(alpha=0.25)
