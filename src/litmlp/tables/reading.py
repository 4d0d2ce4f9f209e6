"""A file, however it was saved, as a DataFrame with a row for each record.

Text files give text cells, and the other formats keep their types. The index holds the lines, and
`attrs` holds the `ReadOptions` that were worked out, such as the separator.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from litmlp.tables.delimited import Delimited
from litmlp.tables.distinct import is_gap
from litmlp.tables.files import TableFile
from litmlp.tables.frames import take_rows, without_stated_missing
from litmlp.tables.layout import Layout, NoRowsError, no_rows
from litmlp.tables.limits import check_limit, check_memory
from litmlp.tables.names import unnamed
from litmlp.tables.options import Notes, ReadOptions
from litmlp.tables.tidying import data_rows

PROGRESS_SECONDS = 3.0

Parts = Iterator[tuple[pd.DataFrame, float]]  # each with the share of the file that has been read


def read_table(
    path: Path, options: ReadOptions | None = None, notes: Notes | None = None
) -> pd.DataFrame:
    """Read CSV or TSV (also gzipped), xlsx or Parquet. What is left out is counted in `notes`."""
    notes = Notes() if notes is None else notes
    records = read_records(path, options or ReadOptions(), notes)
    return take_rows(records, data_rows(records, notes))


def read_records(path: Path, options: ReadOptions, notes: Notes) -> pd.DataFrame:
    parts, rows = [], 0
    for part in read_parts(path, options, notes, whole=True):
        parts.append(part)
        rows += len(part)
        check_limit("rows", rows, path)
        check_memory(path, cells=rows * part.shape[1])
    frame = pd.concat(parts)
    spare = (n for i, n in enumerate(frame) if n == unnamed(i) and n not in options.expected)
    return frame.drop(columns=[name for name in spare if is_gap(frame[name], words=()).all()])


def read_parts(
    path: Path, options: ReadOptions, notes: Notes, *, whole: bool = False
) -> Iterator[pd.DataFrame]:
    """The records in parts. Unless all are to be held, a part of CSV or Parquet has a bounded size."""
    with path.open("rb") as file:
        signature = file.read(4)
    read = {b"PAR1": _parquet_parts, b"PK\3\4": _sheet_parts}.get(signature, _text_parts)
    read = _parquet_parts if not signature and path.suffix.lower() == ".parquet" else read
    rows, next_report = 0, time.monotonic() + PROGRESS_SECONDS
    for part, share in read(path, options, notes, whole):
        rows += len(part)
        if time.monotonic() > next_report:
            logging.getLogger("litmlp").info(f"Reading {path.name}: {share:.0%}, {rows:,} rows")
            next_report = time.monotonic() + PROGRESS_SECONDS
        if len(part) and options.every_record:
            doubtful = len(part) - len(data_rows(part, Notes()))
            notes["row that is empty, or may be a heading or a total (kept)"] += doubtful
        if len(part):
            yield without_stated_missing(part, options, notes)
    if not rows and not (options.row_groups and options.row_groups.start):
        raise no_rows(path)


@contextmanager
def unless_empty(file: TableFile, notes: Notes) -> Iterator[None]:
    """Among several files, some may well have no rows."""
    try:
        yield
    except NoRowsError:
        if file.name is None:
            raise
        notes["file without rows (left out)"] += 1


def _text_parts(path: Path, options: ReadOptions, notes: Notes, whole: bool) -> Parts:
    file = Delimited(path, options, whole=whole)
    layout = Layout.find(file.rows(), options, path, notes)
    found = {"separator": file.separator, "encoding": file.encoding, "header": layout.header_line}
    blocks = file.blocks(len(layout.names), layout.last_line_above_data)
    for block in layout.records(blocks, notes):
        columns = dict(
            zip(layout.names, map(pd.arrays.ArrowStringArray, block.columns), strict=True)
        )
        frame = pd.DataFrame(columns, index=pd.Index(block.lines, name="line"), copy=False)
        frame.attrs.update(found)
        yield frame, min(file.characters_read / file.size, 1)


def _sheet_parts(path: Path, options: ReadOptions, notes: Notes, whole: bool) -> Parts:
    from litmlp.tables.workbook import sheet_parts

    return ((part, 1) for part in sheet_parts(path, options, notes))


def _parquet_parts(path: Path, options: ReadOptions, notes: Notes, whole: bool) -> Parts:
    from litmlp.tables.parquet import parquet_parts

    return parquet_parts(path, notes, whole, options.row_groups)
