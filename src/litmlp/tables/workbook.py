"""A sheet of an xlsx workbook, with the types that its cells declare."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from litmlp.errors import LitmlpError, suggest
from litmlp.tables.blocks import BLANKS, Block
from litmlp.tables.distinct import Percentage, as_text
from litmlp.tables.frames import typed_column
from litmlp.tables.layout import Layout
from litmlp.tables.limits import check_limit
from litmlp.tables.options import Notes, ReadOptions

Grid = list[list[Any]]
PERCENT_STYLE = rb'numFmtId="(9|10)"|formatCode="[^"]*%'
# A sheet with more cells than this, and than the workbook has bytes, is nearly all empty.
LARGE_SHEET = 5_000_000


def sheet_parts(path: Path, options: ReadOptions, notes: Notes) -> Iterator[pd.DataFrame]:
    """The named sheet or, by default, the one with the most cells."""
    sheet, grid = _read(path, options.sheet, notes)
    merged = sheet.merged_cell_ranges if options.fill_merged else []
    _fill_merged(grid, [each for each in merged if each[0][1] == each[1][1]])
    lines = ((line, [*map(as_text, row)]) for line, row in enumerate(grid, start=1))
    layout = Layout.find(lines, options, path, notes)
    top = layout.last_line_above_data
    # Across the table's whole width, a merged range is a heading.
    wide = len(layout.names) - sum(not name for name in layout.header)
    _fill_merged(grid, [(a, b) for a, b in merged if a[0] >= top and b[1] - a[1] + 1 < wide])
    width = _table_width(grid[top:], layout, notes)
    below = [(line, [*map(as_text, row[:width])]) for line, row in enumerate(grid[top:], top + 1)]
    layout = layout.cut(width)
    for block in layout.records([Block.of(below, width, path)] if below else [], notes):
        columns = zip(layout.names, *(grid[line - 1] for line in block.lines), strict=False)
        typed = {name: _column(name, cells) for name, *cells in columns}
        frame = pd.DataFrame(typed).set_axis(pd.Index(block.lines, name="line"))
        frame.attrs = {"sheet": sheet.name, "header": layout.header_line}
        yield frame


def _read(path: Path, name: str | None, notes: Notes) -> tuple[CalamineSheet, Grid]:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
            check_limit("bytes of unpacked workbook", unpacked, path)
            styles = (archive.read(each) for each in archive.namelist() if each == "xl/styles.xml")
            has_percentages = any(re.search(PERCENT_STYLE, each) for each in styles)
        with path.open("rb") as file:  # by content: workbooks turn up under other endings
            book = CalamineWorkbook.from_filelike(file)
        if name is not None and name not in book.sheet_names:
            raise LitmlpError(f"{path} has no sheet {name}. {suggest(name, book.sheet_names)}")
        names = book.sheet_names if name is None else [name]
        sheets = (book.get_sheet_by_name(each, load_merged_cells=True) for each in names)
        sheet = max(sheets, key=lambda each: each.height * each.width)
    except (CalamineError, zipfile.BadZipFile) as error:
        if "Cell limit" in str(error):
            raise _too_sparse(path) from error
        raise LitmlpError(
            f"{path} is a damaged workbook or another zip file. Unpack or save it again."
        ) from error
    if sheet.total_height * sheet.total_width > max(LARGE_SHEET, unpacked):
        raise _too_sparse(path)
    if name is None:
        notes[f"other sheet beside {sheet.name} (left out)"] += len(book.sheet_names) - 1
    grid = sheet.to_python(skip_empty_area=False)
    if has_percentages:
        _mark_percentages(path, sheet.name, grid)
    return sheet, grid


def _too_sparse(path: Path) -> LitmlpError:
    return LitmlpError(
        f"A sheet of {path} spans millions of empty cells, because of a stray cell far from its "
        "table. Ctrl+End goes there: delete it, and save the workbook again."
    )


def _mark_percentages(path: Path, name: str, grid: Grid) -> None:
    """A cell that shows 50% holds 0.5. Only openpyxl, which is slower, gives a cell's format."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[name]
        sheet.reset_dimensions()  # some programs state them wrongly
        for cell in (cell for row in sheet.iter_rows() for cell in row):
            if type(cell.value) not in (int, float):
                continue
            if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):  # unless it is quoted
                grid[cell.row - 1][cell.column - 1] = Percentage(float(f"{100 * cell.value:.15g}"))


def _fill_merged(grid: Grid, ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    for (top, left), (bottom, right) in ranges:
        for row in grid[top : bottom + 1]:
            count = len(row[left : right + 1])
            row[left : right + 1] = grid[top][left : left + 1] * count


def _table_width(rows: Grid, layout: Layout, notes: Notes) -> int:
    """It ends at the first empty column past the header. Cells beyond that are remarks."""
    width = max((i + 1 for i, name in enumerate(layout.header) if name), default=len(layout.names))
    while width < len(layout.names) and any(row[width] != "" for row in rows):
        width += 1
    beside = sum(len(row) - width - row[width:].count("") for row in rows)
    notes["cell beside the table (left out)"] += beside
    return width


def _column(name: str, cells: list[Any]) -> pd.Series:
    plain = [(cell.strip(BLANKS) or None) if isinstance(cell, str) else cell for cell in cells]
    return typed_column(pd.Series(plain, dtype=object, name=name))
