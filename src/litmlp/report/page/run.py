"""A run's page. It is made to be sent on, so it shows no single row of a user's table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from litmlp.config.flags import as_flags
from litmlp.data import Table, TabularDataModule
from litmlp.data.splits import SPLIT_NAMES
from litmlp.members import members_of
from litmlp.report import hints, score_tables
from litmlp.report.blocks import TextTable
from litmlp.report.headline import headline
from litmlp.report.introduction import describe_rows
from litmlp.report.page.rendering import Command, Folded, Picture, Widget, render
from litmlp.report.plots.training import as_measured
from litmlp.report.result import Result
from litmlp.report.segments import worst_segments
from litmlp.report.table import column_rows
from litmlp.tasks import Binary

TRAINING = {
    "logged_metrics": "The values that the module logged during training.",
    "learning_curves": "Where validation loss rises while training loss falls, the network overfits.",
    "learning_curves_log": "The same curves over a logarithmic step axis, which shows the start.",
    "gradient_flow": "A layer whose gradient is far below the others' hardly learns.",
    "layers": "A layer whose activations hardly vary passes nothing on. A dead unit answers 0 to every row.",
}
ERRORS = {
    "confusion_matrix": "Rows by their actual and their predicted class.",
    "roc": "How well the probabilities rank the rows. The top left corner is perfect.",
    "precision_recall": "What share of the flagged rows is right, against what share is found.",
    "calibration": "On the diagonal, a probability of 0.8 comes true 8 times in 10.",
    "residuals": "A curve away from 0 is a bias, and a widening band shows where predictions are less sure.",
}
# These draw a point for each row.
OF_SINGLE_ROWS = {
    "decision_boundary": "The predicted class at every point.",
    "member_boundaries": "Each member's own boundary.",
    "predicted_against_actual": "A point for each row.",
    "intervals": "Some rows' intervals, and their actual values.",
}
THRESHOLDS = np.linspace(0, 1, 101)
MOST_CURVE_POINTS = 400


def run_page(result: Result, images: Mapping[str, bytes]) -> str:
    """`images` are the run's figures, by name."""
    data, split = result.data, result.held_out
    is_table = isinstance(data, TabularDataModule)
    slider = _threshold_slider(result)
    captions = {k: v for k, v in ERRORS.items() if not (slider and k == "confusion_matrix")}
    captions |= OF_SINGLE_ROWS if is_table and data.is_public else {}
    sections = {
        "How well": [
            *headline(result),
            *score_tables.by_target(result),
            *score_tables.by_split(result, of_each_target=True),
            *score_tables.coverage(result),
        ],
        "What to beware of": _warnings(result),
        "Watch it learn": _film(result),
        "The columns": _columns(data) if is_table else [],
        "Training": [
            score_tables.kept_weights(result),
            *_pictures(images, TRAINING),
            *score_tables.by_member(result),
        ],
        "Errors": [slider, *_pictures(images, captions), *_segments(result)],
        "Importance": ["Run this, and the page will show which columns matter.", _explain(result)]
        if is_table and result.folder
        else [],
        "To repeat it": repeating(result.settings, result.folder and result.folder / "config.yaml"),
    }
    task = result.evaluations[split].task if split else None
    title = f"Predicting {task.outcome.name}" if task else result.settings.get("name", "A run")
    what = [task.describe(getattr(data, "label_names", task.outcome.labels))] if task else []
    what += [describe_rows(data)] if is_table else []
    return render(title, "".join(f"{each[0].upper()}{each[1:]}. " for each in what), sections)


def _pictures(images: Mapping[str, bytes], captions: Mapping[str, str]) -> Iterator[Picture]:
    for kind, caption in captions.items():
        yield from (
            Picture(png, caption)
            for name, png in images.items()
            if name.rstrip("_0123456789") == kind
        )


def _warnings(result: Result) -> list[Any]:
    """Checks before notes, since they ask for a decision."""
    notes = (line.partition(" ")[2] for line in sorted(result.notes, key=lambda line: line[0]))
    return [*(note.rstrip(".") + "." for note in notes), *score_tables.threshold_advice(result)]


def _columns(data: TabularDataModule) -> list[Any]:
    used = {*data.preparation.schema.inputs}
    rows = sorted(column_rows(data), key=lambda row: row[0] in used)
    table = TextTable(["column", "kind", "missing", "remark"], rows, left=True)
    return [
        f"The model reads {len(used):,} of {len(rows):,} columns.",
        table if len(rows) <= 25 else Folded("The list", table),
    ]


def _film(result: Result) -> list[Any]:
    if not result.film:
        return []
    history, members = result.history, members_of(result.model).count
    curves: dict[str, dict[Any, float]] = {
        "training": as_measured(history.get("train/loss", {})),
        "validation": history.get("val/loss", {}),
    }
    losses = {
        name: [[x, y] for x, y in curve.items() if np.isfinite(y)][
            :: 1 + len(curve) // MOST_CURVE_POINTS
        ]
        for name, curve in curves.items()
    }
    text = (
        "Each small square is one hidden unit's output over the inputs, and each line is a weight: "
        "green is positive and purple negative. The large picture is the network's answer."
    )
    whose = f" This is one of the {members:,} members." * (members > 1)
    kept = result.best_steps[-1] if result.best_steps else result.steps
    return [text + whose, Widget("film", result.film | {"losses": losses, "kept": kept})]


def _threshold_slider(result: Result) -> Widget | None:
    split = result.held_out
    if not (split and isinstance(task := (evaluation := result.evaluations[split]).task, Binary)):
        return None
    chances, actual = (
        each.numpy() for each in task.metric_inputs(evaluation.logits, evaluation.targets)
    )
    thresholds = np.union1d(THRESHOLDS.round(2), [task.threshold])
    passed = np.searchsorted(thresholds, chances)  # how many thresholds each row is above
    weights = evaluation.weights.double().numpy()
    counts = [np.bincount(passed, weights * (actual == k), len(thresholds) + 1) for k in (0, 1)]
    return Widget(
        "threshold",
        {
            "thresholds": thresholds.tolist(),
            "start": int(np.searchsorted(thresholds, task.threshold)),
            "below": [each.cumsum()[:-1].tolist() for each in counts],
            "totals": [float(each.cumsum()[-1]) for each in counts],
            "classes": [
                name[:40] for name in getattr(result.data, "label_names", task.target.labels)
            ],
            "rows": "weighted " * bool(np.ptp(weights)) + SPLIT_NAMES[split],
        },
    )


def _segments(result: Result) -> Iterator[Any]:
    if not (isinstance(result.data, TabularDataModule) and (split := result.held_out)):
        return
    table = worst_segments(result.evaluations[split], result.data, split)
    if table.rows:
        yield f"It does worst on these {SPLIT_NAMES[split]} rows."
        yield table
    if isinstance(result.data, Table) and (lift := [*score_tables.lift(result)]):
        yield "If you act only on the likeliest rows:"
        yield from lift


def _explain(result: Result) -> Command:
    assert result.folder is not None
    return Command(hints.command_on_run("explain", result.folder, result.settings))


def repeating(settings: Mapping[str, Any], config: Any) -> list[Any]:
    flags = [
        [f"--{name}", str(value)] for name, value in as_flags(settings).items() if value is not None
    ]
    command = config and Command(hints.command("fit", "--config", hints.short(config)))
    return [command, Folded("All settings", TextTable(["flag", "value"], flags, left=True))]
