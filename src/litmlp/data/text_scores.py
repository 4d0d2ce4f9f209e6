"""What a text column's n-grams say of the target, by ridge regression, as further features."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from litmlp.tables.columns import Text
from litmlp.tables.targets import standardised

PENALTY = 2.0
MOST_CLASSES = 12  # the commonest get a score each
MOST_ROWS = 50_000
PARTS = 4


class TextScores(NamedTuple):
    weights: np.ndarray  # (n-grams, scores), for new rows
    rows: np.ndarray  # those that the weights were fitted to, by their place in the column
    out_of_fold: np.ndarray  # (rows, scores): theirs, from weights that were fitted without them


def fit_text_scores(
    column: Text, cells: pd.Series, target: np.ndarray, folds: np.ndarray, *, classes: bool
) -> TextScores:
    """The network must not train on scores that have seen its own rows' targets."""
    from sklearn.linear_model import ridge_regression

    rows = np.arange(0, len(cells), 1 + len(cells) // MOST_ROWS)
    texts, text_of_row = column.texts(cells.iloc[rows])
    matrix = column.ngrams.tf_idf(texts).astype(np.float32)[text_of_row]
    wanted, parts = (
        _as_numbers(target[rows], classes).astype(np.float32),
        folds[rows] % PARTS,
    )

    def solve(chosen: np.ndarray) -> np.ndarray:
        if not chosen.any():
            return np.zeros((matrix.shape[1], wanted.shape[1]))
        found = ridge_regression(matrix[chosen], wanted[chosen], PENALTY, solver="lsqr", tol=1e-3)
        return np.atleast_2d(found).T

    out_of_fold = np.zeros(wanted.shape)
    for part in np.unique(parts):
        out_of_fold[parts == part] = matrix[parts == part] @ solve(parts != part)
    return TextScores(solve(parts >= 0), rows, out_of_fold)


def _as_numbers(targets: np.ndarray, classes: bool) -> np.ndarray:
    """`(rows, scores)`, centred: a column for each target or class, or a number and its rank."""
    if targets.shape[1] > 1:
        return standardised(targets[:, :MOST_CLASSES])
    target = targets[:, 0]
    if classes:
        commonest = np.argsort(-np.bincount(target.astype(int)), kind="stable")
        wanted = target[:, None] == commonest[: 1 if len(commonest) == 2 else MOST_CLASSES]
    else:
        tamed = target.clip(*np.quantile(target, [0.002, 0.998]))
        wanted = np.column_stack([tamed, pd.Series(target).rank()])
    return standardised(wanted)
