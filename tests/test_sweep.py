"""A sweep's cells end as each would alone, and its comparison errs as seldom as it says."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from probes import OwnModule
from support import finish, launch, wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import litmlp
from litmlp.data import Iris
from litmlp.report.comparison import compare
from litmlp.runs.trials import runner

CIRCLES = "--recipe circles --trainer.max_epochs 30"
GRID = "--vary lr [0.003,0.03] --vary model.network.activation [relu,tanh] --seeds 3"
TABLE = (
    "--data.path customers.csv --data.target Churn --data.folds 4 --model.network.hidden [8] "
    "--model.network.dropout 0 --trainer.max_epochs 40 --model.patience 0.1 --threshold f1"
)


def the_folder():
    (folder,) = Path().glob("lightning_logs/*/sweep_*")
    return folder


def test_a_sweep_runs_each_cell_once_for_each_seed_and_leaves_its_files(cli):
    out = cli(f"sweep {CIRCLES} {GRID}").out
    assert out.count(": 6 trials") == 2
    folder = the_folder()
    table = pd.read_csv(folder / "sweep.csv")
    keys = ["lr", "model.network.activation", "seed"]
    assert list(table)[:3] == keys
    assert len(table) == len(table.drop_duplicates(keys)) == 12
    means = table.groupby(keys[:2])["val/loss"].mean().sort_values()
    shown = [line.split("|")[1:4] for line in (folder / "sweep.md").read_text().splitlines()[2:6]]
    assert [(float(lr), name.strip()) for lr, name, _ in shown] == list(means.index)
    assert f"{means.iloc[0]:.4f} ±" in out
    assert {path.name for path in folder.glob("plots/*")} == {
        f"{name}.{suffix}"
        for name in ("heat_map", "learning_curves", "settings")
        for suffix in ("png", "pdf")
    }
    events = EventAccumulator(str(folder / "cells/3")).Reload()
    assert len(events.Scalars("val/loss")) > 10
    assert events.PluginTagToContent("hparams")

    # The best cell's files are those of its first seed.
    row = table.set_index(keys).loc[(*means.index[0], table["seed"].min())]
    again = cli("fit --config", folder / "best.yaml").run.metrics
    for name in table.filter(like="/"):
        assert row[name] == pytest.approx(again[name], abs=1e-5)
    assert f"{row['test/loss']:.4f}" in cli("test --ckpt_path", folder / "best.ckpt").out
    assert litmlp.load(folder / "best.ckpt").model.optimizer.keywords["lr"] == means.index[0][0]

    assert "Part" not in cli(f"sweep {CIRCLES} {GRID}").out
    listed = cli("runs").out
    assert f"{folder.name}  finished  {means.iloc[0]:.4f}" in listed


@pytest.mark.parametrize(
    ("flags", "vary"),
    [
        (
            "--data litmlp.data.Circles --trainer.max_epochs 30 --data.batch_size 200 "
            "--model.optimizer SGD --model.warmup 5 "
            "--model.scheduler CosineAnnealingLR --model.scheduler.T_max 30 "
            "--trainer.gradient_clip_val 0.05",
            {"lr": [0.1, 0.5], "model.optimizer.momentum": [0, 0.9]},
        ),
        (TABLE, {"lr": [0.003, 0.05], "model.optimizer.betas": [[0.8, 0.9]]}),
        (f"{TABLE} --data.time joined --model.members 2", {"lr": [0.003, 0.05]}),
    ],
)
@pytest.mark.slow
def test_stacked_trials_end_as_they_would_alone(customers, monkeypatch, flags, vary):
    options = {"seeds": 2, "flags": f"{flags} --trainer.precision 64-true"}
    with monkeypatch.context() as patch:
        patch.setattr(
            runner.Runner, "_train_and_score", lambda *_: pytest.fail("it was not stacked")
        )
        stacked = litmlp.sweep(vary, name="stacked", **options)
    monkeypatch.setattr(runner, "MOST_PARAMETERS", 0)
    alone = litmlp.sweep(vary, name="alone", **options)
    pd.testing.assert_frame_equal(stacked.table, alone.table, rtol=0, atol=1e-6)
    assert stacked.table["val/loss"].nunique() == len(stacked.table)
    for first, second in zip(stacked.curves, alone.curves, strict=True):
        assert (first.count() == second.count()).all()
    weights = (
        litmlp.load(each.folder / "best.ckpt").model.state_dict() for each in (stacked, alone)
    )
    torch.testing.assert_close(*weights, rtol=0, atol=1e-9)


def test_a_seed_gives_the_weights_that_fit_gives_it(cli):
    cli(f"sweep {CIRCLES} --vary lr [0.01,0.02] --seeds 3 --seed_everything 5")
    table = pd.read_csv(the_folder() / "sweep.csv").set_index(["lr", "seed"])
    alone = cli(f"fit {CIRCLES} --lr 0.02 --seed_everything 7").run.metrics
    assert table["val/loss"][0.02, 7] == pytest.approx(alone["val/loss"], abs=1e-5)


def test_a_cell_that_fails_is_reported_and_spoils_no_other(cli):
    base = "sweep --recipe exam_scores --trainer.max_epochs 200 --seeds 2 --vary lr"
    out = cli(base, "[1e-5,10,-1]", "--vary", "model.network.norm", "[none]").out
    table = pd.read_csv(the_folder() / "sweep.csv")
    assert table["failure"].fillna("").str.contains("NaN").tolist() == [0, 0, 1, 1, 0, 0]
    assert re.search("2 trials failed: .*Invalid learning rate", out)
    whole = litmlp.sweep({"lr": [1e-5]}, seeds=2, recipe="exam_scores", max_epochs=200, name="one")
    np.testing.assert_allclose(table["val/loss"][:2], whole.table["val/loss"], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"model": OwnModule, "recipe": "softmax_regression"},
        {"data": Iris(), "flags": "--model.optimizer LBFGS --lr 0.1"},
        {"data": Iris(), "flags": "--model.network probes.Residual"},
    ],
)
def test_it_takes_what_cannot_be_stacked_and_code_of_ones_own(options):
    vary = {"trainer.max_epochs": [1, 8]}
    result = litmlp.sweep(vary, seeds=2, verbose=False, **options)
    assert result.table["failure"].isna().all()
    assert (result.table.groupby(level=0)["val/loss"].nunique() == 2).all()
    assert result.best == {"trainer.max_epochs": "8"}


@pytest.mark.slow
def test_a_large_stack_is_cut_and_the_data_is_prepared_once(cli, monkeypatch, customers):
    from litmlp.data import base

    calls, fit_preparation = [], base.fit_preparation
    monkeypatch.setattr(
        base, "fit_preparation", lambda data: calls.append(1) or fit_preparation(data)
    )
    monkeypatch.setattr(runner, "MOST_PARAMETERS", 5000)
    Path("space.yaml").write_text("model.network.hidden: [[4], [8]]\nlr: [0.01, 0.02]")
    out = cli(f"sweep {TABLE} --trainer.max_epochs 1 --space space.yaml --seeds 3").out
    assert 2 < out.count("Part ") < 12
    assert len(pd.read_csv(the_folder() / "sweep.csv").dropna(subset="val/loss")) == 12
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--vary lr [1,2,3] --seeds 5000", "15,000 trials"),
        ("--vary lr 0.1", "a list of values"),
        ("--vary lr [0.1,0.1]", "must differ"),
        ("--vary lr [0.1] --vary model.optimizer.lr [0.2]", "varied twice"),
        ("--vary model.network.activaton [relu]", "Did you mean --model.network.activation?"),
        ("--vary seed_everything [1,2]", "--seeds"),
        ("--vary model.loss [auto,mse]", "--metric val/"),
        ("--vary lr [0.1] --metric test/loss", "not a validation metric"),
        ("--vary lr [0.1] --data.val_size 0", "--data.val_size"),
        ("--vary model.network.dropout [0,much]", "--model.network"),
        ("--vary model.network.activation [odd] --seeds 2", "Every trial failed"),
    ],
)
def test_a_sweep_that_cannot_work_says_why(refused, flags, words):
    assert words in refused(f"sweep {CIRCLES} {flags}")


def simulated(gaps, trials, random):
    """Each seed moves all cells alike, and each cell has noise of deviation 1."""
    for _ in range(trials):
        scores = random.normal(np.array(gaps)[:, None], size=(len(gaps), 8)) + 5 * random.normal(
            size=8
        )
        yield compare(pd.DataFrame(scores), lower_is_better=True)


@pytest.mark.slow
def test_equal_cells_are_seldom_set_apart_and_a_real_gap_mostly_is():
    random = np.random.default_rng(0)
    assert np.mean([each["is_apart"].any() for each in simulated([0] * 6, 500, random)]) <= 0.1
    found = [each.index[0] == 0 and each["is_apart"][1] for each in simulated([0, 2], 300, random)]
    assert np.mean(found) >= 0.8


LONG = f"sweep --recipe circles --trainer.max_epochs 2500 --model.network.dropout 0.1 {GRID}"


@pytest.mark.slow
def test_it_resumes_after_a_kill_and_copies_share_it():
    finish(launch(LONG, "--name", "whole"))
    (whole,) = Path().glob("lightning_logs/whole/*/sweep.csv")
    for number, stop in enumerate([signal.SIGKILL, signal.SIGTERM]):
        process = launch(LONG, "--name", "parted")
        wait_for(
            lambda n=number: [*Path().glob(f"lightning_logs/parted/*/parts/{n}/stack/*/best.ckpt")]
        )
        process.send_signal(stop)
        finish(process, -stop, 128 + stop)
    assert "Part 1" not in finish(launch(LONG, "--name", "parted")).out

    copies = [launch(LONG, "--name", "shared", f"--name_suffix=-{task}") for task in (1, 2)]
    assert [finish(each).out.count("Part ") for each in copies] == [1, 1]
    for name in "parted", "shared":
        (table,) = Path().glob(f"lightning_logs/{name}/*/sweep.csv")
        assert table.read_bytes() == whole.read_bytes()
        assert json.loads(table.with_name("metrics.json").read_text())["val/loss"] < 0.1


def test_a_change_to_the_users_code_starts_a_new_sweep(cli, monkeypatch):
    monkeypatch.syspath_prepend(".")
    code = "from torch import nn\nclass Net(nn.Linear):\n    def __init__(self, a: int, b: int):\n"
    for line in "super().__init__(a, b)", "super().__init__(a, b, bias=False)":
        Path("changing.py").write_text(f"{code}        {line}\n")
        assert "Part 1" in cli(f"sweep {CIRCLES} --model.network changing.Net --seeds 2").out
