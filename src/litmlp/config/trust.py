"""Which values of a stored config would make the parser import code.

The parser imports a name only for a parameter whose annotation is a class or a callable. So each
value is judged by the annotation of the trusted class that receives it.
"""

import dataclasses
import inspect
import re
import sys
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from enum import Enum
from pathlib import PurePath
from pkgutil import resolve_name
from types import EllipsisType, NoneType, UnionType
from typing import Any, Literal

import yaml
from lightning import Trainer
from torch.nn import functional

from litmlp.config.classes import public_classes
from litmlp.project import PROJECT_PACKAGE

PLAIN_TYPES = (str, int, float, NoneType, EllipsisType, PurePath, timedelta, Enum)
PLAIN_CONFIG_KEYS = ("name", "init_from", "monitor", "metric_mode", "keep_weights")
PROJECT_LIBRARIES = ("lightning.pytorch.callbacks", "torchmetrics")
KEYWORD = re.compile(r"[\w-]*")  # such as `auto` or `ddp`: it is neither an import path nor YAML
IMPORT_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")


def find_untrusted_names(config: Mapping[str, Any], trusted: Collection[str] = ()) -> set[str]:
    """Return the text in `config` that could import anything but a public or `trusted` class."""
    scanner = ConfigScanner(trusted)
    annotations = dict.fromkeys(PLAIN_CONFIG_KEYS, str)
    sections = dict(config)
    names: set[str] = set()
    if isinstance(sections.get("trainer"), Mapping):
        names.update(scanner.scan_arguments(sections.pop("trainer"), get_annotations(Trainer)))
    return names.union(scanner.scan_arguments(sections, annotations))


class ConfigScanner:
    def __init__(self, trusted: Collection[str]) -> None:
        self.trusted = trusted

    def is_trusted(self, name: str) -> bool:
        return name in public_classes() or name in self.trusted or _belongs_to_project(name)

    def scan_arguments(
        self, arguments: Mapping[str, Any], annotations: Mapping[str, Any]
    ) -> Iterator[str]:
        for name, value in arguments.items():
            yield from self.scan_value(value, {*_list_leaf_types(annotations.get(name, object))})

    def scan_value(self, value: Any, types: set[Any]) -> Iterator[str]:
        """Yield the untrusted names in a value whose annotation is made of `types`."""
        if all(inspect.isclass(kind) and issubclass(kind, PLAIN_TYPES) for kind in types):
            return
        if isinstance(value, Mapping) and "class_path" in value:
            yield from self._scan_class(value)
        elif isinstance(value, Mapping | list | tuple):
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from self.scan_value(item, types)
        elif isinstance(value, str) and not self.is_trusted(value):
            yield from self._scan_text(value, types)

    def _scan_text(self, text: str, types: set[Any]) -> Iterator[str]:
        if types <= {Any, *PLAIN_TYPES}:  # the parser reads it as YAML, which can hold a class
            with suppress(yaml.YAMLError):
                if not isinstance(parsed := yaml.safe_load(text), str):
                    yield from self.scan_value(parsed, types)
        elif not (str in types and KEYWORD.fullmatch(text)):
            yield text

    def _scan_class(self, spec: Mapping[str, Any]) -> Iterator[str]:
        path = str(spec["class_path"])
        if not self.is_trusted(path):
            yield path
            # Its annotations are unknown. List the likely classes too, to name them all at once.
            nested = self.scan_arguments(spec, {"class_path": str})
            yield from filter(IMPORT_PATH.fullmatch, nested)
            return
        annotations: dict[str, Any] = {}
        defaults: list[Any] = []
        with suppress(ImportError, AttributeError, ValueError):  # the parser will report it
            annotations = get_annotations(factory := resolve_name(path))
            defaults = [item.default for item in inspect.signature(factory).parameters.values()]
        for key, value in spec.items():
            if key == "init_args" and isinstance(value, Mapping):
                names = self.scan_arguments(value, annotations)
                yield from (name for name in names if not _is_imported_as(name, defaults))
            elif key != "class_path":
                yield from self.scan_value(value, {Any} if key == "dict_kwargs" else {object})


def _is_imported_as(name: str, objects: Iterable[Any]) -> bool:
    """Return whether `name` is that of one of `objects`, without importing anything."""
    module_name, _, attribute = name.rpartition(".")
    value = getattr(sys.modules.get(module_name), "__dict__", {}).get(attribute)
    return callable(value) and any(value is item for item in objects)


def _belongs_to_project(name: str) -> bool:
    """Return whether `name` is defined in the project, and not merely imported by it."""
    if (package := PROJECT_PACKAGE.get()) is None:
        return False
    if _is_imported_as(name, vars(functional).values()):
        return True
    prefixes = tuple(f"{root}." for root in (package, *PROJECT_LIBRARIES))
    if not name.startswith(prefixes) or "__" in name:
        return False
    try:
        value = resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        return False
    module = f"{getattr(value, '__module__', '')}."
    return module.startswith(prefixes if inspect.isclass(value) else prefixes[0])


def get_annotations(factory: Callable[..., Any]) -> dict[str, Any]:
    """Return each parameter's type, including those that a class passes on to its bases."""
    bases = reversed(factory.__mro__) if inspect.isclass(factory) else ()
    constructors = [vars(base).get("__init__") for base in bases] or [factory]
    annotations = {}
    for constructor in filter(inspect.isfunction, constructors):
        with suppress(NameError):  # an annotation that is imported only for type checking
            hints = typing.get_type_hints(constructor)
            for name, parameter in inspect.signature(constructor).parameters.items():
                has_default = parameter.default is not None
                has_default &= parameter.default is not parameter.empty
                annotations[name] = hints.get(name, type(parameter.default) if has_default else Any)
    return annotations


def _list_leaf_types(annotation: Any, enclosing: tuple[Any, ...] = ()) -> Iterator[Any]:
    """Yield the types inside unions, containers and dataclasses. A `Literal` counts as `str`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    is_container = inspect.isclass(origin) and issubclass(origin, Collection)
    children: Iterable[Any] = ()
    if origin is Literal:
        yield str
    elif origin in (typing.Union, UnionType) or (is_container and arguments):
        is_mapping = is_container and issubclass(origin, Mapping)
        children = arguments[1:] if is_mapping else arguments
    elif isinstance(annotation, typing.TypeAliasType):
        children = [annotation.__value__]
    elif inspect.isclass(annotation) and dataclasses.is_dataclass(annotation):
        children = get_annotations(annotation).values()
    elif (origin or annotation) in (list, tuple, dict):
        yield Any
    else:
        yield origin or annotation
    for child in children:
        if child not in enclosing:
            yield from _list_leaf_types(child, (*enclosing, annotation))
