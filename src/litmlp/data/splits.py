"""Which rows train, which validate and which test."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from litmlp.errors import LitmlpError
from litmlp.tables.labels import Vocabulary

Split = Literal["train", "val", "test"]
SPLIT_NAMES: dict[Split, str] = {"train": "training", "val": "validation", "test": "test"}


def strata(targets: list[pd.Series]) -> np.ndarray:
    """Each row's class or, with several targets, the rarest of its classes."""
    codes = np.stack([Vocabulary.fit(cells, []).sorted_codes(cells) for cells in targets])
    if len(targets) == 1:
        return codes[0]
    class_sizes = np.stack([pd.Series(each).groupby(each).transform("size") for each in codes])
    rarest = class_sizes.argmin(axis=0)  # (rows,): in which target
    return pd.factorize(rarest + len(codes) * codes[rarest, np.arange(len(rarest))])[0]


def check_share(share: float, flag: str) -> None:
    if not 0 <= share < 1:
        raise LitmlpError(f"{flag} must be at least 0 and below 1, got {share}.")


def check_folds(count: int, units: int, noun: str) -> None:
    if count > units:
        raise LitmlpError(f"--data.folds {count} is more than the {units} {noun}. Lower it.")


@dataclass(frozen=True)
class Splitter:
    """Divides row numbers. `classes` and `groups` have an entry for every row of the table.

    Args:
        classes: Keeps the classes' shares alike in all parts.
        groups: Keeps each group within one part, which takes precedence.
        copies: Without groups: rows that have the same number here are split as one row.
    """

    seed: int
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    copies: np.ndarray | None = None

    def hold_out(self, rows: np.ndarray, share: float, flag: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows that stay and those held out, both ascending. `flag` gave the share."""
        check_share(share, flag)
        if share == 0:
            return rows, rows[:0]
        if self.copies is not None:
            originals, original_of = self._originals(rows)
            held = replace(self, copies=None).hold_out(originals, share, flag)[1]
            is_held = np.isin(originals, held)[original_of]
            return rows[~is_held], rows[is_held]
        units, stratify = rows if self.groups is None else np.unique(self.groups[rows]), None
        if self.classes is not None and self.groups is None:
            sizes = np.bincount(self.classes[rows])
            units = rows[sizes[self.classes[rows]] > 1]  # a class's only row stays for training
            if (sizes > 1).sum() <= min(share, 1 - share) * len(units):
                stratify = self.classes[units]
        try:
            held = train_test_split(
                units, test_size=share, random_state=self.seed, stratify=stratify
            )[1]
        except ValueError as error:
            raise LitmlpError(
                f"{flag} {share} cannot split these rows. Change it, or set it to 0. ({error})"
            ) from error
        is_held = np.isin(rows if self.groups is None else self.groups[rows], held)
        return rows[~is_held], rows[is_held]

    def folds(self, rows: np.ndarray, count: int) -> np.ndarray:
        """The fold of each of `rows`."""
        if self.copies is not None:
            originals, original_of = self._originals(rows)
            return replace(self, copies=None).folds(originals, count)[original_of]
        classes = None if self.classes is None else self.classes[rows]
        groups = None if self.groups is None else self.groups[rows]
        units, noun = (len(rows), "rows") if groups is None else (len(np.unique(groups)), "groups")
        check_folds(count, units, noun)
        if groups is None:
            # Dealt like cards, class by class, which also copes with classes smaller than `count`.
            order = np.random.RandomState(self.seed).permutation(len(rows))
            if classes is not None:
                order = order[np.argsort(classes[order], kind="stable")]
            return np.argsort(order) % count
        return self._group_folds(groups, np.zeros_like(rows) if classes is None else classes, count)

    def _originals(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One of each set of copies, and for each of `rows` the place of its own among them."""
        assert self.copies is not None
        _, firsts, places = np.unique(self.copies[rows], return_index=True, return_inverse=True)
        return rows[firsts], places

    def _group_folds(self, groups: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
        """Largest group first, each to the fold that is shortest of that group's classes."""
        group_of_row = np.unique(groups, return_inverse=True)[1]
        shares = np.zeros((group_of_row.max() + 1, classes.max() + 1))  # (groups, classes)
        np.add.at(shares, (group_of_row, classes), 1 / np.bincount(classes)[classes])
        order = np.random.RandomState(self.seed).permutation(len(shares))
        order = order[np.argsort(-shares.sum(axis=1)[order], kind="stable")]
        filled = np.zeros((count, shares.shape[1]))
        fold_of_group = np.empty(len(shares), dtype=int)
        for turn, group in enumerate(order):
            fold = turn if turn < count else (filled @ shares[group]).argmin()  # none stays empty
            fold_of_group[group] = fold
            filled[fold] += shares[group]
        return fold_of_group[group_of_row]
