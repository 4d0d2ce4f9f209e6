"""Which columns a model reads, and how."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from litmlp.errors import LitmlpError
from litmlp.tables.columns import (
    Category,
    Column,
    Date,
    Kind,
    LeftOut,
    Number,
    Text,
    column_from_dict,
    fit_column,
)
from litmlp.tables.distinct import is_gap, sampled
from litmlp.tables.labels import GAP, UNSEEN, Vocabulary
from litmlp.tables.marks import NewMarks, usual_mark
from litmlp.tables.names import find_columns
from litmlp.tables.options import Mark, Notes, Stated

Cells = tuple[np.ndarray, np.ndarray]  # numbers (rows, numbers), and codes (rows, categories)


@dataclass(frozen=True)
class Schema:
    """
    Args:
        stated: What the user said of the training table's spelling.
        seen: For each input in training: its share of gaps, and its lowest and highest value.
    """

    columns: list[Column]
    stated: Stated = field(default_factory=Stated)
    seen: dict[str, tuple[float, float, float]] = field(default_factory=dict)

    @classmethod
    def fit(cls, frame: pd.DataFrame, kinds: Mapping[str, Kind | LeftOut], stated: Stated) -> Self:
        usual = usual_mark(frame[[name for name, kind in kinds.items() if kind == "number"]])
        columns = [
            kind if isinstance(kind, LeftOut) else fit_column(frame[name], kind, stated, usual)
            for name, kind in kinds.items()
        ]
        schema = cls(columns, stated)
        names = pd.Index([*schema.numbers, *schema.categories])
        if not names.is_unique:
            raise LitmlpError(
                f"Column {names[names.duplicated()][0]} has the name of another's part. Rename it."
            )
        return schema

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        columns = [column_from_dict(column) for column in state["columns"]]
        return cls(columns, Stated(**state["stated"]), state["seen"])

    @cached_property
    def used(self) -> list[Column]:
        return [column for column in self.columns if not isinstance(column, LeftOut)]

    @property
    def left_out(self) -> list[LeftOut]:
        return [column for column in self.columns if isinstance(column, LeftOut)]

    @property
    def inputs(self) -> list[str]:
        """The columns that a file must have to be predicted."""
        return [column.name for column in self.used]

    @property
    def identifiers(self) -> list[str]:
        return [column.name for column in self.columns if column.kind == "identifier"]

    @property
    def weight(self) -> str | None:
        return next((column.name for column in self.left_out if column.kind == "weight"), None)

    @cached_property
    def numbers(self) -> list[str]:
        return [name for column in self.columns for name in column.numbers]

    @cached_property
    def categories(self) -> dict[str, Vocabulary]:
        labelled = (c for c in self.columns if isinstance(c, Category) and c.vocabulary.labels)
        return {each.name: each.vocabulary for each in labelled}

    @cached_property
    def texts(self) -> list[Text]:
        return [column for column in self.columns if isinstance(column, Text)]

    def places_of(self, column: Column) -> slice:
        """Where its numbers are among all the numbers."""
        start = self.numbers.index(column.numbers[0]) if column.numbers else 0
        return slice(start, start + len(column.numbers))

    def marks_in(self, frame: pd.DataFrame, others: Mapping[str, Mark]) -> NewMarks:
        trained = {
            c.name: c.spelling.decimal if isinstance(c, Number) else None for c in self.columns
        }
        return NewMarks(frame, trained | dict(others))

    def adapted(self, frame: pd.DataFrame, stated: Stated) -> Self:
        """For a file that may spell its numbers and dates in another way than training's did."""
        frame = find_columns(frame, self.inputs)
        marks = self.marks_in(frame, {})
        spelt = (each for each in self.used if isinstance(each, Number | Date))
        adapted = {c.name: c.adapted(frame[c.name], marks, stated) for c in spelt}
        return replace(self, columns=[adapted.get(each.name, each) for each in self.columns])

    def parse(self, frame: pd.DataFrame, notes: Notes | None = None) -> Cells:
        """Numbers, NaN if missing, and the codes that `Vocabulary.look_up` gives."""
        frame, notes = find_columns(frame, self.inputs), Notes() if notes is None else notes
        numbers = np.empty((len(self.numbers), len(frame)))
        codes = np.empty((len(self.categories), len(frame)), dtype=np.int64)
        free_numbers, free_codes = iter(numbers), iter(codes)
        for column in self.used:
            cells = frame[column.name]
            if vocabulary := self.categories.get(column.name):
                next(free_codes)[:] = found = vocabulary.look_up(cells)
                if not isinstance(column, Text):
                    notes[f"unseen label in {column.name}"] += int((found == UNSEEN).sum())
            if column.numbers:
                parsed, unreadable = column.parse(cells)
                notes[f"unreadable cell in {column.name} (kept, as a gap)"] += int(unreadable.sum())
                for values in parsed:
                    next(free_numbers)[:] = values
        return numbers.T, codes.T

    def values_by_column(self, cells: Cells) -> dict[str, np.ndarray]:
        """Each input's parsed values or codes, NaN where missing. A date or a text is its first part."""
        by_name = dict(zip(self.numbers, cells[0].T, strict=True))
        codes = dict(zip(self.categories, cells[1].T, strict=True))
        return {
            each.name: by_name[each.numbers[0]]
            if each.numbers
            else np.where(codes[each.name] == GAP, np.nan, codes[each.name])
            for each in self.used
        }

    def having_seen(self, frame: pd.DataFrame, cells: Cells, rows: np.ndarray) -> Self:
        """Notes what the parsers made of these rows, and refuses a kind that read nothing."""
        seen = {}
        for column, values in zip(self.used, self.values_by_column(cells).values(), strict=True):
            known = (chosen := values[rows])[~np.isnan(chosen)]
            if len(known):
                seen[column.name] = (
                    1 - len(known) / len(rows),
                    float(known.min()),
                    float(known.max()),
                )
            elif not (gaps := is_gap(sample := sampled(frame[column.name]))).all():
                raise LitmlpError(
                    f"Column {column.name} has no {column.kind} in it, only cells like "
                    f"'{sample[~gaps].iloc[0]}'. Give it another kind with --data.kinds."
                )
        return replace(self, seen=seen)
