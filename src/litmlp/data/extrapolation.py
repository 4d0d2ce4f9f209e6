"""How a table's numbers are treated beyond their training range: ranges, seasons and trends."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from litmlp.tables import Schema, Statistics
from litmlp.tables.schema import Cells
from litmlp.tables.trends import FEWEST_ROWS, MOST_NUMBERS, MOST_ROWS, YEAR, AdditiveModel, Trend

LATEST_SHARE = 0.2
CLEAR_SEASON = 0.85


@dataclass(frozen=True)
class Extrapolation:
    """All places are among the schema's numbers.

    Args:
        seasons: Days of the year, which are also given as a sine and a cosine.
        muted: Numbers that the network does not see.
        slopes: Of the relations that are continued as straight lines.
        clocks: The numbers that only ever rise with `--data.time`.
    """

    seasons: list[int] = field(default_factory=list)
    muted: list[int] = field(default_factory=list)
    slopes: dict[int, float] = field(default_factory=dict)
    clocks: list[int] = field(default_factory=list)
    trend: Trend | None = None

    @classmethod
    def fit(
        cls,
        schema: Schema,
        cells: Cells,
        rows: np.ndarray,
        target: np.ndarray,
        *,
        classes: bool,
        continues: bool,
        moments: np.ndarray | None,
        folds: np.ndarray | None,
    ) -> Self:
        """`target`, `moments` and the forward `folds` have an entry for each of `rows`.

        Args:
            continues: Whether the answer is one number, to which a straight line can be added.
        """
        seasons = _places(schema, " (day of year)")
        # Within two years, a day of the year is mostly another name for the date.
        muted = [
            place
            for place in seasons
            if (name := schema.numbers[place].replace(" (day of year)", " (days)"))
            in schema.numbers
            and _span(cells[0][rows, schema.numbers.index(name)]) < 2 * YEAR
        ]
        found = cls(seasons, muted)
        if not (model := additive_model(schema, cells, rows, target, classes=classes)):
            return found
        sample = _sample(len(target))
        clocks = [] if moments is None else _clocks(model.numbers, moments[sample], seasons)
        texts = [
            place for c in schema.texts for place in range(len(schema.numbers))[schema.places_of(c)]
        ]
        free = [place for place in model.plain if place not in (*clocks, *texts)]
        slopes = model.lines(free) if continues else {}
        if not clocks or folds is None:
            return replace(found, slopes=slopes)
        # Given both, a network would credit part of a short series' season to the date.
        usual: Trend = "left out" if muted else "held"
        trend, error = model.trend(clocks, folds[sample], may_continue=continues, usual=usual)
        if muted:  # then a season is hard to tell from a trend, and has to prove itself
            plain = model.without_seasons()
            other, other_error = plain.trend(clocks, folds[sample], may_continue=continues)
            if error > CLEAR_SEASON * other_error:
                model, trend, seasons = plain, other, [p for p in seasons if p not in muted]
        if trend == "continued":
            slopes[clocks[0]] = model.slope_of(clocks)
        return cls(seasons, muted + clocks * (trend != "held"), slopes, clocks, trend)

    def applied_to(self, statistics: Statistics, numbers: np.ndarray) -> Statistics:
        low = np.fmin(np.fmin.reduce(numbers), statistics.fill).tolist()
        high = np.fmax(np.fmax.reduce(numbers), statistics.fill).tolist()
        lines = [
            (place, float(slope), low[place], high[place]) for place, slope in self.slopes.items()
        ]
        for place in self.muted:
            low[place] = high[place] = statistics.fill[place]
        return replace(
            statistics, low=low, high=high, seasons=self.seasons, lines=lines, clocks=self.clocks
        )


def additive_model(
    schema: Schema, cells: Cells, rows: np.ndarray, target: np.ndarray, *, classes: bool
) -> AdditiveModel | None:
    """Of a sample of the rows. None for a table that is too small or too wide for it."""
    if len(target) < FEWEST_ROWS or not 0 < len(schema.numbers) <= MOST_NUMBERS:
        return None
    sample, seasons = _sample(len(target)), _places(schema, " (day of year)")
    return AdditiveModel(
        cells[0][rows[sample]], cells[1][rows[sample]], seasons, target[sample], classes=classes
    )


def drifts(
    schema: Schema, cells: Cells, rows: np.ndarray, target: np.ndarray, *, classes: bool
) -> dict[str, float]:
    """For each date: the additive model's error on the latest rows, over that on random ones."""
    dates = _places(schema, " (days)")
    model = additive_model(schema, cells, rows, target, classes=classes) if dates else None
    if model is None:
        return {}
    is_drawn = np.random.default_rng(0).random(len(model.target)) < 0.5
    found = {}
    for place in dates:
        days = model.numbers[:, place]
        is_late = days > np.quantile(days, 1 - LATEST_SHARE)
        # The same rows both times: once from the earlier rows alone, once with others of their time.
        asked = is_late & is_drawn
        ahead, among = (model.error([place], "held", known, asked) for known in (~is_late, ~asked))
        if asked.sum() >= FEWEST_ROWS / 2 and among:
            found[schema.numbers[place].removesuffix(" (days)")] = ahead / among
    return found


def _sample(rows: int) -> np.ndarray:
    # Not every nth row, which could be the same hour of every day.
    return np.sort(np.random.RandomState(0).permutation(rows)[:MOST_ROWS])


def _places(schema: Schema, ending: str) -> list[int]:
    dates = {name for column in schema.used if column.kind == "date" for name in column.numbers}
    return [i for i, name in enumerate(schema.numbers) if name in dates and name.endswith(ending)]


def _span(values: np.ndarray) -> float:
    return float(np.fmax.reduce(values) - np.fmin.reduce(values))


def _clocks(numbers: np.ndarray, moments: np.ndarray, seasons: list[int]) -> list[int]:
    """The time itself, then columns such as a year or a running count."""
    in_order = numbers[np.lexsort([*numbers.T, moments])]
    steps = np.diff(in_order, axis=0)
    rises = np.where((steps >= 0).all(axis=0), (steps > 0).sum(axis=0), 0)
    return [
        int(place)
        for place in np.argsort(-rises, kind="stable")
        if rises[place] and place not in seasons
    ]
