"""A DataModule that divides a table into training, validation and test rows, or into folds."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from litmlp.data.batches import Batches
from litmlp.data.folds import FoldTrainingBatches, FoldValidationBatches
from litmlp.data.forward import NEVER_VALIDATED
from litmlp.data.loaders import InMemoryDataModule
from litmlp.data.splits import Split, Splitter, strata
from litmlp.data.stored import StoredSplit
from litmlp.errors import LitmlpError
from litmlp.tables import Stated, find_columns
from litmlp.tables.copies import joined
from litmlp.tables.labels import feature_gaps, group_codes

FOLDS, FOLDS_IF_LONG, LONG_TABLE = 8, 4, 20_000


class SplitDataModule(InMemoryDataModule):
    """Each step is worked out on first use, or taken from a checkpoint.

    Args:
        batch_size: Rows in a training step: all by default, or `auto` to suit the table's size.
        test_size: The share of rows held out for the final test.
        val_size: The share of the other rows that picks the best checkpoint.
        folds: Above 1, cross-validation takes the place of `val_size`, with a member for each fold.
            `auto` is 8, or 4 from 20,000 training rows on.
        group: A column whose rows of equal value stay together in every split and fold.
        split_seed: Decides the split. `--seed_everything` does not.
    """

    table: pd.DataFrame
    target_column: str | list[str] = "label"  # several must be all numbers, or all of two classes
    regression = False
    stratify_test = True  # validation rows always keep the classes' shares
    stated = Stated()

    def __init__(
        self,
        *,
        batch_size: int | Literal["auto"] | None = None,
        test_size: float = 0.2,
        val_size: float = 0.15,
        folds: int | Literal["auto"] = 1,
        group: str | int | None = None,
        split_seed: int = 0,
    ) -> None:
        super().__init__(batch_size)
        self.test_size = test_size
        self.val_size = val_size
        self.folds = folds
        self.group = group
        self.split_seed = split_seed
        self.stored_state: dict[str, Any] = {}
        # Set by a checkpoint: what the rows must still be for its test rows to be unseen.
        self.expected_fingerprint: str | None = None

    @property
    def target_columns(self) -> list[str]:
        return [self.target_column] if isinstance(self.target_column, str) else self.target_column

    def validate_arguments(self) -> None:
        """Raise if an argument would have no effect on a new split."""
        default = self.get_default("val_size")
        is_only_folds = self.val_size == 0 and self.folds != "auto"
        if self.has_folds and self.val_size != default and not is_only_folds:
            raise LitmlpError(
                f"--data.val_size {self.val_size} has no effect, since --data.folds is "
                f"{self.folds} and the folds validate. Add --data.folds 1, or leave "
                f"--data.val_size at {default}."
            )

    @classmethod
    def get_default(cls, name: str) -> Any:
        """Return a constructor argument's default, from the most derived class that declares it."""
        signatures = (inspect.signature(base).parameters for base in cls.__mro__)
        return next(parameters[name].default for parameters in signatures if name in parameters)

    def split(self) -> dict[Split, np.ndarray]:
        """The row numbers of each split."""
        return self.with_validation(*self.hold_out_test(np.arange(len(self.table))))

    def hold_out_test(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        splitter = self.splitter if self.stratify_test else replace(self.splitter, classes=None)
        return splitter.hold_out(rows, self.test_size, "--data.test_size")

    def with_validation(self, rest: np.ndarray, test: np.ndarray) -> dict[Split, np.ndarray]:
        """With folds, all of the rest both train and validate."""
        if self.folds != "auto" and self.folds < 1:
            raise LitmlpError(f"--data.folds must be at least 1, got {self.folds}.")
        if self.has_folds:
            return {"train": rest, "val": rest, "test": test}
        train, val = self.splitter.hold_out(rest, self.val_size, "--data.val_size")
        return {"train": train, "val": val, "test": test}

    @property
    def has_folds(self) -> bool:
        return self.folds != 1

    @property
    def fold_count(self) -> int:
        if self.folds != "auto":
            return self.folds
        return self.stored_state["folds"] if self.stored_state else self.suitable_folds()

    def suitable_folds(self) -> int:
        """On a long table, more members and a larger share of the rows for each gain little."""
        return FOLDS_IF_LONG if self.training_rows >= LONG_TABLE else FOLDS

    def deal_folds(self) -> np.ndarray:
        return self.splitter.folds(self.rows["train"], self.fold_count)

    def find_group_column(self) -> str | None:
        return None if self.group is None else str(self.group)

    @cached_property
    def stored_split(self) -> StoredSplit | None:
        """A checkpoint's, unless other rows were asked for."""
        if self.expected_fingerprint is None:
            return None
        stored = self.stored_state["split"]
        split = stored(self) if callable(stored) else StoredSplit.from_dict(stored)
        if split.table_rows != len(self.table):
            raise self.changed_data_error()
        return split

    @cached_property
    def group_column(self) -> str | None:
        return self.stored_split.group_column if self.stored_split else self.find_group_column()

    @cached_property
    def group_gaps(self) -> Sequence[str]:
        name = str(self.group_column)
        return feature_gaps(find_columns(self.table, [name])[name]) * self.stated.gap_words

    @cached_property
    def groups(self) -> np.ndarray | None:
        """A number for each row's group. A row with no value is a group of its own."""
        if (name := self.group_column) is None:
            return None
        codes = group_codes(find_columns(self.table, [name])[name], self.group_gaps)
        return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)

    @cached_property
    def copies(self) -> np.ndarray | None:
        """As `copy_groups` gives them, in a table whose copies must stay together."""
        return None

    @cached_property
    def units(self) -> np.ndarray | None:
        """A number for each row, which rows that are not independent of each other share."""
        if self.groups is None or self.copies is None:
            return self.copies if self.groups is None else self.groups
        return joined(self.groups, self.copies)

    def independent_units(self, rows: np.ndarray) -> np.ndarray:
        """For intervals: a number for each of these rows, which those that err together share."""
        return rows if self.units is None else self.units[rows]

    @cached_property
    def splitter(self) -> Splitter:
        return self.new_splitter()

    def new_splitter(self) -> Splitter:
        table = self.table  # reading it settles the targets
        targets = [table[name] for name in self.target_columns]
        classes = None if self.regression else strata(targets)
        if self.groups is None:
            return Splitter(self.split_seed, classes, copies=self.copies)
        return Splitter(self.split_seed, classes, self.units)

    @cached_property
    def rows(self) -> dict[Split, np.ndarray]:  # type: ignore[override]
        if not self.stored_state:  # a checkpoint may hold such arguments, and must still open
            self.validate_arguments()
        return self.stored_split.rows if self.stored_split else self.split()

    @cached_property
    def fold_of_row(self) -> np.ndarray | None:
        """For each training row, the fold that validates on it."""
        if self.stored_split:
            return self.stored_split.fold_of_row
        return self.deal_folds() if self.has_folds else None

    @property
    def forward_folds(self) -> int:
        """How many folds validate on later rows. The others then train on all, and are delivered."""
        if self.stored_state:  # then predicting needs no table
            return self.stored_state["forward_folds"]
        folds = self.fold_of_row
        return int(folds.max()) + 1 if folds is not None and folds.min() == NEVER_VALIDATED else 0

    @property
    def validates_forward(self) -> bool:
        return self.forward_folds > 0

    def question(self, split: Split) -> str:
        """Which rows that split's score speaks for."""
        if self.group_column is not None:
            return f"new values of {self.group_column}"
        return "new rows that are drawn as these were"

    @property
    def inner_folds(self) -> np.ndarray:
        """For each training row, a fold that keeps groups whole, for features that use the target."""
        rows = self.rows["train"]
        if self.fold_of_row is not None and not self.forward_folds:
            return self.fold_of_row
        return (
            np.arange(len(rows))
            if self.units is None
            else np.unique(self.units[rows], return_inverse=True)[1]
        )

    @property
    def tests_on_training_rows(self) -> bool:
        return np.array_equal(self.rows["train"], self.rows["test"])

    @property
    def fitting_rows(self) -> np.ndarray:
        """The rows that may be learnt from or looked at: all but the test rows."""
        # By counting: np.union1d takes seconds for a million rows.
        return np.flatnonzero(np.bincount(np.concatenate([self.rows["train"], self.rows["val"]])))

    def changed_data_error(self) -> LitmlpError:
        flag = "--data.path" if hasattr(self, "path") else "--data.data_dir"
        return LitmlpError(
            "The data has changed since this checkpoint was trained, so its test rows are no "
            f"longer known. Point {flag} at the original, or score new rows with test --input."
        )

    # With folds, every batch has a leading dimension for them.

    @property
    def rows_per_epoch(self) -> int:
        if self.fold_of_row is None or self.forward_folds:
            return super().rows_per_epoch
        return super().rows_per_epoch - int(
            np.bincount(self.fold_of_row).min() / self.sampled_share
        )

    def trained_by(self, folds: np.ndarray, fold: int) -> np.ndarray:
        """Which rows that fold's members train on, given the fold of each."""
        return folds < fold if self.forward_folds else folds != fold

    def train_dataloader(self) -> Batches:
        if self.fold_of_row is None:
            return super().train_dataloader()
        rows = [
            np.flatnonzero(self.trained_by(self.fold_of_row, fold))
            for fold in range(self.fold_count)
        ]
        batches = FoldTrainingBatches(*self.tensors("train"), self.rows_per_step, self.order, rows)
        return self.weighted(batches, "train")

    def val_dataloader(self) -> Batches | list[Any]:
        if self.fold_of_row is None:
            return super().val_dataloader()
        batches = FoldValidationBatches(*self.tensors("val"), self.fold_of_row, self.fold_count)
        return self.own_share(self.weighted(batches, "val"))
