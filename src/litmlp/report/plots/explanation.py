"""Permutation importance and partial dependence."""

import math
from datetime import datetime

import numpy as np
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from litmlp.inference.explanation import Dependence
from litmlp.report.plots.style import BLUE, colours, literal, new_figure
from litmlp.tasks import Task

MOST_BARS = 25
MOST_CLASSES = 8


def importance_bars(importance: dict[str, tuple[float, float]], error: str, rows: str) -> Figure:
    shown = list(importance.items())[:MOST_BARS][::-1]
    means, deviations = np.array([found for _, found in shown]).T
    figure, (axes,) = new_figure(size=(7.0, 1.6 + 0.26 * len(shown)))
    axes.barh([literal(name[:40]) for name, _ in shown], means, xerr=deviations, color=BLUE)
    axes.set(
        title=f"Permutation importance, {rows} rows",
        xlabel=f"rise in {error} when the column is shuffled",
    )
    return figure


def _lines(task: Task, columns: int) -> dict[str, int]:
    """Each line's label, and its column of the decoded predictions."""
    targets, lines = task.outcome.parts, dict[str, int]()
    for start, target in zip(range(0, columns, columns // len(targets)), targets, strict=True):
        whose = f"{target.name}=" * (len(targets) > 1)
        classes = [1] if target.task == "binary" else np.argsort(target.prior)[::-1].tolist()
        if target.labels:
            lines |= {f"P({whose}{target.labels[k]})": start + k for k in classes}
        else:
            lines[target.name] = start
    return lines


def dependence_panels(found: list[Dependence], task: Task) -> Figure:
    across = min(len(found), 3)
    down = math.ceil(len(found) / across)
    figure = Figure(figsize=(4.0 * across + 0.6, 3.3 * down + 0.4), dpi=110, layout="tight")
    panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    shown = dict([*_lines(task, found[0].answers.shape[1]).items()][:MOST_CLASSES])
    for axes, each in zip(panels, found, strict=False):
        is_category = isinstance(each.grid[0], str)
        places = list(range(len(each.grid))) if is_category else each.grid
        for (label, index), colour in zip(shown.items(), colours(len(shown)), strict=True):
            axes.plot(
                places,
                each.answers[:, index],
                "o" if is_category else ".-",
                color=colour,
                label=literal(label),
            )
        if is_category:
            axes.set_xticks(
                places, [literal(str(x)[:18]) for x in each.grid], rotation=30, ha="right"
            )
            axes.margins(x=0.15)
        elif isinstance(each.grid[0], datetime):
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.set_xlabel(literal(each.name))
        axes.grid(alpha=0.25)
    for axes in panels[len(found) :]:
        axes.set_axis_off()
    for axes in panels[::across]:
        axes.set_ylabel(literal(*shown) if len(shown) == 1 else "prediction")
    if len(shown) > 1:
        panels[0].legend(fontsize="small")
    figure.suptitle("Partial dependence: the mean prediction when all rows are given one value")
    return figure
