"""Tables to Parquet, exactly, or to CSV that is safe to open in a spreadsheet."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from litmlp.errors import LitmlpError
from litmlp.files import open_atomically
from litmlp.tables.distinct import Distinct
from litmlp.tables.options import Notes

FORMULA, NEEDS_QUOTES = r"^[-+=@\t\r]", r'[,";\t\r\n]'
PREFIXED = "cell that a spreadsheet would run as a formula (written after a ')"


@contextmanager
def table_writer(path: Path, notes: Notes) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Gives a function that adds rows. The file appears only once all of them are written."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise LitmlpError(f"--output must end in .csv or .parquet, got {path}.")
    with open_atomically(path) as file, ExitStack() as closing:
        parquet_writer = None

        def write(frame: pd.DataFrame) -> None:
            nonlocal parquet_writer
            is_csv = path.suffix.lower() == ".csv"
            table = pa.table({name: _as_arrow(column, is_csv) for name, column in frame.items()})
            if is_csv:
                if not file.tell():
                    file.write(_csv_lines([pa.array([name]) for name in table.column_names], notes))
                file.write(_csv_lines([column.combine_chunks() for column in table.columns], notes))
                return
            from pyarrow import parquet

            parquet_writer = parquet_writer or closing.enter_context(
                parquet.ParquetWriter(file, table.schema)
            )
            parquet_writer.write_table(_as_first(table, parquet_writer.schema))

        yield write


def write_table(frame: pd.DataFrame, path: Path) -> None:
    with table_writer(path, Notes()) as write:
        write(frame)


def _as_first(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Rows from another file may hold a column in another type, such as a narrower integer."""
    try:
        return table.cast(schema)
    except pa.ArrowException as error:
        raise LitmlpError(
            f"The files hold an id or a kept column in different types ({error}). "
            "Give a folder or a .csv file as --output."
        ) from error


def _as_arrow(column: pd.Series, is_csv: bool) -> pa.Array:
    """A column of mixed types becomes text. So do dates and durations, in a CSV file."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype == object and not is_csv:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(column, from_pandas=True)
    if column.dtype == object or (is_csv and column.dtype.kind in "bmM"):
        values = Distinct.of(column)
        return values.texts.take(values.codes)
    return pa.array(column)


def _csv_lines(columns: list[pa.Array], notes: Notes) -> pa.Buffer:
    """Joined here since Arrow's writer quotes every text, and pandas' takes ten times as long."""
    lines = pc.binary_join_element_wise(*(_csv_cells(column, notes) for column in columns), ",")
    whole = pa.ListArray.from_arrays([0, len(lines) + 1], pa.concat_arrays([lines, pa.array([""])]))
    return pc.binary_join(whole, "\n")[0].as_buffer()


def _csv_cells(column: pa.Array, notes: Notes) -> pa.Array:
    text = pc.cast(column, pa.string()).fill_null("")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return text
    if not pc.any(pc.match_substring_regex(text, f"{FORMULA}|{NEEDS_QUOTES}")).as_py():
        return text
    is_number = pc.match_substring_regex(text, r"^[-+][\d.,]*(\d[eE][-+]?\d+)?$")
    is_formula = pc.and_not(pc.match_substring_regex(text, FORMULA), is_number)
    notes[PREFIXED] += pc.sum(is_formula, min_count=0).as_py()
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, NEEDS_QUOTES), quoted, text)
