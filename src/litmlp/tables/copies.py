"""Rows that are copies of each other. A model that has trained on one only has to remember it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

# Equal rows are copies if, from how common their values are, chance would give fewer than this.
EXPECTED_BY_CHANCE = 0.05


def copy_groups(columns: Sequence[pd.Series | np.ndarray]) -> np.ndarray | None:
    """For each row, the number of the first row that it is a copy of, or its own. None if none is.

    In a table of a few yes/no columns most rows recur, but that makes them no copies.
    """
    count = len(columns[0]) if columns else 0
    rows, group = np.arange(count), np.zeros(count, dtype=np.int64)
    for column in columns:  # each leaves fewer rows that could still have a copy
        codes = _codes(column.take(rows))
        group = pd.factorize(group * (codes.max(initial=0) + 1) + codes)[0]
        is_shared = np.bincount(group)[group] > 1
        rows, group = rows[is_shared], group[is_shared]
    if not len(rows):
        return None
    expected = np.full(len(rows), np.log(count))
    for codes in map(_codes, columns):
        expected += np.log(np.bincount(codes)[codes[rows]] / count)
    is_copy = expected < np.log(EXPECTED_BY_CHANCE)
    rows, group = rows[is_copy], group[is_copy]
    _, firsts, place = np.unique(group, return_index=True, return_inverse=True)
    found = np.arange(count)
    found[rows] = rows[firsts][place]
    return found if len(rows) else None


def _codes(column: pd.Series | np.ndarray) -> np.ndarray:
    return pd.factorize(column)[0] + 1  # 0 for a missing value


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One grouping in which rows that share a group in either of these are together."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    offset = first.max() + 1
    size = offset + second.max() + 1
    links = coo_matrix((np.ones(len(first)), (first, offset + second)), (size, size))
    return connected_components(links, directed=False)[1][first]
