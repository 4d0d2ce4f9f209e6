"""Which decimal mark a table uses, from what its cells show."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import pandas as pd

from litmlp.tables.distinct import Distinct, declared_kind, sampled
from litmlp.tables.numbers import Spelling, Written, plain_numbers
from litmlp.tables.options import Mark
from litmlp.tables.texts import TEXT, as_array, contains, matches

FIRST_ROWS = 2000


def usual_mark(frame: pd.DataFrame) -> Mark | None:
    """The mark that most columns show beyond doubt, or that the file suggests."""
    cells = [column for _, column in frame.items()]
    columns = _number_columns(cells, r"\d,\d")
    if shown := _majority(columns):
        return shown
    is_semicolon_file = columns and frame.attrs.get("separator") == ";"
    if is_semicolon_file and _majority(_number_columns(cells, r"\d\.\d")) is None:
        return ","
    # Thousands come among smaller whole numbers or with a currency. Decimals need not.
    are_thousands = (matches(w.digits, r"\d{2,3}") | contains(w.currency, ".") for w in columns)
    return "." if any(found.any() for found in are_thousands) else None


class NewMarks:
    """For new rows, which may have been saved with the other mark than training's.

    Args:
        trained: The mark of each column that the model knows, or None if it holds no numbers.
    """

    def __init__(self, frame: pd.DataFrame, trained: Mapping[str, Mark | None]) -> None:
        self.frame, self.trained = frame, trained
        self._shown: dict[Mark, Mark | None] = {}

    def adapt(self, column: pd.Series, spelling: Spelling, stated: Mark | None) -> Spelling:
        if stated:
            return replace(spelling, decimal=stated, grouped=True)
        if declared_kind(column) not in (None, "category"):
            return spelling
        in_file, some = self._shown_by_columns_with(spelling.decimal), column.iloc[:FIRST_ROWS]
        if "," not in (spelling.decimal, in_file) and plain_numbers(some) is not None:
            return spelling
        if shown := Written(Distinct.of(sampled(column)).strings).shown_mark or in_file:
            return replace(spelling, decimal=shown, grouped=True)
        if spelling.decimal == "." and not spelling.grouped and (usual := self._usual):
            return replace(spelling, decimal=usual, grouped=usual == ".")
        return spelling

    @cached_property
    def _usual(self) -> Mark | None:
        return usual_mark(self.frame[self._names_with(".")])

    def _names_with(self, mark: Mark) -> list[str]:
        return [name for name in map(str, self.frame) if self.trained.get(name, mark) == mark]

    def _shown_by_columns_with(self, mark: Mark) -> Mark | None:
        """Columns that shared a mark in training still do."""
        if mark not in self._shown:
            pattern = r"\d,\d" if mark == "." else r"\d[.,]\d"
            columns = [self.frame[name] for name in self._names_with(mark)]
            self._shown[mark] = _majority(_number_columns(columns, pattern))
        return self._shown[mark]


def _number_columns(cells: list[pd.Series], pattern: str) -> list[Written]:
    """The columns whose strings are mostly numbers, and have the pattern in the first rows."""

    def has_pattern(column: pd.Series) -> bool:
        texts = as_array(column.array) if column.dtype == TEXT else Distinct.of(column).strings
        return bool(contains(texts, pattern).any())

    firsts = (column.iloc[:FIRST_ROWS] for column in cells if not declared_kind(column))
    columns = map(Distinct.of, filter(has_pattern, firsts))
    pairs = ((Written(each.strings), contains(each.strings, ".").sum()) for each in columns)
    return [written for written, strings in pairs if 2 * written.is_number.sum() > strings]


def _majority(columns: list[Written]) -> Mark | None:
    marks = [column.shown_mark for column in columns]
    return None if not any(marks) else "," if marks.count(",") > marks.count(".") else "."
