"""Going on with a run: whether anything is left, and that it is still the same training."""

import math
from typing import Any

from lightning import Callback, LightningModule, Trainer

from litmlp.callbacks.hooks import callbacks_of
from litmlp.checkpoint import KEY
from litmlp.config.flags import as_flags
from litmlp.config.parser import PATHS
from litmlp.console import console
from litmlp.errors import LitmlpError
from litmlp.report import hints
from litmlp.runs.assembly import PLACEMENT, Run

DISPLAY = ("logger", "profiler", "enable_progress_bar", "enable_model_summary", "inference_mode")
LIMITS = ("trainer.max_epochs", "trainer.max_steps", "trainer.max_time")
# These do not change what is learnt. The fingerprint guards what lies at the paths.
LOCAL = (*(f"data.{key}" for key in PATHS), *(f"trainer.{key}" for key in PLACEMENT + DISPLAY))
MAY_CHANGE = ("name", "init_from", "auto_precision", "baselines", *LIMITS, *LOCAL)


def is_finished(run: Run, trainer: Trainer) -> bool:
    """Whether there is nothing left to do. Otherwise, the Trainer is made ready to go on."""
    if run.start is None:
        return False
    refuse_changes(run.start.content, run.config.settings, trainer)
    if has_more_to_train(run.start.content, run.config.settings):
        console.print(f"Going on from step {run.start.step:,} of {run.start.path}")
    elif run.folder and run.folder.metrics.exists():
        path = hints.short(run.folder.path)
        console.print(f"{path} is finished. To go on, raise --trainer.max_epochs.")
        return True
    else:  # it was killed between its last step and its report
        skip_training(trainer)
    return False


class SkipTraining(Callback):
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Not earlier: `configure_optimizers` may need `estimated_stepping_batches`.
        trainer.limit_train_batches = 0


def skip_training(trainer: Trainer) -> None:
    """Make `trainer.fit` restore its checkpoint and end, without taking a step."""
    callbacks_of(trainer).append(SkipTraining())


def comparable(flags: dict[str, Any]) -> dict[str, Any]:
    """A scheduler's interval that is left unset is the same as its default spelt out."""
    counts_steps = str(flags.get("model.scheduler")).endswith(("OneCycleLR", "CyclicLR"))
    interval = flags.get("model.scheduler_interval") or ("step" if counts_steps else "epoch")
    precision = flags.get("trainer.precision")
    precision = "32-true" if precision in (None, 32, "32") else precision  # Lightning's default
    return flags | {"model.scheduler_interval": interval, "trainer.precision": precision}


def refuse_changes(checkpoint: dict[str, Any], settings: dict[str, Any], trainer: Trainer) -> None:
    if "trainer" not in checkpoint[KEY]["settings"]:  # stock Lightning's has no config to compare
        return
    before, now = (comparable(as_flags(each)) for each in (checkpoint[KEY]["settings"], settings))
    unset_prefixes = tuple(f"{name}." for name, value in before.items() if value is None)
    changes = [
        f"--{name} was {before.get(name)} and is now {now.get(name)}"
        for name in {**before, **now}
        if before.get(name) != now.get(name) and not name.startswith(MAY_CHANGE)
        # A setting that a later release added is absent from the checkpoint.
        if name in before
        or name.startswith(("trainer.", "optimizer", "lr_scheduler", *unset_prefixes))
    ]
    if (processes := checkpoint[KEY].get("processes", 1)) != trainer.world_size:
        changes.append(f"--trainer.devices gave {processes} and now {trainer.world_size} processes")
    if changes:
        raise LitmlpError(
            f"Cannot go on with other settings: {'; '.join(changes[:3])}. "
            "Set them back, or start a new run without --resume and --ckpt_path."
        )


def has_more_to_train(checkpoint: dict[str, Any], settings: dict[str, Any]) -> bool:
    """An unfinished run has. A finished one has only if a limit was raised."""
    before, now = as_flags(checkpoint[KEY]["settings"]), as_flags(settings)
    if before.get("trainer.max_epochs") is None and before.get("trainer.max_steps") == -1:
        # The length was chosen from the table, so any limit beyond what was trained raises it.
        now["trainer.max_epochs"] = now["trainer.max_epochs"] or 0
        before["trainer.max_epochs"] = checkpoint["epoch"]
    raised = [name for name in LIMITS if _size(now[name]) > _size(before.get(name))]
    if 0 <= now["trainer.max_steps"] < checkpoint["global_step"]:
        raise LitmlpError(
            f"--trainer.max_steps is below the run's {checkpoint['global_step']} steps."
        )
    if raised:
        _explain_schedule(checkpoint, now.get("model.scheduler"))
    return bool(raised) or not checkpoint[KEY].get("finished")


def _size(limit: int | str | None) -> float:
    if isinstance(limit, str):  # DD:HH:MM:SS
        parts = zip(limit.split(":"), (86400, 3600, 60, 1), strict=False)
        return sum(int(part) * seconds for part, seconds in parts)
    return limit if isinstance(limit, int) and limit >= 0 else float("inf")


def _explain_schedule(checkpoint: dict[str, Any], scheduler: str | None) -> None:
    for state in checkpoint["lr_schedulers"]:
        if state.get("last_epoch", 0) >= state.get("total_steps", math.inf):
            raise LitmlpError(
                f"The learning-rate schedule ended after its {state['total_steps']:,} steps, so "
                "this run cannot be extended. Start another from its weights with --init_from."
            )
    rate = float(checkpoint["optimizer_states"][0]["param_groups"][0]["lr"])
    if checkpoint["lr_schedulers"]:
        name = (scheduler or "The schedule").rpartition(".")[2]
        effect = f"{name} keeps its original length and goes on from its rate of {rate:.3g}"
    else:
        effect = f"The learning rate stays at {rate:.3g}"
    console.print(f"The limit was raised. {effect}.")
