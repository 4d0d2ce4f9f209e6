"""From a file to parsed columns and fitted statistics. Nothing here knows of torch."""

from litmlp.tables.names import find_columns
from litmlp.tables.new_rows import NewRows
from litmlp.tables.options import Notes, ReadOptions, Stated
from litmlp.tables.reading import read_parts, read_table
from litmlp.tables.schema import Schema
from litmlp.tables.statistics import Scaling, Statistics
from litmlp.tables.target import Target
from litmlp.tables.targets import Outcome, Targets
from litmlp.tables.writing import table_writer, write_table

__all__ = [
    "NewRows",
    "Notes",
    "Outcome",
    "ReadOptions",
    "Scaling",
    "Schema",
    "Stated",
    "Statistics",
    "Target",
    "Targets",
    "find_columns",
    "read_parts",
    "read_table",
    "table_writer",
    "write_table",
]
