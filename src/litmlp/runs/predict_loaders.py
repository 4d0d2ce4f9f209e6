"""The predict command for any LightningModule: its `predict_step` over `predict_dataloader`."""

import inspect
import pickle
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.utilities import move_data_to_device
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from litmlp.callbacks.hooks import callbacks_of
from litmlp.callbacks.ranks import from_each_rank
from litmlp.checkpoint import Checkpoint
from litmlp.config.parser import Config, as_list
from litmlp.errors import LitmlpError
from litmlp.inference.outputs import (
    UnalignedOutputError,
    convert_to_frame,
    count_rows,
    flatten_leaves,
    has_custom_predict_step,
    select_rows,
)
from litmlp.inference.tables import prediction_table
from litmlp.models import LitMLP
from litmlp.runs.prediction_files import is_torch_file, save_outputs
from litmlp.runs.trainer import scoring_trainer
from litmlp.tables import Notes, Schema, table_writer
from litmlp.tables.names import unused_name


@dataclass(frozen=True)
class LoaderOutputs:
    """The `predict_step` outputs of one loader.

    Args:
        batches: One output for each batch.
        indices: The dataset indices of each batch. Empty if the loader has no batch sampler.
    """

    batches: list[Any]
    indices: list[list[int]]


def has_prediction_writer(config: Config) -> bool:
    callbacks = as_list(config.trainer["callbacks"])
    return any(isinstance(callback, BasePredictionWriter) for callback in callbacks)


def run_prediction_writers(checkpoint: Checkpoint, config: Config) -> None:
    """Run `trainer.predict` as LightningCLI does, leaving the output to the config's callbacks."""
    _run_predict(scoring_trainer(config), config, checkpoint)


def write_loader_predictions(
    checkpoint: Checkpoint, config: Config, output: Path, *, probabilities: bool
) -> int | None:
    """Write the predictions to `output`, and return the row count, or None for a .pt file."""
    if output.suffix.lower() not in (".csv", ".parquet", ".pt"):
        raise LitmlpError(f"--output must end in .csv, .parquet or .pt, got {output}.")
    if not output.parent.is_dir():
        raise LitmlpError(f"The directory of --output {output} does not exist. Create it first.")
    module, trainer = config.model, scoring_trainer(config)
    create_frame: Callable[..., pd.DataFrame] = convert_to_frame
    if isinstance(module, LitMLP) and not has_custom_predict_step(module):
        module.predict_step = partial(_predict_logits, module)  # type: ignore[method-assign]
        is_typed = output.suffix.lower() == ".parquet"
        create_frame = partial(_decode_logits, module, probabilities=probabilities, typed=is_typed)

    collector = OutputCollector(None if is_torch_file(output) else create_frame)
    callbacks_of(trainer).append(collector)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Couldn't infer the batch indices")
        _run_predict(trainer, config, checkpoint)
    if not any(loader.batches for loader in collector.loaders):
        raise LitmlpError("predict_dataloader yielded no batches. Return a loader that has rows.")

    if is_torch_file(output):
        if trainer.is_global_zero:
            batches = [loader.batches for loader in collector.loaders]
            save_outputs(batches if len(batches) > 1 else batches[0], output)
        return None
    table = _create_table(collector.loaders, create_frame)
    if trainer.is_global_zero:
        with table_writer(output, Notes()) as write:
            write(table)
    return len(table)


def _run_predict(trainer: Trainer, config: Config, checkpoint: Checkpoint) -> None:
    module, data = config.model, config.data
    sources: list[Any] = [s for s in (data, module) if is_overridden("predict_dataloader", s)]
    if not sources:
        raise LitmlpError(
            f"{type(data or module).__name__} has no predict_dataloader. Add that method."
        )
    create_loaders = sources[0].predict_dataloader
    sources[0].predict_dataloader = lambda: apply_to_collection(
        create_loaders(), DataLoader, _rebuild_with_keywords
    )
    trainer.predict(module, datamodule=data, ckpt_path=checkpoint.path, weights_only=True)


def _rebuild_with_keywords(loader: DataLoader) -> DataLoader:
    """Lightning's predict loop fails on a DataLoader whose batch_size was passed by position."""
    is_iterable = isinstance(loader.dataset, IterableDataset)
    if type(loader) is not DataLoader or is_iterable or loader.batch_size is None:
        return loader
    names = inspect.signature(DataLoader).parameters.keys() - {"shuffle", "batch_sampler"}
    return DataLoader(**{name: getattr(loader, name) for name in names})


def _predict_logits(module: LitMLP, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
    return module(batch if isinstance(batch, Tensor) else batch[0])


def _decode_logits(
    module: LitMLP, logits: Tensor, _: int | None = None, **options: Any
) -> pd.DataFrame:
    row_numbers = np.arange(len(logits))
    table = prediction_table(
        Schema([]), module.task, pd.DataFrame(), logits.cpu(), row_numbers=row_numbers, **options
    )
    return table.iloc[:, 1:]  # without the row numbers, which are those within the batch


def _create_table(
    loaders: Sequence[LoaderOutputs], create_frame: Callable[..., pd.DataFrame]
) -> pd.DataFrame:
    """Return all rows in order, after a `row` column and, for several loaders, a `dataloader`."""
    tables = []
    for loader in loaders:
        row_counts = map(len, loader.indices)
        frames = [create_frame(*pair) for pair in zip_longest(loader.batches, row_counts)]
        if len({tuple(frame.columns) for frame in frames}) > 1:
            raise UnalignedOutputError("its keys or shapes differ between batches")
        table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
        if loader.indices:
            table = table.set_axis(np.concatenate(loader.indices)).sort_index(kind="stable")
        tables.append(table)
    table = pd.concat(tables, keys=range(len(tables)))
    names = [unused_name(name, table.columns) for name in ("dataloader", "row")]
    table = table.copy().reset_index(names=names)  # copy() defragments a wide frame
    return table if len(loaders) > 1 else table.drop(columns=names[0])


class OutputCollector(BasePredictionWriter):
    """Collect the outputs of all ranks in `loaders`, with each row once and in order.

    Args:
        validate_output: Called on each loader's first output, so that an error is raised early.
    """

    def __init__(self, validate_output: Callable[[Any], object] | None) -> None:
        super().__init__("batch_and_epoch")
        self.validate_output = validate_output
        self.loaders: list[LoaderOutputs] = []
        self.first_inputs: dict[int, Any] = {}

    def write_on_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        prediction: Any,
        batch_indices: Sequence[int] | None,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int,
    ) -> None:
        if batch_idx > 0:
            return
        if self.validate_output:
            self.validate_output(prediction)
        if trainer.world_size > 1:
            self.first_inputs[dataloader_idx] = move_data_to_device(batch, "cpu")

    def write_on_epoch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        predictions: Sequence[Any],
        batch_indices: Sequence[Any],
    ) -> None:
        predictions_by_loader = predictions if len(batch_indices) > 1 else [predictions]
        for loader_index, indices in enumerate(batch_indices):
            outputs = LoaderOutputs(list(predictions_by_loader[loader_index]), indices)
            if trainer.world_size > 1:
                first_inputs = from_each_rank(self.first_inputs.get(loader_index), trainer)
                outputs = _merge_ranks(from_each_rank(outputs, trainer), first_inputs)
            self.loaders.append(outputs)


def _merge_ranks(shards: Sequence[LoaderOutputs], first_inputs: Sequence[Any]) -> LoaderOutputs:
    """Merge one loader's outputs, given each rank's outputs and first input batch."""
    if not shards[0].indices:
        # Lightning does not shard an iterable, so all ranks read the same rows unless it does so.
        if all(_are_equal(first_inputs[0], batch) for batch in first_inputs[1:]):
            return shards[0]
        return LoaderOutputs(_interleave([shard.batches for shard in shards]), [])

    batches = _interleave([shard.batches for shard in shards])
    indices = _interleave([shard.indices for shard in shards])
    # Outputs without a value for each row, such as a batch's loss, cannot be reordered.
    with suppress(UnalignedOutputError):
        for batch, batch_indices in zip(batches, indices, strict=True):
            count_rows(batch, len(batch_indices))
        # Sort by dataset index, and drop the duplicates with which a DistributedSampler pads.
        sorted_indices, positions = np.unique(np.concatenate(indices), return_index=True)
        batch_size = len(indices[0])
        boundaries = range(batch_size, len(positions), batch_size)
        batches = select_rows(batches, np.split(positions, boundaries))
        indices = [chunk.tolist() for chunk in np.split(sorted_indices, boundaries)]
    return LoaderOutputs(batches, indices)


def _interleave(sequences: Sequence[Sequence[Any]]) -> list[Any]:
    length = max(map(len, sequences))
    return [items[index] for index in range(length) for items in sequences if index < len(items)]


def _are_equal(first: Any, second: Any) -> bool:
    first_leaves, second_leaves = flatten_leaves(first), flatten_leaves(second)
    if first_leaves.keys() != second_leaves.keys():
        return False
    return all(_are_leaves_equal(leaf, second_leaves[name]) for name, leaf in first_leaves.items())


def _are_leaves_equal(first: Any, second: Any) -> bool:
    if not isinstance(first, Tensor):
        return pickle.dumps(first) == pickle.dumps(second)
    is_comparable = isinstance(second, Tensor) and first.shape == second.shape
    return is_comparable and first.allclose(second, rtol=0, atol=0, equal_nan=True)
