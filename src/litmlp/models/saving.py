"""What a LitMLP adds to Lightning's checkpoint, and how it is opened again."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from litmlp.callbacks import Averaging, Calibration
from litmlp.callbacks.hooks import callbacks_of
from litmlp.checkpoint import KEY, Checkpoint, stamp
from litmlp.config.classes import describe
from litmlp.config.opening import open_checkpoint
from litmlp.errors import LitmlpError
from litmlp.migrations import migrate
from litmlp.models.sizes import Sizes
from litmlp.private import named_for

if TYPE_CHECKING:
    from litmlp.models.module import LitMLP


def add_to_checkpoint(module: "LitMLP", checkpoint: dict[str, Any]) -> None:
    trainer, model = module.trainer, describe(module)
    if "callbacks" not in checkpoint:  # only weights are saved, and Lightning asks no callback
        for callback in callbacks_of(trainer):
            if isinstance(callback, Averaging | Calibration):
                callback.on_save_checkpoint(trainer, module, checkpoint)
    checkpoint.setdefault("calibration", module.task.calibration)
    checkpoint["sizes"] = asdict(module.data_sizes)
    checkpoint["hyper_parameters"] = describe(dict(module.hparams))  # as data, not as objects
    if KEY not in checkpoint:  # a run's own checkpoints have its whole config already
        data = describe(trainer.datamodule)  # type: ignore[attr-defined]
        stamp(
            checkpoint, {"model": model, "data": data, "trainer": {"precision": trainer.precision}}
        )


def take_from_checkpoint(module: "LitMLP", checkpoint: dict[str, Any]) -> None:
    migrate(checkpoint)
    weights = checkpoint["state_dict"] = named_for(module, checkpoint["state_dict"])
    if any(w.dtype == torch.float64 for w in weights.values()) and module.dtype == torch.float32:
        module.net.double()  # or they would be rounded on their way in
    task = module.task
    task.calibrate(checkpoint.get("calibration"))
    if task.needs_calibration and task.calibration is None and not _is_resuming(module):
        raise LitmlpError(
            f"{task.needs_calibration} needs the best.ckpt of a finished run with validation "
            "rows. Finish the run, or do without it."
        )


def _is_resuming(module: "LitMLP") -> bool:
    try:
        return module.trainer.state.fn == "fit"
    except RuntimeError:  # there is no Trainer
        return False


def restore(module: "LitMLP", data: Any, checkpoint: Checkpoint) -> None:
    """Build the network and give it a checkpoint's weights, without a Trainer."""
    content = dict(checkpoint.content)
    with torch.random.fork_rng(devices=[]):
        module.build(Sizes.from_dict(content["sizes"]) if "sizes" in content else Sizes.of(data))
    module.on_load_checkpoint(content)
    module.load_state_dict(content["state_dict"])


def load_module[Module: LitMLP](
    cls: type[Module], path: str | Path, trust: Iterable[type | str]
) -> Module:
    checkpoint = Checkpoint.at(path)
    config = open_checkpoint(checkpoint, trust=[cls, *trust])
    if not isinstance(config.model, cls):
        raise LitmlpError(f"{path} holds a {type(config.model).__name__}. Load it as that.")
    restore(config.model, config.data, checkpoint)
    return config.model
