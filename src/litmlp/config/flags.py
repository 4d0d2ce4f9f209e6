"""Nested settings as flat names and values."""

from collections.abc import Iterator, Mapping
from typing import Any


def flatten(settings: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value with the keys that lead to it. A list of plain values is one value."""
    if isinstance(settings, Mapping):
        for key, value in settings.items():
            yield from flatten(value, (*path, str(key)))
    elif isinstance(settings, list) and any(isinstance(item, Mapping | list) for item in settings):
        for index, item in enumerate(settings):
            yield from flatten(item, (*path, str(index)))
    else:
        yield path, settings


def as_flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings by their names on the command line, such as `model.network.hidden`."""
    return {
        ".".join(key for key in path if key not in ("init_args", "class_path")): value
        for path, value in flatten(settings)
    }
