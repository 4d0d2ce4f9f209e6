"""What each released format wrote still opens. formats/write.py made the examples."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from support import ROOT, Run, mostly_slow

import litmlp

FORMATS = sorted(path for path in ROOT.glob("tests/formats/*") if path.name.isdecimal())
FINISHED = ["shop", "prices", "awkward", "workbook", "circles"]
SAVED = {"shop": "lightning_logs/shop/version_0", "estimator": "estimator.ckpt"}
pytestmark = pytest.mark.filterwarnings("ignore:.*unseen label")


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(autouse=True, params=FORMATS, ids=lambda path: f"format {path.name}")
def example(request, in_scratch_folder):
    """A copy of the example in the working folder. Only a resumed run may change."""
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    yield
    before, after = contents(request.param), contents(Path())
    changed = [path for path in before if after.get(path) != before[path]]
    assert [path for path in changed if not re.search("stopped|tuning", str(path))] == []


def stored_run(name):
    """The run, and the flag that says where its table lies now."""
    run = Run(Path("lightning_logs", name, "version_0"))
    data = yaml.safe_load((run.path / "config.yaml").read_text())["data"]
    path = data.get("init_args", {}).get("path")
    return run, f"--data.path {Path(path).name}" if path else ""


def assert_same_table(found, stored):
    pd.testing.assert_frame_equal(pd.read_csv(found), pd.read_csv(stored), atol=1e-5)


def test_a_lone_checkpoint_predicts_the_stored_answers(cli):
    lone = ROOT / "tests/formats/1"
    cli(f"predict --ckpt_path {lone}/best.ckpt --input {lone}/rows.csv --output out.csv")
    assert_same_table("out.csv", lone / "predictions.csv")


@pytest.mark.parametrize("name", [*FINISHED, "counts"])
def test_a_finished_run_gives_its_stored_scores_and_answers(cli, name):
    if name not in FINISHED and not Path(f"{name}.csv").exists():
        pytest.skip("this format had no such run")
    run, data = stored_run(name)
    for command, split in ("test", "test"), ("validate", "val"):
        out = cli(f"{command} --ckpt_path {run.path} {data}").out
        for score in {"loss", "accuracy", "f1", "rmse"}:
            if (stored := run.metrics.get(f"{split}/{score}")) is not None:
                found = float(re.search(rf"^{score} +(\S+)", out, re.MULTILINE)[1])
                assert found == pytest.approx(stored, rel=1e-5, abs=1e-4), (split, score)
    cli(f"predict --ckpt_path {run.path} {data} --output out.csv")
    assert_same_table("out.csv", f"answers/{name}.csv")


@pytest.mark.parametrize("name", mostly_slow(SAVED))
def test_predict_load_and_export_give_the_stored_answers(cli, name):
    stored, rows = pd.read_csv(f"answers/{name}_new.csv"), pd.read_csv("new.csv")
    probabilities = stored.filter(like="probability_")
    cli(f"predict --ckpt_path {SAVED[name]} --input new.csv --output out.csv")
    assert_same_table("out.csv", f"answers/{name}_new.csv")

    model = litmlp.load(SAVED[name])
    assert model.predict(rows).tolist() == stored["returned"].tolist()
    np.testing.assert_allclose(model.predict_proba(rows), probabilities, atol=1e-5)

    cli(f"export --ckpt_path {SAVED[name]}")
    day = pd.to_datetime(rows["day"], dayfirst=True)
    numbers = {
        "day (days)": (day - pd.Timestamp(0)).dt.days,
        "day (day of year)": day.dt.day_of_year,
        "day (weekday)": day.dt.day_of_week,
        "discount": rows["discount"].str.rstrip("%"),
        "weight": rows["weight"],
        "gift": rows["gift"] == "yes",
        "price": rows["price"].str.replace("[$,]", "", regex=True),
    }
    inputs = {column: values.to_numpy(float) for column, values in numbers.items()}
    inputs |= {column: rows[column].fillna("").to_numpy(object) for column in ("maker", "colour")}
    inputs["colour"][inputs["colour"] == "red"] = "Red"
    labels, found = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    assert labels.tolist() == stored["returned"].tolist()
    np.testing.assert_allclose(found, probabilities, atol=1e-5)


def test_a_streamed_run_finds_its_test_rows_again(cli, monkeypatch):
    run, data = (
        Run(Path("lightning_logs/long/version_0")),
        "--data.path long --data.cache_dir cache",
    )
    if not run.path.exists():
        pytest.skip("this format had no such run")
    monkeypatch.syspath_prepend(ROOT / "tests/formats")
    from formats.write import write_long_table  # which scripts/rename removes

    write_long_table()
    out = cli(f"test --ckpt_path {run.path} {data}").out
    assert re.search(rf"^loss +{run.metrics['test/loss']:.4f}", out, re.MULTILINE)


def test_runs_lists_them(cli):
    out = cli("runs").out
    assert re.search(r"stopped/version_0 +stopped", out)
    for name in FINISHED:
        stored = stored_run(name)[0].metrics["val/loss"]
        assert re.search(rf"{name}/version_0 +finished +{stored:.4f}", out)


def test_the_stopped_run_resumes_and_finishes_on_its_own_split(cli):
    (stopped, data), (whole, _) = stored_run("stopped"), stored_run("shop")
    command = f"fit --config {stopped.path}/config.yaml --resume {data}"
    assert "Going on from step 15" in cli(command, logs=True).out
    assert stopped.checkpoint("last")["global_step"] == 30
    assert len(json.loads((stopped.path / "run.json").read_text())["starts"]) == 2
    found, stored = (pd.read_csv(run.path / "out_of_fold.csv") for run in (stopped, whole))
    pd.testing.assert_frame_equal(found[["buyer_id", "fold"]], stored[["buyer_id", "fold"]])
    assert stopped.metrics["test/loss"] == pytest.approx(whole.metrics["test/loss"], abs=0.05)
    assert f"{stopped.metrics['test/loss']:.4f}" in cli(f"test --ckpt_path {stopped.path}").out


def skip_if_absent(path):
    if not Path(path).exists():
        pytest.skip("this format had no such example")


@pytest.mark.parametrize("name", ["streamed", "ensemble", "own_module"])
def test_stopped_run_resumes_to_finished_runs_weights(cli, monkeypatch, name):
    skip_if_absent(f"lightning_logs/{name}")
    monkeypatch.syspath_prepend(ROOT / "tests/formats")
    (stopped, data_flags), (finished, _) = stored_run(f"{name}_stopped"), stored_run(name)
    data_flags += " --data.cache_dir cache" if data_flags else ""
    cli(f"fit --config {stopped.path}/config.yaml --resume {data_flags}")
    for checkpoint_name in "best", "last":
        actual, expected = stopped.weights(checkpoint_name), finished.weights(checkpoint_name)
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
    assert stopped.metrics["test/loss"] == pytest.approx(finished.metrics["test/loss"], abs=1e-3)
    out = cli(
        f"test --ckpt_path {finished.path} --config {finished.path}/config.yaml {data_flags}"
    ).out
    assert re.search(rf"^loss +{finished.metrics['test/loss']:.4f}", out, re.MULTILINE)


def test_unfinished_sweep_is_listed_and_its_checkpoint_opens(cli):
    skip_if_absent("lightning_logs/grid")
    assert re.search(r"grid/sweep_\w+ +unfinished", cli("runs").out)
    (directory,) = Path("lightning_logs/grid").iterdir()
    first_trial = json.loads((directory / "parts/0.json").read_text())[0]
    out = cli(f"test --ckpt_path {directory}/parts/0/0.ckpt").out
    assert re.search(rf"^loss +{first_trial['scores']['test/loss']:.4f}", out, re.MULTILINE)


def test_search_continues_from_its_journal(cli):
    skip_if_absent("lightning_logs/tuning")
    recipe = "--recipe circles --data.samples 100 --trainer.max_epochs 60"
    out = cli(f"search {recipe} --space space.yaml --name tuning --trials 4").out
    assert re.findall(r"^Trial (\d+):", out, re.MULTILINE) == ["3"]
