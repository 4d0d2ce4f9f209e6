"""Cells as labels: which spellings are one label, and which words mean that there is none."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from litmlp.tables.distinct import DOUBTFUL_GAP_WORDS, GAP_WORDS, Distinct, declared_kind
from litmlp.tables.texts import (
    TEXT,
    among,
    as_array,
    as_numpy,
    floats,
    matches,
    normalised,
    only,
    rewritten,
)

YES, NO = ("1", "yes", "true", "y", "t"), ("0", "no", "false", "n", "f")
# What `look_up` gives for a cell that is not in the vocabulary.
GAP, UNSEEN = -1, -2
MOST_LABELS = 100_000
FEW_ROWS = 32
# A gap word may be a label if the other labels have its shape: NA among EU and APAC.
SHAPES = ("[A-Z]{2,5}", "[A-Z][a-z]+", "[-+\N{EN DASH}\N{EM DASH}]+")
PLAIN_NUMBER = r"-?\d{1,15}(\.\d+)?"


@dataclass(frozen=True)
class Vocabulary:
    """
    Args:
        merged: Further spellings that were seen in training, each with the label it counts as.
        gaps: The words that mean "missing", in lower case. An empty cell always does.
    """

    labels: list[str]
    merged: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=lambda: list(GAP_WORDS))

    @classmethod
    def fit(cls, column: pd.Series, gaps: Sequence[str]) -> Self:
        """The labels come commonest first, each under its commonest spelling."""
        values = Distinct.of(column)
        rows = pd.Series(values.rows, as_numpy(values.texts))[~values.is_gap(gaps)]
        rows = rows.groupby(level=0).sum().sort_values(ascending=False, kind="stable")
        spellings = rows.index.to_numpy(object)
        is_declared = declared_kind(column) == "category"
        label = pd.factorize(spellings if is_declared else _merging_keys(as_array(spellings)))[0]
        commonest = spellings[np.unique(label, return_index=True)[1]]
        order = np.argsort(-np.bincount(label, rows), kind="stable")[:MOST_LABELS]
        is_merged = (spellings != commonest[label]) & np.isin(label, order)
        merged = dict(zip(spellings[is_merged], commonest[label[is_merged]], strict=True))
        return cls(commonest[order].tolist(), merged, list(gaps))

    def look_up(self, column: pd.Series) -> np.ndarray:
        """Each cell's place among the labels, or `GAP` or `UNSEEN`."""
        if len(column) > FEW_ROWS or column.dtype != TEXT:
            return self._search(column)
        # A program that predicts row by row sends the same few spellings again and again.
        texts, met = list(column.array), self._met
        if all(text in met for text in texts):
            return np.array([met[text] for text in texts], dtype=np.int64)
        places = self._search(column)
        if len(met) < MOST_LABELS:
            met.update(pair for pair in zip(texts, places, strict=True) if pair[1] != UNSEEN)
        return places

    @cached_property
    def _met(self) -> dict[str, int]:
        return {}

    def _search(self, column: pd.Series) -> np.ndarray:
        values = Distinct.of(column)
        places = self._by_spelling.find(as_numpy(values.texts))
        places[(places == UNSEEN) & values.is_gap(self.gaps)] = GAP
        if (is_new := places == UNSEEN).any():
            places[is_new] = self._by_key.find(as_numpy(loose_keys(values.texts.filter(is_new))))
        if (is_new := places == UNSEEN).any():
            # A program that took the label 007 or 1.50 for a number gives back 7 or 1.5.
            is_number = matches(values.texts, r"\d+")
            is_number[list(values.declared)] = True
            numbers = _as_numbers(only(values.texts, is_number))
            places[is_new] = self._by_number.find(numbers[is_new])
        return places[values.codes]

    def sorted_codes(self, column: pd.Series) -> np.ndarray:
        """As `look_up`, with the labels numbered alphabetically, whatever their counts."""
        order = np.lexsort([self.labels, loose_keys(as_array(self.labels)).to_pylist()])
        return np.append(order.argsort(), [UNSEEN, GAP])[self.look_up(column)]

    @cached_property
    def _by_spelling(self) -> "_Places":
        meant = pd.Index(self.labels, dtype=object).get_indexer(pd.Index(self.merged.values()))
        spellings = np.array([*self.labels, *self.merged], dtype=object)
        return _Places(spellings, np.r_[: len(self.labels), meant])

    @cached_property
    def _by_key(self) -> "_Places":
        return _Places(as_numpy(loose_keys(as_array(self.labels))), np.arange(len(self.labels)))

    @cached_property
    def _by_number(self) -> "_Places":
        return _Places(_as_numbers(as_array(self.labels)), np.arange(len(self.labels)))


class _Places:
    """A key that two labels share finds neither of them."""

    def __init__(self, keys: np.ndarray, places: np.ndarray) -> None:
        index = pd.Index(keys, dtype=keys.dtype)
        is_clear = ~index.duplicated(keep=False) & index.notna()
        self.keys, self.places = index[is_clear], np.append(places[is_clear], UNSEEN)

    def find(self, keys: np.ndarray) -> np.ndarray:
        return self.places[self.keys.get_indexer(pd.Index(keys, dtype=keys.dtype))]


def _as_numbers(texts: pa.Array) -> np.ndarray:
    return floats(only(texts, matches(texts, PLAIN_NUMBER)))


def _tidied(texts: pa.Array) -> pa.Array:
    """Without odd spacing, a closing full stop or a trailing .0."""
    texts = rewritten(normalised(texts), r"\s\s+|[^\S ]", " ")
    return rewritten(rewritten(texts, r"^(-?\d+)[.,]00?$", r"\1"), r"([^.])\.$", r"\1")


def loose_keys(texts: pa.Array) -> pa.Array:
    return pc.utf8_lower(_tidied(texts))


def _merging_keys(texts: pa.Array) -> np.ndarray:
    """Red and red are one word. In a code, as in the genotypes AA, Aa and aa, the case is meant."""
    exact, loose = as_numpy(_tidied(texts)), as_numpy(loose_keys(texts))
    if set(loose) <= {*YES, *NO}:
        return loose
    is_shared = pd.Index(loose).duplicated(keep=False)
    words = [place for place in np.flatnonzero(is_shared) if _is_word(loose[place])]
    exact[words] = loose[words]
    return exact


def _is_word(key: str) -> bool:
    has_word = key in ("no", "ok") or re.search(r"[^\W\d_]{3}", key)
    return bool(has_word) and not re.fullmatch(r"(?:(\w)\1++\W*+)+", key)


@dataclass(frozen=True)
class DoubtfulWord:
    """A gap word among labels, with what speaks for its being a label itself."""

    text: str
    rows: int
    looks_like_the_labels: bool
    is_common: bool


def doubtful_words(column: pd.Series) -> list[DoubtfulWord]:
    values = Distinct.of(column)
    labels = values.texts.filter(~values.is_gap())
    if not len(labels) or matches(labels, PLAIN_NUMBER).all():
        return []
    are_answers = among(loose_keys(labels), [*YES, *NO]).all()
    usual_rows = values.rows[~values.is_gap()].mean()
    is_doubtful = among(pc.utf8_lower(values.texts), DOUBTFUL_GAP_WORDS)
    rows = pd.Series(values.rows, as_numpy(values.texts))[is_doubtful].groupby(level=0).sum()

    def is_alike(text: str) -> bool:
        shapes = (shape for shape in SHAPES if re.fullmatch(shape, text) and text != "NULL")
        return not are_answers and any(matches(labels, shape).mean() >= 0.5 for shape in shapes)

    return [
        DoubtfulWord(str(text), count, is_alike(str(text)), count >= usual_rows / 4)
        for text, count in rows.items()
    ]


def feature_gaps(column: pd.Series) -> list[str]:
    """The words that mean "missing" in a category. In doubt, a word is a label: nothing is lost."""
    if declared_kind(column) == "category":
        return set_aside(GAP_WORDS, Distinct.of(column).texts.to_pylist())
    words = doubtful_words(column)
    values = Distinct.of(column) if words else None
    gaps = values.rows[values.is_gap()].sum() if values else 0
    labels = (w.text for w in words if w.looks_like_the_labels or (w.is_common and w.rows < gaps))
    return set_aside(GAP_WORDS, list(labels))


def set_aside(gap_words: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The gap words without those that are labels."""
    taken = {label.lower() for label in labels}
    return [word for word in gap_words if word not in taken]


def group_codes(column: pd.Series, gaps: Sequence[str]) -> np.ndarray:
    """A number from 0 for each value, or `GAP`. Any two that may be the same person share one."""
    values = Distinct.of(column)
    keys = np.where(values.is_gap(gaps), None, as_numpy(loose_keys(values.texts)))  # type: ignore[call-overload]
    return pd.factorize(keys, sort=True)[0][values.codes]


YES_OR_NO = Vocabulary([*YES, *NO])


def as_booleans(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """1, 0 or NaN for each cell, and which cells are neither yes, no nor missing."""
    places = YES_OR_NO.look_up(column)
    return np.where(places < 0, np.nan, places < len(YES)), places == UNSEEN
