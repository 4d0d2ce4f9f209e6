"""Records that are no use for training or scoring. Predicting keeps them, as they may be real."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from litmlp.tables.blocks import PHRASE
from litmlp.tables.distinct import Distinct, as_text, is_gap
from litmlp.tables.options import Notes
from litmlp.tables.texts import contains

TOTAL = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)


def data_rows(records: pd.DataFrame, notes: Notes) -> np.ndarray:
    """The places of the records that are not empty, a heading, a footnote or a closing total."""
    is_data = np.ones(len(records), dtype=bool)
    if records.index.name == "line":  # Parquet and DataFrames hold nothing but records
        first, *others = (column for _, column in records.items())
        is_lone = _all_empty(others, is_data)
        is_empty = _all_empty([first], is_lone)
        is_title = is_lone & ~is_empty & (len(others) > 1)
        texts = Distinct.of(first[is_title])
        is_title[is_title] = contains(texts.texts, PHRASE)[texts.codes]
        notes["empty row (left out)"] += int(is_empty.sum())
        notes["title line (left out)"] += int(is_title.sum())
        is_data = ~(is_empty | is_title)
        if is_data.any() and _is_total(records, last := int(np.flatnonzero(is_data)[-1])):
            notes["row of totals (left out)"] += 1
            is_data[last] = False
    return np.flatnonzero(is_data)


def _all_empty(columns: Iterable[pd.Series], among: np.ndarray) -> np.ndarray:
    found = among.copy()
    for column in columns:
        if found.any():
            found[found] = is_gap(column if found.all() else column[found], words=())
    return found


def _is_total(records: pd.DataFrame, row: int) -> bool:
    """Whether the row starts with "Total", and no other row has that as a label."""
    for _, column in records.items():
        if label := "" if pd.isna(cell := column.iloc[row]) else as_text(cell):
            return bool(TOTAL.fullmatch(label)) and (column == label).sum() == 1
    return False
