import os
import re
import signal
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from support import ROOT, finish, launch, wait_for

from litmlp.models import LitMLP
from litmlp.runs.trials.runner import Runner

SEARCH = "search --recipe circles --trainer.max_epochs 40 --space space.yaml"
FOLDER = Path("lightning_logs/circles/search")


@pytest.fixture(autouse=True)
def space(in_scratch_folder):
    Path("space.yaml").write_text(
        "model.optimizer.lr: {low: 1e-4, high: 0.1, log: true}\n"
        "model.network.hidden: [[4], [16, 16]]\n"
        "data.batch_size: {low: 400, high: 700, step: 100}\n"
    )


def states():
    storage = JournalStorage(JournalFileBackend(str(FOLDER / "journal.log")))
    return [
        trial.state.name for trial in optuna.load_study(study_name=None, storage=storage).trials
    ]


def test_a_search_prunes_never_tests_and_its_best_config_trains(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(LitMLP, "test_step", lambda *_: pytest.exit("a search saw the test rows"))
        out = cli(f"{SEARCH} --trials 12").out
    assert len(states()) == 12
    assert set(states()) == {"COMPLETE", "PRUNED"}
    assert {path.name for path in FOLDER.parent.rglob("*")} == {
        "search",
        "journal.log",
        "best.yaml",
        "metrics.json",
        "metric_modes.json",
        "history.png",
    }
    best = min(map(float, re.findall(r"val/loss ([\d.]+\d)", out)))
    assert cli(f"fit --config {FOLDER}/best.yaml").run.metrics["val/loss"] == pytest.approx(
        best, abs=1e-4
    )


def test_a_search_goes_on_but_not_with_other_settings(cli, refused):
    cli(f"{SEARCH} --trials 2 --metric val/accuracy")
    assert cli(f"{SEARCH} --trials 3 --metric val/accuracy").out.startswith("Trial 2: val/accuracy")
    assert "data.noise" in refused(f"{SEARCH} --trials 5 --metric val/accuracy --data.noise 0.2")


def test_a_search_does_not_go_on_with_other_data(cli, refused, customers):
    Path("space.yaml").write_text("model.optimizer.lr: [0.01]")
    search = "search --data.target Churn --trainer.max_epochs 1 --space space.yaml --name s"
    cli(f"{search} --data.path customers.csv --trials 1")
    customers.to_parquet("moved.parquet")
    assert "Trial 1" in cli(f"{search} --data.path moved.parquet --trials 2").out
    customers.assign(age=customers["age"] + 1).to_csv("customers.csv", index=False)
    assert "data has changed" in refused(f"{search} --data.path customers.csv --trials 3")


@pytest.mark.slow
@pytest.mark.parametrize("link", ["as it is made", "leading nowhere"])
def test_a_search_goes_on_past_the_lock_of_one_that_was_killed(cli, monkeypatch, link):
    monkeypatch.setattr("litmlp.runs.search.study.STALE_LOCK_SECONDS", 3)
    targets, symlink = [], os.symlink
    monkeypatch.setattr(os, "symlink", lambda *paths: targets.append(paths[0]) or symlink(*paths))
    cli(f"{SEARCH} --trials 1")
    symlink(targets[0] if link == "as it is made" else "nowhere", FOLDER / "journal.log.lock")
    assert "Trial 1" in cli(f"{SEARCH} --trials 2").out


def test_a_failed_trial_does_not_end_the_search(cli):
    Path("space.yaml").write_text("model.network.activation: [relu, nonsense]")
    assert "failed (There is no activation nonsense" in cli(f"{SEARCH} --trials 6").out
    assert {"FAIL", "COMPLETE"} <= set(states())


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("model.optimizer.lrr: [1]", "", "Did you mean --model.optimizer.lr?"),
        ("model.optimizer.lr: {low: 2}", "", "list of choices"),
        ("model.optimizer.lr: [-1]", "", "Every trial failed"),
        ("model.optimizer.lr: [0.1]", "--metric test/loss", "not a validation metric"),
        ("model.optimizer.lr: [0.1]", "--data.val_size 0", "--data.val_size"),
    ],
)
def test_a_search_that_cannot_work_says_why(cli, text, flags, message):
    Path("space.yaml").write_text(text)
    assert message in cli(f"{SEARCH} --trials 3 {flags}", status=2).err


def test_the_shipped_space_works(cli):
    cli(f"{SEARCH} --trials 2 --space {ROOT}/configs/search/mlp.yaml")
    assert states() == ["COMPLETE", "COMPLETE"]


@pytest.mark.slow
def test_processes_share_a_study_and_survive_each_others_death():
    command = f"{SEARCH} --trials 30 --trainer.max_epochs 300"
    first, second = (launch(command, f"--name_suffix=-{task}") for task in (1, 2))
    wait_for(
        lambda: (
            (FOLDER / "journal.log").exists() and (FOLDER / "journal.log").stat().st_size > 30_000
        )
    )
    first.kill()
    finish(first, -signal.SIGKILL)
    assert 0 < finish(second).out.count("Trial") < 30
    assert sum(state != "RUNNING" for state in states()) == 30


def test_trials_that_differ_only_in_the_optimiser_train_as_one_stack(cli, monkeypatch):
    Path("space.yaml").write_text("lr: {low: 1e-3, high: 0.1, log: true}")
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "_train_and_score", lambda *_: pytest.fail("it was not stacked"))
        out = cli(f"{SEARCH} --trials 6").out
    assert states() == ["COMPLETE"] * 6
    best = min(map(float, re.findall(r"val/loss ([\d.]+\d)", out)))
    alone = cli(f"fit --config {FOLDER}/best.yaml").run
    assert alone.metrics["val/loss"] == pytest.approx(best, abs=1e-4)
    assert re.search(rf"circles/search +finished +{best:.4f}", cli("runs").out)
