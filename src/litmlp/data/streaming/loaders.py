"""Lightning's loaders for a streamed table. Validation is the sample's, and so is bounded."""

import hashlib
from abc import ABC
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from litmlp.data.batches import Batches
from litmlp.data.splits import Split
from litmlp.data.streaming.batches import Columns, StreamedBatches, StreamedEvaluation
from litmlp.data.streaming.cache import Facts
from litmlp.data.streaming.pieces import ROWS_IN_A_FILE, Piece
from litmlp.data.streaming.shards import SHARD_BYTES, Prepared, Shards, mixed, write_shards
from litmlp.data.streaming.splits import LEFT_OUT, TEST, VALIDATION, StreamedSplits
from litmlp.tables import Notes, Schema
from litmlp.tables.files import TableFile
from litmlp.tables.weights import parse_weights

STRATA_OF_TEST_ROWS = 256


class StreamedDataModule(StreamedSplits, ABC):
    listing_notes: Notes  # on the files that were passed over

    @property
    def sampled_share(self) -> float:  # type: ignore[override]
        stream = self.stream
        return stream.sampled_share(stream.pieces[0].flag) if stream else 1.0

    @property
    def checksums(self) -> list[str]:  # type: ignore[override]
        return self.stream.checksums if self.stream else []

    def row_count(self, split: Split) -> int:
        if not self.stream:
            return super().row_count(split)
        return self.shards().rows["train" if self.has_folds and split == "val" else split]

    def find_overlap(self) -> dict[str, np.ndarray] | None:
        """A sample cannot show that a row is new. Keeping copies and groups together can."""
        if self.sampled_share == 1:
            return super().find_overlap()
        return {} if self.auto_group and self.time is None and not self.test_path else None

    # Preparing all rows.

    @cached_property
    def prepared(self) -> dict[torch.dtype, Shards]:
        return {}

    def shards(self, *, for_training: bool = False) -> Shards:
        found = self.prepared.get(self.dtype)
        if found is None or (for_training and (found.places == TEST).all()):
            self.prepared[self.dtype] = found = self._prepare(for_training)
            self.notes = self.listing_notes + found.notes  # in place of the sample's
        return found

    def _prepare(self, for_training: bool) -> Shards:
        """Only the test rows, if no others are needed and not all are in the cache already."""
        stream, rows = self.stream, np.arange(min(len(self.table), 1000))
        assert stream
        # Some rows as they come out, since an edit to the code changes no setting.
        features = self.preparation.encode(*self.cells, self.dtype, rows).numpy()
        width = self.num_features + len(self.outcome.parts) + (self.row_weights is not None)
        row = np.dtype((features.dtype, (width,)))
        split = (self.row_keys, self.cuts, self.split_seed) if stream.of("path") else None
        settings = self.preparation, self.stated, self.fingerprint, split, str(row)
        key = [*settings, hashlib.sha256(features.data).hexdigest()]
        cache = stream.cache(key, ".rows")
        size = row.itemsize * sum(map(stream.rows, stream.headers))
        if only_test := not (for_training or cache.is_complete(len(stream.pieces))):
            cache = stream.cache([*key, "test"], ".rows")
            size = size * len(self.rows["test"]) // len(self.table)
        work = partial(self._prepare_piece, only_test=only_test)
        facts = cache.results(stream.pieces, work, "Preparing", start=stream.start(), size=size)
        return Shards(cache, stream.pieces, facts, row)

    def _prepare_piece(self, piece: Piece, output: Path, *, only_test: bool) -> Facts:
        notes, rows, weights = Notes(), Counter[str](), {"train": 0.0, "test": 0.0}

        def prepared() -> Iterator[Prepared]:
            schema = None
            for frame, ids in self.counted_parts(piece, notes):
                places = self.places_of(piece, frame, ids)
                splits = {
                    "train": places > TEST,
                    "val": places == VALIDATION,
                    "test": places == TEST,
                }
                rows.update({split: int(chosen.sum()) for split, chosen in splits.items()})
                notes[self.shared_group_note] += int((places == LEFT_OUT).sum())
                if not (used := places == TEST if only_test else places >= TEST).any():
                    continue
                schema = schema or self.preparation.schema.adapted(frame, self.stated)
                frame = frame if used.all() else frame[used]
                for found, own in self._encoded(schema, frame, ids[used], places[used], notes):
                    for split, chosen in ("train", own > TEST), ("test", own == TEST):
                        weights[split] += float(found[chosen, -1].sum(dtype=float))
                    yield found, own

        shards = write_shards(prepared(), output)
        weights = {} if self.row_weights is None else weights
        return {"shards": shards, "notes": notes, "rows": rows, "weights": weights}

    def _encoded(
        self, schema: Schema, frame: pd.DataFrame, ids: np.ndarray, places: np.ndarray, notes: Notes
    ) -> Iterator[Prepared]:
        numbers, codes = schema.parse(frame, notes)
        if schema.texts and (places != TEST).any():  # its scores were fitted to the sample's rows
            is_sampled, rows = self.find_in_sample(ids)
            numbers[is_sampled] = self._training_numbers[rows]
        others = [self.preparation.targets(frame, self.stated).reshape(len(frame), -1)]
        if self.row_weights is not None:
            others.append(parse_weights(frame, str(self.weight_column), self.stated)[:, None])
        size = max(1, SHARD_BYTES // (8 * self.num_features))
        for part in (slice(start, start + size) for start in range(0, len(frame), size)):
            features = self.preparation.encode(numbers[part], codes[part], self.dtype).numpy()
            columns = [features, *(each[part] for each in others)]
            yield np.hstack(columns, dtype=features.dtype), places[part]

    @cached_property
    def _training_numbers(self) -> np.ndarray:
        return self.cells_of("train")[0]

    # Lightning's hooks.

    def _columns(self, split: Split) -> Columns:
        shards, are_classes = self.shards(), len(self.outcome.labels) > 2
        weight = None if self.row_weights is None else shards.weights[split] / shards.rows[split]
        return Columns(self.num_features, are_classes, weight, self.device)

    def train_dataloader(self) -> Batches:
        if not self.stream:
            return super().train_dataloader()
        shards = self.shards(for_training=True)
        is_trained = shards.places > TEST
        folds = [self.trained_by(shards.places, fold) for fold in range(self.fold_count)]
        blocks = [
            np.flatnonzero(is_trained & each) for each in (folds if self.has_folds else [True])
        ]
        return StreamedBatches(
            shards, blocks, self._columns("train"), self.rows_per_step, self.order
        )

    def test_dataloader(self) -> Batches | list[Any]:
        if not self.stream or not len(self.rows["test"]):
            return super().test_dataloader()
        return self.test_parts(self.row_count("test"))[0]

    def test_parts(self, most_rows: int) -> list[Batches]:
        """All test rows, in parts of equal length that are each like the whole."""
        shards, rows = self.shards(), self.row_count("test")
        blocks = np.flatnonzero(shards.places == TEST)
        blocks = mixed(blocks, STRATA_OF_TEST_ROWS, np.random.default_rng(0))
        ends = np.linspace(0, rows, 1 - (-rows // most_rows)).round().astype(int).tolist()
        columns = self._columns("test")
        parts = (StreamedEvaluation(shards, blocks, columns, range(*x)) for x in pairwise(ends))
        return [self.own_share(part) for part in parts]

    def test_records(self, file: TableFile) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        """That file's test rows as they were read, with their numbers in it."""
        assert self.stream
        for piece in (each for each in self.stream.pieces if each.file == file):
            for frame, ids in self.counted_parts(piece, Notes()):
                if (is_test := self.places_of(piece, frame, ids) == TEST).any():
                    yield frame[is_test], ids[is_test] % ROWS_IN_A_FILE
