"""Preparing a table once for many trials, and checking that it does not change between them."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities.seed import isolate_rng

from litmlp.config.flags import as_flags
from litmlp.config.parser import PATHS
from litmlp.data.loaders import InMemoryDataModule
from litmlp.errors import LitmlpError
from litmlp.runs.assembly import Run
from litmlp.runs.trials.trial import SetUpError

MAX_CACHED_DATAMODULES = 3
DATA_CHANGED = (
    "The data changed while trials were running, so their scores cannot be compared. Restore it "
    "and run the same command to resume, or use another --name to start on the new data."
)

FileStats = dict[Path, tuple[int, ...]]


@dataclass
class DataSource:
    """The first DataModule that was read from some files, as a reference for later ones."""

    create_datamodule: Callable[[], Any]
    fingerprint: str | None
    file_stats: FileStats

    def verify_fingerprint(self) -> None:
        """Read the data again, and raise if its content differs."""
        try:
            with isolate_rng(include_cuda=False):
                datamodule = self.create_datamodule()
                fingerprint, file_stats = _load(datamodule)
        except LitmlpError as error:
            raise SetUpError(f"{error.for_the_command_line} {DATA_CHANGED}") from error
        if fingerprint != self.fingerprint:
            raise SetUpError(DATA_CHANGED)
        self.file_stats = file_stats


class SharedData:
    """Caches litmlp's DataModules by their settings.

    Any other DataModule may be stateful, so each trial keeps its own instance.
    """

    def __init__(self) -> None:
        self._datamodules: dict[str, Any] = {}  # least recently used first
        self._sources: dict[str, DataSource] = {}

    def get_datamodule(self, run: Run, create_datamodule: Callable[[], Any]) -> Any:
        """Return the DataModule for `run`. `create_datamodule` builds an unprepared equal one."""
        datamodule, settings = run.config.data, run.config.settings
        if not isinstance(datamodule, InMemoryDataModule):
            return datamodule
        key = json.dumps([settings["data"], settings["init_from"]])
        if key in self._datamodules:
            datamodule = self._datamodules.pop(key)
        else:
            self._load_and_verify(run, create_datamodule)
        self._datamodules[key] = datamodule
        if len(self._datamodules) > MAX_CACHED_DATAMODULES:
            del self._datamodules[next(iter(self._datamodules))]
        return datamodule

    def verify_unchanged(self) -> None:
        """Raise if a file that was read has been modified and now gives other data."""
        for source in self._sources.values():
            if _stat_files(source.file_stats) != source.file_stats:
                source.verify_fingerprint()

    def _load_and_verify(self, run: Run, create_datamodule: Callable[[], Any]) -> None:
        datamodule, flags = run.config.data, as_flags(run.config.settings)
        fingerprint, file_stats = _load(datamodule)
        key = json.dumps([flags["data"], *(flags.get(f"data.{name}") for name in PATHS)])
        if key not in self._sources:
            self._sources[key] = DataSource(create_datamodule, fingerprint, file_stats)
            return
        # The `load` of a subclass can read files that `files` does not list.
        is_builtin = type(datamodule).__module__.startswith("litmlp.")
        if not is_builtin or file_stats != self._sources[key].file_stats:
            self._sources[key].verify_fingerprint()


def _load(datamodule: Any) -> tuple[str | None, FileStats]:
    """Call the hooks in Lightning's order, and return the fingerprint and the files' state."""
    datamodule.prepare_data()
    file_stats = _stat_files(getattr(datamodule, "files", []))
    datamodule.setup("fit")
    return getattr(datamodule, "fingerprint", None), file_stats


def _stat_files(paths: Iterable[Path]) -> FileStats:
    # The ctime also changes when a copy preserves the size and the modification time.
    stats = {path: path.stat() for path in paths if path.exists()}
    return {
        path: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()
    }
