"""Datasets of a handful of points."""

from typing import ClassVar

import numpy as np
import pandas as pd

from litmlp.data.base import TabularDataModule
from litmlp.data.splits import Split
from litmlp.errors import LitmlpError
from litmlp.tables import Scaling


class Points(TabularDataModule):
    """Too few points to split: the same ones train, validate and test.

    Args:
        batch_size: Rows in a training step. By default, all of them.
        val_size: 0 turns validation off, so that the last weights are kept.
        scaling: How number columns, and a regression's target, are scaled.
        positive: The positive one of two classes.
    """

    columns: ClassVar[dict[str, list[float]]]
    is_public = True

    def __init__(
        self,
        *,
        batch_size: int | None = None,
        val_size: float = 1.0,
        scaling: Scaling = "none",
        positive: str | int | bool | None = None,
    ) -> None:
        super().__init__(
            batch_size=batch_size, val_size=val_size, scaling=scaling, positive=positive
        )

    def load(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns)

    def examples(self) -> pd.DataFrame:
        return self.table

    def validate_arguments(self) -> None:
        if self.val_size not in (0, 1):
            raise LitmlpError(
                f"--data.val_size must be 0 or 1 for {type(self).__name__}, which has too few rows "
                f"to split, got {self.val_size}. Use 1 to validate on all rows, or 0 for none."
            )

    def split(self) -> dict[Split, np.ndarray]:
        rows = np.arange(len(self.table))
        return {"train": rows, "val": rows if self.val_size else rows[:0], "test": rows}


class SinglePoint(Points):
    """One input of three numbers, with a target of 0.5."""

    columns: ClassVar = {"x1": [1], "x2": [0], "x3": [1], "y": [0.5]}
    target_column = "y"
    regression = True


class Line(Points):
    """Three points on y = x."""

    columns: ClassVar = {"x": [1, 2, 3], "y": [1, 2, 3]}
    target_column = "y"
    regression = True


class ExamScores(Points):
    """Five students' scores in three exams, and in the final one."""

    columns: ClassVar = {
        "exam1": [73, 93, 89, 96, 73],
        "exam2": [80, 88, 91, 98, 66],
        "exam3": [75, 93, 90, 100, 70],
        "final": [152, 185, 180, 196, 142],
    }
    target_column = "final"
    regression = True


class XOR(Points):
    """The four corners of the unit square, labelled 1 where exactly one input is 1."""

    columns: ClassVar = {"x1": [0, 0, 1, 1], "x2": [0, 1, 0, 1], "label": [0, 1, 1, 0]}
