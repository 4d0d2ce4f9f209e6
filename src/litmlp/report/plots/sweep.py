"""A sweep's heat map, its learning curves, and its metric against each flag."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from litmlp.console import number
from litmlp.report.plots.style import ORANGE, PALETTE, literal, log_scale_if_wide, new_figure
from litmlp.report.sweep_result import SweepResult, format_configuration

MAX_PANELS = 4
MAX_ANNOTATED_VALUES = 12  # of each flag in the heat map
MAX_TICK_LABELS = 30
MIN_EVENNESS = 0.2  # below this, tick labels would overlap
MAX_UNROTATED_CHARACTERS = 30  # of all tick labels on one axis
LOG_COLOR_RATIO = 30  # of the largest mean to the smallest, above which colours are logarithmic


def plot_heat_map(result: SweepResult) -> Figure | None:
    """Plot the mean metric by the values of two flags. Return None unless two were varied."""
    if (grid := result.create_index_grid()) is None:
        return None
    indices = grid.to_numpy()
    means = result.summary["mean"].sort_index().to_numpy()[indices]  # (rows, columns)
    row_count, column_count = means.shape
    size = min(3.2 + 0.85 * column_count, 13), min(2.2 + 0.5 * row_count, 9)
    figure, (axes,) = new_figure(size=size)
    low, high = np.nanmin(means), np.nanmax(means)
    is_logarithmic = low > 0 and high > LOG_COLOR_RATIO * low
    norm = LogNorm(low, high) if is_logarithmic else Normalize(low, high)
    colormap = colormaps["Blues_r" if result.metric_mode == "min" else "Blues"]
    mesh = axes.pcolormesh(means, cmap=colormap.with_extremes(bad="#cccccc"), norm=norm)
    colorbar = figure.colorbar(mesh, label=literal(result.metric), format="{x:g}")
    colorbar.minorticks_off()

    for (row, column), index in np.ndenumerate(indices):
        if index == result.best_index:
            frame = Rectangle((column, row), 1, 1, fill=False, ec=ORANGE, lw=3, clip_on=False)
            axes.add_patch(frame).set_zorder(3)
        if max(means.shape) > MAX_ANNOTATED_VALUES:
            continue
        mean = means[row, column]
        failed_count = result.seed_count - result.summary["seeds"][index]
        text = "failed" if np.isnan(mean) else number(mean)
        if 0 < failed_count < result.seed_count:
            text += f"\n{failed_count} failed"
        is_dark = not np.isnan(mean) and np.mean(colormap(norm(mean))[:3]) < 0.55
        label = axes.text(column + 0.5, row + 0.5, text, color="white" if is_dark else "black")
        label.set(ha="center", va="center", size=9, in_layout=False)

    _set_x_ticks(axes, np.arange(column_count) + 0.5, list(grid.columns))
    stride = -(-row_count // MAX_TICK_LABELS)
    axes.set_yticks(np.arange(row_count)[::stride] + 0.5, map(literal, grid.index[::stride]))
    axes.invert_yaxis()
    axes.set(xlabel=literal(str(grid.columns.name)), ylabel=literal(str(grid.index.name)))
    return figure


def plot_curves(result: SweepResult) -> Figure | None:
    """Plot the best configurations' curves, over the steps that all their seeds reached."""
    curves = {index: result.curves[index].dropna() for index in result.summary.index}
    curves = {index: curve for index, curve in curves.items() if len(curve)}
    if not curves:
        return None
    figure, (axes,) = new_figure(size=(7.2, 4.6))
    medians = []
    for (index, curve), color in zip(curves.items(), PALETTE, strict=False):
        low, median, high = curve.quantile([0.1, 0.5, 0.9], axis=1).to_numpy()
        axes.fill_between(curve.index, low, high, color=color, alpha=0.18, lw=0)
        label = literal(format_configuration(result.configurations[index]))
        axes.plot(curve.index, median, "o-" if len(curve) < 3 else "-", color=color, label=label)
        medians += median.tolist()
    title = "Median over seeds, with 80% in the band"
    if len(curves) > len(PALETTE):
        title += f", for the best {len(PALETTE)}"
    axes.set(title=title, xlabel="step", ylabel=literal(result.curve_metric))
    if min(medians) > 0:
        log_scale_if_wide(axes, medians)
    axes.legend(fontsize="small")
    axes.grid(alpha=0.25)
    return figure


def plot_metric_by_flag(result: SweepResult) -> Figure | None:
    """Plot a panel for each flag, with a line for each of the best combinations of the others."""
    choices = result.choices
    flags = list(choices)[:MAX_PANELS]
    if not flags:
        return None
    figure, panels = new_figure(len(flags), size=(4.6, 4.2))
    for axes, flag in zip(panels, flags, strict=True):
        positions = _configure_x_axis(axes, choices[flag])
        scale = axes.xaxis.get_transform()
        scaled_positions = scale.transform(positions)
        lines: dict[str, list[int]] = {}
        for index in result.summary.index:  # best first
            others = {name: result.configurations[index][name] for name in choices if name != flag}
            lines.setdefault(format_configuration(others), []).append(index)
        means = result.summary["mean"]
        lines = {label: indices for label, indices in lines.items() if means[indices].count()}
        line_count = min(len(lines), len(PALETTE))
        order = np.argsort(positions)
        for line_index, (label, indices) in enumerate(list(lines.items())[:line_count]):
            rows = result.summary.loc[sorted(indices)].iloc[order]
            # Shift each line slightly, so that no error bar hides another.
            offset = 0.012 * np.ptp(scaled_positions) * (line_index - (line_count - 1) / 2)
            axes.errorbar(
                scale.inverted().transform(scaled_positions[order] + offset),
                rows["mean"],
                rows["margin"].fillna(0),
                marker="o",
                color=PALETTE[line_index],
                label=literal(label),
            )
        _set_x_ticks(axes, positions, choices[flag])
        axes.set(xlabel=literal(flag), ylabel=literal(result.metric))
        axes.grid(alpha=0.25)
        if len(choices) > 1:
            axes.legend(fontsize="small")
    figure.suptitle("The mean over seeds, with its 95% interval")
    return figure


def _configure_x_axis(axes: Axes, values: list[str]) -> np.ndarray:
    """Set the scale on which `values` are spaced most evenly, and return their positions."""
    positions = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float)
    if not np.isfinite(positions).all() or len(set(positions)) < len(values):
        return np.arange(len(values), dtype=float)
    ascending = np.sort(positions)
    linear_evenness = _measure_evenness(ascending)
    log_evenness = 0.0
    positive = ascending[ascending > 0]
    if len(values) > 2 and ascending[0] >= 0:
        logarithms = np.log10(positive)
        if ascending[0] == 0:  # a symmetric log scale puts 0 about a decade below the next value
            logarithms = np.insert(logarithms, 0, logarithms[0] - 1)
        log_evenness = _measure_evenness(logarithms)
    if max(linear_evenness, log_evenness) < MIN_EVENNESS:
        return positions.argsort().argsort().astype(float)  # their ranks
    if log_evenness > linear_evenness:
        if ascending[0] == 0:
            axes.set_xscale("symlog", linthresh=positive[0])
        else:
            axes.set_xscale("log")
        axes.minorticks_off()
    return positions


def _measure_evenness(ascending: np.ndarray) -> float:
    """Return the smallest difference between neighbours, as a fraction of the mean difference."""
    differences = np.diff(ascending)
    return float(differences.min() / differences.mean())


def _set_x_ticks(axes: Axes, positions: np.ndarray, labels: list[str]) -> None:
    stride = -(-len(labels) // MAX_TICK_LABELS)
    axes.set_xticks(positions[::stride], map(literal, labels[::stride]))
    if sum(map(len, labels)) > MAX_UNROTATED_CHARACTERS:
        for label in axes.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
