"""Fitting a table's `Preparation`, step by step and without the test rows."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from litmlp.data.extrapolation import Extrapolation
from litmlp.data.forward import forward_folds
from litmlp.data.preparation import Preparation
from litmlp.data.text_scores import TextScores, fit_text_scores
from litmlp.errors import LitmlpError
from litmlp.tables import Outcome, Schema, Statistics, Target, Targets
from litmlp.tables.columns import LeftOut
from litmlp.tables.frames import take_rows
from litmlp.tables.marks import usual_mark
from litmlp.tables.numbers import Spelling
from litmlp.tables.options import Mark
from litmlp.tables.spikes import spiky_values
from litmlp.tables.target_kind import has_target
from litmlp.tables.targets import as_one_number

if TYPE_CHECKING:
    from litmlp.data.base import TabularDataModule


def fit_preparation(data: "TabularDataModule") -> Preparation:
    """Also leaves the data with its parsed cells, and with its texts' scores."""
    rows = data.fitting_rows
    frame = take_rows(data.table, rows)
    schema, target = _fit_schema(data, frame), _fit_outcome(data, frame)
    unranked = [name for column in schema.texts for name in column.numbers]  # but for the scores
    schema = _with_text_scores(data, schema, target)
    data.cells = data.parse(schema)
    numbers, codes = with_out_of_fold_scores(data, schema), data.cells[1]
    schema = schema.having_seen(data.table, data.cells, rows)

    beyond, exact = None, []
    if data.scaling == "robust":
        wanted, classes = as_one_number(_training_target(data, target)), bool(target.labels)
        beyond = _fit_extrapolation(data, schema, numbers, wanted, target)
        exact = _exact_values(schema, numbers, data.rows["train"], wanted, classes=classes)
        unranked += [schema.numbers[place] for place in beyond.muted]
    fitted = numbers.T[:, rows].T  # in this order, each column stays in one piece
    columns = pd.DataFrame(fitted, columns=schema.numbers, copy=False)
    statistics = Statistics.fit(
        columns, codes[rows], data.scaling, data.unscaled_columns, data.fill_by, unranked
    )
    statistics = replace(statistics, rows=round(len(rows) / data.sampled_share))
    if beyond:
        statistics = beyond.applied_to(statistics, fitted).with_exact_values(exact)
    preparation = Preparation(schema, statistics, target, beyond.trend if beyond else None)
    return preparation.with_contrasts(numbers, codes, rows)


def _fit_schema(data: "TabularDataModule", frame: pd.DataFrame) -> Schema:
    dropped = [
        name for name in data.dropped_columns if name in frame and name != data.weight_column
    ]
    kinds = data.column_kinds(frame.drop(columns=[*data.known_in_training, *dropped]))
    if weight := data.weight_column:
        kinds[weight] = LeftOut(weight, "weight", "it says how much each row counts")
    kinds |= {name: LeftOut(name, "dropped", "--data.drop") for name in dropped}
    schema = Schema.fit(frame, kinds, data.stated)
    if not schema.inputs:
        reasons = "; ".join(f"{each.name}: {each.reason}" for each in schema.left_out[:5])
        raise LitmlpError(
            f"No column is left to learn from ({reasons or 'there is only the target'}). "
            "Name a column's kind with --data.kinds, or add columns."
        )
    return schema


def _fit_outcome(data: "TabularDataModule", frame: pd.DataFrame) -> Outcome:
    if data.regression and data.positive is not None:
        raise LitmlpError("--data.positive needs two classes, and this is a regression. Drop it.")
    if data.log_target and not data.regression:
        raise LitmlpError("--data.log_target needs a regression. Drop it, or change --data.task.")
    mark = usual_mark(frame) if data.regression else None
    parts = [_fit_target(data, frame[name], mark) for name in data.target_columns]
    return parts[0] if len(parts) == 1 else Targets(parts)


def _fit_target(data: "TabularDataModule", cells: pd.Series, mark: Mark | None) -> Target:
    gaps, is_alone = data.target_gaps(str(cells.name)), len(data.target_columns) == 1
    is_known = np.ones(len(cells), bool) if is_alone else has_target(cells, data.regression, gaps)
    if data.regression:
        spelling = Spelling.fit(cells, mark, data.stated.decimal)
        target = Target.fit_numbers(cells, data.scaling, spelling, log=data.log_target)
    else:
        target = Target.fit_classes(cells[is_known], data.positive, gaps)
    if data.row_weights is None:
        return target
    return target.weighted_by(cells[is_known], data.row_weights[data.fitting_rows][is_known])


def _training_target(data: "TabularDataModule", outcome: Outcome) -> np.ndarray:
    """`(rows, targets)`."""
    rows, parts = data.rows["train"], outcome.parts
    columns = (t.encode(data.table[t.name].iloc[rows], allow_missing=len(parts) > 1) for t in parts)
    return np.column_stack([*columns])


def _fit_extrapolation(
    data: "TabularDataModule",
    schema: Schema,
    numbers: np.ndarray,
    wanted: np.ndarray,
    target: Outcome,
) -> Extrapolation:
    rows, moments = data.rows["train"], data.training_moments
    has_stretches = moments is not None and np.ptp(moments) > 0
    return Extrapolation.fit(
        schema,
        (numbers, data.cells[1]),
        rows,
        wanted,
        classes=bool(target.labels),
        continues=not target.labels and len(target.parts) == 1,
        moments=moments,
        folds=forward_folds(moments, folds=8) if moments is not None and has_stretches else None,
    )


def _exact_values(
    schema: Schema, numbers: np.ndarray, rows: np.ndarray, wanted: np.ndarray, *, classes: bool
) -> list[tuple[int, list[float]]]:
    places = (schema.places_of(column).start for column in schema.used if column.kind == "number")
    found = ((i, spiky_values(numbers[rows, i], wanted, classes=classes)) for i in places)
    return [(place, values) for place, values in found if values]


def _with_text_scores(data: "TabularDataModule", schema: Schema, target: Outcome) -> Schema:
    data.has_fitted_texts = bool(schema.texts)
    data.text_scores = fit_all_text_scores(data, schema, target)
    scored = {
        column.name: replace(column, ngrams=column.ngrams.with_outputs(scores.weights))
        for column, scores in zip(schema.texts, data.text_scores, strict=True)
    }
    return replace(schema, columns=[scored.get(each.name, each) for each in schema.columns])


def fit_all_text_scores(
    data: "TabularDataModule", schema: Schema, target: Outcome
) -> list[TextScores]:
    if not data.has_fitted_texts:
        return []
    frame, wanted = data.table.iloc[data.rows["train"]], _training_target(data, target)
    folds, classes = data.inner_folds, bool(target.labels)
    return [fit_text_scores(c, frame[c.name], wanted, folds, classes=classes) for c in schema.texts]


def with_out_of_fold_scores(data: "TabularDataModule", schema: Schema) -> np.ndarray:
    """The table's numbers, in which no training row's score has seen that row's own target."""
    numbers = data.cells[0].copy("K") if data.text_scores else data.cells[0]
    for column, (_, rows, values) in zip(schema.texts, data.text_scores, strict=False):
        stop = schema.places_of(column).stop
        numbers[data.rows["train"][rows], stop - values.shape[1] : stop] = values
    return numbers
