"""explain, runs and --init_from."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from probes import probe
from support import assert_identical

import litmlp
from litmlp.inference.explanation import Explainer


def test_explain_finds_the_columns_that_decide(cli, customers):
    run = cli("fit --data.path customers.csv --data.target Churn --trainer.max_epochs 60").run
    assert "test rows" in cli(f"explain --ckpt_path {run.path}").out
    table = pd.read_csv(run.path / "explain/importance.csv")
    assert table["column"].tolist()[:2] == ["spend", "plan"]
    assert set(table["column"]) == {"spend", "age", "plan", "active", "joined", "comment"}
    assert {path.name for path in run.path.glob("explain/*.png")} == {
        "importance.png",
        "dependence.png",
    }


def test_a_linear_models_explanation_agrees_with_arithmetic(cli):
    frame = pd.DataFrame(np.random.RandomState(0).normal(size=(5000, 3)), columns=["a", "b", "c"])
    frame.assign(y=3 * frame["a"] - frame["b"]).to_csv("t.csv", index=False)
    linear = "--data.scaling standard --model.network litmlp.networks.MLP "
    linear += "--model.network.hidden [] --lr 0.05 --model.optimizer.weight_decay 0"
    loaded = litmlp.load(cli(f"fit --data.path t.csv --data.target y {linear}").run.path)
    explainer = Explainer(loaded, "test")
    rises = {name: mean for name, (mean, _) in explainer.importance().items()}
    assert rises == pytest.approx({"a": 3 * 2**0.5, "b": 2**0.5, "c": 0}, abs=0.2)
    dependence = explainer.dependence("a")
    assert np.polyfit(dependence.grid, dependence.answers[:, 0], 1)[0] == pytest.approx(3, abs=0.01)


def test_runs_shows_states_scores_and_only_the_settings_that_differ(cli, refused):
    assert "no such runs" in refused("runs")
    fit = "fit --recipe circles --trainer.max_epochs 30 --lr"
    cli(fit, 0.0001)
    good = cli(fit, 0.05).run
    cli(fit, 0.01, probe("SignalAt", batch=2), status=130)
    header, *lines = (line.split() for line in cli("runs --sort val/loss").out.splitlines())
    assert [line[:2] for line in lines] == [
        ["circles/version_1", "finished"],
        ["circles/version_0", "finished"],
        ["circles/version_2", "stopped"],
    ]
    assert "model.optimizer.lr" in header
    assert "trainer.max_epochs" not in header
    cli("runs --output runs.csv")
    assert pd.read_csv("runs.csv")["test/loss"][1] == pytest.approx(good.metrics["test/loss"])
    assert "Did you mean val/loss?" in refused("runs --sort val/los")


def test_runs_writes_settings_of_mixed_types(cli):
    for threshold in "f1", 0.5:
        cli("fit --recipe circles --trainer.max_epochs 2 --threshold", threshold)
    for name, read in ("runs.csv", pd.read_csv), ("runs.parquet", pd.read_parquet):
        cli("runs --output", name)
        assert read(name)["model.threshold"].tolist() == ["f1", "0.5"]


def test_no_output_overwrites_an_input(cli, refused, customers, made_up_data):
    customers.to_csv("importance.csv", index=False)
    Path("link.csv").symlink_to("customers.csv")
    table = cli("fit --data.path customers.csv --data.target Churn --trainer.max_epochs 1").run
    recipe = cli("fit --recipe titanic --data.data_dir data --trainer.max_epochs 1").run
    before = {path: path.read_bytes() for path in Path().rglob("*.csv")}
    for command in (
        "runs --output customers.csv",
        "runs --name titanic --output link.csv",
        "runs --output data/titanic_train.csv",
        f"predict --ckpt_path {recipe.path} --output data/titanic_train.csv",
        f"predict --ckpt_path {table.path} --data.path importance.csv --output customers.csv",
        f"explain --ckpt_path {table.path} --input importance.csv --output .",
    ):
        assert "Choose another --output" in refused(command)
    assert {path: path.read_bytes() for path in Path().rglob("*.csv")} == before


def test_init_from_keeps_the_weights_and_the_preparation(cli, refused, customers):
    first = cli("fit --data.path customers.csv --data.target Churn --trainer.max_epochs 10").run
    customers.assign(spend=customers["spend"] * 2).to_csv("later.csv", index=False)
    tune = f"fit --init_from {first.path} --data.path later.csv --lr 0 --trainer.max_epochs 2"
    tuned = cli(tune).run
    assert_identical(tuned.weights(), first.weights())
    assert tuned.checkpoint()["Table"]["preparation"] == first.checkpoint()["Table"]["preparation"]
    assert_identical(cli(f"fit --config {tuned.path}/config.yaml").run.weights(), first.weights())
    assert "accuracy" in cli(f"test --ckpt_path {tuned.path}").out
    assert "do not fit" in refused(f"{tune} --model.network.hidden [5]")
