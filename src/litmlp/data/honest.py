"""Splits of a user's table whose scores do not flatter: by copies, by groups and in time order."""

from abc import ABC
from functools import cached_property

import numpy as np
import pandas as pd

from litmlp.data.base import TabularDataModule
from litmlp.data.forward import forward_folds, latest
from litmlp.data.splits import Split
from litmlp.data.splitting import FOLDS
from litmlp.errors import LitmlpError
from litmlp.tables.columns import Kind
from litmlp.tables.copies import copy_groups
from litmlp.tables.files import name_of
from litmlp.tables.identifiers import COUNTER_NAME, ID_NAME, are_serial_codes
from litmlp.tables.kinds import kind_of
from litmlp.tables.labels import feature_gaps, group_codes
from litmlp.tables.moments import Clock
from litmlp.tables.names import column_name

STRETCHES = 30


class HonestSplits(TabularDataModule, ABC):
    """`Table` gives these attributes."""

    time: str | int | None
    auto_group: bool
    val_path: str | list[str] | None
    test_path: str | list[str] | None
    main_rows: pd.DataFrame
    stated_kinds: dict[str, Kind]
    target_numbers: np.ndarray
    rows_by_file: dict[str, np.ndarray]

    # Rows that belong together.

    @cached_property
    def identifiers(self) -> list[str]:
        """Only by their name or their codes, and so without looking closely at any other column."""
        table, stated = self.table, self.stated_kinds

        def kind(name: str) -> str | None:
            is_likely = (
                ID_NAME.search(name) or COUNTER_NAME.search(name) or are_serial_codes(table[name])
            )
            return kind_of(table[name], self.target_numbers, self.stated) if is_likely else None

        names = table.columns.drop(self.known_in_training)
        return [name for name in names if (stated.get(name) or kind(name)) == "identifier"]

    @cached_property
    def recurring(self) -> list[str]:
        """The identifiers that several rows share, such as a patient's, the coarsest first."""
        sizes = {}
        for name in self.identifiers:
            codes = self._codes(name)
            if codes.max() + 1 < (codes >= 0).sum():
                sizes[name] = codes.max()
        return sorted(sizes, key=sizes.__getitem__)

    def _codes(self, name: str) -> np.ndarray:
        return group_codes(self.table[name], feature_gaps(self.table[name]))

    def find_group_column(self) -> str | None:
        if self.group is not None:
            return column_name(self.table, self.group)
        # In time order, the question is about later rows, whoever they belong to.
        return next(iter(self.recurring), None) if self.auto_group and self.time is None else None

    @property
    def tracked_column(self) -> str | None:
        return self.group_column or next(iter(self.recurring), None)

    def recurs_later(self, name: str) -> bool:
        """Whether a fair share of the latest training rows have a value that earlier rows have."""
        rows = self.rows["train"]
        if not np.ptp(self.moments[rows]):
            return False
        codes, is_late = self._codes(name)[rows], latest(self.moments[rows], 0.2, "validation")
        return bool((np.isin(codes[is_late], codes[~is_late]) & (codes[is_late] >= 0)).mean() > 0.1)

    @cached_property
    def copies(self) -> np.ndarray | None:
        if not self.auto_group:
            return None
        return copy_groups([self.table[name] for name in self.compared_columns])

    @property
    def compared_columns(self) -> list[str]:
        """Those in which copies of a row agree."""
        ignored = {*self.identifiers, *self.known_in_training, *self.dropped_columns}
        return [
            name for name in self.table.columns if name not in ignored or name in self.recurring
        ]

    # The split.

    def split(self) -> dict[Split, np.ndarray]:
        files = self.rows_by_file
        main = files["path"]
        for flag in {"val_path", "test_path"} & set(files):
            main = self.without_test_groups(main, files[flag])
        if self.time is not None:
            return self.split_in_time(main)
        main, test = (main, files["test_path"]) if self.test_path else self.hold_out_test(main)
        if self.val_path:
            return {"train": main, "val": files["val_path"], "test": test}
        return self.with_validation(main, test)

    def without_test_groups(self, rows: np.ndarray, tested: np.ndarray) -> np.ndarray:
        """A group that the user named is kept apart across files too."""
        if self.group is None or self.groups is None:
            return rows
        is_shared = np.isin(self.groups[rows], self.groups[tested])
        if is_shared.all():
            raise LitmlpError(
                f"Every {self.group_column} of --data.path is in the other file too, so --data.group "
                "leaves nothing to train on. Split the files by it, or drop the flag."
            )
        self.notes[self.shared_group_note] += int(is_shared.sum())
        return rows[~is_shared]

    @property
    def shared_group_note(self) -> str:
        return f"row whose {self.group_column} is in the other file (left out)"

    @cached_property
    def clock(self) -> Clock:
        assert self.time is not None
        return Clock.fit(self.main_rows[column_name(self.table, self.time)], self.stated)

    @cached_property
    def moments(self) -> np.ndarray:
        """For each row of the main file. A group that the user named counts from its first row."""
        moments = self.clock.read(self.main_rows)
        return moments if self.groups is None else self.from_start_of_group(moments)

    def from_start_of_group(self, moments: np.ndarray) -> np.ndarray:
        assert self.groups is not None
        return pd.Series(moments).groupby(self.groups[: len(moments)]).transform("min").to_numpy()

    def split_in_time(self, rows: np.ndarray) -> dict[Split, np.ndarray]:
        def cut(rows: np.ndarray, share: float, flag: str) -> tuple[np.ndarray, np.ndarray]:
            if share and self.groups is not None and not np.ptp(self.moments[rows]):
                raise LitmlpError(
                    f"Every {self.group_column} is there from the start, so no later rows are of "
                    "new ones. Drop --data.group or --data.time."
                )
            is_late = latest(self.moments[rows], share, flag)
            return rows[~is_late], rows[is_late]

        files = self.rows_by_file
        if (test := files.get("test_path")) is None:
            rows, test = cut(rows, self.test_size, "--data.test_size")
        if self.val_path:
            return {"train": rows, "val": files["val_path"], "test": test}
        if self.has_folds or not np.ptp(self.moments[rows]):
            return self.with_validation(rows, test)
        rows, val = cut(rows, self.val_size, "--data.val_size")
        return {"train": rows, "val": val, "test": test}

    def suitable_folds(self) -> int:
        """In time order, some of them only validate."""
        return super().suitable_folds() if self.time is None else FOLDS

    def deal_folds(self) -> np.ndarray:
        moments = self.training_moments
        if moments is None or not np.ptp(moments):
            return super().deal_folds()
        return forward_folds(moments, self.fold_count)

    def independent_units(self, rows: np.ndarray) -> np.ndarray:
        """Rows that are near in time err together, so an interval draws whole stretches."""
        if self.time is None or self.tested_file or rows.max() >= len(self.moments):
            return super().independent_units(rows)
        stretches = np.ceil(pd.Series(self.moments[rows]).rank(pct=True).to_numpy() * STRETCHES)
        return (
            stretches if len(set(stretches)) >= STRETCHES / 3 else super().independent_units(rows)
        )

    @property
    def training_moments(self) -> np.ndarray | None:
        return None if self.time is None else self.moments[self.rows["train"]]

    @property
    def validates_forward(self) -> bool:
        """Not if all the rows before the test rows are of one moment."""
        if self.time is None or self.val_path or self.tested_file:
            return False
        if self.has_folds:
            return super().validates_forward
        trained, validated = (self.moments[self.rows[split]] for split in ("train", "val"))
        return bool(len(validated)) and validated.min() > trained.max()

    def question(self, split: Split) -> str:
        if file := self.tested_file or (self.test_path if split == "test" else self.val_path):
            return f"rows like those of {name_of(file)}"
        if self.time is not None and (split == "test" or self.validates_forward):
            whose = f", with new values of {self.group_column}" if self.group is not None else ""
            return f"rows that are later by {self.time}{whose}"
        columns = self.preparation.schema.used
        dates = " and ".join(c.name for c in columns if f"{c.name} (days)" in c.numbers)
        return super().question(split) + (dates and f", with {dates} among the training dates")
