"""Cells as dates and times of day, and those as numbers."""

import warnings
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from litmlp.errors import LitmlpError
from litmlp.tables.distinct import Distinct, declared_kind
from litmlp.tables.texts import as_numpy, contains, floats, matches, only, rewritten
from litmlp.tables.zones import to_utc, with_offsets, without_places

DAY = 86_400  # seconds
# pandas' range. A date beyond it, such as 9999-12-31, is a placeholder or a slip.
EARLIEST, LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1678, 2262))
# How a spreadsheet counts the days from 1954 to 2091, and its count for 1970-01-01.
FIRST_SERIAL, LAST_SERIAL, SERIAL_OF_1970 = 20_000, 70_000, 25_569
PARTS = ("days", "day of year", "weekday", "hour")

SERIAL = r"\d{5}(\.\d+)?"
YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
MONTH_AND_YEAR = r"^(0?[1-9]|1[0-2])[-/.]((?:19|20)\d\d)$"
ABOVE_12 = r"(1[3-9]|[2-9]\d)"
DAY_FIRST = rf"^({ABOVE_12}[-/]|\d\d?\.)\d\d?[-/.]\d{{4}}\b"  # full stops go only with that order
MONTH_FIRST = rf"^\d\d?[-/.]{ABOVE_12}[-/.]\d{{4}}\b"
SAME_EITHER_WAY = "|".join(rf"^0?{n}[-/]0?{n}[-/]" for n in range(13))
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
BEFORE_SHORT_YEAR = rf"(?i)^(\d\d?[-/]\d\d?[-/]|\d\d?\.\d\d?\.|{MONTH}-)"
IN_WORDS = rf"(?i)^(\w+,? )?(\d\d?(st|nd|rd|th)?[- ])?{MONTH}[- ]+(\d\d?(st|nd|rd|th)?,?[- ])?\d\d"
TIME_ALONE = r"(?i)^(\d\d?:\d\d(:\d\d)?( ?[ap]m)?( ?(Z|[-+]\d\d:?\d\d))?)$"
DOTTED_TIME = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$"


def as_moments(
    column: pd.Series, day_first: bool | None, *, times_alone: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since 1970 in UTC, NaN where missing or unreadable, and which were unreadable.

    Args:
        times_alone: Whether a time without a date counts, as one on the first day.
    """
    if declared_kind(column) == "date":
        seconds, unreadable = declared_seconds(column), np.zeros(len(column), dtype=bool)
    else:
        values = Distinct.of(column)
        texts = _with_full_years(values.strings)
        _refuse_doubtful_order(texts, day_first, column.name)
        texts = _on_the_first_day(values.strings) if times_alone else texts
        convert = partial(_declared_moment, times_alone=times_alone)
        seconds, unreadable = values.by_row(_parse(texts, day_first), convert)
    unreadable |= ~(_in_range(seconds) | np.isnan(seconds))
    return np.where(unreadable, np.nan, seconds), unreadable


def could_be_dates(values: Distinct, *, times_alone: bool) -> np.ndarray:
    """Which rows the parser reads, in either order of day and month, or are placeholders."""
    strings = only(values.strings, ~matches(values.strings, SERIAL))  # which look like any number
    texts = _on_the_first_day(strings) if times_alone else _with_full_years(strings)

    def declared(value: Any) -> float:
        is_number = isinstance(value, Real | Decimal)
        return np.nan if is_number else _declared_moment(value, times_alone=times_alone)

    seconds = values.by_row(_parse(texts, None), declared)[0]
    is_placeholder = contains(values.texts, r"^(9999|0001)-|[-/.](9999|0001)\b")[values.codes]
    return _in_range(seconds) | (is_placeholder & _in_range(seconds).any())


def _in_range(seconds: np.ndarray) -> np.ndarray:
    return (seconds >= EARLIEST) & (seconds < LATEST)


def shown_day_first(column: pd.Series) -> bool | None:
    """Whether the cells put the day before the month, if any of them shows it."""
    if declared_kind(column) == "date":
        return None
    texts = _with_full_years(Distinct.of(column).strings)
    is_month_first = contains(texts, MONTH_FIRST)
    for_day, for_month = (contains(texts, DAY_FIRST) & ~is_month_first).sum(), is_month_first.sum()
    return None if for_day == for_month else bool(for_day > for_month)


def shows_times_alone(column: pd.Series) -> bool:
    """18.00.00 is a time and 18.01.05 could be a date. No date has a month of 00 or above 12."""
    values = Distinct.of(column)
    is_time = contains(values.texts, rf"^\d\d?(:|\.(00|{ABOVE_12})\.\d\d$)")
    return bool(is_time.sum() >= max((~values.is_gap()).sum() / 4, 1))


def date_parts(seconds: np.ndarray) -> dict[str, np.ndarray]:
    whole_days = np.floor(seconds / DAY)
    dates = np.nan_to_num(whole_days).astype(np.int64).astype("datetime64[D]")
    new_year = dates.astype("datetime64[Y]").astype(dates.dtype).astype(np.int64)
    hours = np.floor(seconds / 60) % (24 * 60) / 60
    values = seconds / DAY, whole_days - new_year + 1, (whole_days + 3) % 7, hours
    return dict(zip(PARTS, values, strict=True))


def declared_seconds(times: pd.Series) -> np.ndarray:
    """Of a column of dates or durations. By Arrow, which takes any unit, zone and year."""
    array = pa.array(times)
    array = array.cast(pa.timestamp("ms")) if pa.types.is_date(array.type) else array
    ticks = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[array.type.unit]
    whole, part = np.divmod(as_numpy(array.cast(pa.int64()).fill_null(0)), ticks)
    return np.where(as_numpy(array.is_null()), np.nan, whole + part / ticks)


def _declared_moment(value: Any, *, times_alone: bool) -> float:
    if isinstance(value, datetime):
        offset = value.utcoffset() or timedelta()
        midnight = _declared_moment(date(value.year, value.month, value.day), times_alone=False)
        return midnight + seconds_of_day(value.time()) - offset.total_seconds()
    if isinstance(value, date):
        return (value - date(1970, 1, 1)).total_seconds()
    if times_alone and isinstance(value, time):
        return seconds_of_day(value)
    if times_alone and isinstance(value, timedelta) and 0 <= value.total_seconds() < DAY:
        return value.total_seconds()
    return float(_from_serials(np.float64(value))) if isinstance(value, Real | Decimal) else np.nan


def seconds_of_day(moment: time) -> float:
    return 3600 * moment.hour + 60 * moment.minute + moment.second + moment.microsecond / 1e6


def _from_serials(numbers: Any) -> np.ndarray:
    is_serial = (numbers >= FIRST_SERIAL) & (numbers < LAST_SERIAL)
    return np.round((np.where(is_serial, numbers, np.nan) - SERIAL_OF_1970) * DAY)


def _on_the_first_day(texts: pa.Array) -> pa.Array:
    texts = with_offsets(rewritten(texts, DOTTED_TIME, r"\1:\2:\3"))
    return _with_full_years(rewritten(texts, TIME_ALONE, r"1970-01-01 \1"))


def _with_full_years(texts: pa.Array) -> pa.Array:
    for years, century in (r"69|[7-9]\d", "19"), (r"\d\d", "20"):  # as POSIX reads them
        texts = rewritten(texts, rf"{BEFORE_SHORT_YEAR}({years})( |$)", rf"\1{century}\2\3")
    return texts


def _refuse_doubtful_order(texts: pa.Array, day_first: bool | None, name: object) -> None:
    if not (is_year_last := contains(texts, YEAR_LAST)).any():
        return
    must_be_day, must_be_month = contains(texts, DAY_FIRST), contains(texts, MONTH_FIRST)
    if day_first is None:
        doubtful = is_year_last & ~(must_be_day | must_be_month | contains(texts, SAME_EITHER_WAY))
    else:
        doubtful = (must_be_day != must_be_month) & (must_be_month if day_first else must_be_day)
    if doubtful.any():
        doubt = "could have" if day_first is None else "does not have, as the other dates do,"
        raise LitmlpError(
            f"Column {name}: '{texts.filter(doubtful)[0]}' {doubt} the "
            f"{'month' if day_first is False else 'day'} first. Set --data.day_first true or "
            "false, or spell all its dates alike."
        )


def _parse(texts: pa.Array, day_first: bool | None) -> np.ndarray:
    seconds = _from_serials(floats(only(texts, matches(texts, SERIAL))))
    if not matches(texts, r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?|").all():
        texts = with_offsets(_year_first(texts, day_first))
    texts, places = without_places(texts)
    is_iso = contains(texts, r"^\d{4}-\d")
    seconds[is_iso] = _by_pandas(texts.filter(is_iso), "ISO8601")
    in_words = contains(texts, IN_WORDS) | contains(texts, r"(?i)^\d{4}-.*\d ?[ap]m\b")
    chosen = in_words & np.isnan(seconds)
    seconds[chosen] = _by_pandas(texts.filter(chosen), "mixed")
    has_offset = contains(texts, r":\d\d.*(Z|[-+]\d\d(:?\d\d)?)$")
    is_local = (places != "") & ~has_offset & _in_range(seconds)
    seconds[is_local] = [*map(to_utc, seconds[is_local], places[is_local])]
    return seconds


def _year_first(texts: pa.Array, day_first: bool | None) -> pa.Array:
    texts = rewritten(rewritten(texts, YEAR_FIRST, r"\1-\2-\3"), MONTH_AND_YEAR, r"\2-\1-01")
    is_day_first = contains(texts, DAY_FIRST) & ~contains(texts, MONTH_FIRST) | bool(day_first)
    as_day, as_month = (rewritten(texts, YEAR_LAST, each) for each in (r"\3-\2-\1", r"\3-\1-\2"))
    return pc.if_else(is_day_first, as_day, as_month)


def _by_pandas(texts: pa.Array, form: str) -> np.ndarray:
    if not len(texts):
        return np.empty(0)
    with warnings.catch_warnings(action="ignore"):
        cells = pd.Series(as_numpy(texts), dtype=object)
        return declared_seconds(pd.to_datetime(cells, format=form, errors="coerce", utc=True))
