"""Name the values that a `predict_step` returns, and convert them to table columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from torch import Tensor

from litmlp.errors import LitmlpError
from litmlp.models import LitMLP
from litmlp.tables.names import unused_name

DEFAULT_NAME = "prediction"
MAX_COLUMN_COUNT = 20_000


class UnalignedOutputError(LitmlpError):
    """A `predict_step` output does not hold one value for each input row."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The output of predict_step cannot be written as a table: {cause}. "
            "Pass --output predictions.pt to store it unchanged."
        )


def has_custom_predict_step(module: LightningModule) -> bool:
    return type(module).predict_step not in (LightningModule.predict_step, LitMLP.predict_step)


def map_leaves(value: Any, function: Callable[[str, Any], Any], name: str = "") -> Any:
    """Rebuild nested dicts, tuples, lists and dataclasses with `function(name, leaf)` applied.

    A leaf is named by its path of keys and indices, and the root's name is empty. A list or tuple
    of Python values is one leaf, since it holds a value for each row.
    """

    def map_child(key: object, child: Any) -> Any:
        return map_leaves(child, function, f"{name}_{key}" if name else str(key))

    if isinstance(value, Mapping):
        return {key: map_child(key, child) for key, child in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.init]
        return type(value)(**{key: map_child(key, getattr(value, key)) for key in names})
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        named_tuple: Any = value
        return type(value)(*map(map_child, named_tuple.__match_args__, value))
    if isinstance(value, list | tuple) and _is_container(value):
        return type(value)(map_child(index, child) for index, child in enumerate(value))
    return function(name, value)


def _is_container(sequence: Sequence[Any]) -> bool:
    if isinstance(sequence, tuple) and any(isinstance(item, list | Mapping) for item in sequence):
        return True
    return any(map(_contains_array, sequence))


def _contains_array(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_contains_array, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_contains_array, value))
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0


def flatten_leaves(value: Any, default_name: str = DEFAULT_NAME) -> dict[str, Any]:
    """Return the leaves by unique name. `default_name` is the prefix of those without a key."""
    leaves: dict[str, Any] = {}

    def add_leaf(name: str, leaf: Any) -> None:
        leaves[unused_name(name or default_name, leaves)] = leaf

    is_positional = isinstance(value, list | tuple) and not hasattr(value, "_fields")
    map_leaves(value, add_leaf, default_name if is_positional else "")
    return leaves


def count_rows(output: Any, expected_count: int | None = None) -> int:
    """Return the length that all leaves share, which must equal `expected_count` if given."""
    for name, leaf in flatten_leaves(output).items():
        if not (isinstance(leaf, list | tuple) or _contains_array(leaf)):
            kind = "a scalar" if isinstance(leaf, Tensor) else f"of type {type(leaf).__name__}"
            raise UnalignedOutputError(f"{name} is {kind}, not a value for each row")
        if expected_count not in (None, len(leaf)):
            raise UnalignedOutputError(
                f"{name} has length {len(leaf)} in a batch of {expected_count} rows"
            )
        expected_count = len(leaf)
    if expected_count is None:
        raise UnalignedOutputError("it is empty")
    return expected_count


def convert_to_frame(output: Any, expected_count: int | None = None) -> pd.DataFrame:
    """Return one column for each element of a row of each leaf, such as `logits_0`, `logits_1`."""
    row_count = count_rows(output, expected_count)
    columns: dict[str, Any] = {}
    for name, leaf in flatten_leaves(output).items():
        array = _convert_to_array(name, leaf)
        row_shape = array.shape[1:]
        width = math.prod(row_shape)
        if len(columns) + width > MAX_COLUMN_COUNT:
            raise UnalignedOutputError(
                f"{name} needs {width:,} columns, and the maximum is {MAX_COLUMN_COUNT:,}"
            )
        values = array.reshape(row_count, width).T
        for index, column in zip(np.ndindex(row_shape), values, strict=True):
            column_name = name if width == 1 else "_".join(map(str, (name, *index)))
            columns[unused_name(column_name, columns)] = column
    return pd.DataFrame(columns)


def _convert_to_array(name: str, leaf: Any) -> np.ndarray:
    if isinstance(leaf, Tensor):
        is_half = leaf.dtype in (torch.bfloat16, torch.float16)
        leaf = (leaf.float() if is_half else leaf).numpy(force=True)
    elif isinstance(leaf, list | tuple):
        leaf = [item.item() if isinstance(item, Tensor) else item for item in leaf]
    try:
        array = np.asarray(leaf)
    except ValueError as error:
        raise UnalignedOutputError(f"the rows of {name} differ in length") from error
    has_objects = array.dtype == object and not all(map(pd.api.types.is_scalar, array.flat))
    if has_objects or array.dtype.kind == "c":
        raise UnalignedOutputError(f"{name} holds values other than real numbers and strings")
    return array


def select_rows(outputs: Sequence[Any], row_groups: Sequence[np.ndarray]) -> list[Any]:
    """Concatenate row-aligned batch outputs, and return one output for each array of row indices."""
    leaves_by_batch = (flatten_leaves(output).values() for output in outputs)
    merged_leaves = [_concat_leaves(leaves) for leaves in zip(*leaves_by_batch, strict=True)]

    def select_group(rows: np.ndarray) -> Any:
        selected = (
            [leaf[row] for row in rows] if isinstance(leaf, list) else leaf[rows]
            for leaf in merged_leaves
        )
        return map_leaves(outputs[0], lambda *_: next(selected))

    return [select_group(rows) for rows in row_groups]


def _concat_leaves(leaves: Sequence[Any]) -> Any:
    if isinstance(leaves[0], list | tuple):
        return [item for leaf in leaves for item in leaf]
    if len({leaf.shape[1:] for leaf in leaves}) > 1:
        return [row for leaf in leaves for row in leaf]  # padded to different lengths
    return torch.cat(tuple(leaves)) if isinstance(leaves[0], Tensor) else np.concatenate(leaves)
