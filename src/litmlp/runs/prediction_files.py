"""Where predictions go: into one file, or into a folder with a file for each input."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from litmlp.errors import LitmlpError
from litmlp.files import open_atomically
from litmlp.tables import Notes, table_writer
from litmlp.tables.files import TableFile, is_parquet

Write = Callable[[pd.DataFrame, str | None], None]  # some rows, and the name of their input file


def is_folder(output: Path) -> bool:
    return output.is_dir() or not output.suffix


def is_torch_file(output: Path) -> bool:
    return output.suffix.lower() == ".pt" and not output.is_dir()


def save_outputs(outputs: Any, path: Path) -> None:
    """Store what `trainer.predict` returned, for `torch.load`."""
    with open_atomically(path) as file:
        torch.save(outputs, file)


def outputs_of(files: Sequence[TableFile], output: Path) -> dict[str | None, Path]:
    """By each input's name. In a folder, an output has its input's path and, if Parquet, its format."""
    if not is_folder(output):
        return {file.name: output for file in files} or {None: output}
    if not any(file.name for file in files):
        raise LitmlpError(
            f"--output must end in .csv or .parquet, got {output}. A folder is for several files."
        )
    outputs: dict[str | None, Path] = {}
    for file in files:
        name, suffix = str(file.name), ".parquet" if is_parquet(file.path) else ".csv"
        outputs[file.name] = output / (name if name.endswith(suffix) else name + suffix)
    return outputs


@contextmanager
def prediction_files(outputs: dict[str | None, Path], notes: Notes) -> Iterator[Write]:
    """Each file appears only once it is whole. An input's rows must come together."""
    with ExitStack() as writing:
        current, add = None, None

        def write(table: pd.DataFrame, name: str | None) -> None:
            nonlocal current, add
            if add is None or outputs[name] != current:
                writing.close()
                current = outputs[name]
                if name:
                    current.parent.mkdir(parents=True, exist_ok=True)
                add = writing.enter_context(table_writer(current, notes))
            add(table)

        yield write


def join_files(parts: Sequence[Path], output: Path) -> None:
    """Files that have the same columns, as one."""
    if output.suffix.lower() == ".parquet":
        from pyarrow import parquet

        with table_writer(output, Notes()) as write:
            for part in parts:
                for batch in parquet.ParquetFile(part).iter_batches():
                    write(batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True))
        return
    with open_atomically(output) as whole:
        for part in parts:
            with part.open("rb") as file:
                header = file.readline()
                whole.write(b"" if whole.tell() else header)
                shutil.copyfileobj(file, whole)
