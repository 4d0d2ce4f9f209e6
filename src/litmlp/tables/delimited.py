"""CSV and its relatives, as blocks of cells."""

import codecs
import csv
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from litmlp.errors import LitmlpError
from litmlp.tables.blocks import BLANKS, Block, Row
from litmlp.tables.dialect import PADDING, SPACES, find_encoding, find_separator, single_spaced
from litmlp.tables.limits import MOST, check_cell_lengths, check_limit, check_memory
from litmlp.tables.options import ReadOptions

BLOCK_CHARACTERS = 2**22
SAMPLE_BYTES = 2**17
END = "\uffff"  # not a character; read after the last line, to see whether a quote is still open


class Delimited:
    """Looks the file over once, for its size and encoding, before any of it is parsed."""

    def __init__(self, path: Path, options: ReadOptions, *, whole: bool) -> None:
        self.path = path
        with path.open("rb") as file:
            self._is_packed = file.read(2) == b"\x1f\x8b"
        try:
            sample = self._survey(whole)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise LitmlpError(f"{path} is not a whole gzip file. Copy it again.") from error
        self.encoding = options.encoding or find_encoding(sample, path)
        with self._text() as file:
            head = file.readlines(SAMPLE_BYTES)
        self.separator = (options.separator or find_separator(head)).replace("\\t", "\t")
        self._is_padded = self.separator != "," and any(map(PADDING.search, head))
        if len(self.separator) != 1:
            raise LitmlpError(f"--data.separator must be one character, got '{self.separator}'.")

    def _bytes(self) -> IO[bytes]:
        return gzip.open(self.path) if self._is_packed else self.path.open("rb")  # type: ignore[return-value]

    def _text(self) -> "_Text":
        try:
            is_utf8 = codecs.lookup(self.encoding).name == "utf-8"  # which may begin with a mark
            return _Text(self._bytes(), "utf-8-sig" if is_utf8 else self.encoding)
        except LookupError as error:
            raise LitmlpError(f"There is no encoding {self.encoding}. Try utf-8.") from error

    def _survey(self, whole: bool) -> bytes:
        """Sets `size`, and returns the first stretch that can tell encodings apart."""
        self.size, self.characters_read, sample, line = 0, 0, b"", 0
        check_limit("bytes of unpacked text", self.path.stat().st_size, self.path)
        with self._bytes() as file:
            while block := file.read(SAMPLE_BYTES):
                self.size += len(block)
                line = 0 if b"\n" in block or b"\r" in block else line + len(block)
                check_limit("bytes in a line", line, self.path)
                if not sample or (sample.isascii() and not block.isascii()):
                    sample = _whole_lines(block, is_first=not sample)
                if self.size % 2**26 == 0:
                    check_limit("bytes of unpacked text", self.size, self.path)
                    check_memory(self.path, text_bytes=self.size * whole)
        return sample

    def rows(self) -> Iterator[Row]:
        with self._text() as file:
            yield from self._split(file, 0)

    def blocks(self, width: int, done: int) -> Iterator[Block]:
        """The rows after the first `done` lines."""
        with self._text() as file:
            self.characters_read = sum(map(len, itertools.islice(file, done)))
            while text := file.read(BLOCK_CHARACTERS) + file.readline():
                self.characters_read += len(text)
                text = text if text.endswith("\n") else text + "\n"
                cells = self._split_evenly(text, width, done)
                if cells is None:
                    lines = io.StringIO(text).readlines()
                    # A quoted cell that spans lines may run on into the rest of the file.
                    rows = self._split(itertools.chain(lines, file), done, len(lines))
                    cells = Block.of(list(rows), width, self.path)
                done = cells.lines[-1]
                yield cells

    def _split_evenly(self, text: str, width: int, done: int) -> Block | None:
        """By Arrow, which is many times as fast, if each line is one row of the table's width."""
        has_quotes = '"' in text
        if self._is_padded or self.separator == SPACES or not self.separator.isascii():
            return None
        if has_quotes and re.search(f' "(?<=[\\n {re.escape(self.separator)}] ")', "\n" + text):
            return None  # Arrow takes a quote after a space for text
        names = [str(index) for index in range(width)]
        content = text.encode() + b"\n"  # an empty line, which a quote left open would swallow
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(
                    column_names=names, block_size=len(content), use_threads=False
                ),
                arrow_csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        if has_quotes and len(table) != content.count(b"\n"):
            return None
        rows = len(table) - 1
        columns = [column.chunk(0)[:rows] for column in table.columns]
        for column in columns:
            check_cell_lengths(column, self.path)
        lengths = np.full(rows, width)
        if text.startswith("\n") or "\n\n" in text:  # Arrow gives a blank line empty cells
            ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))[:rows]
            lengths[np.diff(ends, prepend=-1) == 1] = 0
        cells = Block(columns, lengths, done + 1 + np.arange(rows))
        blanks = set(BLANKS) - {"\n"} - (set() if has_quotes else {self.separator})
        return cells.trimmed() if any(blank in text for blank in blanks) else cells

    def _split(self, lines: Iterable[str], done: int, count: float = math.inf) -> Iterator[Row]:
        """The rows that begin within the next `count` lines."""
        if self._is_padded:
            lines = (PADDING.sub("", line) for line in lines)
        if self.separator == SPACES:
            lines = map(single_spaced, lines)
        csv.field_size_limit(MOST["characters in a cell"])
        source = itertools.chain(lines, [END])
        reader = csv.reader(source, delimiter=self.separator, skipinitialspace=True)
        while (read := reader.line_num) < count:
            try:
                row = next(reader)
                if row == [END]:
                    return
                if row and row[-1].endswith(END):
                    raise csv.Error
            except csv.Error as error:
                raise LitmlpError(
                    f"{self.path}, line {done + read + 1}: a quote is never closed, or there are "
                    f"over {csv.field_size_limit():,} characters in a cell. Mend that line."
                ) from error
            yield done + reader.line_num, row


class _Text(io.TextIOWrapper):
    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.close()
        if isinstance(error, UnicodeError):
            raise LitmlpError(
                f"{self.buffer.name} is not all {self.encoding}. Name its --data.encoding."
            ) from error


def _whole_lines(block: bytes, *, is_first: bool) -> bytes:
    """Cut so that no character is split. UTF-16 has two bytes for each, also for a line's end."""
    if len(block) < SAMPLE_BYTES and is_first:
        return block
    start = 0 if is_first else block.find(b"\n") + 1
    return block if b"\0" in block else block[start : block.rfind(b"\n") + 1 or None]
