"""Run folders: `<root>/lightning_logs/<name>/version_<n>`."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from litmlp.errors import LitmlpError
from litmlp.files import remove_partial_files, write_json
from litmlp.runs.claims import ClaimedError, claim_directory, is_directory_claimed

LOGS = "lightning_logs"


class FolderInUseError(LitmlpError):
    pass


class RunFolder:
    """One run of a name. Until `claim` has made a new one, `path` is only a stand-in.

    Args:
        existing: The folder of a run to go on with.
    """

    def __init__(self, parent: Path, existing: Path | None = None) -> None:
        self.parent = parent
        self.path = existing or parent / "unclaimed"
        self._needs_number = existing is None

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def metrics(self) -> Path:
        """Written last, so it marks the run as finished."""
        return self.path / "metrics.json"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Create the directory, and exclude other processes on any node from it."""
        with ExitStack() as stack:
            try:
                if self._needs_number:
                    self._create()
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(claim_directory(self.path))
            except ClaimedError as owner:
                raise FolderInUseError(
                    f"Another process is training in {self.path}: {owner}. "
                    "Stop it, or use another --name."
                ) from None
            except OSError as error:
                raise LitmlpError(
                    f"Cannot write to {self.parent}: {error.strerror}. "
                    "Choose another directory with --trainer.default_root_dir."
                ) from error
            remove_partial_files(self.path)  # left by a killed owner
            yield

    def is_claimed(self) -> bool:
        return is_directory_claimed(self.path)

    def _create(self) -> None:
        self.parent.mkdir(parents=True, exist_ok=True)
        number = max(map(_number, versions(self.parent)), default=-1) + 1
        while True:  # mkdir succeeds for only one of the jobs that race for a number
            self.path = self.parent / f"version_{number}"
            with suppress(FileExistsError):
                return self.path.mkdir(parents=True)
            number += 1

    def is_empty(self) -> bool:
        return not any(self.path.glob("[!.]*"))

    def mark_failed(self, error: Exception) -> None:
        if found := starts(self.path):
            found[-1]["error"] = f"{type(error).__name__}: {error}"
            write_json(self.path / "run.json", {"starts": found})

    @property
    def state(self) -> str:
        if self.is_claimed():
            return "running"
        if self.metrics.exists():
            return "finished"
        return "failed" if "error" in [{}, *starts(self.path)][-1] else "stopped"

    def discard(self) -> None:
        """Remove the folder of a run that never trained."""
        shutil.rmtree(self.path, ignore_errors=True)
        with suppress(OSError):  # other runs of this name keep it
            self.parent.rmdir()


def choose_folder(parent: Path, resume: bool | str) -> RunFolder:
    if resume == "job":
        return RunFolder(parent, run_of_this_job(parent))
    # Two first starts with --resume meet in version_0, where the claim lets only one in.
    return RunFolder(parent, [parent / "version_0", *versions(parent)][-1] if resume else None)


def name_folder(root: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts or not name.strip(". "):
        raise LitmlpError(f"--name must be a plain folder name, got '{name}'.")
    return root.expanduser() / LOGS / name


def versions(parent: Path) -> list[Path]:
    """A name's runs, oldest first."""
    numbered = (path for path in parent.glob("version_*") if path.name[8:].isdecimal())
    return sorted(numbered, key=_number)


def run_of_this_job(parent: Path) -> Path | None:
    job = os.environ.get("SLURM_JOB_ID")
    ours = (run for run in versions(parent) if any(s["slurm_job"] == job for s in starts(run)))
    return next(ours, None) if job else None


def starts(run: Path) -> list[dict[str, Any]]:
    record = run / "run.json"
    return json.loads(record.read_text())["starts"] if record.exists() else []


def data_files(run: Path, settings: dict[str, Any]) -> list[Path]:
    """The files that a run was trained on, at any of its starts."""
    arguments = (settings.get("data") or {}).get("init_args") or {}
    named = [arguments.get(key) for key in ("path", "val_path", "test_path")]
    recorded = [file for start in starts(run) for file in start.get("data_files", [])]
    listed = (file for each in named for file in (each if isinstance(each, list) else [each]))
    return [Path(file) for file in (*listed, *recorded) if isinstance(file, str)]


def newest_checkpoint(root: Path) -> Path | None:
    checkpoints = (root / LOGS).glob("**/version_*/checkpoints/best.ckpt")
    return max(checkpoints, key=lambda path: path.stat().st_mtime, default=None)


def _number(run: Path) -> int:
    return int(run.name.removeprefix("version_"))
