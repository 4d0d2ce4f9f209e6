"""What every table in memory builds on: from its columns to features and targets."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from litmlp.data.fitting import fit_all_text_scores, fit_preparation, with_out_of_fold_scores
from litmlp.data.overlap import sample_of, seen_before
from litmlp.data.preparation import Preparation
from litmlp.data.splits import Split
from litmlp.data.splitting import SplitDataModule
from litmlp.data.stored import StoredSplit
from litmlp.data.text_scores import TextScores
from litmlp.migrations import current_data_state
from litmlp.tables import (
    Notes,
    Outcome,
    ReadOptions,
    Scaling,
    Schema,
    find_columns,
)
from litmlp.tables.columns import Kind, LeftOut
from litmlp.tables.distinct import GAP_WORDS
from litmlp.tables.kinds import holds_numbers
from litmlp.tables.schema import Cells
from litmlp.tables.weights import parse_weights


class TabularDataModule(SplitDataModule, ABC):
    """Fits a table's preparation without the test rows, and turns its splits into tensors.

    A subclass implements `load`, and describes its columns in the class attributes.

    Args:
        scaling: How numbers, and a regression's target, are scaled. `robust` also tames outliers,
            marks gaps, and keeps categories with very many labels narrow.
        positive: The positive one of two classes. By default 1, yes or true, else the rarer.
    """

    id_columns: tuple[str, ...] = ()  # left out of the model, carried into predictions
    dropped_columns: tuple[str, ...] = ()
    unscaled_columns: tuple[str, ...] = ()
    fill_by: ClassVar[Mapping[str, str]] = {}  # column: the column whose groups' means fill it
    label_meanings: ClassVar[Mapping[str, str]] = {}  # for reports and plots
    plot_columns = False  # whether a run also plots the table's gaps and correlations
    weight_column: str | None = None  # says how much each row counts
    log_target = False  # whether a regression is trained on the target's logarithm
    is_public = False  # whether report.html, which is made to be sent on, may draw single rows
    checksums: Sequence[str] = ()  # of the rows that are not in memory
    tested_file: str | None = None  # the name of `test --input`

    def __init__(
        self,
        *,
        scaling: Scaling = "standard",
        positive: str | int | bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.scaling: Scaling = scaling
        self.positive = positive
        self.notes, self.checks = Notes(), list[str]()
        self.has_fitted_texts = False  # to this table's own targets, and not by an earlier run

    # For subclasses.

    @abstractmethod
    def load(self) -> pd.DataFrame:
        """The whole table, target included."""

    def read_options(self, expected: list[str]) -> ReadOptions:
        """How to read a file of this table's rows, whose header should have those names."""
        return ReadOptions(expected=expected)

    def examples(self) -> pd.DataFrame | None:
        """A few rows whose outputs are worth printing before and after training."""
        return None

    def column_kinds(self, frame: pd.DataFrame) -> dict[str, Kind | LeftOut]:
        def kind(name: str) -> Kind:
            if name in self.id_columns:
                return "identifier"
            return "number" if holds_numbers(frame[name]) else "category"

        return {str(name): kind(str(name)) for name in frame}

    def target_gaps(self, name: str) -> Sequence[str]:
        """The words that mean "missing" in that target."""
        return GAP_WORDS

    @property
    def has_weights(self) -> bool:
        return self.weight_column is not None

    @property
    def known_in_training(self) -> list[str]:
        """The columns that are no features, since new rows lack them."""
        return [*self.target_columns, *filter(None, [self.weight_column])]

    @property
    def tracked_column(self) -> str | None:
        """The column of recurring people or things, by which test rows count as seen before."""
        return self.group_column

    @property
    def training_moments(self) -> np.ndarray | None:
        """The training rows' order in time, where the split follows it."""
        return None

    @property
    def files(self) -> list[Path]:
        """Those that the table is read from, which no command may overwrite."""
        return []

    # Each stage is worked out on first use, so predicting never touches the training data.

    @cached_property
    def table(self) -> pd.DataFrame:  # type: ignore[override]
        frame = self.load()
        named = [
            *self.known_in_training,
            *self.unscaled_columns,
            *self.fill_by,
            *self.fill_by.values(),
        ]
        return find_columns(frame, named, [*self.id_columns, *self.dropped_columns])

    @cached_property
    def row_numbers(self) -> np.ndarray:
        """Each row's place in its file, which differs where rows before it were left out."""
        return np.arange(len(self.table))

    @property
    def parts(self) -> list[pd.DataFrame]:
        """The table's rows by the file that they came from, since each has its own spelling."""
        return [self.table]

    @property
    def is_prepared(self) -> bool:
        return "preparation" in vars(self)

    @cached_property
    def preparation(self) -> Preparation:
        return fit_preparation(self)

    @cached_property
    def text_scores(self) -> list[TextScores]:
        """Worked out again for a run that is resumed, since a checkpoint holds no rows."""
        return fit_all_text_scores(self, self.preparation.schema, self.outcome)

    def cells_of(self, split: Split) -> Cells:
        """As `cells`, in which that split's rows have no feature that saw their own target."""
        rows = self.rows[split]
        if rows is not self.rows["train"] or not len(rows):
            return self.cells
        return with_out_of_fold_scores(self, self.preparation.schema), self.cells[1]

    def parse(self, schema: Schema) -> Cells:
        parsed = [schema.adapted(part, self.stated).parse(part, self.notes) for part in self.parts]
        numbers, codes = zip(*parsed, strict=True)
        return parsed[0] if len(parsed) == 1 else (np.concatenate(numbers), np.concatenate(codes))

    @cached_property
    def cells(self) -> Cells:
        """Every row's numbers and category codes."""
        schema = self.preparation.schema  # fitting it parses the table too
        return vars(self).get("cells") or self.parse(schema)

    @cached_property
    def encoded_target(self) -> np.ndarray:
        return np.concatenate([self.preparation.targets(part, self.stated) for part in self.parts])

    @cached_property
    def row_weights(self) -> np.ndarray | None:  # type: ignore[override]
        parts, name = self.parts, self.weight_column
        return (
            np.concatenate([parse_weights(x, name, self.stated) for x in parts]) if name else None
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the parsed values and their split. How a file was saved does not change it."""
        digest = hashlib.sha256()
        weights = [] if self.row_weights is None else [self.row_weights]
        for values in (*self.cells[0].T, *self.cells[1].T, self.encoded_target, *weights):
            # NaN has several bit patterns, so it becomes infinity.
            # Rounded to float32, since generated data can differ in its last bit between machines.
            digest.update(np.fmin(values, np.inf).astype(np.float32).tobytes())
        for rows in self.rows.values():
            digest.update(rows.astype(np.int64).tobytes())
        digest.update("".join(self.checksums).encode())
        return digest.hexdigest()[:16]

    def is_like_training(self, split: Split) -> bool:
        holds_time = split == "val" and self.forward_folds and self.preparation.statistics.clocks
        return super().is_like_training(split) and not holds_time

    def tensors_on_host(self, split: Split, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        preparation, rows = self.preparation, self.rows[split]
        targets = torch.from_numpy(self.encoded_target[rows])
        cells = self.cells_of(split)
        features = preparation.encode(*cells, dtype, rows)
        if rows is self.rows["train"] and not self.is_like_training(split):
            # A forward fold must meet its later rows as the delivered model will: with time held.
            folds = cast(np.ndarray, self.fold_of_row)
            for fold in range(self.forward_folds):
                high = preparation.limits_after(cells[0], rows[folds < fold])
                features[folds == fold] = preparation.encode(
                    *cells, dtype, rows[folds == fold], high
                )
        return features, targets.to(dtype) if targets.is_floating_point() else targets

    @cached_property
    def overlap(self) -> dict[str, np.ndarray] | None:
        """As `seen_before` gives it. None if the training rows are not at hand."""
        return self.find_overlap()

    def find_overlap(self) -> dict[str, np.ndarray] | None:
        tracked = self.tracked_column
        return seen_before(
            *(sample_of(self, rows, tracked) for rows in (self.fitting_rows, self.rows["test"]))
        )

    def question(self, split: Split) -> str:
        return (
            f"rows like those of {self.tested_file}"
            if self.tested_file
            else super().question(split)
        )

    # What a LightningModule needs to know to build its network.

    @property
    def num_features(self) -> int:
        return len(self.preparation.feature_names)

    @property
    def outcome(self) -> Outcome:
        return self.preparation.target

    @property
    def label_names(self) -> list[str]:
        """The target's labels, each with its meaning if that is known."""
        meanings = self.label_meanings
        return [f"{x} ({meanings[x]})" if x in meanings else x for x in self.outcome.labels]

    # Lightning's hooks.

    def setup(self, stage: str) -> None:
        expected = self.expected_fingerprint
        if stage != "predict" and expected is not None and expected != self.fingerprint:
            raise self.changed_data_error()

    def predict_dataloader(self) -> Any:
        """The test rows. The predict command passes the rows of its file instead."""
        return (batch[0] for batch in self.test_dataloader())

    def state_dict(self) -> dict[str, Any]:
        return self._fitted_state | {
            "shuffle_seed": self.shuffle_seed,
            "has_fitted_texts": self.has_fitted_texts,
        }

    @cached_property
    def _fitted_state(self) -> dict[str, Any]:
        return {"preparation": asdict(self.preparation), **self.describe_rows()}

    def describe_rows(self) -> dict[str, Any]:
        split = StoredSplit(self.rows, self.fold_of_row, self.group_column, len(self.table))
        return {
            "fingerprint": self.fingerprint,
            "split": split.as_dict(),
            "folds": self.fold_count,
            "forward_folds": self.forward_folds,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = current_data_state(state_dict)
        preparation = Preparation.from_dict(state["preparation"])
        if vars(self).get("preparation") != preparation:
            was_set_up = "table" in vars(self)
            for name in list(vars(self)):  # whatever was worked out under another preparation
                if isinstance(getattr(type(self), name, None), cached_property):
                    delattr(self, name)
            self.preparation, self.stored_state = preparation, state
            self.expected_fingerprint = state["fingerprint"]
            if was_set_up:
                self.setup("test")
        self.shuffle_seed, self.has_fitted_texts = state["shuffle_seed"], state["has_fitted_texts"]
