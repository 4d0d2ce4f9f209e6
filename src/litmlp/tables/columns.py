"""The kinds of column. Each holds how training read it, and reads new cells the same way."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from litmlp.tables import dates, durations
from litmlp.tables.distinct import GAP_WORDS, Distinct, is_gap, sampled
from litmlp.tables.labels import Vocabulary, as_booleans, feature_gaps
from litmlp.tables.marks import NewMarks
from litmlp.tables.ngrams import NGrams
from litmlp.tables.numbers import Spelling
from litmlp.tables.options import Mark, Stated
from litmlp.tables.texts import among, as_numpy, only

Kind = Literal[
    "number", "category", "boolean", "date", "duration", "identifier", "text", "constant"
]
Parsed = tuple[list[np.ndarray], np.ndarray]  # the values, and which cells were unreadable
MOST_MERGES_SHOWN = 3
FEWEST_ROWS_FOR_A_LABEL = 3


@dataclass(frozen=True)
class Column:
    name: str
    kind: str

    @property
    def numbers(self) -> list[str]:
        """The names of the number columns that this one becomes."""
        return []

    def parse(self, cells: pd.Series) -> Parsed:
        """The values for each of `numbers`, NaN where missing, and which cells were unreadable."""
        raise NotImplementedError

    @property
    def remark(self) -> str:
        """For the report."""
        return ""


@dataclass(frozen=True)
class Number(Column):
    spelling: Spelling = field(default_factory=Spelling)

    @property
    def numbers(self) -> list[str]:
        return [self.name]

    def parse(self, cells: pd.Series) -> Parsed:
        values, unreadable = self.spelling.parse(cells)
        return [values], unreadable

    def adapted(self, cells: pd.Series, marks: NewMarks, stated: Stated) -> Self:
        return replace(self, spelling=marks.adapt(cells, self.spelling, stated.decimal))

    @property
    def remark(self) -> str:
        return str(self.spelling)


@dataclass(frozen=True)
class Boolean(Column):
    @property
    def numbers(self) -> list[str]:
        return [self.name]

    def parse(self, cells: pd.Series) -> Parsed:
        values, unreadable = as_booleans(cells)
        return [values], unreadable


@dataclass(frozen=True)
class Date(Column):
    """`parts` are those of `dates.PARTS` that varied in training. A time of day has only hours."""

    day_first: bool | None = None
    parts: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, cells: pd.Series, stated: Stated) -> Self:
        name, sample = str(cells.name), sampled(cells)
        if dates.shows_times_alone(sample):
            return cls(name, "date", parts=["hour"])
        day_first = dates.shown_day_first(cells) if stated.day_first is None else stated.day_first
        parts = dates.date_parts(dates.as_moments(sample, day_first)[0])
        varying = [part for part, values in parts.items() if pd.Series(values).nunique() > 1]
        return cls(name, "date", day_first, varying or ["days"])

    @property
    def numbers(self) -> list[str]:
        return [f"{self.name} ({part})" for part in self.parts]

    def parse(self, cells: pd.Series) -> Parsed:
        times_alone = self.parts == ["hour"]
        seconds, unreadable = dates.as_moments(cells, self.day_first, times_alone=times_alone)
        parts = dates.date_parts(seconds)
        return [parts[part] for part in self.parts], unreadable

    def adapted(self, cells: pd.Series, marks: NewMarks, stated: Stated) -> Self:
        known = stated.day_first, dates.shown_day_first(cells), self.day_first
        return replace(self, day_first=next((each for each in known if each is not None), None))

    @property
    def remark(self) -> str:
        return "as " + ", ".join(self.parts)


@dataclass(frozen=True)
class Duration(Column):
    has_hours: bool = False

    @property
    def numbers(self) -> list[str]:
        return [f"{self.name} (seconds)"]

    def parse(self, cells: pd.Series) -> Parsed:
        values, unreadable = durations.as_seconds(cells, has_hours=self.has_hours)
        return [values], unreadable

    @property
    def remark(self) -> str:
        return "as seconds"


@dataclass(frozen=True)
class Category(Column):
    vocabulary: Vocabulary

    @cached_property
    def lost_by_pandas(self) -> str | None:
        """A label that `pandas.read_csv` would take for a missing value."""
        words = (x for x in self.vocabulary.labels if x[0] in "Nn#<")
        return next((word for word in words if word == "None" or word.lower() in GAP_WORDS), None)

    @property
    def remark(self) -> str:
        count = len(self.vocabulary.labels)
        return "; ".join([f"{count:,} label{'s' * (count != 1)}", *merges(self.vocabulary.merged)])


@dataclass(frozen=True)
class Text(Category):
    """Names, titles or free text. A string that several rows share is also a label."""

    ngrams: NGrams

    @classmethod
    def fit(cls, cells: pd.Series, gaps: list[str]) -> Self | None:
        values = Distinct.of(cells)
        rows = pd.Series(values.rows, as_numpy(values.texts))[~values.is_gap(gaps)]
        rows = rows.groupby(level=0).sum()  # which sorts them, so the file's order cannot matter
        if not len(rows) or not (ngrams := NGrams.fit(rows.index.tolist(), rows.to_numpy())):
            return None
        shared = rows.index[rows >= FEWEST_ROWS_FOR_A_LABEL]
        has_label = np.isin(values.codes, np.flatnonzero(among(values.texts, shared)))
        labels = Vocabulary.fit(cells[has_label], gaps).labels if len(shared) else []
        return cls(str(cells.name), "text", Vocabulary(labels, {}, gaps), ngrams)

    @property
    def numbers(self) -> list[str]:
        return [f"{self.name} (text {output + 1})" for output in range(self.ngrams.outputs)]

    def texts(self, cells: pd.Series) -> tuple[list[str], np.ndarray]:
        """The distinct texts, of which a missing one is empty, and each row's place among them."""
        values = Distinct.of(cells)
        return only(values.texts, ~values.is_gap(self.vocabulary.gaps)).to_pylist(), values.codes

    def parse(self, cells: pd.Series) -> Parsed:
        texts, text_of_row = self.texts(cells)
        return list(self.ngrams.project(texts)[text_of_row].T), np.zeros(len(cells), dtype=bool)

    @property
    def remark(self) -> str:
        return f"as {len(self.ngrams.index):,} n-grams of characters"


@dataclass(frozen=True)
class LeftOut(Column):
    reason: str

    @property
    def remark(self) -> str:
        if self.kind == "identifier":
            return "left out, but carried into predictions"
        return f"left out: {self.reason}"


def merges(merged: dict[str, str]) -> list[str]:
    shown = [f"'{one}' counts as '{other}'" for one, other in merged.items()][:MOST_MERGES_SHOWN]
    more = len(merged) - len(shown)
    return shown + [f"{more:,} more spellings are merged"] * (more > 0)


def fit_column(cells: pd.Series, kind: Kind, stated: Stated, usual: Mark | None) -> Column:
    """`usual` is the decimal mark that the table's other columns suggest."""
    name = str(cells.name)
    match kind:
        case "number":
            return Number(name, kind, Spelling.fit(cells, usual, stated.decimal))
        case "boolean":
            return Boolean(name, kind)
        case "date":
            return Date.fit(cells, stated)
        case "duration":
            return Duration(name, kind, durations.ends_at_midnight(sampled(cells)))
        case "category":
            gaps = feature_gaps(cells) if stated.gap_words else []
            return Category(name, kind, Vocabulary.fit(cells, gaps))
        case "identifier":
            return LeftOut(name, kind, "it is an identifier")
        case "text":
            text = Text.fit(cells, feature_gaps(cells) if stated.gap_words else [])
            return text or LeftOut(name, kind, "no two rows share a piece of its text")
    return LeftOut(name, kind, "it is empty" if is_gap(cells).all() else "it has only one value")


def column_from_dict(state: dict[str, Any]) -> Column:
    classes = {
        "number": Number,
        "boolean": Boolean,
        "date": Date,
        "duration": Duration,
        "text": Text,
    }
    nested = {"spelling": Spelling, "vocabulary": Vocabulary, "ngrams": NGrams}
    fields = {key: nested[key](**value) if key in nested else value for key, value in state.items()}
    if "reason" in state:
        return LeftOut(**fields)
    return classes.get(state["kind"], Category)(**fields)
