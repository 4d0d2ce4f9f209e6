"""Writing files so that a crash or a full disk never leaves half of one."""

import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from litmlp.errors import LitmlpError


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    # Beside the target: a rename is only atomic within one file system.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a node's crash could keep the rename and lose the content
        partial.replace(path)
    except OSError as error:
        if error.filename not in (None, str(partial)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partial_files(directory: Path, *, min_age_seconds: float | None = None) -> None:
    """Delete the temporary files of `open_atomically` under `directory`.

    A caller that cannot exclude other writers must pass `min_age_seconds`, which spares the
    files that were modified more recently.
    """
    for path in directory.rglob(".*.partial"):
        with suppress(FileNotFoundError):
            if min_age_seconds is None or time.time() - path.stat().st_mtime > min_age_seconds:
                path.unlink()


def write_atomically(path: Path, content: bytes | str) -> None:
    with open_atomically(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_once(path: Path, content: str) -> None:
    """Of several processes that race to write it, the first wins."""
    if path.exists():  # the directory's owner may be deleting partial files by now
        return
    own = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    write_atomically(own, content)
    with suppress(FileExistsError):
        path.hardlink_to(own)
    own.unlink()


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    existing = {path.stat()[1:3] for path in inputs if path.exists()}  # the inode and its device
    for output in outputs:
        if output.exists() and output.stat()[1:3] in existing:
            raise LitmlpError(
                f"{output} is the input or the training data. Choose another --output."
            )


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False) + "\n")
