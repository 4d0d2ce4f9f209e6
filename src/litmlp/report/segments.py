"""The groups of rows, each given by one column, on which a model errs most."""

from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
import pandas as pd

from litmlp.console import number
from litmlp.data import TabularDataModule
from litmlp.data.splits import Split
from litmlp.report.blocks import TextTable
from litmlp.tables.columns import Category, Column, Date, Text
from litmlp.tasks import Evaluation

MOST_ROWS, MOST_COLUMNS, MOST_SHOWN = 20_000, 200, 6
FEWEST_ROWS = 20  # fewer would be chance, and might point to a person
STANDARD_ERRORS = 2.0


def worst_segments(evaluation: Evaluation, data: TabularDataModule, split: Split) -> TextTable:
    """At most one for each column, and only those whose error is clearly above the whole's."""
    evaluation = evaluation.of_rows(
        np.arange(0, len(evaluation.rows), 1 + len(evaluation.rows) // MOST_ROWS)
    )
    task, schema, rows = (
        evaluation.task,
        data.preparation.schema,
        data.rows[split][evaluation.rows.numpy()],
    )
    errors, finish = task.row_scores(evaluation.logits, evaluation.targets)[task.error]
    values, weights = errors.double().numpy(), evaluation.weights.double().numpy()
    whole, found = np.average(values, weights=weights), []
    cells = schema.values_by_column((data.cells[0][rows], data.cells[1][rows]))
    for column in schema.used[:MOST_COLUMNS]:
        own = []
        for title, chosen in _segments(column, cells[column.name]):
            if FEWEST_ROWS <= (count := int(chosen.sum())) < len(rows) and weights[chosen].any():
                mean = np.average(values[chosen], weights=weights[chosen])
                if mean - whole > STANDARD_ERRORS * values[chosen].std() / np.sqrt(count):
                    own.append((mean, column.name, title, count))
        found += sorted(own)[-1:]

    def shown(mean: float) -> str:
        return number(float(finish(errors.new_tensor(mean))))

    lines = [
        [name, title, f"{count:,}", shown(mean)] for mean, name, title, count in sorted(found)[::-1]
    ]
    everything = [["all rows", "", f"{len(rows):,}", shown(whole)]] * bool(lines)
    return TextTable(["column", "where it is", "rows", task.error], lines[:MOST_SHOWN] + everything)


def _segments(column: Column, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield "missing", np.isnan(values)
    known = values[~np.isnan(values)]
    if isinstance(column, Text) or not len(known):
        return
    counts = pd.Series(known).value_counts()
    if isinstance(column, Category) or len(counts) <= 5:
        for value in counts.index[
            (counts >= FEWEST_ROWS) & ~(isinstance(column, Category) & (counts.index < 0))
        ]:
            yield _spelt(column, value), values == value
        return
    low, middle, high = np.quantile(known, [0.25, 0.5, 0.75])
    yield f"up to {_spelt(column, low)}", values <= low
    for start, stop in (low, middle), (middle, high):
        yield (
            f"{_spelt(column, start)} to {_spelt(column, stop)}",
            (values > start) & (values <= stop),
        )
    yield f"above {_spelt(column, high)}", values > high


def _spelt(column: Column, value: float) -> str:
    if isinstance(column, Category):
        return column.vocabulary.labels[int(value)]
    if isinstance(column, Date) and column.parts[0] == "days":
        return str(date(1970, 1, 1) + timedelta(value))
    return (
        ("yes" if value else "no") if column.kind == "boolean" else f"{float(f'{value:.4g}'):.10g}"
    )
