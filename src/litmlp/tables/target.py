"""The column to predict: its labels, or its scale."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from litmlp.errors import LitmlpError, suggest
from litmlp.tables.distinct import GAP_WORDS, Distinct, is_gap
from litmlp.tables.labels import NO, YES, Vocabulary, loose_keys
from litmlp.tables.limits import check_limit
from litmlp.tables.names import row_name
from litmlp.tables.numbers import Spelling, plain_numbers
from litmlp.tables.statistics import Scaling, shift_and_scale
from litmlp.tables.texts import TEXT, as_array, matches

LabelType = Literal["str", "int", "float", "bool"]
# How a program writes each type, so that reading the labels back loses nothing.
WRITTEN_AS: dict[LabelType, str] = {
    "bool": "(?i:true|false)",
    "int": r"0|-?[1-9]\d{0,17}",
    "float": r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?",
}


@dataclass(frozen=True)
class Target:
    """Without labels, a number to predict. Of two labels, the second is the positive class.

    Args:
        prior: Each class's share of the rows, or the mean, which the baseline always answers.
        merged: Further spellings of the labels, and `gaps` the words that mean "missing".
        label_type: What the labels were in the table, and are again in predictions.
        log_offset: If set, the value plus this goes through the logarithm before it is scaled.
        lowest: The lowest value in training.
    """

    name: str
    labels: list[str] = field(default_factory=list)
    shift: float = 0.0
    scale: float = 1.0
    prior: list[float] = field(default_factory=list)
    spelling: Spelling = field(default_factory=Spelling)
    merged: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=lambda: list(GAP_WORDS))
    label_type: LabelType = "str"
    log_offset: float | None = None
    lowest: float = 0.0

    @property
    def parts(self) -> list[Self]:
        """As for `Targets`."""
        return [self]

    @property
    def task(self) -> Literal["binary", "multiclass", "regression"]:
        if not self.labels:
            return "regression"
        return "binary" if len(self.labels) == 2 else "multiclass"

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        return replace(cls(**state), spelling=Spelling(**state["spelling"]))

    @classmethod
    def fit_classes(
        cls,
        column: pd.Series,
        positive: str | int | bool | None = None,
        gaps: Sequence[str] = GAP_WORDS,
    ) -> Self:
        vocabulary = Vocabulary.fit(column, gaps)
        labels, places = vocabulary.labels, vocabulary.look_up(column)
        check_limit("classes", len(labels), f"The target {column.name}")
        if len(labels) < 2:
            raise LitmlpError(
                f"The target {column.name} has only one class, {labels}. Give it two."
            )
        shares = dict(zip(labels, np.bincount(places[places >= 0]) / len(places), strict=True))
        if len(labels) == 2:
            chosen = _positive_label(labels, positive)
            labels = sorted(labels, key=lambda label: label == chosen)
        elif positive is None:
            labels = sorted_labels(labels)
        else:
            raise LitmlpError(
                f"--data.positive needs two classes, and {column.name} has {len(labels)}. Drop it."
            )
        # A text file declares no types. Elsewhere, a string stays a string.
        has_type = "separator" in column.attrs or Distinct.of(column).declared
        return cls(
            str(column.name),
            labels,
            prior=[float(shares[label]) for label in labels],
            merged=vocabulary.merged,
            gaps=vocabulary.gaps,
            label_type=type_of_labels(labels) if has_type else "str",
        )

    @classmethod
    def fit_numbers(
        cls, column: pd.Series, scaling: Scaling, spelling: Spelling, *, log: bool = False
    ) -> Self:
        values = spelling.parse(column)[0]
        mean, lowest = float(np.nanmean(values)), float(np.nanmin(values))
        if log and (lowest < 0 or mean == 0):
            raise LitmlpError(
                f"--data.log_target needs values of 0 or more, and some above 0, but {column.name} "
                f"goes down to {lowest:g}. Correct those rows, or drop the flag."
            )
        # In the target's own units, so that cents and dollars give the same model.
        offset = float(np.quantile(values[values > 0], 0.01)) / 2 if log else None
        trained = values if offset is None else np.log(values + offset)
        # The loss is squared error, so the mean and deviation suit even a skewed target.
        shift, scale = shift_and_scale(trained, "standard" if scaling == "robust" else scaling)
        return cls(
            str(column.name), [], shift, scale, [mean], spelling, log_offset=offset, lowest=lowest
        )

    def weighted_by(self, column: pd.Series, weights: np.ndarray) -> Self:
        """With the prior of weighted rows."""
        if not self.labels:
            values = self.spelling.parse(column)[0]
            return replace(self, prior=[float(np.average(values, weights=weights))])
        totals = np.bincount(self.vocabulary.look_up(column), weights, len(self.labels))
        return replace(self, prior=(totals / weights.sum()).tolist())

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.labels, self.merged, self.gaps)

    @cached_property
    def classes(self) -> np.ndarray:
        """The labels, in the type that the table had them in."""
        if self.label_type == "bool":
            return np.array([label.lower() == "true" for label in self.labels])
        texts = np.array(self.labels, dtype=object)
        return texts if self.label_type == "str" else texts.astype(self.label_type)

    @cached_property
    def sorted_places(self) -> list[int]:
        """The order in which predictions list the classes."""
        return [self.labels.index(label) for label in sorted_labels(self.labels)]

    def is_missing(self, column: pd.Series) -> np.ndarray:
        if self.labels:
            return is_gap(column, self.gaps)
        return np.isnan(replace(self.spelling, grouped=True).parse(column)[0])

    def encode(self, column: pd.Series, *, allow_missing: bool = False) -> np.ndarray:
        """Class indices `(rows,)` for several classes, else floats `(rows, 1)`."""
        if self.labels:
            values = self.vocabulary.look_up(column)
            unusable = values < 0
            values = values if self.task == "multiclass" else np.where(unusable, np.nan, values)
        else:
            values = self.spelling.parse(column)[0]
            if self.log_offset is not None:
                values = np.log(np.where(values < 0, np.nan, values) + self.log_offset)
            values = (values - self.shift) / self.scale
            unusable = np.isnan(values)
        if allow_missing and unusable.any():
            unusable &= ~self.is_missing(column)
        if unusable.any():
            cells = column[unusable]
            problem = "missing or no class of the training rows"
            problem = problem if self.log_offset is None else "missing, or too low for a logarithm"
            raise LitmlpError(
                f"The target {self.name} is '{cells.iloc[0]}' in {row_name(cells, 0)}, "
                f"which is {problem}. Correct or delete that row."
            )
        return values if self.task == "multiclass" else values[:, None]


def type_of_labels(labels: list[str]) -> LabelType:
    texts = as_array(labels)
    found: LabelType = next(
        (name for name, form in WRITTEN_AS.items() if matches(texts, form).all()), "str"
    )
    are_apart = found != "float" or len({*map(float, labels)}) == len(labels)  # 1.1 and 1.10
    return found if are_apart else "str"


def sorted_labels(labels: list[str]) -> list[str]:
    numbers = plain_numbers(pd.Series(labels, dtype=TEXT))
    keys = np.array([label.lower() for label in labels]) if numbers is None else numbers
    return [labels[index] for index in np.lexsort([np.array(labels), keys])] if labels else []


def _positive_label(commonest_first: list[str], asked: str | int | bool | None) -> str:
    if str(asked) in commonest_first and asked is not None:
        return str(asked)
    *keys, asked_key = loose_keys(as_array([*commonest_first, str(asked)])).to_pylist()
    spelt = dict(zip(keys, commonest_first, strict=True))
    if asked is None:
        return next((spelt[word] for word in YES[:3] if word in spelt), commonest_first[-1])
    # YAML turns a bare yes or no into a boolean.
    for word in (YES if asked else NO) if isinstance(asked, bool) else [asked_key]:
        if word in spelt:
            return spelt[word]
    hint = suggest(str(asked), sorted(commonest_first))
    raise LitmlpError(f"--data.positive {asked} is not a label of the target. {hint}")
