"""Rejecting arguments of a LitMLP that would have no effect.

Only a new training run is checked. A stored run may hold such a value, and must still open.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau

from litmlp.errors import LitmlpError


class ValidateArguments(Callback):
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.ckpt_path is not None:
            return
        module: Any = pl_module
        validate_run_fractions(module.averaging, module.patience)
        validate_network_arguments(module.members.base_network)
        scheduler = next((config.scheduler for config in trainer.lr_scheduler_configs), None)
        options = [*module.parameter_groups, *module.member_settings]
        validate_scheduler_arguments(scheduler, module.scheduler_interval, module.warmup, options)


def validate_run_fractions(averaging: float, patience: float | None) -> None:
    if not 0 <= averaging <= 1:
        raise LitmlpError(
            f"--model.averaging is a fraction of the run from 0 to 1, got {averaging:g}. "
            "Use a value such as 0.1, or 0 for no averaging."
        )
    if patience is not None and not 0 < patience < 1:
        raise LitmlpError(
            f"--model.patience is a fraction of the run above 0 and below 1, got {patience:g}. "
            "Use a value such as 0.2, or null for no early stopping. To count validations, use "
            "Lightning's EarlyStopping callback."
        )


def validate_network_arguments(network: object) -> None:
    """Raise for the first entry of the network's `ineffective_arguments`, if it has any."""
    for name, reason in getattr(network, "ineffective_arguments", {}).items():
        raise LitmlpError(f"--model.network.{name} has no effect, since {reason}. Remove it.")


def validate_scheduler_arguments(
    scheduler: object, interval: str | None, warmup: float, options: Sequence[Mapping[str, Any]]
) -> None:
    """`options` are the entries of `parameter_groups` and `member_settings`."""
    if interval == "step" and scheduler is None and not warmup:
        raise LitmlpError(
            "--model.scheduler_interval has no effect without --model.scheduler. Add a scheduler, "
            "or remove the interval."
        )
    if interval == "step" and isinstance(scheduler, ReduceLROnPlateau):
        raise LitmlpError(
            "--model.scheduler_interval has no effect on ReduceLROnPlateau, which steps after each "
            "validation. Remove it, and set --trainer.val_check_interval instead."
        )
    if isinstance(scheduler, OneCycleLR | CyclicLR) and any("lr" in entry for entry in options):
        raise LitmlpError(
            f"{type(scheduler).__name__} overwrites the lr of --model.parameter_groups and "
            "--model.member_settings with its own max_lr. Use lr_scale in a parameter group, "
            "or another --model.scheduler."
        )
