"""The export command: restore a module, and choose the exporter for it."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.model_helpers import is_overridden

from litmlp.checkpoint import Checkpoint
from litmlp.config.parser import Config
from litmlp.data import TabularDataModule
from litmlp.errors import LitmlpError
from litmlp.inference.export import STAGES, export_onnx
from litmlp.inference.export_module import export_module, export_table_module
from litmlp.inference.outputs import has_custom_predict_step
from litmlp.inference.predictor import Predictor, predictor_of
from litmlp.members.stacked import StackedMembers
from litmlp.models import LitMLP
from litmlp.runs.trainer import scoring_trainer


def export_checkpoint(checkpoint: Checkpoint, config: Config) -> tuple[bytes, str]:
    """Return the verified ONNX file and a description of its inputs."""
    module, data = config.model, config.data
    if isinstance(module, LitMLP) and not has_custom_predict_step(module):
        return export_onnx(predictor_of(checkpoint, config))

    trainer = _restore_module(checkpoint, config)
    if isinstance(module, LitMLP) and isinstance(module.members, StackedMembers):
        _disable_row_chunking(module.members)
    if isinstance(data, TabularDataModule):
        if has_custom_predict_step(module):
            return export_table_module(module, data.preparation)
        return export_onnx(Predictor(module, data))

    # example_input_array holds the arguments of forward, which need not be a batch.
    has_example = module.example_input_array is not None
    needs_batch = has_custom_predict_step(module) or not has_example
    batch = _load_first_batch(trainer, module, data) if needs_batch else None
    if batch is None and not has_example:
        raise LitmlpError(
            f"{type(module).__name__} has no example input to trace. Define a predict_dataloader "
            "that has rows, or set example_input_array."
        )
    return export_module(module, batch)


def _restore_module(checkpoint: Checkpoint, config: Config) -> Trainer:
    """Run a prediction of zero batches on the CPU, which sets up the module and loads its weights."""
    module = config.model
    if not any(is_overridden(method, module) for method in ("forward", "predict_step")):
        raise LitmlpError(
            f"{type(module).__name__} has neither predict_step nor forward. Define one to export."
        )
    config.trainer |= {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}
    config.trainer |= {"limit_predict_batches": 0, "callbacks": [], "logger": False}
    trainer = scoring_trainer(config)
    trainer.predict(module, datamodule=config.data, ckpt_path=checkpoint.path, weights_only=True)
    module.eval()
    return trainer


def _disable_row_chunking(members: StackedMembers) -> None:
    """An ensemble evaluates rows in chunks, whose count a trace would record as a constant."""
    indices = list(range(members.count))
    members.each_logits = lambda features: members.stack.some(indices, features[0])  # type: ignore[method-assign]


def _load_first_batch(trainer: Trainer, module: LightningModule, data: Any) -> Any:
    """Return the first batch of the first loader that has one, as a step would receive it."""

    def find_hook(name: str) -> Any:
        owners = (owner for owner in (data, module) if is_overridden(name, owner))
        return next((getattr(owner, name) for owner in owners), None)

    for split, stage in STAGES.items():
        if not (create_loaders := find_hook(f"{split}_dataloader")):
            continue
        if data is not None:
            data.setup(stage)
        loaders = create_loaders()
        if not isinstance(loaders, CombinedLoader):
            loaders = CombinedLoader(loaders, "sequential")
        for batch in loaders.flattened[0] if loaders.flattened else ():
            batch = trainer.precision_plugin.convert_input(batch)
            for name in "on_before_batch_transfer", "on_after_batch_transfer":
                if transform := find_hook(name):
                    batch = transform(batch, 0)
            return batch
    return None
