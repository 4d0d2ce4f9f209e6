"""A Parquet file, with the types that it declares."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from litmlp.errors import LitmlpError
from litmlp.tables.frames import typed_column
from litmlp.tables.limits import check_limit, check_memory
from litmlp.tables.names import unnamed
from litmlp.tables.options import Notes

CELLS_IN_A_PART = 2_000_000
BUFFER_BYTES = 2**16
UNNAMED_INDEX = "__index_level_0__"


def parquet_parts(
    path: Path, notes: Notes, whole: bool, row_groups: range | None = None
) -> Iterator[tuple[pd.DataFrame, float]]:
    """Each part comes with the share of the file that has been read."""
    with _opened(path) as file:
        rows, columns = file.metadata.num_rows, file.metadata.num_columns
        earlier = range(row_groups.start if row_groups else 0)
        done = sum(file.metadata.row_group(number).num_rows for number in earlier)
        check_limit("columns", columns, path)
        check_limit("rows", rows * whole, path)
        check_memory(path, cells=rows * columns * whole)
        categories, size = _categories(file), CELLS_IN_A_PART // (columns or 1)
        for part in [file.read()] if whole else file.iter_batches(size, row_groups):
            if len(set(part.column_names)) < part.num_columns:
                raise LitmlpError(f"{path} has two columns of one name. Rename one.")
            pairs = zip(part.column_names, part.columns, strict=True)
            frame = pd.DataFrame({name: _column(name, cells) for name, cells in pairs}, copy=False)
            frame = _with_index(frame.astype(dict.fromkeys(categories, "category")), notes)
            frame.index = pd.RangeIndex(done + 1, done + 1 + len(frame), name="row")
            done += len(frame)
            yield frame, done / max(rows, 1)


def row_groups_of(path: Path) -> list[tuple[int, int]]:
    """The rows of each, and its bytes: as unpacked, but at least those of 64-bit numbers."""
    with _opened(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return [
            (x.num_rows, max(x.total_byte_size, 8 * x.num_rows * x.num_columns)) for x in groups
        ]


@contextmanager
def _opened(path: Path) -> Iterator[parquet.ParquetFile]:
    try:
        # Through a small buffer, or a row group of any size would be read whole.
        with parquet.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise LitmlpError(f"{path} is not a whole Parquet file. Copy it again.") from error


def _column(name: str, cells: pa.Array) -> pd.Series:
    if isinstance(cells.type, pa.BaseExtensionType):  # such as pandas' periods and intervals
        return typed_column(pd.Series(cells.to_pandas().array, name=name))
    return typed_column(pd.Series(pd.arrays.ArrowExtensionArray(cells), name=name))


def _categories(file: parquet.ParquetFile) -> set[str]:
    """Parquet keeps a category of numbers as plain numbers. Its writer notes the type beside them."""
    columns = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    found = {each.get("field_name") for each in columns if each["pandas_type"] == "categorical"}
    if written := (file.metadata.metadata or {}).get(b"ARROW:schema"):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        found |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
    return found & set(file.schema_arrow.names)


def _with_index(frame: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    """pandas stores an index as a column. Without a name, it counts only if it holds times."""
    if UNNAMED_INDEX not in frame:
        return frame
    if frame[UNNAMED_INDEX].dtype.kind in "mM" and unnamed(0) not in frame:
        return frame.rename(columns={UNNAMED_INDEX: unnamed(0)})
    notes["index without a name (left out)"] = 1
    return frame.drop(columns=UNNAMED_INDEX)
