"""A block of a file's rows, as columns of trimmed text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from litmlp.errors import LitmlpError
from litmlp.tables.limits import check_memory
from litmlp.tables.texts import as_numpy, contains

BLANKS = " \t\r\n\0\N{NO-BREAK SPACE}\ufeff"
# A heading or a footnote, if nothing follows it in its row.
PHRASE = r"\pL \S|^```"

Row = tuple[int, list[str]]  # its line in the file, and its cells


@dataclass(frozen=True)
class Block:
    columns: list[pa.Array]  # empty text where a row is too short
    lengths: np.ndarray  # how many cells each row had
    lines: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Row], width: int, path: Path) -> Self:
        """From rows of any length. Past the table's width, only empty cells are allowed."""
        check_memory(path, cells=len(rows) * width)
        for line, row in rows:
            if len(row) > width and "".join(row[width:]).strip(BLANKS):
                raise LitmlpError(
                    f"{path}, line {line}: {len(row)} cells where the table has {width}. "
                    "Mend that line, or name the file's --data.separator."
                )
        padded = zip_longest([""] * width, *(row[:width] for _, row in rows), fillvalue="")
        columns = [pa.array(column[1:], pa.large_string()) for column in padded]
        lengths, lines = np.array([(len(row), line) for line, row in rows]).T
        return cls(columns, lengths, lines).trimmed()

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        columns = [column.filter(chosen) for column in self.columns]
        return type(self)(columns, self.lengths[chosen], self.lines[chosen])

    def __add__(self, other: Self) -> Self:
        pairs = zip(self.columns, other.columns, strict=True)
        lengths, lines = np.r_[self.lengths, other.lengths], np.r_[self.lines, other.lines]
        return type(self)([*map(pa.concat_arrays, pairs)], lengths, lines)

    def trimmed(self) -> Self:
        columns = [pc.utf8_trim(column, BLANKS) for column in self.columns]
        return type(self)(columns, self.lengths, self.lines)

    def begins_with(self, texts: Sequence[str | None]) -> np.ndarray:
        """Which rows have these as their first cells. None stands for any text."""
        found = np.ones(len(self), dtype=bool)
        for column, text in zip(self.columns, texts, strict=False):
            if text is not None and found.any():
                found &= as_numpy(pc.equal(column, text))
        return found

    @cached_property
    def is_empty(self) -> np.ndarray:
        return self.begins_with([""] * len(self.columns))

    @cached_property
    def is_lone_text(self) -> np.ndarray:
        found = self.begins_with([None, *[""] * len(self.columns)]) & (len(self.columns) > 2)
        found[found] = contains(self.columns[0].filter(found), PHRASE)
        return found
