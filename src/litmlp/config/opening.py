"""A checkpoint's settings as a leading `--config`, and what may be changed after them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from litmlp.checkpoint import Checkpoint
from litmlp.config.arguments import Flags
from litmlp.config.classes import class_path
from litmlp.config.flags import as_flags
from litmlp.config.parser import PATHS, Config, parse
from litmlp.config.trust import find_untrusted_names
from litmlp.data import TabularDataModule
from litmlp.errors import LitmlpError

# Changing one of these would give the weights another meaning, or score rows that they trained on.
FIXED_DATA = (
    *("test_size", "val_size", "folds", "group", "auto_group", "time", "split_seed"),
    *("target", "task", "positive", "drop", "kinds", "scaling", "gap_words"),
    *("log_target", "weight", "stream_above"),
)
# Where the rows are and how they are read. The fingerprint still has to match after a change.
SAME_ROWS = (
    *("batch_size", *PATHS),
    *("separator", "encoding", "sheet", "header", "missing", "decimal", "day_first"),
)


def open_checkpoint(
    checkpoint: Checkpoint,
    flags: Flags | None = None,
    *,
    recipe: Path | None = None,
    trust: Iterable[type | str] | None = None,
    command: str = "test",
) -> Config:
    """The model without its weights, and the data with the preparation that they were trained on.

    Args:
        trust: From Python, the further classes that it may name. On the command line, the flags
            name them.
    """
    flags, stored = flags or Flags(), settings_for_use(checkpoint)
    if trust is None:
        refuse_foreign_classes(checkpoint, stored, flags)
    else:
        trusted = {each if isinstance(each, str) else class_path(each) for each in trust}
        if foreign := sorted(find_untrusted_names(stored, trusted)):
            raise LitmlpError(
                f"{checkpoint.path} names code outside litmlp and torch. "
                f"To allow it, pass trust={foreign}."
            )
        flags = flags.plus("--seed_everything=false")  # a program's random state is its own
    config = parse(flags, base=[*filter(None, [recipe]), stored], command=command)
    config.fill_in()
    checkpoint.load_objects(unpickles=config.unpickles)
    _refuse_fixed_changes(checkpoint, config.settings, flags)
    restore_data(checkpoint, config)
    return config


def settings_for_use(checkpoint: Checkpoint) -> dict[str, Any]:
    """Of the Trainer's settings, only the precision of float64 weights outlasts training."""
    settings = checkpoint.settings
    needed = {key: settings[key] for key in ("seed_everything", "model", "data") if key in settings}
    is_double = str(settings.get("trainer", {}).get("precision")).startswith("64")
    return needed | ({"trainer": {"precision": "64-true"}} if is_double else {})


def refuse_foreign_classes(checkpoint: Checkpoint, settings: dict[str, Any], flags: Flags) -> None:
    """Opening a checkpoint must not import code that its author chose."""
    if foreign := sorted(find_untrusted_names(settings, flags.all_names())):
        raise LitmlpError(
            f"{checkpoint.path} names {', '.join(foreign)}, which is not part of litmlp or torch. "
            "If you trust it, pass the run's config.yaml too, with --config."
        )


def restore_data(checkpoint: Checkpoint, config: Config) -> None:
    """Lightning restores a DataModule only after the network was built from it."""
    state = checkpoint.content.get(type(config.data).__qualname__)
    if not (state and isinstance(config.data, TabularDataModule)):
        return
    config.data.load_state_dict(state)
    changed = (name.partition(".") for name in _changes(checkpoint, config.settings))
    if any(section == "data" and key not in SAME_ROWS for section, _, key in changed):
        config.data.expected_fingerprint = None  # other rows were asked for, such as noisier ones


def _changes(checkpoint: Checkpoint, settings: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    before, now = as_flags(checkpoint.settings), as_flags(settings)
    return {name: (old, now[name]) for name, old in before.items() if now.get(name, old) != old}


def _has_log_link(loss: object) -> bool:
    return loss in ("poisson", "tweedie", "torch.nn.PoissonNLLLoss")


def _refuse_fixed_changes(checkpoint: Checkpoint, settings: dict[str, Any], flags: Flags) -> None:
    typed = {word.partition("=")[0].replace("init_args.", "") for word in flags}
    was_trained_with = as_flags(checkpoint.settings).get("model.interval")
    if (was_trained_with is None) != (as_flags(settings).get("model.interval") is None):
        raise LitmlpError(
            f"{checkpoint.path} was trained {'with' if was_trained_with else 'without'} intervals, "
            "and only their level can change. Leave --interval out, or give it to fit."
        )
    for name, (before, now) in _changes(checkpoint, settings).items():
        section, _, key = name.partition(".")
        # A recipe's file may well describe another network than the one that was trained.
        by_accident = name.startswith("model.network") and f"--{name}" not in typed
        changes_link = name == "model.loss" and _has_log_link(before) != _has_log_link(now)
        if (
            by_accident
            or changes_link
            or (section == "data" and key.partition(".")[0] in ("", *FIXED_DATA))
        ):
            raise LitmlpError(
                f"{checkpoint.path} was trained with --{name} {before}, which cannot become "
                f"{now}. Leave that flag or config out: the checkpoint has the settings."
            )
