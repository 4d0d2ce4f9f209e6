"""A DataFrame in the form that the parsers take: strings as `TEXT`, and other types as they are."""

import re
from collections.abc import Hashable
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from litmlp.errors import LitmlpError
from litmlp.tables.distinct import Distinct, declared_kind
from litmlp.tables.limits import check_cell_lengths
from litmlp.tables.names import unnamed
from litmlp.tables.options import Notes, ReadOptions
from litmlp.tables.texts import TEXT, as_array, floats, matches, only

TIMES = (pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex)


def as_table(frame: pd.DataFrame, options: ReadOptions, notes: Notes) -> pd.DataFrame:
    """For a DataFrame from Python. An index of times, or with an expected name, is a column."""
    columns = {str(name): cells for name, cells in frame.items()}
    if len(columns) < frame.shape[1]:
        names = frame.columns.map(str)
        raise LitmlpError(f"Column names must differ, got {list(names[names.duplicated()])} again.")
    for place, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(place)
        if isinstance(level, TIMES) or str(name) in options.expected:
            # A CSV file of this frame would have it as its first column.
            title = unnamed(place) if name is None else str(name)
            columns = {title: level.to_series(name=title)} | columns
    try:
        typed = {name: typed_column(cells).array for name, cells in columns.items()}
    except UnicodeError as error:
        raise LitmlpError(f"{error.args[1]!a} is not valid Unicode. Decode it again.") from error
    table = pd.DataFrame(typed, pd.RangeIndex(len(frame)), copy=False)
    return without_stated_missing(table, options, notes)


def take_rows(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Without a copy if they are all of its rows. `rows` must ascend."""
    return frame if len(rows) == len(frame) else frame.take(rows)


def typed_column(column: pd.Series) -> pd.Series:
    dtype = column.dtype
    if isinstance(dtype, pd.StringDtype):
        return _as_text(column)
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(dtype, pd.SparseDtype):
        return typed_column(pd.Series(np.asarray(column), name=column.name))
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        return pd.Series(pa.array(column).to_pandas().array, name=column.name)
    if declared_kind(column):
        return column
    if pd.api.types.infer_dtype(column) not in ("string", "empty"):
        cells = [*map(_plain_cell, column.astype(object))]
        column = pd.Series(cells, column.index, name=column.name, dtype=object)
    found = pd.api.types.infer_dtype(column)
    if found in ("string", "empty"):
        return _as_text(column.astype(TEXT))
    if found in ("integer", "floating", "mixed-integer-float", "boolean"):
        with np.errstate(invalid="ignore"):
            return column.convert_dtypes()
    return column


def _as_text(column: pd.Series) -> pd.Series:
    texts = as_array(column.array)
    check_cell_lengths(texts, f"Column {column.name}")
    return pd.Series(pd.arrays.ArrowStringArray(texts), column.index, name=column.name, copy=False)


def _plain_cell(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value.encode().decode()  # which finds what Arrow cannot hold
    if isinstance(value, int) and abs(value) >= 2**64:
        return Decimal(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.array(np.array([value]))[0]
    if not isinstance(value, Hashable) or isinstance(value, tuple):  # a list, say
        return str(value)
    if isinstance(value, Decimal) and not value.is_finite():
        return None
    return None if pd.isna(value) else value


def without_stated_missing(frame: pd.DataFrame, options: ReadOptions, notes: Notes) -> pd.DataFrame:
    if not options.missing:
        return frame
    # -200 is also written -200.0 and -200,0.
    pattern = f"(?i)({'|'.join(map(re.escape, options.missing))})([.,]0+)?"
    stated = as_array(options.missing)
    numbers = floats(only(stated, matches(stated, r"[-+]?\d+(\.\d+)?(e[-+]?\d+)?")))
    for name, column in frame.items():
        if declared_kind(column) == "number":
            found = np.isin(column.to_numpy(float, na_value=np.nan), numbers)
        else:
            values = Distinct.of(column)
            found = matches(values.texts, pattern)[values.codes]
        notes["cell with a --data.missing value (kept, as a gap)"] += int(found.sum())
        if found.any():
            frame[name] = (column.convert_dtypes() if column.dtype == bool else column).mask(found)
    return frame
