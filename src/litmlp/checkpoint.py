"""The checkpoint file: Lightning's own dictionary, with our settings, loaded as data only."""

import io
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import fsspec
import numpy as np
import torch
from fsspec.implementations.local import LocalFileSystem
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning_utilities import apply_to_collection

from litmlp.console import console
from litmlp.errors import LitmlpError
from litmlp.files import write_atomically
from litmlp.migrations import migrate

KEY = "litmlp"
FORMAT = 3
# In a checkpoint that is being saved, asks for objects to be left out where they can be.
PLAIN_DATA_KEY = "litmlp_plain_data"
HYPERPARAMETER_KEYS = {"model": "hyper_parameters", "data": "datamodule_hyper_parameters"}


class DamagedCheckpointError(LitmlpError):
    """The file is truncated, corrupted or of another type."""


def stamp(checkpoint: dict[str, Any], settings: dict[str, Any], **facts: Any) -> None:
    checkpoint[KEY] = {"format": FORMAT, "settings": settings, **facts}


def find_checkpoint(path: Path, name: str) -> Path | None:
    """The file itself, or the one of that name in a run folder."""
    return next((p for p in (path, path / "checkpoints" / name, path / name) if p.is_file()), None)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint of litmlp or of stock Lightning.

    Args:
        unloaded_classes: Those of the objects in `content` that are only placeholders.
    """

    path: Path
    content: dict[str, Any]
    unloaded_classes: tuple[str, ...] = ()

    @classmethod
    def at(cls, path: str | Path) -> Self:
        """Read a checkpoint file, or a run folder's best one."""
        file = find_checkpoint(Path(path).expanduser(), "best.ckpt")
        if file is None:
            raise LitmlpError(
                f"There is no checkpoint at {path}. Pass a run folder or a .ckpt file."
            )
        content, unloaded_classes = _load_with_placeholders(file)
        if KEY not in content and "pytorch-lightning_version" in content:
            stamp(content, _get_stock_config(content))
        match content:
            case {"litmlp": {"format": int(version)}} if version > FORMAT:
                raise LitmlpError(f"{file} was written by a newer litmlp. Upgrade to open it.")
            case {"litmlp": {"format": int(), "settings": dict()}, "state_dict": dict()}:
                return cls(file, migrate(content), unloaded_classes)
        raise LitmlpError(
            f"{file} was not written by litmlp or Lightning. Pass a checkpoint from `litmlp fit`."
        )

    def load_objects(self, *, unpickles: bool) -> None:
        """Replace the placeholders, or raise if their classes are neither allowed nor registered."""
        if self.unloaded_classes:
            self.content.update(read_checkpoint(self.path, unpickles=unpickles))

    @property
    def settings(self) -> dict[str, Any]:
        return self.content[KEY]["settings"]

    @property
    def step(self) -> int:
        return self.content["global_step"]


def _get_stock_config(content: dict[str, Any]) -> dict[str, Any]:
    """Return the classes and arguments that a `LightningCLI` recorded, if it did."""
    config = {}
    for section, key in HYPERPARAMETER_KEYS.items():
        if "_class_path" in (values := content.get(key, {})):
            arguments = {name: value for name, value in values.items() if name[0] != "_"}
            config[section] = {"class_path": values["_class_path"], "init_args": arguments}
    return config


def read_checkpoint(path: str | Path, *, unpickles: bool = False) -> dict[str, Any]:
    """Verify and load a local or remote file. Only with `unpickles` does it run code that it names."""
    content, unloaded_classes = _load_with_placeholders(path)
    if unloaded_classes and unpickles:
        content = torch.load(io.BytesIO(_read_bytes(path)), map_location="cpu", weights_only=False)
    elif unloaded_classes:
        raise LitmlpError(
            f"{path} holds objects of {', '.join(unloaded_classes)}, and loading those can run "
            "code. If you trust the file, pass --weights_only false."
        )
    return migrate(content)


def _read_bytes(path: str | Path) -> bytes:
    file_system, name = fsspec.url_to_fs(str(path))
    return file_system.cat_file(name)


class Placeholder:
    """Stands in for any class or function that a checkpoint names, so that none is called."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _load_with_placeholders(path: str | Path) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return the content, and the classes that it needs outside its hyperparameters."""
    data = _read_bytes(path)
    try:
        if entry := zipfile.ZipFile(io.BytesIO(data)).testzip():  # torch ignores the checksums
            raise zipfile.BadZipFile(entry)
        try:
            return dict(_load_data(data)), ()
        except pickle.UnpicklingError:
            names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
        with torch.serialization.safe_globals([(Placeholder, name) for name in names]):
            content = dict(_load_data(data))
    # A damaged archive or pickle can fail with nearly any type of exception.
    except Exception as error:
        raise DamagedCheckpointError(
            f"{path} is cut short, damaged or not a litmlp checkpoint. "
            "Pass a run folder, or a file from its checkpoints folder."
        ) from error
    _remove_objects(content)
    return content, () if is_plain_data(content) else tuple(sorted(names))


def _load_data(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _serialize(value: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def is_plain_data(value: Any) -> bool:
    """Return whether `torch.load(weights_only=True)` could load `value`."""
    try:
        data = _serialize(value)
    except pickle.PicklingError:
        return False
    return not torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))


def _remove_objects(checkpoint: dict[str, Any]) -> None:
    """Drop hyperparameters that are objects, which the config rebuilds, and unwrap NumPy scalars."""
    for key in checkpoint.keys() & HYPERPARAMETER_KEYS.values():
        if isinstance(values := checkpoint[key], dict):
            checkpoint[key] = {name: item for name, item in values.items() if is_plain_data(item)}
        else:  # a container such as OmegaConf's
            del checkpoint[key]
    for key in checkpoint.keys() - {"state_dict"}:
        checkpoint[key] = apply_to_collection(checkpoint[key], np.generic, np.generic.item)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning saves through the temporary folder, which on a cluster is a copy, not a rename.

    Args:
        unpickles: Whether to load objects from any file, and not only from those that it wrote.
    """

    def __init__(self, *, unpickles: bool = False) -> None:
        self.unpickles = unpickles
        self._written_paths: set[str] = set()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        if checkpoint.pop(PLAIN_DATA_KEY, False):
            _remove_objects(checkpoint)
            if not (self.unpickles or self._written_paths or is_plain_data(checkpoint)):
                console.print(
                    "Note:     the checkpoints hold objects besides tensors and plain values, so "
                    "resuming and later commands need --weights_only false."
                )
        self._written_paths.add(str(path))
        file_system, name = fsspec.url_to_fs(str(path))
        if isinstance(file_system, LocalFileSystem):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(Path(name), _serialize(checkpoint))
        else:
            super().save_checkpoint(checkpoint, path, storage_options)

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path, unpickles=self.unpickles or str(path) in self._written_paths)
