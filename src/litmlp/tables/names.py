"""Finding columns by name, however a header spells them."""

import unicodedata
from collections.abc import Container, Iterable

import pandas as pd

from litmlp.errors import LitmlpError, suggest


def plain_name(name: object) -> str:
    """Without what varies between files: case, spaces, underscores and a comment's mark."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().removeprefix("# ")
    return "".join(text.replace("_", "").split())


def unnamed(index: int) -> str:
    return f"column {index}"


def unused_name(name: str, taken: Container[str]) -> str:
    return unused_name(f"{name}_", taken) if name in taken else name


def column_name(frame: pd.DataFrame, given: str | int) -> str:
    """The header's own spelling of a column's name, or the name at a position."""
    names, text = [str(name) for name in frame.columns], str(given)
    if text not in names and is_position(text):
        if unnamed(int(text)) in names:
            return unnamed(int(text))
        if -len(names) <= int(text) < len(names):
            return names[int(text)]
    return names[list(find_columns(frame.head(0), [text]).columns).index(text)]


def row_name(cells: pd.Series, place: int) -> str:
    """Where that cell is, such as `line 5` or `row 5 of 2024.parquet`."""
    label, names = cells.index[place], cells.index.names
    return (
        f"{names[1]} {label[1]} of {label[0]}" if len(names) > 1 else f"{names[0] or 'row'} {label}"
    )


def file_name(frame: pd.DataFrame) -> str | None:
    """That of a part of one file among several."""
    return frame.index[0][0] if frame.index.names[0] == "file" and len(frame) else None


def is_position(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


def find_columns(
    frame: pd.DataFrame, required: Iterable[str], optional: Iterable[str] = ()
) -> pd.DataFrame:
    """The frame with these columns under these names, however its header spells them."""
    required, header = list(required), [str(name) for name in frame.columns]
    wanted, present = [*required, *optional], set(header)
    renamed = list(header)
    spare = set(header) - set(wanted)
    for name in (name for name in wanted if name not in present):
        places = [
            i
            for i, found in enumerate(header)
            if found in spare and plain_name(found) == plain_name(name)
        ]
        if len(places) > 1:
            raise LitmlpError(f"The table has {len(places)} columns named {name}. Keep one.")
        if places:
            renamed[places[0]] = name
        elif name in required:
            hint = suggest(name, sorted(spare), f"The table has: {', '.join(header[:20])}.")
            raise LitmlpError(f"{file_name(frame) or 'The table'} has no column {name}. {hint}")
    return frame if renamed == list(frame.columns) else frame.set_axis(renamed, axis="columns")
