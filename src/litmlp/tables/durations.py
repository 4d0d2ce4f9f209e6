"""Cells as lengths of time: 1:02:03, 58:12, 1h 30m, or 2 days 03:00:00."""

from datetime import time, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from litmlp.tables.dates import DAY, declared_seconds, seconds_of_day
from litmlp.tables.distinct import Distinct, declared_kind
from litmlp.tables.texts import among, contains, floats, groups, matches, only

AMOUNT = r"\d{1,9}(?:\.\d+)?"
DURATION = (
    r"^(?P<minus>-?)p?"
    rf"(?:(?P<days>{AMOUNT}) ?d(?:ays?)?,? ?)?t?"
    rf"(?:(?P<hours>{AMOUNT}) ?h(?:(?:ou)?rs?)?,? ?)?"
    rf"(?:(?P<minutes>{AMOUNT}) ?m(?:in(?:ute)?s?)?,? ?)?"
    rf"(?:(?P<seconds>{AMOUNT}) ?s(?:ec(?:ond)?s?)?)?"
    r"(?:\+?(?P<first>\d{1,9}):(?P<second>[0-5]\d(?:\.\d+)?)"
    r"(?::(?P<third>[0-5]\d(?:\.\d+)?))?)?$"
)
WORDS = {"days": DAY, "hours": 3600, "minutes": 60, "seconds": 1}


def as_seconds(column: pd.Series, *, has_hours: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Seconds, NaN where missing or unreadable, and which cells were unreadable.

    Args:
        has_hours: Whether 3:45 is hours and minutes, and not minutes and seconds.
    """
    if declared_kind(column) == "duration":
        return declared_seconds(column), np.zeros(len(column), dtype=bool)
    values = Distinct.of(column)
    parts = groups(pc.utf8_lower(values.strings), DURATION)
    first, second, third = (floats(parts[name]) for name in ("first", "second", "third"))
    clock = np.where(np.isnan(third), (60 * first + second) * (60 if has_hours else 1), np.nan)
    clock = np.where(np.isnan(third), clock, 3600 * first + 60 * second + third)
    words = np.stack([size * floats(parts[name]) for name, size in WORDS.items()])
    sign = np.where(among(parts["minus"], ["-"]), -1, 1)
    # pandas and Python write a minute ago as "-1 days +23:59:00", where only the days are negative.
    clock_sign = np.where(np.isnan(words[0]), sign, 1)
    amounts = np.stack([*(sign * words), clock_sign * clock])
    parsed = np.where(np.isnan(amounts).all(axis=0), np.nan, np.nansum(amounts, axis=0))
    return values.by_row(parsed, _declared_duration)


def _declared_duration(value: Any) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    return seconds_of_day(value) if isinstance(value, time) else np.nan


def ends_at_midnight(column: pd.Series) -> bool:
    """Whether cells like 3:45 go up to 24:00 and no further, as the hours of a day do."""
    texts = Distinct.of(column).strings
    clocks = only(texts, matches(texts, r"\d{1,9}:\d\d"))
    return bool(np.nanmax(floats(pc.replace_substring(clocks, ":", ".")), initial=0) == 24)


def are_stopwatch_times(column: pd.Series) -> bool:
    """For cells like 3:45:12, which a clock could show too: they have seconds, and end by noon."""
    values = Distinct.of(column)
    if any(isinstance(each, timedelta) for each in values.declared.values()):
        return True
    has_seconds = contains(values.texts, r"^\d+:\d\d:([1-5]\d|0[1-9])").any()
    return bool(has_seconds and np.nanmax(as_seconds(column)[0], initial=0) < DAY / 2)
