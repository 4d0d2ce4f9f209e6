"""Rows from several files, or from several parts of one, as one table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from litmlp.errors import LitmlpError
from litmlp.tables.distinct import declared_kind
from litmlp.tables.files import TableFile
from litmlp.tables.frames import typed_column
from litmlp.tables.names import find_columns, unnamed
from litmlp.tables.options import Notes, ReadOptions
from litmlp.tables.reading import read_parts, unless_empty


@dataclass
class Header:
    """The columns of a table's first file, which the others must have too, in any order.

    Args:
        kinds: For each column, what its declared type holds and the first file that showed it.
    """

    file: str
    kinds: dict[str, tuple[str, str] | None]

    @classmethod
    def of(cls, frame: pd.DataFrame, file: TableFile) -> Self:
        return cls(str(file.path), dict.fromkeys(map(str, frame.columns)))

    def conform(self, frame: pd.DataFrame, file: TableFile) -> pd.DataFrame:
        """The frame with the first file's names, in their order."""
        frame, remedy = find_columns(frame, [], self.kinds), "Give all files the same columns."
        # A separator at the end of each line makes a column without a name, in some files only.
        spare = {unnamed(max(len(self.kinds), frame.shape[1]) - 1)}
        if lacking := [name for name in self.kinds if name not in frame and name not in spare]:
            raise LitmlpError(
                f"{file.path} has no column {lacking[0]}, as {self.file} has. {remedy}"
            )
        if extra := [name for name in frame if name not in self.kinds and name not in spare]:
            raise LitmlpError(
                f"{file.path} has a column {extra[0]} that {self.file} lacks. {remedy}"
            )
        if [*frame.columns] != [*self.kinds]:
            frame = frame.reindex(columns=[*self.kinds])
        for name, cells in frame.items() if frame.index.name != "line" else ():
            self._check_kind(str(name), cells, file)
        return frame

    def _check_kind(self, name: str, cells: pd.Series, file: TableFile) -> None:
        declared, known = declared_kind(cells), self.kinds[name]
        kind = "text" if declared in (None, "category") else f"{declared}s"
        if (known and known[0] == kind) or cells.isna().all():
            return
        first, where = self.kinds[name] = known or (kind, str(file.path))
        if kind != first:
            raise LitmlpError(
                f"Column {name} holds {kind} in {file.path}, but {first} in {where}. "
                "Write it with one type in all files."
            )


def parts_of_files(
    files: Sequence[TableFile], share: slice, options: ReadOptions, notes: Notes
) -> Iterator[pd.DataFrame]:
    """Those of a share of the files, with the columns of the very first."""

    def parts(
        chosen: Sequence[TableFile], notes: Notes
    ) -> Iterator[tuple[pd.DataFrame, TableFile]]:
        for file in chosen:
            with unless_empty(file, notes):
                for frame in read_parts(file.path, options, notes):
                    yield file.with_partitions(frame, options.expected), file

    first = next(parts(files, Notes()), None) if len(files) > 1 else None
    header = first and Header.of(*first)
    for frame, file in parts(files[share], notes):
        yield file.located(header.conform(frame, file) if header else frame)


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """As `pd.concat`, which forgets a column's type if a part has other labels, or no values."""
    if len(frames) == 1:
        return frames[0]
    whole = pd.concat(frames)
    types = zip(*(frame.dtypes for frame in frames), strict=True)
    for name, (first, *others) in zip(frames[0].columns, types, strict=True):
        if any(other != first for other in others):
            whole[name] = _joined_column([frame[name] for frame in frames]).array
    whole.attrs = frames[0].attrs
    return whole


def _joined_column(parts: list[pd.Series]) -> pd.Series:
    have_values = [part.notna().any() for part in parts]
    have_values[0] |= not any(have_values)
    filled, is_filled = [*compress(parts, have_values)], np.repeat(have_values, [*map(len, parts)])
    cells = pd.concat(filled, ignore_index=True)
    is_category = all(declared_kind(part) == "category" for part in filled)
    cells = cells.astype("category") if is_category else typed_column(cells)
    return cells.set_axis(np.flatnonzero(is_filled)).reindex(range(len(is_filled)))
