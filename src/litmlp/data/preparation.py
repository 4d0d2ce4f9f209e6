"""Everything that is fitted to the data before training, and is needed again to predict."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from litmlp.networks import Encoding, Layout
from litmlp.tables import Outcome, Schema, Stated, Statistics, Target, find_columns
from litmlp.tables.contrasts import fit_contrasts
from litmlp.tables.targets import outcome_from_dict

ENCODED_AT_ONCE = 2**16  # numbers; this keeps the float64 working copies within the CPU's cache
CONTRAST_ROWS = 10_000


@dataclass(frozen=True)
class Preparation:
    schema: Schema
    statistics: Statistics
    target: Outcome
    trend: str | None = None  # what forward validation chose, for the report

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        schema, target = Schema.from_dict(state["schema"]), outcome_from_dict(state["target"])
        return cls(schema, Statistics(**state["statistics"]), target, state.get("trend"))

    def with_contrasts(self, numbers: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> Self:
        """These are fitted last, since they are sums of encoded numbers."""
        if not self.layout.continuous:
            return self
        features = self.encode(
            numbers, codes, torch.float64, rows[:: 1 + len(rows) // CONTRAST_ROWS]
        )
        contrasts = fit_contrasts(features[:, : self.layout.continuous].numpy())
        return replace(self, statistics=replace(self.statistics, contrasts=contrasts))

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(**vars(self.statistics))

    @property
    def layout(self) -> Layout:
        return self.encoding.layout

    @cached_property
    def feature_names(self) -> list[str]:
        labels = {name: each.labels for name, each in self.schema.categories.items()}
        return self.encoding.names(self.schema.numbers, labels)

    def features(self, frame: pd.DataFrame) -> Tensor:
        """The network's input for these rows, in float64: `(rows, features)`."""
        return self.encode(*self.schema.parse(frame), torch.float64)

    def encode(
        self,
        numbers: np.ndarray,
        codes: np.ndarray,
        dtype: torch.dtype,
        rows: np.ndarray | None = None,
        high: np.ndarray | None = None,
    ) -> Tensor:
        """From what `Schema.parse` gives: all its rows, or these, with `Encoding`'s `high`."""
        count = len(numbers if rows is None else rows)
        features = torch.empty(count, len(self.feature_names), dtype=dtype)
        size = max(256, ENCODED_AT_ONCE // max(numbers.shape[1], 16))
        for start in range(0, count, size):
            place = slice(start, start + size)
            part = place if rows is None else rows[place]
            parts = numbers[part], codes[part], *([] if high is None else [high])
            features[place] = self.encoding(*map(torch.from_numpy, parts))
        return features

    def limits_after(self, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The numbers' upper limits, for a model that has seen time only up to these rows."""
        clocks, high = self.statistics.clocks, np.array(self.statistics.high)
        latest = np.fmax.reduce(numbers[rows[:, None], clocks])
        high[clocks] = np.fmin(high[clocks], latest).clip(np.array(self.statistics.low)[clocks])
        return high

    def targets(self, frame: pd.DataFrame, stated: Stated | None = None) -> np.ndarray:
        each = [self._target(part, frame, stated) for part in self.target.parts]
        return each[0] if len(each) == 1 else np.hstack(each)

    def _target(self, target: Target, frame: pd.DataFrame, stated: Stated | None) -> np.ndarray:
        cells = find_columns(frame, [target.name])[target.name]
        if not target.labels:
            marks = self.schema.marks_in(frame, {target.name: target.spelling.decimal})
            spelling = marks.adapt(cells, target.spelling, stated.decimal if stated else None)
            target = replace(target, spelling=spelling)
        return target.encode(cells, allow_missing=len(self.target.parts) > 1)
