"""From raw rows to predictions, for Python, the estimators, `predict`, `explain` and export."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from torch import Tensor

from litmlp.checkpoint import Checkpoint
from litmlp.config.arguments import Flags
from litmlp.config.opening import open_checkpoint
from litmlp.config.parser import Config
from litmlp.data import TabularDataModule
from litmlp.data.batches import EVALUATION_ROWS
from litmlp.errors import DataWarning, LitmlpError, in_python_terms
from litmlp.models import LitMLP
from litmlp.models.saving import restore
from litmlp.networks.modes import evaluating
from litmlp.tables import NewRows, Notes
from litmlp.tables.files import Paths, TableFile, find_files
from litmlp.tables.frames import as_table
from litmlp.tables.joining import parts_of_files
from litmlp.tables.names import file_name
from litmlp.tables.options import note_lines
from litmlp.tables.schema import Cells
from litmlp.tasks import Task, task_for

Rows = pd.DataFrame | Paths | Tensor | np.ndarray
TENSOR_ROWS = 256  # at once; each may be a whole picture


class Part(NamedTuple):
    """Some rows of a table: as they were read, and as numbers and category codes."""

    frame: pd.DataFrame
    cells: Cells
    row_numbers: np.ndarray


class Predictor:
    """Predicts from raw columns, as `litmlp predict` does.

    The rows are a DataFrame, or files, as `--input` names them. Further arguments say how they are
    written: `decimal`, `day_first`, and a file's `separator`, `encoding`, `sheet`, `header`.
    A model of data that is not a table takes a tensor, as in its batches.
    """

    def __init__(self, model: LightningModule, data: Any) -> None:
        self.model, self.data = model, data

    @property
    def takes_tables(self) -> bool:
        return isinstance(self.data, TabularDataModule)

    @property
    def task(self) -> Task:
        return self.model.task if isinstance(self.model, LitMLP) else task_for(self.data.outcome)

    def predict(self, rows: Rows, **reading: Any) -> Any:
        """Labels in the type that the target had in training, or values in its units.

        A Series or, for several targets, a DataFrame with a column for each.
        """
        columns = self.task.columns(torch.from_numpy(self.outputs(rows, **reading)), typed=True)
        first, *others = names = [target.name for target in self.task.outcome.parts]
        if others:
            return pd.DataFrame({name: columns[name] for name in names}, _index_of(rows))
        return pd.Series(columns[first], _index_of(rows), name=first)

    def predict_proba(self, rows: Rows, **reading: Any) -> pd.DataFrame:
        """One column for each label, in their sorted order, or for each target's positive class."""
        first, *others = targets = self.task.outcome.parts
        if not first.labels:
            raise LitmlpError("A regression has no probabilities. Use predict.")
        outputs, order = self.outputs(rows, **reading), first.sorted_places
        if others:
            return pd.DataFrame(
                outputs[:, 1::2], _index_of(rows), pd.Index(t.name for t in targets)
            )
        return pd.DataFrame(outputs[:, order], _index_of(rows), first.classes[order])

    def predict_table(self, rows: Rows, **reading: Any) -> pd.DataFrame:
        """The columns of `litmlp predict`: the answers, then probabilities or intervals."""
        columns = self.task.columns(torch.from_numpy(self.outputs(rows, **reading)), typed=True)
        return pd.DataFrame(columns, _index_of(rows), copy=False)

    def outputs(self, rows: Rows, **reading: Any) -> np.ndarray:
        """As the task decodes them, such as probabilities in the model's own order."""
        if isinstance(rows, Tensor | np.ndarray) == self.takes_tables:
            wanted = "a DataFrame or a file's path" if self.takes_tables else "a tensor of inputs"
            raise LitmlpError(f"This model takes {wanted}, got {type(rows).__name__}.")
        if isinstance(rows, Tensor | np.ndarray):
            blocks = torch.as_tensor(rows).split(TENSOR_ROWS)
            return self.task.decode(self._logits_of(blocks)).numpy()
        spelling = {key: reading.pop(key) for key in ("decimal", "day_first") if key in reading}
        new = self.new_rows(**spelling)
        source = rows if isinstance(rows, pd.DataFrame) else find_files(rows, "its path", new.notes)
        parts = self.parse(self.read(source, new, **reading), new)
        outputs = self.task.decode(torch.cat([self.logits(part.cells) for part in parts])).numpy()
        if found := [*new.checks(), *note_lines(new.notes)]:
            warnings.warn(in_python_terms("\n".join(found)), DataWarning, stacklevel=3)
        return outputs

    # The steps, in order.

    def new_rows(self, **spelling: Any) -> NewRows:
        """What parses the rows of one table, and notes where they are unlike training's."""
        return NewRows(self.data.preparation.schema, replace(self.data.stated, **spelling), Notes())

    def read(
        self,
        rows: pd.DataFrame | Sequence[TableFile],
        new: NewRows,
        share: slice = slice(None),
        **reading: Any,
    ) -> Iterator[pd.DataFrame]:
        """`share` says which of the files this process reads."""
        options = replace(self.data.read_options(new.schema.inputs), every_record=True, **reading)
        if isinstance(rows, pd.DataFrame):
            return iter([as_table(rows, options, new.notes)])
        return parts_of_files(rows, share, options, new.notes)

    def parse(self, frames: Iterable[pd.DataFrame], new: NewRows) -> Iterator[Part]:
        for _, of_one_file in groupby(frames, file_name):
            done = 0
            for frame in of_one_file:
                yield Part(frame, new.parse(frame), np.arange(done, done := done + len(frame)))

    def blocks(self, cells: Cells, dtype: torch.dtype) -> tuple[Tensor, ...]:
        """The network's input, in blocks whose size bounds the memory of a pass."""
        return self.data.preparation.encode(*cells, dtype).split(EVALUATION_ROWS)

    def logits(self, cells: Cells) -> Tensor:
        """On the CPU. This works at any moment of a run, and leaves the model as it was."""
        return self._logits_of(self.blocks(cells, next(self.model.parameters()).dtype))

    def _logits_of(self, blocks: Iterable[Tensor]) -> Tensor:
        weight = next(self.model.parameters())
        moved = (x.to(weight if x.is_floating_point() else weight.device) for x in blocks)
        with evaluating(self.model):
            return torch.cat([self.model(block).cpu() for block in moved])

    def decoded(self, cells: Cells) -> np.ndarray:
        return self.task.decode(self.logits(cells)).numpy()


def _index_of(rows: Rows) -> pd.Index | None:
    return rows.index if isinstance(rows, pd.DataFrame) else None


def predictor_of(checkpoint: Checkpoint, config: Config) -> Predictor:
    if not isinstance(config.model, LitMLP):
        raise LitmlpError(
            f"{checkpoint.path} is not a LitMLP. Open it with its class's load_from_checkpoint."
        )
    restore(config.model, config.data, checkpoint)
    return Predictor(config.model.eval(), config.data)


def load(
    path: str | Path,
    *,
    trust: Iterable[type | str] = (),
    threshold: float | str | None = None,
    interval: float | None = None,
) -> Predictor:
    """Open a run folder's best checkpoint, or a checkpoint file.

    Args:
        trust: Classes of your own, or their import paths, that the checkpoint may name.
        threshold: In place of the one it was trained with: a number, `f1` or `recall:0.8`.
        interval: In place of the level that its intervals were trained with.
    """
    checkpoint = Checkpoint.at(path)
    given = {"threshold": threshold, "interval": interval}
    flags = Flags(f"--{name}={value}" for name, value in given.items() if value is not None)
    return predictor_of(checkpoint, open_checkpoint(checkpoint, flags, trust=trust))
