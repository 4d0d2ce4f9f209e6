"""Parsing rows that training has not seen, and saying where they are unlike its own."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from litmlp.tables.columns import Category, Column, Number, Text
from litmlp.tables.distinct import Distinct, sampled
from litmlp.tables.labels import UNSEEN
from litmlp.tables.names import file_name, find_columns
from litmlp.tables.options import Notes, Stated
from litmlp.tables.schema import Cells, Schema
from litmlp.tables.texts import contains

MARGIN = 0.05  # a value this share of the training range beyond it is still near
UNLIKELY = 0.05

Tally = tuple[int, Notes, Counter[str], Counter[str], dict[str, None]]


class NewRows:
    """Reads one table, which may come in parts. A file's first part shows how it is spelt."""

    def __init__(self, schema: Schema, stated: Stated, notes: Notes) -> None:
        self.schema, self.notes = schema, notes
        # A flag that was given for the training table says nothing about this one.
        self.stated = replace(
            stated,
            decimal=None if stated.decimal == schema.stated.decimal else stated.decimal,
            day_first=None if stated.day_first == schema.stated.day_first else stated.day_first,
        )
        self.rows = 0
        self._missing, self._far = Counter[str](), Counter[str]()
        self._doubts: dict[str, None] = {}
        self._trained = schema
        self._file: str | None = None

    def parse(self, frame: pd.DataFrame) -> Cells:
        frame = find_columns(frame, self.schema.inputs)
        if not self.rows or file_name(frame) != self._file:
            self.schema, self._file = self._trained.adapted(frame, self.stated), file_name(frame)
            found = (_doubt(column, frame, self.schema) for column in self.schema.used)
            self._doubts |= dict.fromkeys(filter(None, found))
        cells = self.schema.parse(frame, self.notes)
        self.rows += len(frame)
        texts = {column.name for column in self.schema.texts}
        for name, values in self.schema.values_by_column(cells).items():
            self._missing[name] += int(np.isnan(values).sum())
            if name in texts:
                continue
            if name in self.schema.categories:
                self._far[name] += int((values == UNSEEN).sum())
            elif name in self.schema.seen:
                _, low, high = self.schema.seen[name]
                margin = MARGIN * (high - low)
                is_far = (values < low - margin) | (values > high + margin)
                self._far[name] += int(is_far.sum())
                self.notes[f"value outside the training range in {name}"] += int(is_far.sum())
        return cells

    @property
    def tally(self) -> Tally:
        return self.rows, self.notes, self._missing, self._far, self._doubts

    def add(self, tally: Tally) -> None:
        """That of another process, which has read other files."""
        rows, *counts, doubts = tally
        self.rows, self._doubts = self.rows + rows, self._doubts | doubts
        for own, other in zip((self.notes, self._missing, self._far), counts, strict=True):
            own.update(other)

    def checks(self) -> list[str]:
        """A line for each column that lies far from training, over all the rows so far."""
        lines = (self._check(column) for column in self.schema.used)
        return [*self._doubts, *filter(None, lines)]

    def _check(self, column: Column) -> str | None:
        name = column.name
        gaps_in_training, low, high = self.schema.seen.get(name, (0, 0, 0))
        filled = self.rows - self._missing[name]
        if self.rows and not filled and gaps_in_training**self.rows < UNLIKELY:
            if isinstance(column, Text):
                return f"{name} is empty, or unlike any text in training, in every row."
            return (
                f"{name} is missing in every row. If it holds formulas, open and save the "
                "workbook, so that they get values."
            )
        if 2 * self._far[name] <= filled:
            return None
        share = f"{self._far[name] / filled:.0%} of {name}"
        if isinstance(column, Category):
            return f"{share} has labels that training never saw. Check their spelling."
        if isinstance(column, Number):
            return f"{share} is outside its training range, {low:g} to {high:g}. Check its unit."
        return f"{share} is outside its training range."


def _doubt(column: Column, frame: pd.DataFrame, schema: Schema) -> str | None:
    """Changes that a program may have made on the way here, and that no parser can undo."""
    is_from_python = frame.index.names == [None]
    if isinstance(column, Category) and is_from_python and (label := column.lost_by_pandas):
        cells = frame[column.name]
        if cells.hasnans and label not in Distinct.of(cells).texts.to_pylist():
            return (
                f"{column.name} has missing values, and no '{label}', which was a label in "
                "training. pandas.read_csv takes that word for a gap: pass the file's path instead."
            )
    if isinstance(column, Number) and column.spelling.unit == "%":
        sample = sampled(frame[column.name])
        _, _, highest = schema.seen.get(column.name, (0, 0, 100))
        sizes = np.abs(column.spelling.parse(sample)[0])
        are_fractions = 0 < np.nanmax(sizes, initial=0) <= max(1, highest / 100) < highest
        if are_fractions and not contains(Distinct.of(sample).texts, "%").any():
            return (
                f"{column.name} held percentages in training, and 0.5 here is read as 0.5%. "
                "If these are fractions, multiply them by 100."
            )
    return None
