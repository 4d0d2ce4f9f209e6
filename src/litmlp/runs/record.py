"""The files that say how a run came about: config.yaml and run.json."""

import hashlib
import inspect
import os
import platform
import shutil
import subprocess
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

import litmlp
from litmlp.callbacks.hooks import callbacks_of
from litmlp.config.yaml_text import dump_config
from litmlp.console import console
from litmlp.data import TabularDataModule
from litmlp.data.table import is_streamed
from litmlp.files import write_atomically, write_json
from litmlp.runs.folder import RunFolder, starts
from litmlp.runs.logger import log_run_start

PACKAGES = ("litmlp", "torch", "lightning", "torchmetrics", "numpy", "pandas", "sklearn")


class Record(Callback):
    def __init__(self, folder: RunFolder, settings: dict[str, Any]) -> None:
        self.folder, self.settings = folder, settings

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            log_run_start(self.folder, self.settings, trainer.loggers)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        data = trainer.datamodule  # type: ignore[attr-defined]
        table = data if isinstance(data, TabularDataModule) else None
        objects = data, *pl_module.modules(), *callbacks_of(trainer)
        start: dict[str, Any] = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "step": trainer.global_step,
            "git_commit": _git_commit(),
            "code": hash_of_code(inspect.getmodule(type(each)) for each in objects),
            "python": platform.python_version(),
            "packages": {name: str(import_module(name).__version__) for name in PACKAGES},
            "device": str(trainer.strategy.root_device),
            "processes": trainer.world_size,
            "data_fingerprint": table.fingerprint if table else None,
            "data_files": [str(file) for file in table.files] if table else [],
            "streamed": is_streamed(data),
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
        }
        earlier = starts(self.folder.path)
        changed = [
            key for key in ("code", "packages") if earlier and earlier[-1][key] != start[key]
        ]
        if changed:
            console.print(f"The {' and '.join(changed)} changed since this run last started.")
        self.folder.metrics.unlink(missing_ok=True)
        write_atomically(self.folder.path / "config.yaml", dump_config(self.settings))
        write_json(self.folder.path / "run.json", {"starts": [*earlier, start]})


def hash_of_code(modules: Iterable[object]) -> str:
    """Of this package, and of those modules that are the user's own."""
    files = set(Path(litmlp.__file__).parent.rglob("*.py"))
    for module in set(modules):
        file = getattr(module, "__file__", None)
        if file and "site-packages" not in file:
            files.add(Path(file))
    contents = sorted(file.read_bytes() for file in files if file.is_file())
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def _git_commit() -> str | None:
    """The working folder's commit, ending in -dirty if tracked files differ from it."""
    if not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
