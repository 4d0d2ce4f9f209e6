"""A column as its distinct values. Parsers work on these, of which there are usually few."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from litmlp.tables.texts import TEXT, among, as_array, as_numpy, only

# Words that mean "missing", in any letter case. Among labels, the doubtful ones may be labels too.
DOUBTFUL_GAP_WORDS = (
    "na",
    "n/a",
    "n.a.",
    "nat",
    "null",
    ".",
    "-",
    "--",
    "\N{EN DASH}",
    "\N{EM DASH}",
)
GAP_WORDS = ("?", "nan", "#n/a", "<na>", "\\n", *DOUBTFUL_GAP_WORDS)
SAMPLED_CELLS = 20_000


@dataclass(frozen=True)
class Percentage:
    """A workbook's number that is shown with a percent sign. 50% has 50 points."""

    points: float

    def __str__(self) -> str:
        return f"{self.points:.15g}%"


@dataclass(frozen=True)
class Distinct:
    """The last value is empty, and stands for the cells that have none.

    Args:
        codes: Each row's place among the values.
        texts: Every value as text, for use as a label.
        declared: By place, the values that came with a type of their own, such as numbers.
    """

    codes: np.ndarray
    texts: pa.Array
    declared: dict[int, Any]

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        codes, values = pd.factorize(column)
        if values.dtype == TEXT:
            texts, declared = as_array(values.array), {}
        else:
            # Through NumPy for float32, whose 0.1 Python would spell 0.10000000149011612.
            each = list(values.to_numpy() if values.dtype.kind == "f" else values)
            texts = as_array([as_text(value) for value in each])
            declared = {i: value for i, value in enumerate(each) if not isinstance(value, str)}
        texts = pc.utf8_trim_whitespace(pa.concat_arrays([texts, as_array([""])]))
        return cls(codes % len(texts), texts, declared)

    @cached_property
    def rows(self) -> np.ndarray:
        """How many rows have each value."""
        return np.bincount(self.codes, minlength=len(self.texts))

    def is_gap(self, words: Iterable[str] = GAP_WORDS) -> np.ndarray:
        return among(pc.utf8_lower(self.texts), ["", *words])

    @cached_property
    def strings(self) -> pa.Array:
        """The texts that are left to parse. Gaps and declared values are empty."""
        is_string = ~self.is_gap()
        is_string[list(self.declared)] = False
        return only(self.texts, is_string)

    def by_row(
        self, parsed: np.ndarray, convert: Callable[[Any], float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's value, NaN if it has none, and which rows have a cell that was unreadable.

        Args:
            parsed: What a parser made of `strings`.
            convert: Takes a declared value as it is, or gives NaN for one of another type.
        """
        values = np.array(parsed, dtype=float)
        values[list(self.declared)] = [convert(value) for value in self.declared.values()]
        return values[self.codes], (np.isnan(values) & ~self.is_gap())[self.codes]

    def row_texts(self) -> np.ndarray:
        return as_numpy(self.texts)[self.codes]


def as_text(value: object) -> str:
    """A value as a CSV file would hold it."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, datetime) and value.tzinfo is None and value.time() == time():
        return str(value).partition(" ")[0]
    return "" if value is None else str(value)


def declared_kind(column: pd.Series) -> str | None:
    """The kind that a column's type leaves no doubt of. Text and mixed cells have none."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    kinds = {"b": "boolean", "M": "date", "m": "duration"} | dict.fromkeys("iuf", "number")
    return kinds.get(column.dtype.kind)


def sampled(column: pd.Series) -> pd.Series:
    """Enough of a long column to tell what its cells look like."""
    if len(column) <= SAMPLED_CELLS:
        return column
    # At random: every 24th row of hourly data would always have the same hour.
    chosen = np.random.default_rng(0).choice(len(column), SAMPLED_CELLS, replace=False)
    sample = column.iloc[np.sort(chosen)]
    if is_gap(sample).mean() < 0.9:
        return sample
    filled = column[~is_gap(column)]
    return sampled(filled) if len(filled) else sample


def is_gap(column: pd.Series, words: Sequence[str] = GAP_WORDS) -> np.ndarray:
    if declared_kind(column) not in (None, "category"):
        return column.isna().to_numpy(bool)
    if column.dtype == TEXT and not words:
        return among(pc.utf8_trim_whitespace(as_array(column.array)).fill_null(""), [""])
    values = Distinct.of(column)
    return values.is_gap(words)[values.codes]
