"""A table's files in pieces, each of which one process reads."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from litmlp.errors import LitmlpError
from litmlp.tables import Notes, ReadOptions, read_parts
from litmlp.tables.files import TableFile, is_parquet
from litmlp.tables.frames import take_rows
from litmlp.tables.reading import unless_empty
from litmlp.tables.tidying import data_rows

PIECE_BYTES = 2**26  # of row groups, unpacked; a checkpoint's fingerprint depends on it
CHECKSUM_BLOCK = 2**20
ROWS_IN_A_FILE = 2**40  # at most, so that a file's and a record's number make one


@dataclass(frozen=True)
class Piece:
    """A text file, or some of a Parquet file's row groups."""

    flag: str  # path, val_path or test_path
    file: TableFile
    file_number: int
    state: tuple[int, int]  # the file's size and time of change, when the run began
    size: int  # in bytes, unpacked, and so the same on every machine
    row_groups: range | None = None
    first_row: int = 0
    span: tuple[float, float] = (0, 1)  # the stretch of the file's bytes that it checks

    def parts(
        self, options: ReadOptions, notes: Notes
    ) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        """Frames of a bounded size, each with its records' numbers in the file."""
        done, options = self.first_row, replace(options, row_groups=self.row_groups)
        with self._checked(), unless_empty(self.file, notes):
            for part in read_parts(self.file.path, options, notes):
                rows = data_rows(part, notes)
                frame = take_rows(part, rows)
                yield self.file.with_partitions(frame, options.expected), done + rows
                done += len(part)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """Checks after reading, since the file can change at any moment before."""
        try:
            yield
        except (LitmlpError, OSError):
            self.check()  # then that is the cause
            raise
        self.check()

    def check(self) -> None:
        path, state = self.file.path, None
        with suppress(FileNotFoundError):
            state = state_of(path)
        if state != self.state:
            fate = "vanished" if not state else "been cut short" if state[0] < self.state[0] else ""
            raise LitmlpError(
                f"{path} has {fate or 'changed'} since this run began. Put the original back and "
                "go on with --resume, or start a new run."
            )

    def checksum(self) -> str:
        digest, (start, stop) = hashlib.sha256(), (int(x * self.state[0]) for x in self.span)
        with self._checked(), self.file.path.open("rb") as file:
            file.seek(start)
            for place in range(start, stop, CHECKSUM_BLOCK):
                digest.update(file.read(min(CHECKSUM_BLOCK, stop - place)))
        return digest.hexdigest()


def row_ids(file_numbers: np.ndarray | int, records: np.ndarray) -> np.ndarray:
    return records + ROWS_IN_A_FILE * np.asarray(file_numbers, dtype=np.int64)


def state_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def pieces_of(files: Mapping[str, Sequence[TableFile]]) -> list[Piece]:
    pieces: list[Piece] = []
    for flag, listed in files.items():
        for number, file in enumerate(listed):
            whole = Piece(flag, file, number, state_of(file.path), size=0)
            pieces += _row_group_pieces(whole) if is_parquet(file.path) else [_text_piece(whole)]
    return pieces


def _text_piece(whole: Piece) -> Piece:
    size = whole.state[0]
    with whole.file.path.open("rb") as file:
        if file.read(2) == b"\x1f\x8b" and size >= 4:
            file.seek(size - 4)  # gzip ends with the unpacked size, but counts only up to 4 GB
            size = max(size, int.from_bytes(file.read(), "little"))
    return replace(whole, size=size)


def _row_group_pieces(whole: Piece) -> Iterator[Piece]:
    from litmlp.tables.parquet import row_groups_of

    rows, sizes = np.array([(0, 0), *row_groups_of(whole.file.path)]).cumsum(axis=0).T.tolist()
    if not sizes[-1]:
        yield whole
        return
    start = 0
    for stop in range(1, len(rows)):
        if (size := sizes[stop] - sizes[start]) >= PIECE_BYTES or stop == len(rows) - 1:
            span = sizes[start] / sizes[-1], sizes[stop] / sizes[-1]
            groups = range(start, stop)
            yield replace(whole, size=size, row_groups=groups, first_row=rows[start], span=span)
            start = stop
