"""From a column's cells to its kind and its values."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from support import as_cells

from litmlp.errors import LitmlpError
from litmlp.tables import NewRows, Notes, Schema, Stated
from litmlp.tables.kinds import kind_of
from litmlp.tables.moments import Clock

NAN = np.nan
COUNT = np.arange(200)
SHUFFLED = np.random.RandomState(0).permutation(200)
READINGS = np.random.RandomState(0).randint(300, size=200)


def schema_of(cells, kind=None, **stated):
    frame = as_cells({"x": cells})
    schema = Schema.fit(frame, {"x": kind or kind_of(frame["x"])}, Stated(**stated))
    return schema.having_seen(frame, schema.parse(frame), np.arange(len(frame)))


def parsed(trained, new=None, **stated):
    """The first number that each new cell becomes. A date's is its days since 1970."""
    rows = NewRows(schema_of(trained, **stated), Stated(**stated), Notes())
    return rows.parse(as_cells({"x": trained if new is None else new}))[0][:, 0].tolist()


@pytest.mark.parametrize(
    ("trained", "new", "expected"),
    [
        (["1,395", "12", "870"], None, [1395, 12, 870]),
        (["1,395", "0,5"], None, [1.395, 0.5]),
        (["1.234,5", "7"], ["1.234", "7"], [1234, 7]),
        (["1,234.5", "7"], ["1,234", "7"], [1234, 7]),
        (["(5)", "5-", "-$5", "\N{MINUS SIGN}5", "1e2"], None, [-5, -5, -5, -5, 100]),
        # The new cells show another decimal mark than training's.
        (["1", "2"], ["1.759", "2,25"], [1759, 2.25]),
        (["1.234,5", "7"], ["1.234", "2.5"], [1.234, 2.5]),
        (["1,234.5", "7"], ["1,234", "2,5"], [1.234, 2.5]),
        # A number that has a type is not read again.
        (["1.234,500", "7"], [2.125, 3.0], [2.125, 3]),
        (["1.234,500", "7"], [2.125, "1.000", Decimal("1.125")], [2.125, 1000, 1.125]),
        # Units
        (["12%", "3.5 %"], None, [12, 3.5]),
        (["0.1", "0.5"], ["50%"], [0.5]),
        (["10", "50"], ["50%"], [50]),
        (["5 kg", "6 kg"], ["7", "7 lb", "inf", "500 g", "2KG"], [7, NAN, NAN, 0.5, 2]),
        (["1.37kg", "2kg"], None, [1.37, 2]),
        (["512GB", "256GB", "1TB"], None, [512, 256, 1024]),
        (["66.71K", "1.2M", "950"], None, [66_710, 1.2e6, 950]),
        (["$5m", "$7m"], ["$1.5bn", "€5m", 6e6], [1.5e9, NAN, 6e6]),
        (["5m", "7m"], ["1.5km"], [1500]),
        (["300 K", "310 K"], None, [300, 310]),
        (["1 year", "2 years", "3 years", "6 months"], None, [1, 2, 3, 0.5]),
        (["80m²", "95m²"], None, [80, 95]),
        # Durations
        (["3:45", "58:12", "1:02:03"], None, [225, 3492, 3723]),
        (["00:03:45", "00:12:01"], None, [225, 721]),
        (["1:23.5", "0:59.25"], None, [83.5, 59.25]),
        (["1:00", "24:00"], None, [3600, 86400]),
        (["1h 30m", "45m", "2 days 00:00:01", "PT1M5S"], None, [5400, 2700, 172_801, 65]),
        (["-1 days +23:59:00", "0 days 00:01:00"], None, [-60, 60]),
        (["3:45", "58:12"], [dt.timedelta(minutes=2), dt.time(0, 3)], [120, 180]),
        (pd.to_timedelta([1, 90], "min"), ["0 days 01:00:00"], [3600]),
        # Times of day
        (["18.00.00", "19.30.00"], ["18.06.00"], [18.1]),
        (["18.00.00", "19.30.00"], ["01.06.00", "2:30", "03:00:00"], [1.1, 2.5, 3]),
        (["3:45 PM", "9:00 am"], None, [15.75, 9]),
        (["9:00", "17:30"], [dt.time(6, 15)], [6.25]),
        (["9:00 CET", "17:30 UTC"], None, [8, 17.5]),
        # Dates
        (["1970-01-01", "1970-01-02"], ["1970-01-02T12:00+06:00", "1970-01-03"], [1.25, 2]),
        (["01/13/70", "01/02/70"], ["01/03/70", "01/01/00"], [2, 10957]),
        (["13/01/1970", "02/01/1970"], ["03/02/1970", "1970-01-05", "25579"], [33, 4, 10]),
        (["13/01/1970", "02/01/1970"], ["01/13/1970", "01/02/1970"], [12, 1]),
        (["1970-01-02 07:00 EST", "1970-01-03 13:00:00 Europe/Berlin"], None, [1.5, 2.5]),
        (["Fri, 02 Jan 1970 06:00:00 GMT", "Sat Jan 03 04:00:00 PST 1970"], None, [1.25, 2.5]),
        (["2 Jan 1970 2:00 PM GMT+2", "January 3rd, 1970"], None, [1.5, 2]),
        (["02.1970", "11.1970", "01.1971"], None, [31, 304, 365]),
        (["Feb-70", "Jan-71"], None, [31, 365]),
        (["1970-01-02", "9999-12-31", "9999-12-31"], None, [1, NAN, NAN]),
        (["1970-01-02", "1970-01-03"], ["0202-01-01", "1970-02-30"], [NAN, NAN]),
        ([dt.date(1970, 1, 2), dt.date(9999, 12, 31), dt.date(1970, 1, 3)], None, [1, NAN, 2]),
        (pd.date_range("1970-01-02 09:00", periods=2, tz="Asia/Tokyo"), None, [1, 2]),
        (pd.period_range("1970-02", periods=2, freq="M"), None, [31, 59]),
    ],
)
def test_a_cell_is_read_as_in_training(trained, new, expected):
    assert parsed(trained, new) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "flag", "stated", "first"),
    [
        (["1,234", "5,678"], "--data.decimal", {"decimal": ","}, 1.234),
        (["01/02/1970", "03/04/1970"], "--data.day_first", {"day_first": True}, 31),
    ],
)
def test_what_is_ambiguous_names_the_setting_that_settles_it(cells, flag, stated, first):
    with pytest.raises(LitmlpError, match=f"`{next(iter(stated))}`") as error:
        parsed(cells)
    assert flag in error.value.for_the_command_line
    assert "--" not in str(error.value)
    assert parsed(cells, **stated)[0] == pytest.approx(first)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["18-24", "25-34", "35-44"] * 9, "category"),
        (["3/4", "1/2", "7/8"] * 9, "category"),
        (["1-5", "6-10", "11-15"] * 9, "category"),
        (["120/80", "130/85"] * 9, "category"),
        (["16:9", "4:3"] * 9, "category"),
        (["2019-20", "2020-21"] * 9, "category"),
        (["Marketing 10", "Decade 20"] * 9, "category"),
        (["1", "2", "3"] * 30 + ["4+"] * 4, "category"),
        (["1", "2", "3"] * 30 + ["3A"] * 4, "category"),
        (["1", "2", "3"] * 30 + ["x"], "number"),
        (["5A", "5B", "6A", "6C"] * 9, "category"),
        (["AA", "Aa", "aa"] * 9, "category"),
        (["Red", "red"] * 9, "constant"),
        (["", "NA"], "constant"),
        (["x", ""], "category"),
        (["2024-01-01", ""], "date"),
        (pd.Categorical(COUNT % 30), "category"),
        (pd.Categorical(["1", "2"]), "category"),
        (pd.cut(COUNT, 3), "category"),
        (pd.to_timedelta(COUNT, "s"), "duration"),
        ([b"a", b"b", b"\xff"] * 9, "category"),
        ([b"1.5", b"2"], "number"),
        ([Decimal("1.5"), Decimal(2)], "number"),
        ([True, False, None], "boolean"),
        ([[1], [2]] * 9, "category"),
        (pd.arrays.SparseArray([0.0, 1.5, 0.0]), "number"),
    ],
)
def test_a_kind_stands_only_if_its_parser_reads_the_column(cells, kind):
    assert kind_of(as_cells({"x": cells})["x"]) == kind


@pytest.mark.parametrize(
    ("name", "values", "target", "kind"),
    [
        *((name, READINGS, READINGS, "number") for name in ("NO", "index", "key", "row", "ID")),
        ("NO", READINGS, SHUFFLED, "number"),
        ("NO", SHUFFLED, SHUFFLED, "number"),
        ("x", COUNT, COUNT, "number"),
        ("x", SHUFFLED, COUNT, "number"),
        ("No", COUNT, COUNT, "identifier"),
        ("Unnamed: 0", SHUFFLED, READINGS, "identifier"),
        ("id", COUNT, COUNT > 100, "identifier"),
        ("id", SHUFFLED, SHUFFLED > 100, "identifier"),
        ("patient_id", READINGS, SHUFFLED, "identifier"),
        ("patient_id", COUNT // 4, COUNT, "identifier"),
    ],
)
def test_an_identifier_needs_both_its_name_and_its_values(name, values, target, kind):
    assert kind_of(pd.Series(values, name=name), target.astype(float)) == kind


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["AA", "Aa", "aa"], None),
        (["AABB", "AaBb", "aabb"], None),
        (["1", "1,000", "x"], None),
        (["EU", "NA", "APAC"], None),
        (["+", "-", "++"], None),
        (["Bob", "Nat", "Ann"], None),
        (["Red", "Red", "red", "RED.", "New  York", "new york"], ["Red", "New  York"]),
        (["cat", "dog", "NA"], ["cat", "dog"]),
        (["cat", "dog", "?", "NaN"], ["cat", "dog"]),
        (pd.Categorical(["cat", "Cat", "NA"]), ["cat", "Cat", "NA"]),
    ],
)
def test_which_spellings_are_labels(cells, labels):
    assert sorted(schema_of(cells, "category").categories["x"].labels) == sorted(labels or cells)


@pytest.mark.parametrize(
    ("trained", "new", "expected"),
    [
        (["Red", "blue"], ["RED", " Blue ", "green", "N/A"], ["Red", "blue", "unseen", "gap"]),
        (["AA", "Aa", "B"], ["Aa", "aa", "b"], ["Aa", "unseen", "B"]),
        (["007", "1.50", "x"], [7, 1.5, 2], ["007", "1.50", "unseen"]),
        (["EU", "NA"], ["NA", "", "?"], ["NA", "gap", "gap"]),
    ],
)
def test_a_new_spelling_finds_its_label_if_only_one_fits(trained, new, expected):
    vocabulary = schema_of(trained, "category").categories["x"]
    names = np.array([*vocabulary.labels, "unseen", "gap"])
    assert names[vocabulary.look_up(as_cells({"x": new})["x"])].tolist() == expected


def test_gap_words_can_be_switched_off():
    vocabulary = schema_of(["a", "NA", "?", ""], "category", gap_words=False).categories["x"]
    assert sorted(vocabulary.labels) == ["?", "NA", "a"]


@pytest.mark.parametrize("kind", ["number", "date", "duration", "boolean"])
def test_a_forced_kind_that_reads_nothing_is_refused(kind):
    with pytest.raises(LitmlpError, match=f"no {kind} in it, only cells like 'red'"):
        schema_of(["", "red", "blue"], kind)


MONTHS = pd.date_range("2019-01", "2023-12", freq="MS")


@pytest.mark.parametrize(
    "cells",
    [
        *map(MONTHS.strftime, ["%m.%Y", "%m/%Y", "%b-%y", "%B %Y", "%Y-%m", "%Y%m", "%Y%m%d"]),
        MONTHS.year + (MONTHS.month - 1) / 12,
        pd.Categorical(MONTHS.strftime("%m/%Y")),
        COUNT * 7 + 1950,
    ],
)
def test_time_runs_forwards(cells):
    frame = as_cells({"x": cells})
    assert (np.diff(Clock.fit(frame["x"], Stated()).read(frame)) > 0).all()


@pytest.mark.parametrize(
    "cells",
    [
        MONTHS.strftime("%m.%Y").astype(float),
        MONTHS.strftime("%m%Y"),
        MONTHS.strftime("%d%m%Y").astype(int),
        [f"{month.year}.{month.month}" for month in MONTHS],
    ],
)
def test_numbers_that_would_put_time_out_of_order_are_refused(cells):
    with pytest.raises(LitmlpError, match="year first"):
        Clock.fit(as_cells({"x": cells})["x"], Stated()).read(as_cells({"x": cells}))


def test_a_long_column_gets_the_kind_of_all_its_cells(monkeypatch):
    monkeypatch.setattr("litmlp.tables.distinct.SAMPLED_CELLS", 50)
    numbers = np.arange(2400)
    columns = {
        "category": [f"Town{number % 300}" for number in numbers],
        "identifier": [f"A{number}" for number in numbers],
        "number": [f"${number:,}.50" if number % 100 == 0 else "NA" for number in numbers],
        "date": pd.date_range("2024-01-01", periods=2400, freq="h").strftime("%d/%m/%Y %H:%M"),
    }
    frame = as_cells(columns)
    kinds = {name: kind_of(cells) for name, cells in frame.items()}
    assert list(kinds.values()) == list(columns)
    assert "date (hour)" in Schema.fit(frame, kinds, Stated()).numbers
