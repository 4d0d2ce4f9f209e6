"""Which columns a model relies on, and how its answer follows them."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import torch

from litmlp.data.splits import Split
from litmlp.inference.predictor import Predictor
from litmlp.tables.columns import Category, Column, Date, Text
from litmlp.tasks.base import weighted_mean

REPEATS = 5
# Rows times columns, which bounds the time for a wide table.
MOST_CELLS = 100_000
MOST_ROWS, FEWEST_ROWS = 5000, 200
DEPENDENCE_ROWS = 500
GRID_POINTS = 15


@dataclass(frozen=True)
class Dependence:
    name: str
    grid: list[float] | list[str] | list[datetime]
    answers: np.ndarray  # (grid, columns of the decoded predictions)


class Explainer:
    """Changes parsed columns, so that all the features made from one column change together."""

    def __init__(self, predictor: Predictor, split: Split) -> None:
        data = predictor.data
        self.predictor, self.preparation = predictor, data.preparation
        self.columns = self.preparation.schema.used
        self.random = np.random.default_rng(0)
        most = int(np.clip(MOST_CELLS // len(self.columns), FEWEST_ROWS, MOST_ROWS))
        rows = self.random.permutation(data.rows[split])[:most]
        self.numbers, self.codes = (each[rows] for each in data.cells_of(split))
        self.targets = torch.from_numpy(data.encoded_target[rows])
        self.weights = np.ones(len(rows)) if data.row_weights is None else data.row_weights[rows]

    def _cells_of(self, column: Column, numbers: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
        """Views of the column's own numbers, its codes or, for a text, both."""
        schema = self.preparation.schema
        views = [numbers[:, schema.places_of(column)]] if column.numbers else []
        if column.name in schema.categories:
            views.append(codes[:, list(schema.categories).index(column.name), None])
        return views

    def _error(self, numbers: np.ndarray, codes: np.ndarray) -> float:
        task, logits = self.predictor.task, self.predictor.logits((numbers, codes))
        values, finish = task.row_scores(logits.double(), self.targets)[task.error]
        return float(finish(weighted_mean(values, torch.from_numpy(self.weights))))

    def importance(self) -> dict[str, tuple[float, float]]:
        """The mean and deviation of the rise in loss, or RMSE, when a column is shuffled."""
        before, found = self._error(self.numbers, self.codes), {}
        for column in self.columns:
            views = self._cells_of(column, self.numbers, self.codes)
            originals, rises = [view.copy() for view in views], []
            for _ in range(REPEATS):
                order = self.random.permutation(len(self.targets))
                for view, original in zip(views, originals, strict=True):
                    view[:] = original[order]
                rises.append(self._error(self.numbers, self.codes) - before)
            for view, original in zip(views, originals, strict=True):
                view[:] = original
            found[column.name] = float(np.mean(rises)), float(np.std(rises, ddof=1))
        return dict(sorted(found.items(), key=lambda item: -item[1][0]))

    def dependence(self, name: str) -> Dependence:
        """The mean answer when every row is given the same value in this column."""
        column = next(each for each in self.columns if each.name == name)
        if isinstance(column, Text):  # which has no values to line up
            return Dependence(name, [], np.empty(0))
        (seen,) = self._cells_of(column, self.numbers, self.codes)
        labels = column.vocabulary.labels[:GRID_POINTS] if isinstance(column, Category) else []
        if labels:
            values = np.arange(len(labels))[:, None]
        else:  # real cells, so that a date's parts fit each other
            known = seen[~np.isnan(seen[:, 0])]
            known = known[known[:, 0].argsort()]
            picks = np.linspace(
                0.02 * len(known), 0.98 * len(known), GRID_POINTS * bool(len(known))
            )
            values = np.unique(known[picks.astype(int)], axis=0)
        numbers, codes = self.numbers[:DEPENDENCE_ROWS].copy(), self.codes[:DEPENDENCE_ROWS].copy()
        answers = []
        for value in values:
            self._cells_of(column, numbers, codes)[0][:] = value
            decoded = self.predictor.decoded((numbers, codes))
            answers.append(np.average(decoded, 0, self.weights[:DEPENDENCE_ROWS]))
        grid = labels or values[:, 0].tolist()
        return Dependence(name, _as_in_the_table(grid, column), np.array(answers))


def _as_in_the_table(grid: list, column: Column) -> list:
    if column.kind == "boolean":
        return ["yes" if value else "no" for value in grid]
    if isinstance(column, Date) and column.parts[:1] == ["days"]:
        return [datetime(1970, 1, 1) + timedelta(days) for days in grid]
    return grid
