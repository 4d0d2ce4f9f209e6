"""Finding the table among a file's rows: its header, and the records below it."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from litmlp.errors import LitmlpError
from litmlp.tables.blocks import BLANKS, Block, Row
from litmlp.tables.dialect import COMMENT
from litmlp.tables.distinct import GAP_WORDS
from litmlp.tables.limits import check_limit
from litmlp.tables.names import is_position, plain_name, unnamed
from litmlp.tables.options import Notes, ReadOptions

SAMPLE_ROWS = 100
# Loosely: numbers in any spelling, dates and times.
DIGITS = re.compile(r"[^\w\s]{0,2}(R\$)?\s?[-+]?[.,]?\d[\d.,:/ T-]*([eE][-+]?\d+)?\s?[^\w\s]?")
GAPS = {"", *GAP_WORDS}


@dataclass(frozen=True)
class Layout:
    names: list[str]
    header: list[str]  # as it stands in the file, or empty
    header_line: int  # or 0
    last_line_above_data: int

    @classmethod
    def find(cls, every_row: Iterable[Row], options: ReadOptions, path: Path, notes: Notes) -> Self:
        trimmed = ((line, [cell.strip(BLANKS) for cell in row]) for line, row in every_row)
        filled = ((line, row) for line, row in trimmed if any(row))
        sample = list(islice(filled, SAMPLE_ROWS + (options.header or 0)))
        lines, rows = [line for line, _ in sample], [row for _, row in sample]
        check_limit("columns", max(map(len, rows), default=0), path)
        if options.header:
            start, has_header = bisect_left(lines, options.header), True
        else:
            start, has_header = _first_row(rows, options)
        if start >= len(rows):
            raise no_rows(path)
        notes["title line (left out)"] += start
        above = start + has_header
        header, data = rows[start:above], rows[above:]
        if header and data and _is_units_row(data[0], data[1:], options):
            notes["row of units (left out)"] += 1
            above += 1
        names = _names(header[0] if header else list(options.names), data, is_header=has_header)
        last_above = lines[above - 1] if above else 0
        return cls(names, header[0] if header else [], lines[start] * has_header, last_above)

    def cut(self, width: int) -> Self:
        return replace(self, names=self.names[:width], header=self.header[:width])

    def records(self, blocks: Iterable[Block], notes: Notes) -> Iterator[Block]:
        """All rows but blank lines, empty rows at the end, and the top of a further table."""
        held = None  # rows whose fate depends on what follows them
        for block in blocks:
            block = block if held is None else held + block
            if len(self.header) > 1:
                block = self._without_further_headers(block, notes)
            is_settled = np.arange(len(block)) < _start_of_filler(block, len(block))
            held = None if is_settled.all() else block[~is_settled]
            yield self._without_blank_lines(block if held is None else block[is_settled], notes)
        if held is not None:
            is_last = np.logical_and.accumulate(held.is_empty[::-1])[::-1]
            notes["empty row (left out)"] += int(is_last.sum())
            yield self._without_blank_lines(held[~is_last], notes)

    def _without_further_headers(self, block: Block, notes: Notes) -> Block:
        """A repeated header, with the empty rows and the title that lead up to it."""
        is_header = block.begins_with([name or None for name in self.header])
        if not is_header.any():
            return block
        unwanted, is_empty = is_header.copy(), block.is_empty
        for place in np.flatnonzero(is_header).tolist():
            unwanted[_start_of_filler(block, place) : place] = True
        notes["repeated header (left out)"] += int(is_header.sum())
        notes["empty row (left out)"] += int((unwanted & is_empty).sum())
        notes["title line (left out)"] += int((unwanted & ~is_empty & ~is_header).sum())
        return block[~unwanted]

    def _without_blank_lines(self, block: Block, notes: Notes) -> Block:
        named = max((i + 1 for i, name in enumerate(self.header) if name), default=len(self.names))
        if not (is_short := block.lengths < named).any():
            return block
        is_blank = is_short & (block.lengths <= 1) & block.is_empty
        notes["empty row (left out)"] += int(is_blank.sum())
        notes["short row (kept, with gaps)"] += int((is_short & ~is_blank).sum())
        return block[~is_blank]


class NoRowsError(LitmlpError):
    pass


def no_rows(path: Path) -> LitmlpError:
    return NoRowsError(f"{path} has no rows of data. Give a file with a header and rows.")


def _start_of_filler(block: Block, end: int) -> int:
    """Where the rows before `end` begin to be an empty one, and then empty ones or titles."""
    is_empty = block.is_empty[:end]
    if not is_empty.any():
        return end
    is_data = ~(is_empty | block.is_lone_text[:end])
    after_data = np.flatnonzero(is_data).max(initial=-1) + 1
    return int(np.flatnonzero(is_empty[after_data:]).min(initial=end - after_data) + after_data)


def _first_row(rows: list[list[str]], options: ReadOptions) -> tuple[int, bool]:
    """Where the table starts, and whether that row is a header."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = max(Counter(filled).items(), key=lambda seen: seen[::-1], default=(0, 0))[0]
    full = [place for place, count in enumerate(filled) if 2 * count > usual]
    if not full:
        return len(rows), False
    may_have_header = options.header is None
    if may_have_header and (named := _row_with_expected_names(rows, full, options)) is not None:
        return named, True
    start = next((place for place in full if not COMMENT.match(rows[place][0])), full[0])
    # A model that was trained without a header names its columns by number.
    may_have_header &= not all(re.fullmatch(r"column \d+", n) for n in options.expected or [""])
    if may_have_header and _is_header(rows[start], rows[start + 1 :]):
        return start, True
    above = rows[start - 1]
    if may_have_header and start - 1 in full and len(above) == len(rows[start]):
        return start - 1, True  # it only looked like a comment: "# of rooms"
    fewest = 1 if options.every_record else 2
    while start and filled[start - 1] >= fewest and len(rows[start - 1]) == len(rows[start]):
        if COMMENT.match(rows[start - 1][0]):
            break
        start -= 1  # a record with many gaps
    return start, False


def _row_with_expected_names(
    rows: list[list[str]], candidates: list[int], options: ReadOptions
) -> int | None:
    """A value among the data may equal a name by chance, so the row must also look like a header."""
    expected = set(map(plain_name, options.expected))
    if all(map(is_position, expected)) and len(expected) < 2:
        return None
    found = {place: expected & set(map(plain_name, rows[place])) for place in candidates}
    for place in sorted(candidates, key=lambda place: -len(found[place])):
        words = [name for name in found[place] if not is_position(name)]
        if not words and (found[place] != expected or not expected):
            continue
        if place == candidates[0] or len(found[place]) > 1 or _stands_out(rows, place):
            return place
    return None


def _stands_out(rows: list[list[str]], place: int) -> bool:
    """Whether a row differs from the data, and has none of it above itself."""
    above = [row for row in rows[:place] if len(row) == len(rows[place])]
    others = rows[place + 1 :] + above[1:]
    return not above or (_is_header(rows[place], others) and not _has_digits(above, others))


def _has_digits(rows: list[list[str]], data: list[list[str]]) -> bool:
    digits = _columns_of_digits(data, len(rows[0]))
    return len(digits) > 1 and any(all(DIGITS.fullmatch(row[i]) for i in digits) for row in rows)


def _columns_of_digits(rows: list[list[str]], width: int) -> list[int]:
    def is_digits(index: int) -> bool:
        cells = [row[index] for row in rows if index < len(row) and row[index].lower() not in GAPS]
        return 2 * sum(bool(DIGITS.fullmatch(cell)) for cell in cells) > len(cells)

    return [index for index in range(width) if is_digits(index)]


def _is_header(first: list[str], below: list[list[str]]) -> bool:
    """A header has words above columns of numbers, and does not turn up again below itself."""
    if digits := _columns_of_digits(below or [first], len(first)):
        cells = [first[index] for index in digits if first[index].lower() not in GAPS]
        counts_up = first[:3] == ["0", "1", "2"] and first == [str(n) for n in range(len(first))]
        return counts_up or not all(map(DIGITS.fullmatch, cells))
    others = [row for row in below if row != first]
    recurring = sum(any(row[i : i + 1] == [cell] for row in others) for i, cell in enumerate(first))
    return 2 * recurring <= len(first)


def _is_units_row(row: list[str], below: list[list[str]], options: ReadOptions) -> bool:
    """Words above the columns of numbers. Only in brackets can they not be a record's."""
    digits = _columns_of_digits(below, len(row))
    units = [row[index] for index in digits if row[index] not in ("", "-")]
    if not units or any(DIGITS.fullmatch(unit) or unit.lower() in GAPS for unit in units):
        return False
    others = (cell for index, cell in enumerate(row) if index not in digits or options.every_record)
    return all(cell in ("", "-") or re.fullmatch(r"[(\[]\D.*", cell) for cell in others)


def _names(given: list[str], data: list[list[str]], *, is_header: bool) -> list[str]:
    width = Counter(map(len, data)).most_common(1)[0][0] if data else len(given)
    # R writes row names without a name above them.
    if is_header and width == len(given) + 1 and any(row[-1] for row in data if len(row) == width):
        given = ["", *given]
    given = given + [""] * (width - len(given)) if is_header else (given + [""] * width)[:width]
    seen: Counter[str] = Counter()
    names = []
    for index, name in enumerate(given):
        seen[name] += 1
        again = f" ({seen[name]})" if seen[name] > 1 else ""
        names.append(name + again if name else unnamed(index))
    return names
