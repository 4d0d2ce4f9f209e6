"""Whether a user's target holds classes or numbers, and which of its cells hold neither."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from litmlp.errors import LitmlpError
from litmlp.tables.distinct import GAP_WORDS, Distinct, declared_kind, is_gap
from litmlp.tables.kinds import kind_of
from litmlp.tables.labels import doubtful_words, feature_gaps, set_aside
from litmlp.tables.numbers import guess_numbers
from litmlp.tables.options import Notes, Stated
from litmlp.tables.targets import mixed_targets

# A target of whole numbers is taken for classes if it has at most this many.
MOST_NUMBERED_CLASSES = 10
MOST_WORDS_NAMED = 5


def are_regressions(targets: Sequence[pd.Series], task: str, stated: Stated) -> bool:
    are_numbers = [is_regression(cells, task, stated) for cells in targets]
    if len(set(are_numbers)) > 1:
        kinds = zip(targets, are_numbers, strict=True)
        raise mixed_targets(
            {str(c.name): 0 if is_number else c.nunique() for c, is_number in kinds}
        )
    return are_numbers[0]


def is_regression(cells: pd.Series, task: str, stated: Stated) -> bool:
    """`task` is the user's choice, or `auto`."""
    if task != "auto":
        return task == "regression"
    kind = kind_of(cells, stated=stated)
    if kind == "constant" and not is_gap(cells).all():
        raise LitmlpError(
            f"The target {cells.name} has one value, or class. Choose another --data.target."
        )
    if kind in ("identifier", "text", "date", "duration"):
        raise LitmlpError(
            f"The target {cells.name} looks like {'an' if kind == 'identifier' else 'a'} {kind} "
            "column. Choose another --data.target, or set --data.task."
        )
    if kind != "number":
        return False
    numbers, unreadable = guess_numbers(cells)
    known = numbers[~np.isnan(numbers)]
    values = np.unique(known)
    are_few = len(values) <= min(MOST_NUMBERED_CLASSES, len(known) / 3)
    if len(values) <= 2 or (are_few and (values == values.round()).all()):
        return False
    _refuse_recurring_bounds(cells[unreadable])
    return True


def _refuse_recurring_bounds(unreadable: pd.Series) -> None:
    """Without the rows that say 90+ or <5, the model would never predict such values."""
    counts = pd.Series(Distinct.of(unreadable).row_texts()).value_counts()
    for text, count in counts.items():
        if count >= 3 and any(map(str.isdigit, str(text))):
            raise LitmlpError(
                f"The target {unreadable.name} is '{text}' in {count:,} rows, and a number in the "
                "others. Write a number there, leave those rows out with --data.task regression, "
                "or make each value a class with --data.task classification."
            )


def class_gaps(cells: pd.Series, stated: Stated) -> list[str]:
    """The words that mean "no class". In doubt it asks, since rows or a class would be lost."""
    if not stated.gap_words:
        return []
    if declared_kind(cells) == "category":
        return feature_gaps(cells)
    words = doubtful_words(cells)
    for word in words:
        if word.looks_like_the_labels != word.is_common:
            raise LitmlpError(
                f"The target {cells.name} is '{word.text}' in {word.rows:,} rows, which could be a "
                "class or mean that there is none. Keep it with --data.gap_words false, or leave "
                f"those rows out with --data.missing '{json.dumps([word.text])}'."
            )
    return set_aside(GAP_WORDS, [word.text for word in words if word.is_common])


def has_target(cells: pd.Series, regression: bool, gaps: Sequence[str]) -> np.ndarray:
    is_known = ~(np.isnan(guess_numbers(cells)[0]) if regression else is_gap(cells, gaps))
    if not is_known.any():
        remedy = "Choose another --data.target" + " or --data.task" * regression
        what = "numbers" if regression else "values"
        raise LitmlpError(f"The target {cells.name} has no {what}. {remedy}.")
    return is_known


def count_missing(cells: pd.Series, notes: Notes) -> None:
    """Notes the cells that gave no target, under the words that they held instead."""
    counts = pd.Series(Distinct.of(cells).row_texts()).value_counts()
    for place, (text, count) in enumerate(counts.items()):
        word = f"'{text}'" if place < MOST_WORDS_NAMED else "another word"
        notes[f"row with no target{f', only {word}' * bool(text)} (left out)"] += count
