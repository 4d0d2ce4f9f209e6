"""The split of a streamed table: its sample is split, and all other rows are cut at the same places."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from litmlp.data.honest import HonestSplits
from litmlp.data.splits import Splitter, check_folds, check_share, strata
from litmlp.data.streaming.cache import Facts
from litmlp.data.streaming.keys import RowKeys
from litmlp.data.streaming.pieces import Piece, row_ids
from litmlp.data.streaming.stream import Stream
from litmlp.errors import LitmlpError
from litmlp.files import open_atomically
from litmlp.tables import Notes, find_columns

# A row's place is one of these or, in training, its fold: 0 without folds, or NEVER_VALIDATED.
TEST, VALIDATION, LEFT_OUT = -2, -3, -4
PLACE_OF_FILES = {"val_path": VALIDATION, "test_path": TEST}


@dataclass(frozen=True, kw_only=True)
class OrderSplitter(Splitter):
    """Each split and fold is a stretch of `order`, which has a random number for each row."""

    order: np.ndarray

    def hold_out(self, rows: np.ndarray, share: float, flag: str) -> tuple[np.ndarray, np.ndarray]:
        check_share(share, flag)
        units, unit_of_row = np.unique(self.order[rows], return_inverse=True)
        if not (staying := len(units) - int(np.ceil(share * len(units)))):
            raise LitmlpError(f"{flag} {share} leaves no rows or groups to train on. Lower it.")
        return rows[unit_of_row < staying], rows[unit_of_row >= staying]

    def folds(self, rows: np.ndarray, count: int) -> np.ndarray:
        units, unit_of_row = np.unique(self.order[rows], return_inverse=True)
        check_folds(count, len(units), "rows or groups")
        return unit_of_row * count // len(units)


@dataclass(frozen=True)
class Cuts:
    """The stretches of an order, in time or at random, and the place of each."""

    edges: list[float]
    places: list[int]

    @classmethod
    def of(cls, order: np.ndarray, places: np.ndarray) -> Self:
        lowest = pd.Series(order).groupby(places).min().sort_values()
        return cls(lowest.tolist()[1:], lowest.index.tolist())

    def place_of(self, order: np.ndarray) -> np.ndarray:
        return np.array(self.places)[np.searchsorted(self.edges, order, side="right")]


class StreamedSplits(HonestSplits, ABC):
    """`table` is then the sample. Where `stream` is None, all is as for a table in memory."""

    stream: Stream | None
    sample_ids: np.ndarray  # as `row_ids` gives them

    # Splitting the sample.

    @cached_property
    def row_keys(self) -> RowKeys:
        if stored := self.stored_state.get("row_keys"):
            return RowKeys(**stored)
        if self.group_column is not None:
            keys = RowKeys([self.group_column], list(self.group_gaps))
        elif self.auto_group:
            keys = RowKeys.for_copies(self.table[self.compared_columns], self.copies)
        else:
            keys = RowKeys([])
        if self.regression:
            return keys
        rows = self.rows_by_file["path"]
        classes = [strata([self.table[name].iloc[rows]]) for name in self.target_columns]
        found = keys.of(self.table.iloc[rows], self.sample_ids[rows])
        return keys.with_every_class(found, classes, self.split_seed)

    @cached_property
    def sample_keys(self) -> np.ndarray:
        return self.row_keys.of(self.table, self.sample_ids)

    def new_splitter(self) -> Splitter:
        if not self.stream:
            return super().new_splitter()
        order = self.row_keys.order(self.sample_keys, self.split_seed)
        return OrderSplitter(self.split_seed, order=order)

    def without_test_groups(self, rows: np.ndarray, tested: np.ndarray) -> np.ndarray:
        rows = super().without_test_groups(rows, tested)
        return rows[~np.isin(self.sample_keys[rows], self._held_groups)] if self.stream else rows

    def from_start_of_group(self, moments: np.ndarray) -> np.ndarray:
        if not self.stream:
            return super().from_start_of_group(moments)
        return self._starts_of(self.sample_keys[: len(moments)], moments)

    # What has to be known of all groups, and not only of the sample's.

    @cached_property
    def _held_groups(self) -> np.ndarray:
        flags = [flag for flag in PLACE_OF_FILES if self.group is not None and getattr(self, flag)]
        return self._first_moments(flags).index.to_numpy() if flags else np.arange(0)

    @cached_property
    def _group_starts(self) -> pd.Series:
        return self._first_moments(["path"])

    def _starts_of(self, keys: np.ndarray, moments: np.ndarray) -> np.ndarray:
        return np.fmin(self._group_starts.reindex(keys).to_numpy(), moments)

    def _first_moments(self, flags: list[str]) -> pd.Series:
        """For each group in those files, by its key. Only the main files have moments."""
        stream = self.stream
        assert stream

        def moments_by_key(piece: Piece) -> Iterator[pd.Series]:
            for frame, ids in self.counted_parts(piece, Notes()):
                keys = self.row_keys.of(frame, ids)
                moments = self.clock.read(frame) if piece.flag == "path" else 0.0
                yield pd.Series(moments, keys)[keys != ids]  # without rows that have no group

        def find(piece: Piece, output: Path) -> Facts:
            found = _earliest(moments_by_key(piece))
            with open_atomically(output) as file:
                np.savez(file, keys=found.index.to_numpy(), moments=found.to_numpy())
            return {}

        pieces = [piece for flag in flags for piece in stream.of(flag)]
        cache = stream.cache(
            [flags, self.row_keys, self.time, self.stated, self.known_in_training], ".npz"
        )
        cache.results(pieces, find, "Finding the groups", start=stream.start())
        return _earliest(_stored_moments(cache.file(number)) for number in range(len(pieces)))

    # From the sample to all rows.

    @abstractmethod
    def counted_rows(
        self, frame: pd.DataFrame, notes: Notes, *, is_part: bool = False
    ) -> np.ndarray:
        """Which rows have a target, and a weight above 0. Only a part may have none."""

    def counted_parts(
        self, piece: Piece, notes: Notes
    ) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        assert self.stream
        for frame, records in self.stream.parts(piece, notes):
            frame = piece.file.located(find_columns(frame, self.known_in_training))
            if (counts := self.counted_rows(frame, notes, is_part=True)).any():
                ids = row_ids(piece.file_number, records[counts])
                yield frame if counts.all() else frame[counts], ids

    @cached_property
    def sample_places(self) -> np.ndarray:
        """For each of the sample's rows from the main files."""
        places = np.full(len(self.table), LEFT_OUT)
        places[self.rows["test"]], places[self.rows["val"]] = TEST, VALIDATION
        places[self.rows["train"]] = 0 if self.fold_of_row is None else self.fold_of_row
        return places[self.rows_by_file["path"]]

    @cached_property
    def cuts(self) -> tuple[Cuts, Cuts]:
        """The first tells test rows from the others, and the second divides those."""
        places = self.sample_places
        shuffled = self.row_keys.order(self.sample_keys[: len(places)], self.split_seed)
        first, second = self._orders(shuffled, shuffled if self.time is None else self.moments)
        used, rest = places != LEFT_OUT, ~np.isin(places, [TEST, LEFT_OUT])
        tested = Cuts.of(first[used], np.where(places[used] == TEST, TEST, 0))
        return tested, Cuts.of(second[rest], places[rest])

    def _orders(self, shuffled: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return moments, moments if self.validates_forward else shuffled

    def places_of(self, piece: Piece, frame: pd.DataFrame, ids: np.ndarray) -> np.ndarray:
        if piece.flag in PLACE_OF_FILES:
            return np.full(len(frame), PLACE_OF_FILES[piece.flag])
        keys = self.row_keys.of(frame, ids)
        shuffled = moments = self.row_keys.order(keys, self.split_seed)
        if self.time is not None:
            moments = self.clock.read(frame)
            moments = moments if self.group is None else self._starts_of(keys, moments)
        orders = self._orders(shuffled, moments)
        tested, rest = (cuts.place_of(each) for cuts, each in zip(self.cuts, orders, strict=True))
        places = np.where(tested == TEST, TEST, rest)
        places[np.isin(keys, self._held_groups)] = LEFT_OUT
        # Where files differ in format, the sample may spell a cell otherwise. Its split stands.
        is_sampled, rows = self.find_in_sample(ids)
        places[is_sampled] = self.sample_places[rows]
        return places

    def find_in_sample(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these rows of the main files are in the sample, and where."""
        known = self.sample_ids[: len(self.sample_places)]
        rows = known.searchsorted(ids).clip(max=len(known) - 1)
        is_sampled = known[rows] == ids
        return is_sampled, rows[is_sampled]

    def describe_rows(self) -> dict[str, Any]:
        return super().describe_rows() | ({"row_keys": vars(self.row_keys)} if self.stream else {})


def _earliest(moments: Iterable[pd.Series]) -> pd.Series:
    found = pd.Series([], pd.Index([], dtype=np.int64), dtype=float)
    for more in moments:
        found = pd.concat([found, more]).groupby(level=0).min()
    return found


def _stored_moments(path: Path) -> pd.Series:
    with np.load(path) as stored:
        return pd.Series(stored["moments"], stored["keys"])
