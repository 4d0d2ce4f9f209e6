"""What a user can state about a table, where it would otherwise be worked out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Mark = Literal[".", ","]
# What reading left out or changed, with how often: {"empty row (left out)": 3}.
Notes = Counter[str]


@dataclass(frozen=True)
class ReadOptions:
    """
    Args:
        header: The header's line, counted from 1, or 0 for a file without one.
        missing: Further values that mean "missing".
        names: The columns' names, in order, for a file that has no header.
        expected: Names that the header should hold, which helps to find it.
        every_record: Whether a row that could be a record or a heading counts as a record.
        fill_merged: Whether all the cells of a workbook's merged range get its value.
        row_groups: The only ones to read of a Parquet file.
    """

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None
    missing: Sequence[str] = ()
    names: Sequence[str] = ()
    expected: Sequence[str] = ()
    every_record: bool = False
    fill_merged: bool = True
    row_groups: range | None = None


@dataclass(frozen=True)
class Stated:
    """How cells are spelt. It wins over what they seem to show.

    Args:
        gap_words: Whether words like NA may mean "missing" among labels.
    """

    decimal: Mark | None = None
    day_first: bool | None = None
    gap_words: bool = True


def note_lines(notes: Notes) -> list[str]:
    return [f"{count:,} x {what}" for what, count in notes.items() if count]
