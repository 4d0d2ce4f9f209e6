"""A table's split, as a checkpoint keeps it, so that no later release has to work it out again."""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from litmlp.data.splits import Split


@dataclass(frozen=True)
class StoredSplit:
    rows: dict[Split, np.ndarray]
    fold_of_row: np.ndarray | None
    group_column: str | None
    table_rows: int

    def as_dict(self) -> dict[str, Any]:
        folds = None if self.fold_of_row is None else packed(self.fold_of_row)
        rows = {split: packed(each) for split, each in self.rows.items()}
        return vars(self) | {"rows": rows, "fold_of_row": folds}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        folds = None if state["fold_of_row"] is None else unpacked(state["fold_of_row"])
        rows = {split: unpacked(each) for split, each in state["rows"].items()}
        if folds is not None:
            rows["val"] = rows["train"]  # the same array, so that they share their tensors
        return cls(rows, folds, state["group_column"], state["table_rows"])


def packed(numbers: np.ndarray) -> Tensor:
    """The steps between row numbers are small, and compress to under a byte for each row."""
    steps = np.diff(numbers, prepend=0).astype("<i4")
    return torch.frombuffer(bytearray(zlib.compress(steps.tobytes(), 1)), dtype=torch.uint8)


def unpacked(content: Tensor) -> np.ndarray:
    steps = np.frombuffer(zlib.decompress(content.cpu().numpy().tobytes()), "<i4")
    return steps.cumsum(dtype=np.int64)
