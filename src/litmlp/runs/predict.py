"""The predict command for a table: files of rows in and predictions out, a part at a time."""

import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from litmlp.callbacks.hooks import callbacks_of
from litmlp.callbacks.ranks import from_each_rank
from litmlp.checkpoint import Checkpoint
from litmlp.config.parser import Config
from litmlp.data import TabularDataModule
from litmlp.data.table import is_streamed
from litmlp.errors import LitmlpError
from litmlp.files import refuse_to_overwrite
from litmlp.inference.outputs import convert_to_frame, has_custom_predict_step
from litmlp.inference.predictor import Part, Predictor
from litmlp.inference.tables import add_input_columns, prediction_table
from litmlp.runs.prediction_files import (
    is_folder,
    is_torch_file,
    join_files,
    outputs_of,
    prediction_files,
    save_outputs,
)
from litmlp.runs.trainer import scoring_trainer
from litmlp.tables import NewRows
from litmlp.tables.files import Paths, TableFile, find_files
from litmlp.tables.layout import no_rows
from litmlp.tables.names import file_name
from litmlp.threads import ahead

CHEAPER_THAN_READING = 30_000  # parameters


def write_predictions(
    checkpoint: Checkpoint,
    config: Config,
    paths: Paths | None,
    output: Path,
    in_use: list[Path],
    *,
    keep: Sequence[str],
    probabilities: bool,
) -> tuple[int, NewRows]:
    """Returns how many rows there were, and what was noticed about them."""
    data, trainer = config.data, scoring_trainer(config)
    predictor = Predictor(config.model, data)
    new = predictor.new_rows()
    files = find_files(paths, "--input", new.notes) if paths else _files_with_test_rows(data)
    outputs = outputs_of(files, output)
    refuse_to_overwrite(outputs.values(), in_use)
    ranks = trainer.world_size
    is_raw = is_torch_file(output)
    if is_raw and keep:
        raise LitmlpError("--keep needs a .csv or .parquet --output. Drop one of the two.")
    is_joined = ranks > 1 and len(files) > 1 and not is_folder(output) and not is_raw
    if is_joined:  # from a file for each input, in a folder that all ranks name alike
        between = output.with_name(f".{output.name}.parts")
        outputs = {file.name: between / f"{k}{output.suffix}" for k, file in enumerate(files)}
    if not trainer.is_global_zero:
        new.notes.clear()

    own = slice(trainer.global_rank, None, ranks)
    if is_raw:  # rank 0 reads all files, so that their batches stay in order
        own = slice(None) if trainer.is_global_zero else slice(0)
    for file in files[own] if is_joined else ():
        outputs[file.name].unlink(missing_ok=True)  # that of a command which was stopped
    # Reading, parsing and the rest each have a thread: Arrow and torch let go of the interpreter.
    parts = (
        predictor.parse(ahead(predictor.read(files, new, own)), new)
        if paths
        else _test_rows(data, files[own], new)
    )
    raw_outputs: list[Any] = []
    with prediction_files(outputs, new.notes) as add:

        def write(part: Part, batch_outputs: list[Any], row_counts: list[int]) -> None:
            if is_raw:
                raw_outputs.extend(batch_outputs)
                return
            name = file_name(part.frame) if files else None
            schema = data.preparation.schema
            options: dict[str, Any] = {"row_numbers": part.row_numbers, "keep": keep}
            if has_custom_predict_step(config.model):
                frames = map(convert_to_frame, batch_outputs, row_counts)
                predicted = pd.concat(frames, ignore_index=True)
                target_names = [target.name for target in data.outcome.parts]
                table = add_input_columns(schema, target_names, part.frame, predicted, **options)
            else:
                options |= {"probabilities": probabilities, "typed": _is_typed(outputs[name])}
                logits = torch.cat(batch_outputs)
                table = prediction_table(schema, predictor.task, part.frame, logits, **options)
            add(table, name)

        writer = PredictionWriter(predictor, write)
        callbacks_of(trainer).append(writer)
        data.predict_dataloader = partial(writer.batches, parts)
        trainer.predict(
            config.model,
            datamodule=data,
            ckpt_path=checkpoint.path,
            weights_only=True,
            return_predictions=False,
        )

    for rank, tally in enumerate(from_each_rank(new.tally, trainer)):
        if rank != trainer.global_rank:
            new.add(tally)
    if not new.rows:
        raise no_rows(files[0].path)
    if is_raw and trainer.is_global_zero:
        save_outputs(raw_outputs, output)
    if is_joined and trainer.is_global_zero:
        join_files([part for part in outputs.values() if part.exists()], output)
        shutil.rmtree(between)
    return new.rows, new


def _is_typed(output: Path) -> bool:
    return output.suffix.lower() == ".parquet"


def _files_with_test_rows(data: TabularDataModule) -> list[TableFile]:
    """Empty for a table in memory, which is predicted in one piece."""
    data.setup("test")
    if not len(data.rows["test"]):
        raise LitmlpError("This run has no test rows to predict. Name a file with --input.")
    if not (is_streamed(data) and data.stream):
        return []
    return [*{piece.file: None for piece in data.stream.of("test_path") or data.stream.of("path")}]


def _test_rows(data: TabularDataModule, files: list[TableFile], new: NewRows) -> Iterator[Part]:
    if is_streamed(data):
        for frame, numbers in ahead(part for file in files for part in data.test_records(file)):
            yield Part(frame, new.parse(frame), numbers)
    elif data.trainer and data.trainer.is_global_zero:
        new.parse(frame := data.table.iloc[rows := data.rows["test"]])  # for its notes
        yield Part(frame, (data.cells[0][rows], data.cells[1][rows]), data.row_numbers[rows])


class PredictionWriter(Callback):
    """Give Lightning the rows' features, and write each part once all its outputs are back.

    Args:
        write: Receives the part, the output of each of its batches, and their row counts.
    """

    def __init__(
        self, predictor: Predictor, write: Callable[[Part, list[Any], list[int]], None]
    ) -> None:
        self.predictor = predictor
        self.write = write
        self._pending: deque[tuple[Part, list[int]]] = deque()  # Lightning prefetches one batch
        self._outputs: list[Any] = []

    def batches(self, parts: Iterator[Part]) -> Iterator[Tensor]:
        for part in ahead(parts):
            blocks = self.predictor.blocks(part.cells, self.predictor.data.dtype)
            self._pending.append((part, [len(block) for block in blocks]))
            yield from blocks

    def on_predict_start(self, trainer: Trainer, module: LightningModule) -> None:
        if sum(parameter.numel() for parameter in module.parameters()) < CHEAPER_THAN_READING:
            torch.set_num_threads(1)  # idle ones would spin, and slow the readers

    def on_predict_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        self._outputs.append(move_data_to_device(outputs, "cpu"))
        part, row_counts = self._pending[0]
        if len(self._outputs) == len(row_counts):
            self._pending.popleft()
            self.write(part, self._outputs, row_counts)
            self._outputs = []
