"""What each column of a user's table is. A declared type decides, or else the parser that reads it."""

import re
from typing import cast

import numpy as np
import pandas as pd

from litmlp.tables import dates, durations
from litmlp.tables.columns import Kind
from litmlp.tables.distinct import SAMPLED_CELLS, Distinct, declared_kind, is_gap, sampled
from litmlp.tables.identifiers import ENOUGH, ID_NAME, are_serial_codes, numbers_identify
from litmlp.tables.labels import Vocabulary, as_booleans, feature_gaps
from litmlp.tables.numbers import guess_numbers, plain_numbers
from litmlp.tables.options import Stated
from litmlp.tables.texts import TEXT, as_array, contains

DATE_NAME = re.compile(r"(?i:(^|[^a-z])date)|Date")
NEARLY_ALL = 0.9
MANY_PHRASES = 100
SYLLABLE = r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}\p{Thai}]"  # of scripts with short or unspaced words


def kind_of(
    column: pd.Series, target: np.ndarray | None = None, stated: Stated | None = None
) -> Kind:
    """`target` has a number for each row. It tells a reading named ID from an identifier."""
    gap_words = stated is None or stated.gap_words
    kind = cast(Kind | None, declared_kind(column)) or _best_parser(sampled(column), gap_words)
    if kind == "number":
        return _kind_of_numbers(column, target)
    if kind in ("boolean", "date", "duration"):
        return kind if _varies(column) else "constant"
    return _kind_of_labels(column, gap_words)


def holds_numbers(column: pd.Series) -> bool:
    if kind := declared_kind(column):
        return kind in ("number", "boolean")
    return _best_parser(sampled(column), gap_words=True) == "number"


def _best_parser(cells: pd.Series, gap_words: bool) -> Kind | None:
    """The kind whose parser reads the most cells, if that is enough of them."""
    if plain_numbers(cells) is not None and gap_words and not _are_months(cells):
        return "number"
    values = Distinct.of(cells)
    filled = ~(values.is_gap() if gap_words else values.is_gap([]))[values.codes]
    if not filled.any() or _are_months(cells):
        return "date" if filled.any() else None
    answers = as_booleans(cells)[0][filled]
    if set(answers) == {0, 1} and contains(values.texts.filter(~values.is_gap()), r"\pL").any():
        return "boolean"
    if not values.declared and not contains(values.strings, r"\pN").any():
        return None
    numbers = guess_numbers(cells)[0]
    read: dict[Kind, np.ndarray] = {"number": ~np.isnan(numbers)}
    if not read["number"][filled].all():
        read["date"] = dates.could_be_dates(values, times_alone=dates.shows_times_alone(cells))
        read["duration"] = ~np.isnan(durations.as_seconds(cells)[0])
    kind = max(read, key=lambda each: read[each].sum())
    if kind == "date" and (read["duration"] >= read["date"]).all():
        kind = "duration" if durations.are_stopwatch_times(cells) else kind
    rest = values.codes[filled & ~read[kind]]
    return kind if _reads_enough(values.codes[read[kind]], rest) else None


def _reads_enough(read: np.ndarray, rest: np.ndarray) -> bool:
    """Both hold a code for each cell: of those that a parser read, and of those that it did not."""
    share, rest_counts = len(read) / (len(read) + len(rest)), np.unique(rest, return_counts=True)[1]
    if len(np.unique(read)) < ENOUGH:  # 4+ among 1, 2 and 3 is a label, but a stray slip is not
        return share >= NEARLY_ALL and int(rest_counts.max(initial=0)) < 3
    return share >= NEARLY_ALL or (share > 0.5 and len(rest_counts) < ENOUGH / 4)


def _are_months(cells: pd.Series) -> bool:
    """11.2019 is a number too, but not a likely one if every cell ends in a year."""
    if cells.dtype != TEXT or not contains(as_array(cells.array), dates.MONTH_AND_YEAR).any():
        return False
    values = Distinct.of(cells)
    is_month = contains(values.strings, dates.MONTH_AND_YEAR)[~values.is_gap()]
    return len(is_month) > 2 and bool(is_month.all())


def _varies(column: pd.Series) -> bool:
    """One value and gaps, as in a tick box, still tell rows apart."""
    gaps = is_gap(column)
    return not gaps.all() and bool(gaps.any() or (column != column.iloc[0]).any())


def _kind_of_numbers(column: pd.Series, target: np.ndarray | None) -> Kind:
    name = str(column.name)
    if plain_numbers(sample := sampled(column)) is None:  # spelt numbers are slow to read
        some = guess_numbers(sample)[0]
        if (
            len(sample) < len(column)
            and np.nanmin(some) < np.nanmax(some)
            and not ID_NAME.search(name)
        ):
            return "number"
    values = guess_numbers(column)[0]
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        return "number" if 0 < len(known) < len(values) else "constant"
    are_serials = known.min() >= dates.FIRST_SERIAL and known.max() < dates.LAST_SERIAL
    if are_serials and DATE_NAME.search(name) and plain_numbers(column) is not None:
        return "date"
    return "identifier" if numbers_identify(column, values, target) else "number"


def _kind_of_labels(column: pd.Series, gap_words: bool) -> Kind:
    values = Distinct.of(column)
    filled = ~values.is_gap()
    different, rows = filled.sum(), values.rows[filled].sum()
    if different < ENOUGH:
        vocabulary = Vocabulary.fit(column, feature_gaps(column) if gap_words else [])
        return "category" if len(np.unique(vocabulary.look_up(column))) > 1 else "constant"
    if declared_kind(column) == "category":
        return "category"
    if ID_NAME.search(str(column.name)) or are_serial_codes(column):
        return "identifier"
    if _are_words(values, filled):
        return "text"
    return "identifier" if different >= NEARLY_ALL * rows else "category"


def _are_words(values: Distinct, filled: np.ndarray) -> bool:
    """Names, titles or sentences: too many to learn one by one, and with more in them than a code."""
    texts = values.texts.filter(filled)[:SAMPLED_CELLS]
    has_word, has_space = contains(texts, rf"\pL{{3}}|{SYLLABLE}"), contains(texts, r"\s")
    is_code = ~has_space & contains(texts, r"\d") & ~contains(texts, SYLLABLE)
    different, rows = filled.sum(), values.rows[filled].sum()
    is_varied = different >= rows / 2 or (different >= MANY_PHRASES and has_space.mean() > 0.3)
    return bool(is_varied and (has_word & ~is_code).mean() > 0.5)
