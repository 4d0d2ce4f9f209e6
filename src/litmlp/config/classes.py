"""Objects as plain `class_path` and `init_args` settings, and which of those are safe to load."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import EarlyStopping

from litmlp.config.flags import flatten
from litmlp.project import PROJECT_PACKAGE

# Where the classes that a checkpoint may name are public, and what they must derive from.
PUBLIC_MODULES = {
    "litmlp.data": object,
    "litmlp.models": object,
    "litmlp.networks": object,
    "torch.nn": torch.nn.Module,
    "torch.optim": torch.optim.Optimizer,
    "torch.optim.lr_scheduler": torch.optim.lr_scheduler.LRScheduler,
}


@cache
def public_classes() -> dict[str, type]:
    return {
        f"{module}.{name}": value
        for module, base in PUBLIC_MODULES.items()
        for name, value in vars(import_module(module)).items()
        if inspect.isclass(value) and issubclass(value, base)
    }


def class_path(value: Any) -> str:
    public = (path for path, known in public_classes().items() if known is value)
    return next(public, f"{value.__module__}.{value.__qualname__}")


def with_public_names(settings: Any) -> Any:
    """`litmlp.networks.mlp.MLP` becomes `litmlp.networks.MLP`, which outlives a file's move."""
    if isinstance(settings, Mapping):
        return {key: with_public_names(value) for key, value in settings.items()}
    if isinstance(settings, str):
        for path, known in public_classes().items():
            if settings == f"{known.__module__}.{known.__qualname__}":
                return path
    return settings


def without_namesakes(paths: list[str]) -> list[str]:
    """`MLP` means ours, though torchvision has one too. A user's own `MLP` makes it ambiguous."""
    prefix = f"{PROJECT_PACKAGE.get()}."  # within a project, its own class takes precedence
    own = {path.rpartition(".")[2]: path for path in paths if path.startswith(prefix)}
    paths = [path for path in paths if own.get(path.rpartition(".")[2], path) == path]
    public = {path.rpartition(".")[2]: path for path in paths if path in public_classes()}
    return [p for p in paths if public.get(p.rpartition(".")[2], p) == p or not _is_installed(p)]


def _is_installed(path: str) -> bool:
    file = getattr(sys.modules.get(path.rpartition(".")[0]), "__file__", None) or ""
    return bool({"site-packages", "dist-packages"} & set(Path(file).parts))


def describe(value: Any, depth: int = 4) -> Any:
    """The settings that rebuild a class, a partial, or an object that keeps its arguments.

    Args:
        depth: How many objects within objects are described, since some refer to each other.
    """
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [describe(item, depth) for item in value]
    if isinstance(value, Mapping):
        return {str(key): describe(item, depth) for key, item in value.items()}
    if isinstance(value, partial):
        return {"class_path": class_path(value.func), "init_args": describe(value.keywords, depth)}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, timedelta):  # as the Trainer reads it
        return f"00:00:00:{int(value.total_seconds())}"
    if inspect.isclass(value) or inspect.isfunction(value):
        return {"class_path": class_path(value)}
    arguments = describe(dict(_kept_arguments(value)), depth - 1) if depth else {}
    return {"class_path": class_path(type(value)), "init_args": arguments}


def _kept_arguments(value: Any) -> Iterator[tuple[str, Any]]:
    hparams = value.hparams if isinstance(value, LightningModule | LightningDataModule) else {}
    # Asking a logger for these would start a run on its server.
    for name in (
        name for name in argument_names(type(value)) if name not in ("experiment", "run_id")
    ):
        if hparams.get(name) is not None:
            yield name, hparams[name]
        elif isinstance(value, EarlyStopping) and name == "min_delta":  # which it keeps negated
            yield name, abs(value.min_delta)
        elif hasattr(value, name) and not inspect.ismethod(kept := getattr(value, name)):
            yield name, kept


def filling_in(factory: Callable[..., Any], **offers: Any) -> Callable[..., Any]:
    """The factory with those of the offers that it takes, and that the user left at None."""
    given = {name: p.default for name, p in inspect.signature(factory).parameters.items()}
    given |= getattr(factory, "keywords", {})
    return partial(factory, **{k: v for k, v in offers.items() if given.get(k, ...) is None})


def argument_names(cls: type) -> Iterator[str]:
    """The constructor's arguments, with those that it passes on to its base class."""
    for base in cls.__mro__:
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            _, *parameters = inspect.signature(constructor).parameters.values()
            yield from (
                p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            )
            if all(p.kind is not p.VAR_KEYWORD for p in parameters):
                return


def list_class_paths(config: Mapping[str, Any]) -> set[str]:
    """Return the values in `config` that name a class or function of an imported user module."""
    values = (value for _, value in flatten(config))
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    texts = {item for item in items if isinstance(item, str) and item not in public_classes()}
    return {text for text in texts if text.rpartition(".")[0] in sys.modules}
