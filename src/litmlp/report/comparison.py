"""Which of several settings can be told apart from the best, given their scores under each seed."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

CONFIDENCE = 0.95


def compare(scores: pd.DataFrame, *, lower_is_better: bool) -> pd.DataFrame:
    """From a row for each cell and a column for each seed, to a row for each cell, best first.

    A seed gives all cells the same start, so differences are taken seed by seed. The best cell is
    only known afterwards, and looks better than it is. So the differences' margins are Tukey's,
    which hold for all pairs at once. A cell in which a seed failed ranks behind the whole ones.
    """
    found = pd.DataFrame({"seeds": scores.count(axis=1), "mean": scores.mean(axis=1)})
    found = found.sort_values(["seeds", "mean"], ascending=[False, lower_is_better], kind="stable")
    found["margin"] = _margins(scores, cells=2)
    differences = scores - scores.loc[found.index[0]]
    found["difference"] = differences.mean(axis=1)
    found["difference_margin"] = _margins(
        differences, cells=max(2, int((found["seeds"] > 1).sum()))
    )
    found["is_apart"] = found["difference"].abs() > found["difference_margin"]
    return found


def _margins(values: pd.DataFrame, cells: int) -> pd.Series:
    """Half the width of each row's interval. For two cells, this is Student's t."""
    counts = values.count(axis=1)
    return counts.map({n: _factor(cells, n - 1) for n in set(counts)}) * values.sem(axis=1)


@cache
def _factor(cells: int, freedom: int) -> float:
    if freedom < 1:
        return np.nan
    if cells == 2:  # the same number, in a thousandth of the time
        return stats.t.ppf((1 + CONFIDENCE) / 2, freedom)
    return stats.studentized_range.ppf(CONFIDENCE, cells, freedom) / np.sqrt(2)
