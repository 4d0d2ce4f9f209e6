"""Hashes of rows. They give a row the same split in any process, without a list of all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from litmlp.tables.distinct import Distinct, declared_kind
from litmlp.tables.labels import loose_keys
from litmlp.tables.texts import as_numpy

HASHED_COLUMNS = 4  # if they tell the rows apart as well as all columns do
MOST_COMMON_KEYS = 10_000


def uniform(keys: np.ndarray, seed: int) -> np.ndarray:
    """A number from 0 up to 1 for each key, as if drawn at random."""
    mixed = hash_array(keys.view(np.uint64) ^ hash_array(np.array([seed + 2])))
    return (mixed >> np.uint64(11)) / 2.0**53


@dataclass(frozen=True)
class RowKeys:
    """Rows with the same key stay together. A checkpoint keeps this, and so knows its split.

    Args:
        columns: The group's column, or those in which copies of a row agree.
        group_gaps: For a group, the words that mean "missing".
        common: Hashes that rows share by chance. Those rows go by their place in the files.
        trained: Keys that are never held out, so that training sees every class.
    """

    columns: list[str]
    group_gaps: list[str] | None = None
    common: list[int] = field(default_factory=list)
    trained: list[int] = field(default_factory=list)

    @classmethod
    def for_copies(cls, sample: pd.DataFrame, copies: np.ndarray | None) -> Self:
        """`copies` is what `copy_groups` found in the sample."""
        varied = sorted(sample.columns, key=lambda name: -sample[name].head(10_000).nunique())
        few, every = cls(varied[:HASHED_COLUMNS]), cls(varied)
        hashes, of_few = every._hashes(sample), few._hashes(sample)
        keys, hashes = (
            (few, of_few) if len(pd.unique(of_few)) == len(pd.unique(hashes)) else (every, hashes)
        )
        is_chance = pd.Series(hashes).duplicated().to_numpy()
        if copies is not None:
            is_chance = is_chance & (copies == np.arange(len(copies)))
        common = pd.Series(hashes[is_chance]).value_counts().index
        return cls([]) if len(common) > MOST_COMMON_KEYS else replace(keys, common=sorted(common))

    def of(self, frame: pd.DataFrame, ids: np.ndarray) -> np.ndarray:
        """`ids` says where in the files each row is."""
        if not self.columns:
            return ids
        if self.group_gaps is None:
            hashes = self._hashes(frame)
            return np.where(np.isin(hashes, self.common), ids, hashes)
        values = Distinct.of(_as_text(frame[self.columns[0]]))
        hashes = hash_array(as_numpy(loose_keys(values.texts)), categorize=False).view(np.int64)
        return np.where(values.is_gap(self.group_gaps)[values.codes], ids, hashes[values.codes])

    def order(self, keys: np.ndarray, seed: int) -> np.ndarray:
        """The rows that are highest by this are held out."""
        return uniform(keys, seed) - np.isin(keys, self.trained)

    def with_every_class(self, keys: np.ndarray, classes: Sequence[np.ndarray], seed: int) -> Self:
        """Of each class, the row that was the least likely to be held out anyway."""
        order = pd.Series(uniform(keys, seed))
        lowest = np.concatenate([order.groupby(each).idxmin() for each in classes])
        return replace(self, trained=sorted(set(keys[lowest].tolist())))

    def _hashes(self, frame: pd.DataFrame) -> np.ndarray:
        hashes = np.zeros(len(frame), dtype=np.uint64)
        for name in self.columns:
            if declared_kind(cells := frame[name]) == "number":  # whole or not, it hashes alike
                own = hash_array(np.fmin(cells.to_numpy(float, na_value=np.nan), np.inf))
            else:
                values = Distinct.of(_as_text(cells))
                own = hash_array(as_numpy(values.texts), categorize=False)[values.codes]
            hashes = hash_array(hashes) ^ own
        return hashes.view(np.int64)


def _as_text(cells: pd.Series) -> pd.Series:
    """By Arrow, since `Distinct` spells typed values one by one."""
    if declared_kind(cells) in ("number", "date"):
        return pd.Series(pd.arrays.ArrowStringArray(pc.cast(pa.array(cells), pa.large_string())))
    return cells
