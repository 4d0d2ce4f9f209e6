"""The checkpoints of finished trials. Each file's name contains a hash of its content.

A damaged file therefore fails verification, and two processes that train the same trial never
overwrite each other's file with other weights.
"""

import copy
import hashlib
import uuid
from pathlib import Path

import lightning
from lightning import Trainer

from litmlp.checkpoint import AtomicCheckpointIO, stamp
from litmlp.config.parser import Config
from litmlp.files import write_atomically
from litmlp.runs.trials.trial import Trial


def publish_checkpoint(source: Path, trial_directory: Path) -> str:
    """Copy `source` next to `trial_directory`, and return the file name of the copy."""
    content = source.read_bytes()
    name = f"{trial_directory.name}-{_hash_content(content)}.ckpt"
    write_atomically(trial_directory.with_name(name), content)
    return name


def read_published_checkpoint(path: Path) -> bytes | None:
    """Return the file's content, or None if it is missing or does not match its name."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    return content if path.stem.endswith(_hash_content(content)) else None


def save_stacked_trial(
    config: Config, trial: Trial, step: int, trainer: Trainer, trial_directory: Path
) -> str:
    """Publish `config.model`, which has one trial's weights, as the best.ckpt of its own run."""
    model = config.model
    settings = copy.deepcopy(config.settings)
    settings["model"]["init_args"]["optimizer"]["init_args"] |= trial.optimizer_settings
    content = {
        "epoch": trainer.current_epoch,
        "global_step": step,
        "pytorch-lightning_version": lightning.__version__,
        "state_dict": model.state_dict(),
        "callbacks": {},
    }
    if state := config.data.state_dict():
        content[type(config.data).__qualname__] = state
    stamp(content, settings, finished=True, processes=1)
    model.trainer = trainer
    model.on_save_checkpoint(content)
    del content["callbacks"]
    temporary_path = trial_directory.with_name(f".{uuid.uuid4().hex}.ckpt")
    AtomicCheckpointIO().save_checkpoint(content, temporary_path)
    try:
        return publish_checkpoint(temporary_path, trial_directory)
    finally:
        temporary_path.unlink()


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
