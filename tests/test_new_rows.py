"""The same rows give the same predictions however they arrive, and every record gets one."""

import csv
import re
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from support import mostly_slow

import litmlp
from litmlp.data import Table
from litmlp.errors import DataWarning, LitmlpError

QUICK = "--data.target y --data.folds 1 --trainer.max_epochs 5 --model.network.hidden [8]"


def typed_table(random, rows):
    """A column of each declared type, with gaps."""
    frame = pd.DataFrame(
        {
            "town": random.choice(["New York", "Oslo", "São Paulo", "None"], rows),
            "amount": random.normal(0, 10.0 ** random.randint(5), rows).round(3),
            "visits": pd.array(random.randint(3000, size=rows), "Int64"),
            "share": random.randint(1000, size=rows) / 10,
            "member": pd.array(random.rand(rows) < 0.5, "boolean"),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.randint(999, size=rows), "D"),
            "wait": pd.to_timedelta(random.randint(9000, size=rows), "s"),
            "store": pd.Categorical(random.randint(5, size=rows)),
        }
    )
    for name in frame:
        frame[name] = frame[name].mask(random.rand(rows) < 0.1)
    return frame


def save_as_csv(frame, random):
    def pick(*choices):
        return choices[random.randint(len(choices))]

    marks, separator = str.maketrans(",.", pick(",.", ".,")), pick(",", ";", "\t", "|")
    grouping, words = pick("", ","), pick(["no", "yes"], ["FALSE", "TRUE"])
    spelt = {
        "amount": lambda x: f"{x:{grouping}}".translate(marks),
        "visits": lambda x: f"{int(x):{grouping}}".translate(marks),
        "share": lambda x: f"{x}%".translate(marks),
        "member": lambda x: words[int(x)],
        "day": ("{:" + pick("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y") + "}").format,
        "wait": pick(str, lambda x: f"{x.seconds // 60}:{x.seconds % 60:02}"),
    }
    text = frame.assign(
        **{name: frame[name].astype(object).map(spelt[name], na_action="ignore") for name in spelt}
    ).to_csv(index=False, sep=separator, quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL))
    text = pick("", "Visits\n\n") + text.replace("\n", "\n\n", pick(0, 3)) + pick("", "\n")
    Path("t.csv").write_bytes(text.encode(pick("utf-8", "utf-8-sig", "utf-16")))
    return "t.csv"


def save_as_workbook(frame, _):
    with pd.ExcelWriter("t.xlsx") as book:
        frame.assign(share=frame["share"] / 100).to_excel(book, index=False)
        for row in book.sheets["Sheet1"].iter_rows(min_row=2):
            row[3].number_format, row[6].number_format = "0.0%", "[h]:mm:ss"
    return "t.xlsx"


def save_as_parquet(frame, _):
    frame.to_parquet("t.parquet")
    return "t.parquet"


SAVERS = [save_as_csv, save_as_workbook, save_as_parquet]


def through_onnx(frame, names):
    columns = {
        "wait (seconds)": frame["wait"].dt.total_seconds(),
        "day (days)": (frame["day"] - pd.Timestamp(0)).dt.days,
        "day (day of year)": frame["day"].dt.day_of_year,
        "day (weekday)": frame["day"].dt.day_of_week,
    }
    session, inputs = onnxruntime.InferenceSession("model.onnx"), {}
    for each in session.get_inputs():
        cells = columns.get(each.name, frame.get(each.name))
        if each.name in names:
            texts = ["" if pd.isna(cell) else str(cell).removesuffix(".0") for cell in cells]
            inputs[each.name] = np.array(texts, dtype=object)
        else:
            inputs[each.name] = cells.to_numpy(float, na_value=np.nan)
    return session.run(None, inputs)[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::litmlp.errors.DataWarning")
@pytest.mark.parametrize("seed", mostly_slow(range(9), quick=2))
def test_a_typed_table_predicts_alike_in_every_format_and_dialect(cli, seed, monkeypatch):
    random = np.random.RandomState(seed)
    table = typed_table(random, 150)
    trained_from = SAVERS[seed % 3](table.assign(y=random.normal(size=150)), random)
    run = cli(f"fit --data.path {trained_from} {QUICK} --data.test_size 0").run
    model = litmlp.load(run.path)
    assert len(model.data.preparation.schema.inputs) == table.shape[1]

    new = table.sample(60, random_state=seed, ignore_index=True)
    for name in new:  # a record with nothing in it, and one with only a town
        new[name] = new[name].mask(new.index.isin([5] if name == "town" else [5, 9]))
    new.loc[9, "town"] = "New York"
    expected = model.predict(new)
    assert expected.nunique() > 55
    monkeypatch.setattr("litmlp.tables.delimited.BLOCK_CHARACTERS", random.choice([1500, 10**6]))
    for save in [*SAVERS, *[save_as_csv] * 5]:
        path = save(new, random)
        np.testing.assert_allclose(model.predict(path), expected, atol=1e-6, err_msg=path)
    cli(f"predict --ckpt_path {run.path} --input {path}")
    written = pd.read_csv("predictions.csv")
    assert written["row"].tolist() == list(range(60))
    np.testing.assert_allclose(written["y"], expected, atol=1e-6)
    if seed < 2:  # exporting takes seconds
        cli(f"export --ckpt_path {run.path}")
        found = through_onnx(new, model.data.preparation.schema.categories)
        np.testing.assert_allclose(found, expected, atol=1e-5)


AWKWARD = [
    *(["18-24", "25-34", "65+", "<5"], ["3/4", "1/2"], ["1", "2", "3", "4+"], ["A", "a", "AA"]),
    *(["1.37kg", "500 g", "2 lb"], ["66.71K", "1.2M", "$5"], ["50%", "0,5", "1.234,5"]),
    *(["9999-12-31", "2024-01-31", "0001-01-01"], ["13/01/2024", "Jan-20", "11.2019"]),
    *(["58:12", "1:02:03", "24:00"], ["10:00 EST", "3 pm"], ["-200", "1e999", "inf", "-"]),
    *(
        ["NA", "n/a", "?", "", "null"],
        ["yes", "no", "N"],
        ["=1+1", "# of", '"', "a,b"],
        ["1"],
        [""],
    ),
]


@pytest.mark.parametrize("seed", mostly_slow(range(60), quick=5))
def test_no_mix_of_awkward_cells_crashes_or_loses_a_column_unreported(seed):
    random = np.random.RandomState(seed)

    def awkward_column(rows):
        families = random.choice(len(AWKWARD), random.randint(1, 4))
        cells = [cell for family in families for cell in AWKWARD[family]]
        return random.choice(cells, rows, p=random.dirichlet([0.5] * len(cells)))

    def awkward_table(rows):
        columns = {f"c{number}": awkward_column(rows) for number in range(5)}
        return pd.DataFrame({"x": random.rand(rows), "y": random.rand(rows)} | columns)

    frame = awkward_table(80)
    frame.to_csv("t.csv", index=False)
    data = Table(path="t.csv", target="y", decimal=".", day_first=True)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("error")
        warnings.simplefilter("always", DataWarning)
        data.setup("fit")
    values = data.preparation.schema.values_by_column(data.cells)
    for name in frame.columns.drop("y"):
        tells_rows_apart = name in values and pd.Series(values[name]).nunique(dropna=False) > 1
        assert tells_rows_apart or f"{name} (" in str(said[0].message), name
    assert data.preparation.features(data.table).isfinite().all()
    assert data.preparation.features(awkward_table(20).astype("string[pyarrow]")).isfinite().all()


@pytest.fixture
def towns(cli):
    random = np.random.RandomState(0)
    frame = pd.DataFrame(
        {
            "town": random.choice(["New York", "None", "Red", "red"], 200),
            "visits": random.randint(3000, size=200),
            "rate": random.rand(200).round(2) * 4,
        }
    )
    frame.assign(y=frame["visits"] / 10).to_csv("towns.csv", index=False)
    return cli(f"fit --data.path towns.csv {QUICK}").run


def predict(cli, run, text):
    Path("new.csv").write_text(text)
    out = cli(f"predict --ckpt_path {run.path} --input new.csv --output out.csv --keep all").out
    return pd.read_csv("out.csv", keep_default_na=False), out


@pytest.mark.parametrize("block", [1, 12, 10**6])
def test_every_record_gets_a_prediction(cli, towns, monkeypatch, block):
    monkeypatch.setattr("litmlp.tables.delimited.BLOCK_CHARACTERS", block)
    records = ",few,low\nRed,1,2\nNew York,,\n,,\n\n,,\nRed\n"
    further_table = ",,\nAnother year,,\ntown,visits,rate\n"
    text = f"A title\ntown,visits,rate\n{records}{further_table}Total,5,1\n,,\n\n,,\n"
    table, out = predict(cli, towns, text.replace("Red\n", "Red\nRed,3,3\n"))
    assert "4 x row that is empty, or may be a heading or a total (kept)" in out
    assert table["town"].tolist() == ["", "Red", "New York", "", "", "Red", "Red", "Total"]
    assert table["row"].tolist() == list(range(8))


def test_a_model_without_a_header_takes_no_record_for_one(cli):
    Path("t.csv").write_text("".join(f"{'ab'[n % 2]},{n / 7},{n % 9},{n / 3}\n" for n in range(50)))
    run = cli(f"fit --data.path t.csv {QUICK} --data.target 3").run
    assert len(predict(cli, run, "a,,\nb,unknown,?\na,1,2\na,1,2\na,1,2\n")[0]) == 5


def test_a_file_that_shows_its_decimal_comma_is_read_by_it(cli, towns):
    plain = predict(cli, towns, "town,visits,rate\nRed,1759,2.25\n")[0]
    german = predict(cli, towns, "town;visits;rate\nRed;1.759;2,25\n")[0]
    assert german["y"].item() == plain["y"].item()


def test_a_test_file_has_a_spelling_of_its_own(towns):
    Path("test.csv").write_text("town;visits;rate;y\nRed;1.759;2,25;1.000\n")
    data = Table(path="towns.csv", target="y", test_path="test.csv")
    assert data.cells[0][-1].tolist() == [1759, 2.25]
    assert data.encoded_target[-1] * data.outcome.scale + data.outcome.shift == pytest.approx(1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"rate": None}, "rate is missing in every row"),
        ({"rate": "=B2/2"}, "rate is missing in every row. If it holds formulas"),
        ({"visits": 1e6}, "100% of visits is outside its training range"),
        ({"town": "Oslo"}, "100% of town has labels that training never saw"),
    ],
)
def test_a_column_that_is_far_from_training_is_named(cli, towns, change, said):
    rows = pd.read_csv("towns.csv", keep_default_na=False).head(30)
    rows.to_excel("near.xlsx", index=False)
    rows.assign(**change).to_excel("far.xlsx", index=False)
    for command in "predict --output out.csv", "test":
        assert "Check:" not in cli(f"{command} --ckpt_path {towns.path} --input near.xlsx").out
        assert said in cli(f"{command} --ckpt_path {towns.path} --input far.xlsx").out
    with pytest.warns(DataWarning, match=said):
        litmlp.load(towns.path).predict("far.xlsx")


def test_a_label_that_pandas_lost_is_named_and_the_path_keeps_it(cli, towns):
    model = litmlp.load(towns.path)
    with pytest.warns(DataWarning, match="town has missing values, and no 'None'.*path"):
        model.predict(pd.read_csv("towns.csv"))
    with warnings.catch_warnings(action="error"):
        from_path = model.predict("towns.csv")
        assert from_path.equals(model.predict(pd.read_csv("towns.csv", keep_default_na=False)))


def test_fractions_in_place_of_percentages_are_named(cli):
    shares = np.arange(100)
    pd.DataFrame({"share": [f"{n}%" for n in shares], "y": shares / 3}).to_csv("t.csv", index=False)
    model = litmlp.load(cli(f"fit --data.path t.csv {QUICK}").run.path)
    with pytest.warns(DataWarning, match="share held percentages"):
        model.predict(pd.DataFrame({"share": shares / 100}))


def test_python_takes_the_settings_that_its_errors_name(towns):
    model, rows = litmlp.load(towns.path), pd.DataFrame({"town": ["Red"], "rate": [1.0]})
    with pytest.raises(LitmlpError, match="`decimal`"):
        model.predict(rows.assign(visits="1,759"))
    found = model.predict(rows.assign(visits="1,759"), decimal=".")
    assert found.equals(model.predict(rows.assign(visits=1759)))


@pytest.mark.slow
def test_onnx_takes_a_label_in_the_spellings_that_predict_does(cli, towns):
    cli(f"export --ckpt_path {towns.path}")
    spellings = ["Red", "red", "RED", " Red", "new york", "None", "NA", "?", "", "Oslo"]
    rows = pd.DataFrame({"town": spellings, "visits": 100.0, "rate": 1.0})
    inputs = {
        name: cells.to_numpy(object if name == "town" else float) for name, cells in rows.items()
    }
    (found,) = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    with pytest.warns(DataWarning, match="^1 x unseen label"):
        np.testing.assert_allclose(found, litmlp.load(towns.path).predict(rows), rtol=1e-5)
    assert len(set(found[:4])) == 1


def test_an_unseen_label_among_the_test_rows_is_counted_once(cli):
    frame = pd.DataFrame({"day": np.arange(100) / 2, "town": ["a", "b"] * 48 + ["c"] * 4})
    frame.assign(y=np.arange(100) / 3).to_csv("t.csv", index=False)
    run = cli(f"fit --data.path t.csv {QUICK} --data.time day").run
    assert re.findall(r"(\d+) x unseen", cli(f"predict --ckpt_path {run.path}").out) == ["4"]
