"""What deserves a second look in a table's target: its kind, its shape, and columns that leak it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from litmlp.data import Table
from litmlp.tables import Target

LEAK_ROWS, MOST_CHECKED_TARGETS = 5000, 20
# The share of the target's variation that one column must explain to be named.
GIVES_AWAY = 0.9
MOSTLY, HEAVY_SKEW = 0.5, 3.0


def target_checks(data: Table) -> Iterator[str]:
    rows, schema = data.fitting_rows, data.preparation.schema
    rows = rows[:: 1 + len(rows) // LEAK_ROWS]
    columns = schema.values_by_column((data.cells[0][rows], data.cells[1][rows]))
    bins = {name: _binned(each, name in schema.categories) for name, each in columns.items()}
    encoded = data.encoded_target[rows].reshape(len(rows), -1).T[:MOST_CHECKED_TARGETS]
    for target, values in zip(data.outcome.parts, encoded, strict=False):
        if not (known := ~np.isnan(values)).any():
            continue
        if remark := _kind_check(target, data) or _shape_check(target, values[known]):
            yield remark
        explained = _explained_classes if target.labels else _explained_ranks
        for name, each in bins.items():
            if explained(each[known], values[known]) >= GIVES_AWAY:
                yield (
                    f"{name} all but gives away {target.name}. "
                    "If it is not known in advance, add it to --data.drop."
                )


def _kind_check(target: Target, data: Table) -> str | None:
    are_whole = all(label.removeprefix("-").isdecimal() for label in target.labels)
    if not (data.task == "auto" and target.task == "multiclass" and are_whole):
        return None
    return (
        f"{target.name} has only {len(target.labels)} whole numbers, which are taken for classes. "
        "If they are amounts, add --data.task regression and, for counts, --model.loss poisson."
    )


def _shape_check(target: Target, encoded: np.ndarray) -> str | None:
    if target.labels or target.log_offset is not None:
        return None
    values = encoded * target.scale + target.shift
    if (zeros := (np.abs(values) < 1e-9 * target.scale).mean()) >= MOSTLY:
        found, suited = f"0 in {zeros:.0%} of the rows", "tweedie"
    elif is_skewed(values):
        found, suited = "heavily skewed", "tweedie, or --data.log_target true"
    else:
        return None
    if target.lowest < 0:
        return f"{target.name} is {found}. --model.loss huber gives its few large values less say."
    return f"{target.name} is {found}. Counts suit --model.loss poisson, and amounts {suited}."


def is_skewed(values: np.ndarray) -> bool:
    return bool(abs(np.mean((values - values.mean()) ** 3)) > HEAVY_SKEW * values.std() ** 3)


def _binned(column: np.ndarray, is_category: bool) -> np.ndarray:
    bins = pd.factorize(column, use_na_sentinel=False)[0]
    if not is_category and bins.max() >= (count := min(50, max(2, len(column) // 5))):
        ranks = pd.Series(column).rank(pct=True).fillna(2).to_numpy()
        bins = pd.factorize(np.ceil(ranks * count))[0]
    return bins


def _explained_ranks(bins: np.ndarray, target: np.ndarray) -> float:
    """How well the other rows of the same bin predict a row's rank."""
    ranks = pd.Series(target).rank().to_numpy()
    ranks = ranks - ranks.mean()
    others = (np.bincount(bins, ranks)[bins] - ranks) / np.maximum(np.bincount(bins)[bins] - 1, 1)
    return 1 - np.square(ranks - others).sum() / max(np.square(ranks).sum(), 1e-12)


def _explained_classes(bins: np.ndarray, target: np.ndarray) -> float:
    """How much more often than by chance another row of the same bin has the same class."""
    classes = target.astype(int)
    pairs = pd.factorize(bins * (classes.max() + 1) + classes)[0]
    agreeing = (np.bincount(pairs)[pairs] - 1) / np.maximum(np.bincount(bins)[bins] - 1, 1)
    chance = np.square(np.bincount(classes) / len(classes)).sum()
    return (agreeing.mean() - chance) / max(1 - chance, 1e-12)
