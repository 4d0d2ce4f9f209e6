"""The order in time of a table's rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from litmlp.errors import LitmlpError
from litmlp.tables import dates, durations
from litmlp.tables.distinct import sampled
from litmlp.tables.kinds import kind_of
from litmlp.tables.names import row_name
from litmlp.tables.numbers import guess_numbers
from litmlp.tables.options import Stated

YEARS = 1950, 2100


@dataclass(frozen=True)
class Clock:
    """How the column of `--data.time` is read."""

    name: str
    kind: str
    day_first: bool | None = None
    times_alone: bool = False

    @classmethod
    def fit(cls, cells: pd.Series, stated: Stated) -> Self:
        name, kind = str(cells.name), kind_of(cells)
        if kind == "constant":
            raise LitmlpError(f"--data.time {name} has only one value. Name another column.")
        if kind == "date" or (kind == "category" and _are_dates(cells)):
            day_first = (
                dates.shown_day_first(cells) if stated.day_first is None else stated.day_first
            )
            return cls(name, "date", day_first, dates.shows_times_alone(sampled(cells)))
        clock = cls(name, kind)
        if _are_dates_as_numbers(np.unique(clock.read(cells.to_frame()))):
            raise LitmlpError(
                f"--data.time {name} holds dates like {cells.iloc[0]} as numbers, whose order is "
                "not that of time. Write them year first, as in 2019-11."
            )
        return clock

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """A number for each row, which is larger for a later one."""
        cells = frame[self.name]
        if self.kind == "date":
            moments = dates.as_moments(cells, self.day_first, times_alone=self.times_alone)[0]
        else:
            moments = (durations.as_seconds if self.kind == "duration" else guess_numbers)(cells)[0]
        if (is_missing := np.isnan(moments)).any():
            raise LitmlpError(
                f"--data.time {self.name} has no date or number in "
                f"{row_name(cells, int(is_missing.argmax()))}. Fill in or delete that row."
            )
        return moments


def _are_dates(cells: pd.Series) -> bool:
    return kind_of(cells.astype(object)) == "date"


def _are_dates_as_numbers(values: np.ndarray) -> bool:
    """11.2019, 112019 or 31122019, which end in the year, or 2019.9 before 2019.11."""

    def are_years(numbers: np.ndarray) -> bool:
        return bool(((numbers >= YEARS[0]) & (numbers < YEARS[1])).all())

    if len(values) < 3 or values[0] < 1 or values[-1] > 31_122_100:
        return False
    if (values == values.round()).all():
        starts_with_year = any(are_years(values // 10**digits) for digits in (0, 2, 4))
        has_other_years = len(np.unique(values % 10**4)) > 1 and values[-1] >= 10**4 * 3
        return are_years(values % 10**4) and has_other_years and not starts_with_year
    fractions = (values % 1 * 10**4).round()
    are_months = {1100, 9000} <= set(fractions) <= {*range(1000, 9001, 1000), 1100, 1200}
    return (values[-1] < 13 and are_years(fractions)) or (are_years(values) and are_months)
