"""A table in several files, which is read as the same rows in one file are."""

from pathlib import Path

import pandas as pd
import pytest
from support import assert_identical, mostly_slow

import litmlp
from litmlp.data import Table

FIT = "fit --data.target Churn --trainer.max_epochs 2 --baselines false --data.drop [comment]"
BOTH_WAYS = pytest.mark.parametrize(
    "streaming", ["", "--data.stream_above 0"], ids=["", "streamed"]
)


def in_parts(frame, suffix, folder="parts"):
    Path(folder).mkdir(exist_ok=True)
    for number, start in enumerate(range(0, len(frame), 150)):
        part, path = frame[start : start + 150], f"{folder}/{number}{suffix}"
        part.to_parquet(path, index=False) if suffix == ".parquet" else part.to_csv(
            path, index=False
        )


@pytest.mark.parametrize(
    "named",
    mostly_slow(
        [
            "parts",
            "'parts/*.csv'",
            "'[parts/0.csv, parts/1.csv, parts/2.csv]'",
            "parts/0.csv parts/1.csv parts/2.csv",
        ]
    ),
)
def test_a_folder_a_glob_and_a_list_train_as_one_file_does(cli, customers, named):
    in_parts(customers, ".csv")
    for beside in "_SUCCESS", ".0.csv.crc", "README.md":
        Path("parts", beside).write_text("no table")
    run = cli(f"{FIT} --data.path {named}").run
    assert run.path.parent.name == "parts"
    assert_identical(run.weights(), cli(f"{FIT} --data.path customers.csv").run.weights())
    assert f"{run.metrics['test/loss']:.4f}" in cli(f"test --ckpt_path {run.path}").out


def test_a_delta_table_is_not_read_with_its_deleted_rows(refused, customers):
    in_parts(customers, ".parquet")
    Path("parts/_delta_log").mkdir()
    assert "parts is a Delta table" in refused(f"{FIT} --data.path parts")


@pytest.mark.parametrize("stream_above", [400, 0])
def test_each_file_has_its_own_format_spelling_and_order_of_columns(customers, stream_above):
    frame = customers[["spend", "age", "plan", "Churn"]]
    Path("parts").mkdir()
    frame[:100].to_csv("parts/a.csv", index=False)
    other = frame[100:200].iloc[:, ::-1].rename(columns=str.upper)
    other.to_csv("parts/b.csv.gz", index=False, sep=";", decimal=",")
    frame[200:].to_parquet("parts/c.parquet", index=False)
    frame[:0].to_parquet("parts/d.parquet", index=False)
    frame[:0].to_csv("parts/e.csv", index=False)
    data = Table(path="parts", target="Churn", stream_above=stream_above)
    assert data.cells[0][:, 0] == pytest.approx(frame.spend)
    assert data.notes["file without rows (left out)"] == 2 * bool(stream_above)


@BOTH_WAYS
def test_hive_partitions_are_columns(cli, customers, streaming):
    customers["plan"] = customers.plan.replace({"pro": "pro / max", "plus": None})
    customers.to_parquet("parts", partition_cols=["plan", "Churn"], index=False)
    run = cli(f"{FIT} --data.path parts {streaming}").run
    model = litmlp.load(run.path)
    assert sorted(model.data.preparation.schema.categories["plan"].labels) == ["basic", "pro / max"]

    cli(f"predict --ckpt_path {run.path} --input parts --output out.csv")
    written = pd.read_csv("out.csv", dtype={"customer_id": str}).set_index("customer_id")
    expected = model.predict_proba(customers.set_index("customer_id")).Yes
    assert written.probability_Yes[expected.index].tolist() == pytest.approx(
        expected.tolist(), abs=1e-5
    )
    one = next(Path("parts/plan=basic").rglob("*.parquet"))
    assert len(model.predict(one)) == len(pd.read_parquet(one))


@BOTH_WAYS
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part.drop(columns="age"), "1.parquet has no column age"),
        (lambda part: part.assign(more=1), "1.parquet has a column more"),
        (lambda part: part.assign(age="old"), "Column age holds text in"),
    ],
)
def test_files_whose_columns_disagree_are_named(refused, customers, change, message, streaming):
    in_parts(customers, ".parquet")
    change(pd.read_parquet("parts/1.parquet")).to_parquet("parts/1.parquet")
    error = refused(f"{FIT} --data.path parts {streaming}")
    assert message in error
    assert "0.parquet" in error and "1.parquet" in error


@pytest.mark.parametrize("stream_above", [400, 0])
def test_types_that_differ_only_in_width_labels_or_emptiness_agree(stream_above):
    frame = pd.DataFrame({"x": range(30), "kind": [1, 2, 3] * 10, "y": [0, 1] * 15})
    Path("parts").mkdir()
    frame.assign(x=None).astype({"kind": "category"}).to_parquet("parts/a.parquet")
    frame.assign(kind=4).astype({"kind": "category"}).to_parquet("parts/b.parquet")
    frame.astype({"x": "float32", "kind": "category"}).to_parquet("parts/c.parquet")
    schema = Table(path="parts", target="y", stream_above=stream_above).preparation.schema
    assert [column.kind for column in schema.used] == ["number", "category"]


@BOTH_WAYS
def test_a_bad_cell_or_file_is_named(refused, customers, streaming):
    customers["w"] = [1] * 200 + [-1] + [1] * 199
    in_parts(customers, ".csv")
    assert "line 52 of 1.csv" in refused(f"{FIT} --data.path parts --data.weight w {streaming}")
    Path("parts/3.parquet").touch()
    assert "3.parquet is not a whole" in refused(f"{FIT} --data.path parts {streaming}")
    assert "no file" in refused(f"{FIT} --data.path 'parts/*.xlsx' {streaming}")
    Path("empty").mkdir()
    assert "no table's file in" in refused(f"{FIT} --data.path empty {streaming}")


def test_predictions_go_to_one_file_or_to_a_file_for_each(cli, refused, customers):
    rows = customers.drop(columns="customer_id")
    rows.to_csv("whole.csv", index=False)
    in_parts(rows, ".parquet")
    run = cli(f"{FIT} --data.path parts").run.path
    assert {"file", "row"} <= {*pd.read_csv(run / "out_of_fold.csv")}
    for named, output in ("whole.csv", "one.csv"), ("parts", "all.csv"), ("parts", "each"):
        assert (
            "400 predictions"
            in cli(f"predict --ckpt_path {run} --input {named} --output {output}").out
        )

    one, joined, each = pd.read_csv("one.csv"), pd.read_csv("all.csv"), pd.read_parquet("each")
    assert joined.loc[151, ["file", "row"]].tolist() == ["1.parquet", 1]
    assert sorted(path.name for path in Path("each").iterdir()) == [
        f"{k}.parquet" for k in range(3)
    ]
    for table in joined, each:
        assert table.probability_Yes.tolist() == pytest.approx(
            one.probability_Yes.tolist(), abs=1e-5
        )
    scores = (
        cli(f"test --ckpt_path {run} --input {named}").out for named in ("parts", "whole.csv")
    )
    assert len({out[out.index("\nloss") :] for out in scores}) == 1

    pd.read_parquet("parts/1.parquet").iloc[:, ::-1].to_parquet("parts/1.parquet")
    cli(f"predict --ckpt_path {run} --input parts --output all.csv --keep all")
    assert pd.read_csv("all.csv").spend.tolist() == rows.spend.tolist()
    for output in "parts", "parts/1.parquet":
        assert "is the input" in refused(
            f"predict --ckpt_path {run} --input parts --output {output}"
        )
    rows.drop(columns="age").to_parquet("parts/9.parquet")
    assert "9.parquet has no column age" in refused(f"predict --ckpt_path {run} --input parts")
    assert not Path("predictions.csv").exists()


def test_a_run_and_a_cache_in_the_tables_folder_are_no_part_of_it(cli, customers):
    Path("customers.csv").unlink()
    in_parts(customers, ".csv", ".")
    run = cli(f"{FIT} --data.path . --data.stream_above 0 --data.cache_dir cache").run
    assert (run.path / "out_of_fold.csv").exists()
    assert f"{run.metrics['test/loss']:.4f}" in cli(f"test --ckpt_path {run.path}").out
