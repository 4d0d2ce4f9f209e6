"""The checks that every task passes, through every interface."""

import signal
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from probes import probe
from support import assert_identical, bare_trainer, finish, launch

import litmlp
from litmlp.data import Table
from litmlp.models import LitMLP, Sizes
from litmlp.networks import MLP


class Case(NamedTuple):
    data: dict
    model: dict
    columns: list

    @property
    def targets(self):
        return np.atleast_1d(self.data["target"]).tolist()

    @property
    def fit(self):
        settings = {f"data.{k}": v for k, v in self.data.items()}
        settings |= {f"model.{k}": v for k, v in self.model.items()}
        flags = " ".join(f'--{name}="{value}"' for name, value in settings.items())
        small = "--data.folds 2 --data.batch_size 40 --model.network.hidden [16] --lr 0.01"
        return f"fit --data.path table.csv {small} --baselines false {flags}"


def both(name, *labels):
    return [f"probability_{name}={label}" for label in labels]


CASES = {
    "two classes, weighted": Case(
        {"target": "sick", "weight": "w"},
        {"threshold": "f1"},
        ["sick", "probability_no", "probability_yes"],
    ),
    "three classes, weighted": Case(
        {"target": "grade", "weight": "w"}, {}, ["grade", *(f"probability_{x}" for x in "abc")]
    ),
    "huber": Case({"target": "level"}, {"loss": "huber"}, ["level"]),
    "tweedie, weighted": Case({"target": "cost", "weight": "w"}, {"loss": "tweedie"}, ["cost"]),
    "logarithm with intervals": Case(
        {"target": "cost", "log_target": True}, {"interval": 0.8}, ["cost", "cost_low", "cost_high"]
    ),
    "several labels": Case(
        {"target": ["sick", "late"]},
        {"threshold": "f1"},
        ["sick", "late", *both("sick", "no", "yes"), *both("late", 0, 1)],
    ),
    "several counts with intervals, weighted": Case(
        {"target": ["visits", "calls"], "weight": "w"},
        {"loss": "poisson", "interval": 0.9},
        ["visits", "calls", "visits_low", "visits_high", "calls_low", "calls_high"],
    ),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture
def table(case):
    """Only `x` matters. A second target has gaps."""
    random, count = np.random.default_rng(0), 300
    x, noise = random.normal(size=(2, count))
    kept = np.where(random.random(count) < 0.2, np.nan, 1)
    columns = {
        "sick": np.where(x + 0.4 * noise > 0, "yes", "no"),
        "late": (x - 0.4 * noise < -0.3) * kept,
        "grade": np.array([*"abc"])[np.digitize(x + 0.3 * noise, [-0.5, 0.5])],
        "level": 100 + 10 * x + 3 * noise,
        "cost": np.exp(3 + x + 0.3 * noise) * (x > -1.5),
        "visits": random.poisson(np.exp(2 + 0.7 * x)),
        "calls": random.poisson(np.exp(3 - 0.5 * x)) * kept,
        "w": random.choice([0.5, 1, 4], count),
    }
    used = [*case.targets, *filter(None, [case.data.get("weight")])]
    frame = pd.DataFrame({"x": x, "other": random.normal(size=count)}).round(4)
    frame = frame.assign(shop=random.choice([*"pqr"], count), **{k: columns[k] for k in used})
    frame.to_csv("table.csv", index=False, float_format="%.8g")
    frame[["x", "other", "shop"]].to_csv("new.csv", index=False)
    return frame


@pytest.mark.slow
@each_case
def test_it_learns_and_the_commands_and_python_agree(cli, case, table):
    run = cli(
        case.fit, "--baselines=true", "--model.members=2", "--trainer.max_epochs=25", logs=True
    ).run
    scores = run.metrics
    assert scores["test/loss"] < 0.75 * scores["baseline/loss"]
    assert np.isfinite(
        [scores[f"against/{each}/difference"] for each in ("linear", "boosting")]
    ).all()
    assert f"{scores['test/loss']:.4f}" in cli("test --ckpt_path", run.path).out
    assert {*case.columns, "fold"} <= {*pd.read_csv(run.path / "out_of_fold.csv")}
    cli("test --input table.csv --ckpt_path", run.path)

    cli("predict --input new.csv --output out.csv --ckpt_path", run.path)
    written = pd.read_csv("out.csv")
    assert list(written) == ["row", *case.columns]
    loaded = litmlp.load(run.path)
    answers = loaded.predict_table(table)
    pd.testing.assert_frame_equal(answers, written[case.columns], rtol=1e-5, atol=1e-5)
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.predict(table)), answers[case.targets])

    cli("explain --ckpt_path", run.path)
    assert pd.read_csv(run.path / "explain/importance.csv")["column"][0] == "x"


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(c, id=k, marks=[] if "counts" in k else pytest.mark.slow)
        for k, c in CASES.items()
    ],
)
def test_onnx_agrees_with_predict(cli, case, table):
    run = cli(case.fit, "--trainer.max_epochs=5").run
    cli("export --ckpt_path", run.path)
    session = onnxruntime.InferenceSession("model.onnx")
    inputs = {each.name: table[each.name].to_numpy() for each in session.get_inputs()}
    names = (each.name for each in session.get_outputs())
    found = dict(zip(names, session.run(None, inputs), strict=True))
    answers = litmlp.load(run.path).predict_table(table)
    assert sum(np.prod(each.shape[1:]) for each in found.values()) == len(case.columns)
    for name, values in found.items():
        target, _, kind = name.rpartition("/")
        if kind == "probabilities":
            wanted = answers.filter(like=f"probability_{target}")
        else:
            wanted = answers[(target or case.targets[0]) + f"_{kind}" * (kind in ("low", "high"))]
        if kind == "label":
            assert (values == wanted.astype(str)).all()
        else:
            np.testing.assert_allclose(values, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@each_case
def test_a_stopped_run_resumes_bit_for_bit(cli, case, table, monkeypatch):
    fit = case.fit, probe("SignalOnce", batch=1), "--trainer.max_epochs=4"
    whole = cli(*fit, "--name", "whole").run
    with monkeypatch.context() as armed:
        armed.setenv("PROBE_ARMED", "1")
        cli(*fit, "--name", "stopped", status=128 + signal.SIGINT)
    resumed = cli(*fit, "--name", "stopped", "--resume")
    assert "Going on from step" in resumed.out
    assert_identical(resumed.run.weights(), whole.weights())
    assert resumed.run.metrics == whole.metrics


@pytest.mark.slow
@each_case
def test_two_ranks_match_one_process(cli, case, table):
    exact = "--trainer.max_epochs=3 --trainer.precision=64-true --model.network.dropout=0"
    two = finish(launch(f"{case.fit} {exact} --trainer.devices 2 --data.batch_size 25")).run
    one = cli(f"{case.fit} {exact} --data.batch_size 50").run
    torch.testing.assert_close(two.weights(), one.weights(), rtol=0, atol=1e-9)
    assert two.metrics == pytest.approx(one.metrics, rel=1e-5, abs=1e-6)


@pytest.mark.slow
@each_case
def test_it_trains_one_network_under_a_stock_trainer(case, table):
    data = Table(path="table.csv", folds=1, batch_size=40, **case.data)
    optimizer = partial(torch.optim.Adam, lr=0.02)
    network = partial(MLP, hidden=[16])
    module = LitMLP(sizes=Sizes.of(data), network=network, optimizer=optimizer, **case.model)
    trainer = bare_trainer(max_epochs=15)
    before = trainer.test(module, datamodule=data, verbose=False)[0]
    trainer.fit(module, datamodule=data)
    assert (
        trainer.test(module, datamodule=data, verbose=False)[0]["test/loss"]
        < 0.75 * before["test/loss"]
    )
    trainer.save_checkpoint("own.ckpt")
    wanted = litmlp.Predictor(module, data).predict_table(table)
    pd.testing.assert_frame_equal(litmlp.load("own.ckpt").predict_table(table), wanted)


@each_case
def test_an_estimator_takes_it(case, table):
    has_classes = any(name.startswith("probability") for name in case.columns)
    options = case.model | {"log_target": case.data.get("log_target", False)}
    estimator = (litmlp.Classifier if has_classes else litmlp.Regressor)(
        hidden=[16], folds=2, max_epochs=60, lr=0.02, **options
    )
    features, targets = table[["x", "other", "shop"]], table[case.data["target"]]
    predicted = estimator.fit(features, targets, table.get("w")).predict(features)
    assert predicted.shape == targets.shape
    estimator.save("saved.ckpt")
    answers = litmlp.load(Path("saved.ckpt")).predict_table(features)
    for name, values in zip(case.targets, predicted.reshape(len(table), -1).T, strict=True):
        known = table[name].notna()
        if has_classes:
            assert (values == table[name])[known].mean() > 0.7
        else:
            assert np.corrcoef(values[known], table[name][known])[0, 1] > 0.8
            np.testing.assert_allclose(values, answers[name], rtol=1e-4, atol=1e-4)
    if "interval" in options:
        ends = estimator.predict_interval(features).reshape(len(table), -1)
        np.testing.assert_allclose(ends, answers.filter(regex="_(low|high)$"), rtol=1e-4, atol=1e-3)
