"""Convert a table's columns to features, with statistics that come from the training rows."""

from typing import Any

import numpy as np
import pandas as pd


class Preprocessor:
    """Fill missing values, scale numbers and one-hot encode categories.

    Args:
        scaled: Numeric columns to min-max scale. Missing values become the mean.
        unscaled: Numeric columns to use as they are. Missing values become the mean.
        categorical: Columns to one-hot encode. Missing values become the mode, and a category
            that training did not see becomes all zeros.
        fill_groups: Maps a numeric column to the column within whose groups its mean is taken.
    """

    def __init__(
        self,
        scaled: tuple[str, ...] = (),
        unscaled: tuple[str, ...] = (),
        categorical: tuple[str, ...] = (),
        fill_groups: dict[str, str] | None = None,
    ) -> None:
        self.scaled = list(scaled)
        self.numeric = [*scaled, *unscaled]
        self.categorical = list(categorical)
        self.fill_groups = fill_groups or {}
        self.statistics: dict[str, Any] = {}  # plain Python values, for the checkpoint

    def fit(self, rows: pd.DataFrame) -> None:
        self.statistics = {
            "means": rows[self.numeric].mean().to_dict(),
            "minimums": rows[self.scaled].min().to_dict(),
            "maximums": rows[self.scaled].max().to_dict(),
            "modes": {name: rows[name].mode().tolist()[0] for name in self.categorical},
            "categories": {name: sorted(set(rows[name].dropna())) for name in self.categorical},
            "group_means": {
                name: rows.groupby(group)[name].mean().to_dict()
                for name, group in self.fill_groups.items()
            },
        }

    def transform(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the features, shaped `(rows, features)`."""
        statistics = self.statistics
        features = []
        for name in self.numeric:
            values = rows[name].astype(float)
            if group := self.fill_groups.get(name):
                values = values.fillna(rows[group].map(statistics["group_means"][name]))
            values = values.fillna(statistics["means"][name])
            if name in self.scaled:
                minimum, maximum = statistics["minimums"][name], statistics["maximums"][name]
                values = (values - minimum) / (maximum - minimum or 1)
            features.append(values)
        for name in self.categorical:
            values = rows[name].astype(object).fillna(statistics["modes"][name])
            features += [values == category for category in statistics["categories"][name]]
        return np.column_stack(features)
