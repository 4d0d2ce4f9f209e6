"""A failure of the data, the disk or a stored file is never recorded as a trial's result."""

import errno
import os
import re
import shutil
import signal
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch
from sweep_modules import (
    GeneratedTable,
    Inject,
    find_sweep_directory,
    read_sweep_table,
    send_sigterm,
)

import litmlp
from litmlp.runs.folder import RunFolder
from litmlp.runs.trials.runner import Runner

CIRCLES = "sweep --recipe circles --data.samples 100 --trainer.max_epochs 6 --seeds 1"
INJECT = "--trainer.callbacks sweep_modules.Inject"
TABLE = (
    "--data.path customers.csv --data.target Churn --data.folds 1 --data.drop [comment] "
    "--model.network.hidden [4] --trainer.max_epochs 2"
)


@pytest.fixture(autouse=True)
def actions(monkeypatch):
    """The functions that `Inject` calls, one for each trial. Also skips drawing figures."""
    monkeypatch.setattr(Inject, "actions", [])
    for name in "plot_heat_map", "plot_curves", "plot_metric_by_flag":
        monkeypatch.setattr(f"litmlp.report.sweep.{name}", lambda result: None)
    return Inject.actions


def raise_error(error):
    raise error


def replace_keeping_size_and_mtime(path):
    stat = path.stat()
    path.write_bytes(path.read_bytes().replace(b",basic,", b",other,", 40))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["sweep --seeds 1", "search --trials 4"])
def test_replaced_table_is_refused_and_touched_table_is_not(cli, customers, actions, command):
    Path("space.yaml").write_text("data.batch_size: [16, 24, 32, 48]")
    command = f"{command} {TABLE} {INJECT} --space space.yaml"
    path = Path("customers.csv")
    original = path.read_bytes()
    actions += [path.touch, partial(replace_keeping_size_and_mtime, path)]
    outcome = cli(command, status=2)
    assert "data changed" in outcome.err
    assert not actions

    path.write_bytes(original)
    out = cli(command).out
    assert len(re.findall(r"^(Part|Trial) \d+( of|:)", out, re.MULTILINE)) == 3
    assert "failed" not in out


@pytest.mark.slow
def test_replaced_file_that_a_subclass_loads_is_refused(cli, actions, monkeypatch):
    GeneratedTable().prepare_data()
    monkeypatch.setattr(GeneratedTable, "prepare_data", lambda self: None)
    path = Path("generated.csv")
    actions.append(lambda: path.write_text(path.read_text().replace("False", "True", 5)))
    flags = f"--data sweep_modules.GeneratedTable {INJECT} --trainer.max_epochs 3 --seeds 1"
    outcome = cli(f"sweep {flags} --vary data.batch_size [8,9,10,11]", status=2)
    assert "data changed" in outcome.err


@pytest.mark.parametrize("command", ["sweep --seeds 2", "search --trials 2"])
def test_prepare_data_runs_before_load(cli, command):
    Path("space.yaml").write_text("data.batch_size: [8, 16]")
    flags = "--data sweep_modules.GeneratedTable --trainer.max_epochs 1 --space space.yaml"
    assert "failed" not in cli(f"{command} {flags}").out


@pytest.mark.slow
def test_full_cache_disk_stops_sweep_and_next_start_retries(cli, customers, monkeypatch):
    command = f"sweep {TABLE} --data.stream_above 0 --data.cache_dir cache --seeds 1"
    run_trials, no_space = Runner.run_trials, shutil.disk_usage(".")._replace(free=0)

    def run_with_full_disk(*arguments):  # the disk fills up once the sweep has been planned
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda path: no_space)
            return run_trials(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run_trials", run_with_full_disk)
        error = cli(command, status=2).err
    assert "Free some space" in error
    assert "Every trial failed" not in error
    assert not list(find_sweep_directory().glob("parts/*.json"))
    cli(command)
    assert read_sweep_table()["failure"].isna().all()


@pytest.mark.slow
def test_wrapped_os_error_stops_sweep(cli, actions):
    error = litmlp.LitmlpError("Cannot write.")
    error.__cause__ = OSError(errno.ENOSPC, "No space left on device")
    actions.append(partial(raise_error, error))
    assert "Cannot write" in cli(f"{CIRCLES} {INJECT} --vary lr [0.01,0.02]", status=2).err
    assert not list(find_sweep_directory().glob("parts/*.json"))


@pytest.mark.slow
def test_out_of_memory_is_reported_and_retried(cli, actions):
    actions.append(partial(raise_error, torch.OutOfMemoryError("CUDA out of memory")))
    command = f"{CIRCLES} {INJECT} --vary lr [0.01,0.02]"
    assert "1 trial failed: Out of memory" in cli(command).out
    assert re.findall(r"Part \d", cli(command).out) == ["Part 1"]
    assert read_sweep_table()["failure"].isna().all()


@pytest.mark.slow
def test_truncated_last_checkpoint_stops_sweep_and_next_start_retries(cli, actions):
    command = f"{CIRCLES} {INJECT} --vary lr [0.01,0.02]"
    actions.append(send_sigterm)
    cli(command, status=128 + signal.SIGTERM)
    (last_path,) = find_sweep_directory().rglob("last.ckpt")
    os.truncate(last_path, 100)
    assert "Run the same command again" in cli(command, status=2).err
    cli(command)
    assert read_sweep_table()["failure"].isna().all()


@pytest.mark.slow
def test_damaged_part_is_trained_again(cli):
    command = f"{CIRCLES} --vary lr [0.01,0.02]"
    cli(command)
    directory, expected_table = find_sweep_directory(), read_sweep_table()
    expected_weights = torch.load(directory / "best.ckpt")["state_dict"]
    for pattern in "parts/0.json", "parts/0/*.ckpt":
        for path in directory.glob(pattern):
            os.truncate(path, 3)
        assert "Part 1" in cli(command).out
        assert read_sweep_table().equals(expected_table)
        actual_weights = torch.load(directory / "best.ckpt")["state_dict"]
        torch.testing.assert_close(actual_weights, expected_weights, rtol=0, atol=0)


@pytest.mark.slow
def test_two_copies_that_train_the_same_part_leave_one_valid_result(cli, actions, monkeypatch):
    def claim_without_lock(directory):
        directory.path.mkdir(parents=True, exist_ok=True)
        return nullcontext()

    monkeypatch.setattr(RunFolder, "claim", claim_without_lock)
    command = f"{CIRCLES} {INJECT} --vary lr [0.01,0.02]"
    actions.append(partial(cli, command))  # a second copy overtakes the first
    cli(command)
    table = read_sweep_table()
    assert table["failure"].isna().all()
    out = cli("validate --ckpt_path", find_sweep_directory() / "best.ckpt").out
    assert f"{table['val/loss'].min():.4f}" in out
