"""The rows of a table's files, and what a checkpoint keeps of how they were read."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd

from litmlp.data.stored import packed, unpacked
from litmlp.tables import Notes, ReadOptions
from litmlp.tables.files import TableFile
from litmlp.tables.frames import take_rows
from litmlp.tables.joining import Header, joined
from litmlp.tables.layout import no_rows
from litmlp.tables.limits import check_memory
from litmlp.tables.reading import read_records, unless_empty
from litmlp.tables.tidying import data_rows

Reading = dict[str, Any]  # of one file: its checksum, and the options that were worked out


@dataclass
class Source:
    """The files that one flag names. Each array has an entry for each row of `table`."""

    table: pd.DataFrame
    rows: np.ndarray  # the number of that record in its file
    file_of_row: np.ndarray  # as a place in `readings`
    readings: list[Reading] = field(default_factory=list)
    is_added: np.ndarray | None = None  # in a sample: taken for its class, and not drawn

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        return cls(frame, np.arange(len(frame)), np.zeros(len(frame), dtype=int))

    @classmethod
    def read(
        cls,
        files: Sequence[TableFile],
        options: ReadOptions,
        stored: Sequence[Reading | None],
        expected: Sequence[str],
        notes: Notes,
    ) -> Self:
        """A file that a checkpoint knows is read as it was then, with nothing guessed."""
        known = {each["checksum"]: each for each in stored if each}
        tables, records, readings, header, cells = [], [], [], None, 0
        for file in files:
            with file.path.open("rb") as opened:
                checksum = hashlib.file_digest(opened, "sha256").hexdigest()
            before = known.get(checksum) or known.get(None) or {"options": {}, "rows": None}
            with unless_empty(file, notes):
                table = read_records(file.path, replace(options, **before["options"]), notes)
                rows = (
                    data_rows(table, notes) if before["rows"] is None else unpacked(before["rows"])
                )
                table = file.with_partitions(take_rows(table, rows), expected)
                table.attrs.update(before["options"])
                header = header or Header.of(table, file)
                tables.append(file.located(header.conform(table, file) if file.name else table))
                records.append(rows)
                readings.append({"checksum": checksum, "options": table.attrs})
                check_memory(file.path, cells=(cells := cells + table.size))
        if not tables:
            raise no_rows(files[0].path)
        file_of_row = np.repeat(np.arange(len(tables)), [*map(len, tables)])
        return cls(joined(tables), np.concatenate(records), file_of_row, readings)

    def keep(self, table: pd.DataFrame, chosen: np.ndarray) -> None:
        """Notes which rows are used, with their columns named as in `table`."""
        self.table = table if chosen.all() else table[chosen]
        self.rows, self.file_of_row = self.rows[chosen], self.file_of_row[chosen]

    @property
    def parts(self) -> list[pd.DataFrame]:
        """Files that were saved in different ways may spell their numbers differently too."""
        if len(self.readings) < 2:
            return [self.table]
        parts, first = [], 0
        for options, alike in groupby(reading["options"] for reading in self.readings):
            start, stop = self.file_of_row.searchsorted([first, first := first + len([*alike])])
            parts.append(self.table.iloc[start:stop])
            parts[-1].attrs = options
        return [part for part in parts if len(part)]

    def as_dicts(self) -> list[Reading]:
        starts = self.file_of_row.searchsorted(range(1, len(self.readings)))
        each = zip(self.readings, np.split(self.rows, starts), strict=False)
        return [reading | {"rows": packed(rows)} for reading, rows in each]
