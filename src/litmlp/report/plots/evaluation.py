"""How good the predictions are. Each task names the figures that suit it."""

from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn import metrics

from litmlp.report.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    annotate_cells,
    colours,
    literal,
    new_figure,
)
from litmlp.report.target_checks import is_skewed
from litmlp.tasks import Evaluation
from litmlp.tasks.ranking import FEWEST_ROWS

MOST_NAMED_CLASSES = 20
MOST_POINTS, MOST_INTERVALS = 5000, 150


class Scored(NamedTuple):
    task: Any
    predicted: np.ndarray  # probabilities `(rows, classes)`, or values `(rows, 1)`
    chosen: np.ndarray  # class indices, or values
    actual: np.ndarray
    names: list[str]  # of the classes
    rows: str  # which split they are
    weights: np.ndarray

    @classmethod
    def of(cls, evaluation: Evaluation, names: list[str], rows: str) -> Self:
        task, predicted = evaluation.task, evaluation.task.decode(evaluation.logits)
        actual = task.metric_inputs(evaluation.logits, evaluation.targets)[1]
        arrays = predicted.numpy(), task.choose(predicted).numpy(), actual.numpy()
        return cls(task, *arrays, names, literal(rows), evaluation.weights.double().numpy())


def confusion_matrix(scored: Scored) -> Figure:
    _, _, chosen, actual, names, rows, _ = scored
    classes = range(len(names))
    counts = np.zeros((len(names), len(names)), dtype=int)
    np.add.at(counts, (actual, chosen), 1)
    figure, (axes,) = new_figure(size=(5.2, 4.6))
    image = axes.imshow(counts, cmap="Blues", vmin=0)
    axes.set(title=f"Confusion matrix, {rows} rows", xlabel="predicted", ylabel="actual")
    if len(names) > MOST_NAMED_CLASSES:
        figure.colorbar(image, label="rows")
        return figure
    labels = [literal(name) for name in names]
    crowded = sum(map(len, names)) > 36
    axes.set_xticks(classes, labels, rotation=90 if crowded else 0)
    axes.set_yticks(classes, labels)
    annotate_cells(axes, counts, counts > 0.6 * counts.max(), "d")
    return figure


def roc(scored: Scored) -> Figure | None:
    _, probabilities, _, actual, names, rows, weights = scored
    present = np.unique(actual)
    if len(present) < 2:
        return None
    shown = [1] if len(names) == 2 else present
    figure, (axes,) = new_figure(size=(5.2, 4.6))
    for index, colour in zip(shown, colours(len(shown)), strict=True):
        false, true, _ = metrics.roc_curve(
            actual == index, probabilities[:, index], sample_weight=weights
        )
        label = f"class {literal(names[index])}, area {metrics.auc(false, true):.3f}"
        axes.plot(false, true, color=colour, label=label)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="chance")
    axes.set(title=f"ROC, {rows} rows", xlabel="false positive rate", ylabel="true positive rate")
    if len(shown) <= MOST_NAMED_CLASSES:
        axes.legend(loc="lower right", fontsize="small")
    return figure


def predicted_against_actual(scored: Scored) -> Figure:
    task, _, predicted, actual, _, rows, _ = scored
    name = task.target.name
    figure, (axes,) = new_figure(size=(5.0, 4.6))
    every = 1 + len(actual) // MOST_POINTS
    few = len(actual) < 50
    axes.scatter(
        actual[::every],
        predicted[::every],
        s=40 if few else 10,
        color=BLUE,
        alpha=0.9 if few else 0.4,
        lw=0,
    )
    low, high = min(actual.min(), predicted.min()), max(actual.max(), predicted.max())
    margin = 0.05 * (high - low) if np.ptp(actual) else max(high - low, 0.1 * abs(high), 0.1)
    limits = (low - margin, high + margin)
    if unit := _unit_if_skewed(actual):
        _skewed_axes(axes, unit, "xy")
        limits = (low - 0.1 * max(unit, abs(low)), 1.5 * high)
    axes.plot(limits, limits, color=GREY, linestyle=":", label="perfect")
    axes.set(xlabel=f"actual {literal(name)}", ylabel=f"predicted {literal(name)}")
    axes.set(title=f"Predicted against actual, {rows} rows", xlim=limits, ylim=limits)
    axes.legend(loc="upper left")
    return figure


def residuals(scored: Scored) -> Figure | None:
    """In bins of many rows, so that it shows none of them alone."""
    task, _, predicted, actual, _, rows, _ = scored
    if len(actual) < 2 * FEWEST_ROWS:
        return None
    bins = np.array_split(predicted.argsort(), min(len(actual) // FEWEST_ROWS, 15))
    x, errors = [predicted[each].mean() for each in bins], actual - predicted
    low, high = np.transpose([np.quantile(errors[each], [0.1, 0.9]) for each in bins])
    figure, (axes,) = new_figure(size=(5.2, 4.6))
    axes.fill_between(x, low, high, color=BLUE, alpha=0.2, lw=0, label="80% of the rows")
    axes.plot(x, [errors[each].mean() for each in bins], "o-", color=BLUE, label="their mean")
    axes.axhline(0, color=GREY, linestyle=":")
    axes.set(title=f"Residuals, {rows} rows", ylabel="actual less predicted")
    axes.set_xlabel(f"predicted {literal(task.target.name)}")
    if unit := _unit_if_skewed(actual):
        _skewed_axes(axes, unit, "x")
        _skewed_axes(axes, _power_of_ten_below(np.mean(high - low) or unit), "y")
        axes.autoscale()
    axes.legend(fontsize="small")
    return figure


def intervals(scored: Scored) -> Figure:
    task, predicted, chosen, actual, _, rows, _ = scored
    shown = chosen.argsort()[np.unique(np.linspace(0, len(chosen) - 1, MOST_INTERVALS, dtype=int))]
    (value, low, high), actual, places = predicted[shown].T, actual[shown], np.arange(len(shown))
    figure, (axes,) = new_figure(size=(6.4, 4.2))
    axes.vlines(places, low, high, BLUE, alpha=0.35, label=f"{100 * task.level:g}% interval")
    axes.plot(places, value, color=BLUE, label="prediction")
    axes.scatter(places, actual, s=9, color=ORANGE, label="actual", zorder=3)
    axes.set(title=f"Intervals, {len(shown)} {rows} rows", ylabel=literal(task.target.name))
    axes.set_xlabel("rows, by rising prediction")
    if unit := _unit_if_skewed(actual):
        _skewed_axes(axes, unit, "y")
    axes.legend(loc="upper left")
    return figure


def _unit_if_skewed(values: np.ndarray) -> float | None:
    """Below it an axis is linear, so that zeros show, and above it logarithmic."""
    if not is_skewed(values):
        return None
    sizes = np.abs(values)
    return _power_of_ten_below(np.quantile(sizes[sizes > 1e-6 * sizes.mean()], 0.1))


def _power_of_ten_below(size: Any) -> float:
    return float(10 ** np.floor(np.log10(size)))


def _skewed_axes(axes: Axes, unit: float, which: str) -> None:
    for name in which:
        getattr(axes, f"set_{name}scale")("symlog", linthresh=unit)
        getattr(axes, f"{name}axis").set_major_formatter("{x:g}")


def precision_recall(scored: Scored) -> Figure | None:
    task, probabilities, _, actual, _, rows, weights = scored
    if len(actual) < FEWEST_ROWS or not actual.any():
        return None
    probability, threshold = probabilities[:, 1], task.threshold
    precision, recall, cuts = metrics.precision_recall_curve(
        actual, probability, sample_weight=weights
    )
    figure, (axes,) = new_figure(size=(5.2, 4.6))
    area = metrics.average_precision_score(actual, probability, sample_weight=weights)
    label = f"average precision {area:.3f}"
    axes.step(recall, precision, where="post", color=BLUE, label=label)
    chosen = np.searchsorted(cuts, threshold, side="right")
    axes.plot(
        recall[chosen], precision[chosen], "o", color=ORANGE, label=f"threshold {threshold:.3g}"
    )
    axes.axhline(np.average(actual, weights=weights), color=GREY, linestyle=":", label="chance")
    axes.set(
        title=f"Precision and recall, {rows} rows",
        xlabel="recall",
        ylabel="precision",
        ylim=(0, 1.03),
    )
    axes.legend(loc="lower left", fontsize="small")
    return figure


def calibration(scored: Scored) -> Figure | None:
    """For two classes, of the positive one's probability. For more, of the likeliest one's."""
    _, probabilities, _, actual, _, rows, weights = scored
    if len(actual) < FEWEST_ROWS:
        return None
    is_binary = probabilities.shape[1] == 2
    claimed = probabilities[:, 1] if is_binary else probabilities.max(axis=1)
    happened = actual == (1 if is_binary else probabilities.argmax(axis=1))
    bins = np.array_split(claimed.argsort(), np.clip(len(actual) // 30, 2, 10))
    pairs = np.column_stack([claimed, happened])
    x, y = np.array([np.average(pairs[each], 0, weights[each] + 1e-12) for each in bins]).T
    figure, (axes,) = new_figure(size=(5.2, 4.6))
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="perfect")
    margin = 1.96 * np.sqrt(x * (1 - x).clip(0) / len(bins[-1]))
    axes.errorbar(
        x, y, margin, marker="o", color=BLUE, label=f"{len(bins[-1]):,} rows each, with 95% noise"
    )
    axes.set(
        title=f"Calibration, {rows} rows",
        xlabel="predicted probability",
        ylabel="share of rows where it came true",
    )
    axes.legend(loc="upper left", fontsize="small")
    return figure
