"""The first lines of a run: what is trained, on what."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch.nn.parameter import is_lazy

from litmlp.console import console, counted
from litmlp.data import Table, TabularDataModule
from litmlp.data.batches import Batches
from litmlp.inference.predictor import Predictor
from litmlp.members import members_of
from litmlp.models import LitMLP
from litmlp.report.table import data_notes, print_lines, print_table_report


class Introduction(Callback):
    """Also notes the untrained outputs on the data's example rows, for the closing report."""

    def __init__(self) -> None:
        self.outputs_before: list[list[float]] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        data = trainer.datamodule  # type: ignore[attr-defined]
        console.print(f"Device:   {describe_device(trainer)}")
        if isinstance(data, TabularDataModule):
            console.print(f"Data:     {describe_rows(data)}")
            task = Predictor(pl_module, data).task
            console.print(f"Task:     {task.describe(data.label_names)}")
            if isinstance(data, Table):
                print_table_report(data)
            print_lines(data_notes(data))
            is_untrained = isinstance(pl_module, LitMLP) and not trainer.global_step
            if is_untrained and (examples := data.examples()) is not None:
                cells = data.preparation.schema.parse(examples)
                self.outputs_before = Predictor(pl_module, data).decoded(cells).tolist()
        members = members_of(pl_module)
        parameters = (
            sum(p.numel() for p in pl_module.parameters() if not is_lazy(p)) // members.count
        )
        name = type(getattr(members.network, "net", members.network)).__name__
        what = f"{members.count:,} members, each {name}" if members.count > 1 else name
        optimizers = " and ".join(type(optimizer).__name__ for optimizer in trainer.optimizers)
        size = counted(parameters, "parameter")
        console.print(f"Training: {what} of {size}, with {optimizers}")

    def state_dict(self) -> dict[str, Any]:
        return {"outputs_before": self.outputs_before}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.outputs_before = state_dict["outputs_before"]


def describe_device(trainer: Trainer) -> str:
    device, processes = trainer.strategy.root_device, trainer.world_size
    batches = trainer.train_dataloader
    text = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    text += f" in {trainer.precision}" * (trainer.precision != "32-true")
    text += f", {processes} processes" * (processes > 1)
    if isinstance(batches, Batches):
        size = batches.bounds[0][1]
    elif size := getattr(batches, "batch_size", None) or 0:
        size *= processes
    text += f", {'global ' * (processes > 1)}batch of {size:,}" * bool(size)
    if device.type == "cpu" and torch.cuda.is_available():
        text += " (--trainer.accelerator gpu uses the GPU, which is slower for small networks)"
    return text


def describe_rows(data: TabularDataModule) -> str:
    train, val, test = map(data.row_count, data.rows)
    start = f"{type(data).__name__}, {counted(data.num_features, 'feature')}"
    if data.tests_on_training_rows:
        rows = counted(train, "point")
        return f"{start}, {rows}: too few to split, so validation and test use the training points"
    if data.has_folds:
        return f"{start}, {train:,} rows in {data.fold_count} folds, and {test:,} test rows"
    return f"{start}, {train:,} training, {val:,} validation and {test:,} test rows"
