"""A text file's encoding and separator, from a sample of it."""

import csv
import re
from collections import Counter
from pathlib import Path

import charset_normalizer

from litmlp.errors import LitmlpError

COMMENT = re.compile(r"#[ #!]|//|;;+ |```|sep=.$")
# Commas that a spreadsheet added at the ends of lines that have another separator.
PADDING = re.compile(r"(?<=[;\t|]),+(?=\s*$)")
SPACES = " "  # as a separator, any run of spaces and tabs
ONE_COLUMN = "\x1f"  # a separator that no text has
SAMPLE_LINES = 200
NUMBER = re.compile(r"[-+]?[\d.,]*\d\.?(e[-+]?\d+)?")
# Signs that a cell was not split far enough. A comma within a number or a sentence is none.
UNSPLIT = re.compile(r"[;\t|]|(?<!\d),(?! )|,(?![\d ])|,\d+,\d+,|\d  +[-\d]|\d [-\d]\S* [-\d]")


def find_encoding(sample: bytes, path: Path) -> str:
    match = charset_normalizer.from_bytes(sample).best()
    if match is None:
        raise LitmlpError(f"{path} is not a text file. Save the table as CSV, xlsx or Parquet.")
    return match.encoding


def find_separator(head: list[str]) -> str:
    """The one that gives most rows the same number of cells, and leaves those cells tidy."""
    lines = [PADDING.sub("", line) for line in head[:SAMPLE_LINES] if line.strip()]
    # The last comment may be a header, as in "# of rooms|price", so it gets a say in a tie.
    comment = [line for line in lines if line.startswith("#") and COMMENT.match(line)][-1:]
    lines = [line for line in lines if not COMMENT.match(line)] or lines
    separators = [each for each in "\t;|," if any(each in line for line in lines)]
    return max(
        [*separators, SPACES, ONE_COLUMN],
        key=lambda each: (_fit(lines, each), _fit(comment + lines, each)),
    )


def single_spaced(line: str) -> str:
    return line.replace("\t", " ").strip(" \n") + "\n"


def _fit(lines: list[str], separator: str) -> tuple[float, float]:
    """How evenly it splits the lines and, to settle a tie, the share of the cells that are tidy."""
    lines = [*map(single_spaced, lines)] if separator == SPACES else lines
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0, 0
    lengths = Counter(len(row) for row in rows if len(row) > 1 or separator == ONE_COLUMN)
    if not lengths:
        return 0, 0
    ((width, count),) = lengths.most_common(1)
    cells = [cell[:200] for row in rows if len(row) == width for cell in row[:50]]
    tidy = sum(not UNSPLIT.search(cell) for cell in cells) / len(cells)
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells) / len(cells)
    if separator == ONE_COLUMN and (tidy < 1 or any(", " in line for line in lines)):
        return 0, 0  # it is always even
    if separator == SPACES and numbers < (1 / 2 if width == 2 else 1 / 5):
        return 0, 0  # phrases, not columns
    # A title or a short row has fewer cells than the table, but hardly a row has more.
    shorter = sum(seen for length, seen in lengths.items() if length < width)
    return (count + shorter / 2) / len(rows), tidy
