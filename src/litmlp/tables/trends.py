"""What happens beyond the training range, judged by a quick additive model.

A network has no reason to continue a line where it has seen no rows. So inputs are held at the ends
of their range, and a relation that is plainly a line is added to the output instead.
"""

import copy
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd

Trend = Literal["continued", "held", "left out"]

MOST_ROWS, FEWEST_ROWS = 5000, 30
MOST_NUMBERS, MOST_LABELS, MOST_CLASSES = 100, 12, 10
KNOTS = 4  # where each number's broken line may bend
PENALTY = 0.3
YEAR = 365.25
# A relation is a line if the slope in each outer quarter is this near to the whole's,
TOLERANCE = 0.2
# and it matters if it moves the target by this share of its deviation.
LEAST_EFFECT = 0.1
CLEAR_GAIN = 0.95  # by which another choice must beat the usual one


def seasons(day_of_year: np.ndarray) -> np.ndarray:
    angle = 2 * np.pi * day_of_year / YEAR
    return np.nan_to_num(np.column_stack([np.sin(angle), np.cos(angle)]))


class AdditiveModel:
    """Ridge regression on a broken line for each number, and on the commonest labels.

    Args:
        day_of_year: The places of the numbers that are one.
        target: A number for each row or, with `classes`, its class.
    """

    def __init__(
        self,
        numbers: np.ndarray,
        codes: np.ndarray,
        day_of_year: Sequence[int],
        target: np.ndarray,
        *,
        classes: bool,
    ) -> None:
        self.numbers = (
            pd.DataFrame(numbers).pipe(lambda f: f.fillna(f.median())).fillna(0).to_numpy()
        )
        common = pd.Series(target).value_counts().index[:MOST_CLASSES].to_numpy()
        self.target = (target[:, None] == common) * 1.0 if classes else target[:, None]
        self.plain = [place for place in range(numbers.shape[1]) if place not in day_of_year]
        labels = (column[:, None] == np.arange(MOST_LABELS) for column in codes.T[:MOST_NUMBERS])
        self.labels = np.hstack([np.empty((len(target), 0)), *labels])
        self.seasons = [seasons(numbers[:, place]) for place in day_of_year]

    def without_seasons(self) -> Self:
        other = copy.copy(self)
        other.seasons = []
        return other

    def lines(self, among: Sequence[int]) -> dict[int, float]:
        """The slopes of those numbers on which the target plainly depends in a straight line."""
        rows = np.arange(len(self.target))
        if len(rows) < max(FEWEST_ROWS, 4 * (KNOTS + 1) * len(self.plain)):
            return {}
        basis = self._basis(self.plain, rows)
        weights = _ridge(basis, self.target)[:, 0]
        basis = basis - basis.mean(axis=0)
        residual = self.target[:, 0] - self.target.mean() - basis @ weights
        found = {}
        for order, place in enumerate(self.plain):
            own, values = (
                slice(order * (KNOTS + 1), (order + 1) * (KNOTS + 1)),
                self.numbers[:, place],
            )
            if place not in among or len(np.unique(values)) < 2 * KNOTS:
                continue
            effect = residual + basis[:, own] @ weights[own]  # the target without all other columns
            slope = _slope(values, effect)[0]
            # By rows and by range: a long tail may level off where the bulk does not.
            low, high = np.quantile(values, [0.25, 0.75])
            quarter = np.ptp(values) / 4
            ends = (
                *(values <= low, values <= values.min() + quarter),
                *(values >= high, values >= values.max() - quarter),
            )
            slopes = (_slope(values[end], effect[end]) for end in ends)
            is_line = all(
                abs(end - slope) + error < TOLERANCE * abs(slope) for end, error in slopes
            )
            if is_line and abs(slope) * values.std() > LEAST_EFFECT * self.target.std():
                found[place] = slope
        return found

    def trend(
        self, clocks: Sequence[int], folds: np.ndarray, *, may_continue: bool, usual: Trend = "held"
    ) -> tuple[Trend, float]:
        """What predicts later rows best, and its error. Fold k is later than all lower ones."""

        def error(trend: Trend) -> float:
            cuts = range(folds.max() + 1)
            return sum(self.error(clocks, trend, folds < cut, folds >= cut) for cut in cuts)

        held, left_out = error("held"), error("left out")
        continued = error("continued") if may_continue and self.has_steady_slope(clocks) else np.inf
        if continued < CLEAR_GAIN * min(held, left_out):
            return "continued", continued
        margin = CLEAR_GAIN if usual == "held" else 1 / CLEAR_GAIN
        return ("left out", left_out) if left_out < margin * held else ("held", held)

    def slope_of(self, clocks: Sequence[int], share: float = 1.0) -> float:
        """The trend's, within this share of the rows, from the earliest on."""
        values = self.numbers[:, clocks[0]]
        rows = np.flatnonzero(values <= np.quantile(values, share))
        others = self._basis([place for place in self.plain if place not in clocks], rows)
        spread = values[rows].std() or 1
        basis = np.column_stack([values / spread, others])
        return _ridge(basis[rows], self.target[rows])[0, 0] / spread

    def has_steady_slope(self, clocks: Sequence[int]) -> bool:
        """A step, or half a year's season, also looks like a trend, but not always the same one."""
        *earlier, whole = (self.slope_of(clocks, share) for share in (0.5, 0.7, 0.85, 1))
        return all(abs(slope - whole) < 2 * TOLERANCE * abs(whole) for slope in earlier)

    def error(
        self, clocks: Sequence[int], trend: Trend, known: np.ndarray, asked: np.ndarray
    ) -> float:
        """The RMSE on the asked rows, after fitting to the known ones."""
        if not (known.any() and asked.any()):
            return 0.0
        places = [place for place in self.plain if trend == "held" or place not in clocks]
        basis = self._basis(places, np.flatnonzero(known))
        if trend == "continued":
            values = self.numbers[:, clocks[0]]
            basis = np.column_stack([basis, values / (values[known].std() or 1)])
        weights = _ridge(basis[known], self.target[known])
        predicted = (
            self.target[known].mean(axis=0) + (basis[asked] - basis[known].mean(axis=0)) @ weights
        )
        return float(np.sqrt(np.mean((predicted - self.target[asked]) ** 2)))

    def _basis(self, places: Sequence[int], known: np.ndarray) -> np.ndarray:
        """For each number, ramps from 0 to 1 between its quantiles, and so flat beyond its range."""
        ramps = []
        for values in self.numbers.T[list(places)]:
            knots = np.quantile(values[known], np.linspace(0, 1, KNOTS + 2))
            ramps.append(((values[:, None] - knots[:-1]) / np.diff(knots).clip(1e-30)).clip(0, 1))
        return np.hstack([*ramps, self.labels, *self.seasons])


def _ridge(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    centred = basis - basis.mean(axis=0)
    return np.linalg.solve(
        centred.T @ centred + PENALTY * np.eye(basis.shape[1]), centred.T @ target
    )


def _slope(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The least-squares slope, and its standard error."""
    x, y = x - x.mean(), y - y.mean()
    if len(x) < 5 or not (spread := x @ x):
        return 0.0, np.inf
    slope = x @ y / spread
    return float(slope), float(np.sqrt(np.mean((y - slope * x) ** 2) / spread))
