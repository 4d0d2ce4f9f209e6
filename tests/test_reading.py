"""Files as people save them give the values of the clean file."""

import csv
import gzip
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import mostly_slow

from litmlp.data import Table
from litmlp.errors import LitmlpError
from litmlp.tables import Notes, ReadOptions, read_table
from litmlp.tables.kinds import kind_of
from litmlp.tables.reading import read_records


def fingerprint(path, **settings):
    return Table(path=path, target="churn", **settings).fingerprint


@pytest.mark.parametrize("seed", mostly_slow(range(30), quick=5))
def test_a_table_in_a_random_dialect_reads_back(customers, seed, monkeypatch):
    monkeypatch.setattr("litmlp.tables.delimited.BLOCK_CHARACTERS", 9000)
    random = np.random.RandomState(seed)

    def pick(*choices):
        return choices[random.randint(len(choices))]

    frame = customers.sample(random.randint(150, 400), random_state=seed)
    frame["spend"] *= pick(1, -1)
    frame["comment"] += pick("", '\nsaid "no"')
    frame.to_csv("clean.csv", index=False)
    separator = pick(",", ";", "\t", "|")
    marks = str.maketrans(",.", pick(",.", ".,", " ,"))
    frame["spend"] = (
        frame["spend"]
        .map(pick("{:.2f}", "{:,.2f}", "${:,.2f}", "{:.2f} €").format)
        .str.translate(marks)
    )
    frame["joined"] = pd.to_datetime(frame["joined"]).dt.strftime(
        pick("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y")
    )
    frame["active"] = frame["active"].map(
        dict(zip(["yes", "no"], pick(["TRUE", "FALSE"], ["Y", "N"]), strict=True))
    )
    frame = frame.rename(columns=pick(str, str.upper, " {} ".format))
    text = frame.to_csv(
        index=False,
        sep=separator,
        na_rep=pick("", "NA", "?"),
        quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    )
    text = (
        pick("", "Customers\n\n", "# exported, by hand\n")
        + text
        + pick("", "\n\n", separator * 8 + "\n")
    )
    content = text.replace("\n", pick("\n", "\r\n")).encode(
        pick("utf-8", "utf-8-sig", "utf-16", "cp1252")
    )
    Path("saved.csv").write_bytes(pick(bytes, gzip.compress)(content))
    assert fingerprint("saved.csv") == fingerprint("clean.csv")


def test_workbooks_and_parquet_read_like_csv(customers):
    typed = customers.assign(
        joined=pd.to_datetime(customers["joined"]), active=customers["active"] == "yes"
    )
    typed.astype({"plan": "category"}).to_parquet("customers.parquet")
    with pd.ExcelWriter("customers.xlsx") as book:
        pd.DataFrame({"note": ["see the next sheet"]}).to_excel(book, sheet_name="Notes")
        typed.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert (
        fingerprint("customers.parquet")
        == fingerprint("customers.xlsx")
        == fingerprint("customers.csv")
    )
    with pytest.raises(LitmlpError, match="Did you mean Data"):
        fingerprint("customers.xlsx", sheet="Dta")


def test_every_row_that_is_left_out_is_counted():
    Path("t.csv").write_text(
        "Survey 3\nname,a,b\n,(kg),(m)\nx,1,2\n\nname,a,b\ny,3\nz,-200,6\nTotal,4,8\n"
    )
    notes = Notes()
    frame = read_table(Path("t.csv"), ReadOptions(missing=["-200"]), notes).fillna("")
    assert frame.to_numpy().tolist() == [["x", "1", "2"], ["y", "3", ""], ["z", "", "6"]]
    assert frame.index.tolist() == [4, 7, 8]
    assert [count for count in notes.values() if count] == [1] * 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'a,b\n1,2\n3,"open\n4,5\n', "line 3"),
        (b"a,b\n1," + b"x" * 500_000, "characters in a cell"),
        (b",".join([b"1"] * 20_001), "20,000 columns"),
        (gzip.compress(b"x" * 2**25), "bytes in a line"),
        (gzip.compress(b"a,b\n1,2\n" * 999)[:-20], "not a whole gzip"),
        (b"PAR1 and no more", "not a whole Parquet"),
        (b"PK\3\4 and no more", "damaged workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_and_oversized_files_are_refused(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(LitmlpError, match=message):
        read_table(Path("t.csv"))


def test_a_table_that_cannot_fit_in_memory_is_refused(customers, monkeypatch):
    monkeypatch.setattr("litmlp.tables.limits.host_memory", lambda: 50_000)
    with pytest.raises(LitmlpError, match="stream_above"):
        read_table(Path("customers.csv"))


MESSY = {  # target, rows, columns, those that are not numbers
    "air_quality_semicolon.csv": ("C6H6(GT)", 9357, 15, 2),
    "air_quality_no_header.csv": (5, 9357, 15, 2),
    "seoul_bike_cp1252.csv": ("Rented Bike Count", 8760, 14, 4),
    "seoul_crime_cp949_thousands.csv": ("폭력 검거", 31, 11, 1),
    "brazil_rent_currency.csv": ("rentamount", 6080, 14, 3),
    "algerian_fires_title_rows.csv": ("Classes", 244, 14, 2),
    "adult_test_spaces.csv": (14, 16281, 15, 9),
    "horse_colic_no_header.csv": (23, 300, 28, 0),
    "auto_mpg_question_marks.csv": ("mpg", 398, 9, 1),
    "telco_blank_cell.csv": ("Churn", 7043, 21, 17),
    "segmentation.test": (0, 2100, 20, 2),
    "real_estate_valuation.xlsx": ("Y house price of unit area", 414, 8, 1),
    "diamonds_xlsx_named_csv.csv": ("Price", 440, 9, 6),
    "crx.data": ("A16", 690, 16, 10),
    "kidney_disease.csv": (14, 400, 15, 6),
    "laptop_price.csv": ("Price_euros", 1303, 13, 9),
    "auto-mpg.data": ("mpg", 398, 9, 1),
}
REPORTED = {
    "crx.data": r"- 55.\d%, \+ 44.\d%",
    "kidney_disease.csv": r"(?s)2 classes of classification.*\bid +identifier",
    "laptop_price.csv": r"(?s)RAM +number +GB.*Weight +number +kg",
    "real_estate_valuation.xlsx": r"No +identifier",
    "brazil_rent_currency.csv": r"column 0 +identifier",
}


@pytest.mark.parametrize("name", mostly_slow(MESSY, quick=2))
def test_a_published_file_reads_and_trains(cli, public_data, name):
    path, (target, rows, columns, others) = public_data / "messy" / name, MESSY[name]
    if not path.exists():
        pytest.skip(f"needs {path}")
    frame = read_table(path)
    assert frame.shape == (rows, columns)
    assert sum(kind_of(frame[column]) != "number" for column in frame) == others
    outcome = cli(f"fit --data.path {path} --trainer.max_steps 60 --data.target", target)
    assert re.search(REPORTED.get(name, ""), outcome.out)
    assert outcome.run.metrics["train/loss"] < outcome.run.metrics["baseline/loss"]
    out = cli(f"predict --ckpt_path {outcome.run.path} --input {path}").out
    assert f"Wrote {rows:,} pred" in out
    assert "Check:" not in out


@pytest.mark.parametrize(
    ("text", "expected", "table"),
    [
        (
            'a b\tc\n1.5   2 \t"x y"\n3  ?\t"z"\n',
            [],
            [["a", "b", "c"], ["1.5", "2", "x y"], ["3", "?", "z"]],
        ),
        ("  1  2.5\n 10  3.5\n", [], [["column 0", "column 1"], ["1", "2.5"], ["10", "3.5"]]),
        ("# of rooms,y\n1,2\n3,4\n", ["y"], [["# of rooms", "y"], ["1", "2"], ["3", "4"]]),
        ("# of rooms,y\n1,2\n3,4\n", ["1"], [["# of rooms", "y"], ["1", "2"], ["3", "4"]]),
        ("# by hand, in May\na,y\n1,2\n", [], [["a", "y"], ["1", "2"]]),
        ("rate\n1,5\n2,25\n", [], [["rate"], ["1,5"], ["2,25"]]),
        ("town\nNew York\nSan Juan\n", [], [["town"], ["New York"], ["San Juan"]]),
        ("1,5;2,5\n3,5;4,5\n", [], [["column 0", "column 1"], ["1,5", "2,5"], ["3,5", "4,5"]]),
        ("a,tags\n1,x;y\n2,x;z\n", [], [["a", "tags"], ["1", "x;y"], ["2", "x;z"]]),
        ("a,b\n5,6\n1,8\n", ["1"], [["a", "b"], ["5", "6"], ["1", "8"]]),
        ("a,b\n5,no\n1,yes\n2,no\n", ["yes"], [["a", "b"], ["5", "no"], ["1", "yes"], ["2", "no"]]),
        ("a,b\nNA,NA\n1,2\n", [], [["a", "b"], ["NA", "NA"], ["1", "2"]]),
        ("2019,2020\n1,2\n", ["2019", "2020"], [["2019", "2020"], ["1", "2"]]),
    ],
)
def test_the_header_and_the_separator_are_found(text, expected, table):
    Path("t.csv").write_text(text)
    frame = read_table(Path("t.csv"), ReadOptions(expected=expected))
    assert [list(frame), *frame.to_numpy().tolist()] == table


def test_a_position_reads_as_the_name_does(customers):
    customers.assign(age=np.arange(400) % 50).to_csv("t.csv", index=False)
    assert Table(path="t.csv", target=8).fingerprint == fingerprint("t.csv")


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def test_merged_cells_are_filled_and_a_merged_title_stays_a_title():
    book, sheet = workbook(
        ["Sales"], ["site", "a", "b"], ["north", 1], [None, 2, 3], ["south", 4, 5]
    )
    for cells in "A1:C1", "A3:A4", "B3:C3":
        sheet.merge_cells(cells)
    book.save("t.xlsx")
    assert read_table(Path("t.xlsx")).to_dict("list") == {
        "site": ["north", "north", "south"],
        "a": [1, 2, 4],
        "b": [1, 3, 5],
    }


@pytest.mark.parametrize("place", ["H2", "Z900", "XFD1048576"])
def test_a_stray_cell_is_passed_over_or_named(place):
    book, sheet = workbook(["a", "b"], [1, 2], [3, 4])
    sheet[place] = "x"
    book.save("t.xlsx")
    if place.startswith("XFD"):
        with pytest.raises(LitmlpError, match="stray cell"):
            read_table(Path("t.xlsx"))
    else:
        records = read_records(Path("t.xlsx"), ReadOptions(), Notes())
        assert records.to_dict("list") == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
@pytest.mark.parametrize("letter", ["x", "\u00e9"])
def test_the_limit_on_a_cell_counts_characters(save, letter):
    getattr(pd.DataFrame({"a": ["x", letter * 100_000], "b": [1, 2]}), save)("t", index=False)
    assert len(read_table(Path("t"), ReadOptions(encoding="utf-8"))) == 2
    getattr(pd.DataFrame({"a": ["x", letter * 100_001], "b": [1, 2]}), save)("t", index=False)
    with pytest.raises(LitmlpError, match="100,000 characters in a cell"):
        read_table(Path("t"), ReadOptions(encoding="utf-8"))


@pytest.mark.parametrize("seed", range(40))
def test_awkward_cells_read_back_wherever_a_block_ends(seed, monkeypatch):
    random = np.random.RandomState(seed)
    monkeypatch.setattr("litmlp.tables.delimited.BLOCK_CHARACTERS", random.randint(1, 200))
    awkward = ["", "a,b", 'say "no"', "two\nlines", "\u00e9", " padded ", '5"', "\n\nx"]
    rows = [
        [str(number), *(random.choice(awkward) if random.rand() < 0.1 else "x" for _ in "ab")]
        for number in range(60)
    ]
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["n", "a", "b"], *rows])
    frame = read_table(Path("t.csv"), ReadOptions(separator=",", encoding="utf-8"))
    assert frame.to_numpy().tolist() == [[cell.strip() for cell in row] for row in rows]
    lines = np.cumsum([1 + "".join(row).count("\n") for row in rows])
    assert frame.index.tolist() == (1 + lines).tolist()


def test_a_quote_after_a_space_still_quotes():
    Path("t.csv").write_text('n, a\n1, "x"\n2, "y"\n')
    assert read_table(Path("t.csv"))["a"].tolist() == ["x", "y"]
