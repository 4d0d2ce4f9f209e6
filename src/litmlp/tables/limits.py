"""The largest input that is read. docs/tables.md lists these."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from litmlp.errors import LitmlpError
from litmlp.memory import gigabytes, host_memory

MOST = {
    "rows": 100_000_000,
    "columns": 20_000,
    "classes": 1_000,
    "characters in a cell": 100_000,
    "bytes in a line": 2**24,
    "bytes of unpacked text": 50 * 10**9,
    "bytes of unpacked workbook": 10**9,
}
# From text to tensors, at the peak.
MEMORY_PER_BYTE_OF_TEXT = 2
MEMORY_PER_CELL = 50


def check_limit(what: str, count: int, source: object) -> None:
    if count > MOST[what]:
        raise LitmlpError(f"{source} is over the limit of {MOST[what]:,} {what}. Cut it down.")


def check_cell_lengths(texts: pa.Array, source: object) -> None:
    # Bytes are quicker to count than characters, and never fewer.
    if (pc.max(pc.binary_length(texts)).as_py() or 0) > MOST["characters in a cell"]:
        check_limit("characters in a cell", pc.max(pc.utf8_length(texts)).as_py(), source)


def check_memory(path: Path, *, text_bytes: int = 0, cells: int = 0) -> None:
    """For a table that is to be held whole."""
    needed = MEMORY_PER_BYTE_OF_TEXT * text_bytes + MEMORY_PER_CELL * cells
    if needed > host_memory():
        raise LitmlpError(
            f"{path} needs more than the {gigabytes(host_memory())} of memory here. "
            "Stream it with --data.stream_above 0, or use a larger machine."
        )
