"""The files of one table: a single one, a folder, a glob or a list."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from litmlp.errors import LitmlpError
from litmlp.tables.names import plain_name
from litmlp.tables.options import Notes

Paths = str | Path | Sequence[str | Path]

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".parq", ".pq", ".gz")
PASSED_OVER = ("_", ".", "~$", "lightning_logs")
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class TableFile:
    path: Path
    name: str | None = None  # its path within the table, unless it was named alone

    def with_partitions(self, frame: pd.DataFrame, expected: Sequence[str]) -> pd.DataFrame:
        """A folder like `year=2024` is a column: within the table, or wherever one is expected."""
        within, wanted = Path(self.name or "").parent.parts, {*map(plain_name, expected)}
        for folder in self.path.absolute().parent.parts:
            key, equals, value = map(unquote, folder.partition("="))
            is_column = equals and (folder in within or plain_name(key) in wanted)
            if is_column and plain_name(key) not in map(plain_name, frame):
                cell = pa.scalar("" if value == NO_VALUE else value, pa.large_string())
                frame[key] = pd.arrays.ArrowStringArray(pa.repeat(cell, len(frame)))
        return frame

    def located(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Among several files, each row's index also says which of them it is from."""
        if self.name is None:
            return frame
        return pd.concat({self.name: frame}, names=["file"])


def find_files(paths: Paths, flag: str, notes: Notes) -> list[TableFile]:
    """Each folder's and glob's files are in the order of their names."""
    named = [Path(each).expanduser() for each in as_paths(paths)]
    if not named:
        raise LitmlpError(f"The list of files is empty. Name one with {flag}.")
    if len(named) == 1 and named[0].is_file():
        return [TableFile(named[0])]
    found: dict[Path, None] = {}
    for path in named:
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for match in sorted(matches) for file in _files_in(match, path, notes)]
        if not files:
            what = "table's file in" if path.is_dir() else "file"
            raise LitmlpError(f"There is no {what} {path}. Give its place with {flag}.")
        found |= dict.fromkeys(file.absolute() for file in files)
    top = os.path.commonpath([folder_of(path).absolute() for path in named])
    return [TableFile(file, str(file.relative_to(top))) for file in found]


def all_named(files: dict[str, list[TableFile]]) -> dict[str, list[TableFile]]:
    """A file that stands beside a folder of others needs a name too."""
    return {
        flag: [TableFile(file.path, file.name or file.path.name) for file in each]
        for flag, each in files.items()
    }


def as_paths(paths: Paths) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths)


def absolute(paths: Paths) -> str | list[str]:
    each = [str(Path(path).expanduser().absolute()) for path in as_paths(paths)]
    return each[0] if isinstance(paths, str | Path) else each


def name_of(paths: Paths) -> str:
    """For messages and run folders: the file's or, for several, that of their folder."""
    named = [Path(each).absolute() for each in as_paths(paths)]
    if len(named) == 1 and (named[0].exists() or not glob.has_magic(str(named[0]))):
        return named[0].name
    return Path(os.path.commonpath([*map(folder_of, named)])).name


def existing_files(paths: Paths) -> list[Path]:
    """For guards, which must also work once the table has moved."""
    with suppress(LitmlpError, OSError):
        return [file.path for file in find_files(paths, "", Notes())]
    return [Path(each) for each in as_paths(paths)]


def folder_of(path: Path) -> Path:
    """The folder itself, a file's, or the last one before a glob's first wildcard."""
    return next(each for each in (path, *path.absolute().parents) if each.is_dir())


def _files_in(match: Path, named: Path, notes: Notes) -> Iterator[Path]:
    """Without what lies beside a table's files, such as `_SUCCESS` or a README."""
    if match == named and match.is_file():
        yield match
    elif match != named and match.name.startswith(PASSED_OVER):
        return
    elif (match / "_delta_log").is_dir():
        raise LitmlpError(
            f"{match} is a Delta table, whose files also hold deleted and replaced rows. "
            "Export it as plain Parquet files."
        )
    elif match.is_dir():
        for entry in sorted(match.iterdir()):
            yield from _files_in(entry, named, notes)
    elif match.suffix.lower() in (*SUFFIXES, *named.suffixes[-1:]) or is_parquet(match):
        yield match
    else:
        notes["file that is no CSV, TSV, xlsx or Parquet (left out)"] += 1


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
