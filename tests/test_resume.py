"""A run that is stopped and continued ends as one that was left alone."""

import errno
import json
import os
import random
import re
import shlex
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from probes import probe
from support import LITMLP, Run, assert_identical, finish, launch, logged, mostly_slow, wait_for

from litmlp.cli.main import main
from litmlp.runs.folder import RunFolder

# Three shuffled batches in each of three epochs, with every kind of state in play.
RUN = (
    "fit --recipe softmax_regression --data.batch_size 40 --trainer.max_epochs 3 "
    "--model.network.hidden [5] --model.network.dropout 0.3 --model.network.norm batch "
    "--model.scheduler ExponentialLR --model.scheduler.gamma 0.8 --trainer.log_every_n_steps 2"
)
SCHEDULES = {
    "every step": "",
    "every epoch": "--trainer.check_val_every_n_epoch 1",
    "mid-epoch": "--trainer.val_check_interval 2",
    "no validation": "--data.val_size 0",
    "step limit": "--trainer.max_steps 8 --trainer.val_check_interval 2",
    "step limit, every other epoch": "--trainer.max_steps 9 --trainer.check_val_every_n_epoch 2",
    "accumulating": "--trainer.accumulate_grad_batches 2 --trainer.val_check_interval 4",
    "plateau": "--model.scheduler torch.optim.lr_scheduler.ReduceLROnPlateau "
    "--model.scheduler.patience 0 --model.scheduler.threshold 0.3 --trainer.val_check_interval 3",
    "step limit, no validation": "--trainer.max_steps 9 --data.val_size 0",
    "averaging": "--model.averaging 0.5 --trainer.val_check_interval 2",
    "warm-up": "--model.warmup 4 --trainer.val_check_interval 2",
    "Lightning's average": "--trainer.callbacks+=EMAWeightAveraging --trainer.callbacks.decay 0.7",
    "members": "--model.members 2 --data.folds 4 --trainer.val_check_interval 2",
    "one batch": "--data.batch_size 500 --trainer.max_epochs 8 --trainer.val_check_interval 2",
}


@pytest.mark.parametrize("schedule", mostly_slow(SCHEDULES, quick=3))
def test_stopping_at_any_batch_changes_nothing(cli, schedule):
    command = f"{RUN} {SCHEDULES[schedule]}"
    whole = cli(command).run
    for batch in range(1, 7):
        stopped = cli(command, probe("SignalAt", batch=batch), status=130).run
        assert not (stopped.path / "metrics.json").exists()
        resumed = cli(command, probe("SignalAt", batch=batch), "--resume").run
        assert resumed == stopped
        assert_identical(resumed.weights("last"), whole.weights("last"))
        assert_identical(resumed.weights("best"), whole.weights("best"))
        assert resumed.history == whole.history
        assert resumed.metrics == whole.metrics


@pytest.mark.slow
@pytest.mark.parametrize("number", mostly_slow([signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]))
def test_a_signal_leaves_a_usable_last_checkpoint(cli, number):
    command = [*LITMLP, "fit", "--recipe", "xor", "--trainer.max_epochs", "10000000"]
    run = Run(Path("lightning_logs/xor/version_0"))
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as fit:
        try:
            wait_for((run.path / "checkpoints/last.ckpt").exists)
        finally:
            fit.send_signal(number)
        out, err = fit.communicate(timeout=60)
    assert (fit.returncode, err) == (128 + number, "")
    step = run.checkpoint("last")["global_step"]
    assert f"after step {step:,}" in out
    assert "accuracy" in cli(f"test --ckpt_path {run.path}/checkpoints/last.ckpt").out
    resumed = cli(f"fit --ckpt_path {run.path} --trainer.max_epochs {step + 5}").run
    assert resumed.checkpoint("last")["global_step"] == step + 5


@pytest.mark.slow
@pytest.mark.parametrize("batch", [3, 4])
def test_a_stop_leaves_no_gap_in_tensorboard(cli, batch):
    command = f"{RUN} --trainer.val_check_interval 5"
    whole = cli(command, "--name", "whole", logs=True).run
    cli(command, probe("SignalAt", batch=batch), status=130, logs=True)
    resumed = cli(command, probe("SignalAt", batch=batch), "--resume", logs=True).run
    assert [step for step, _ in logged(whole, "train/loss")] == [2, 4, 6, 8, 9]
    for tag in "train/loss", "val/loss":
        assert logged(resumed, tag) == logged(whole, tag)


def test_a_finished_run_goes_on_when_its_limit_is_raised(cli, refused):
    short = cli(RUN).run
    assert "Raise --trainer.max_epochs" in refused(f"fit --ckpt_path {short.path}")
    longer = cli(f"fit --ckpt_path {short.path} --trainer.max_epochs 5").run
    assert_identical(
        longer.weights("last"), cli(f"{RUN} --trainer.max_epochs 5").run.weights("last")
    )


def test_the_best_checkpoint_is_not_for_resuming(cli, refused):
    run = cli(RUN).run
    assert "last.ckpt" in refused(f"fit --ckpt_path {run.path}/checkpoints/best.ckpt")


def test_a_name_is_enough_and_each_start_is_recorded(cli):
    first = cli(f"{RUN} --name mine --resume", logs=True).run
    assert first.path == Path("lightning_logs/mine/version_0")
    finished = (first.path / "metrics.json").stat().st_mtime_ns
    assert "is finished" in cli("fit --name mine --resume").out
    assert (first.path / "metrics.json").stat().st_mtime_ns == finished

    record = first.path / "run.json"
    record.write_text(record.read_text().replace('"code": "', '"code": "older'))
    out = cli("fit --name mine --resume --trainer.max_epochs 4", logs=True).out
    assert "ExponentialLR keeps its original length" in out
    assert "The code changed" in out
    assert [start["step"] for start in json.loads(record.read_text())["starts"]] == [0, 9]
    assert logged(first, "test/loss") == [(12, pytest.approx(first.metrics["test/loss"]))]


@pytest.mark.parametrize(
    "change",
    [
        "--lr 0.5",
        "--data.batch_size 7",
        "--seed_everything 9",
        "--monitor val/f1",
        """--model.parameter_groups '[{pattern: "*.bias", lr_scale: 2}]'""",
        "--trainer.gradient_clip_val 1",
        "--trainer.devices 2",
    ],
)
def test_a_changed_setting_is_refused_by_name(cli, refused, change):
    run = cli(RUN).run
    before = run.metrics
    flag = change.split()[0].replace("--lr", "--model.optimizer.lr")
    assert flag in refused(f"{RUN} --resume --trainer.max_epochs 9 {change}")
    assert run.metrics == before


def test_changed_data_is_refused(cli, refused, made_up_data, passengers):
    command = "fit --recipe titanic --data.data_dir data --resume --trainer.max_epochs"
    cli(command, 1)
    passengers.assign(Parch=0).to_csv("data/titanic_train.csv", index=False)
    assert "data has changed" in refused(command, 2)


def test_early_stopping_comes_back_and_a_lost_report_is_written_again(cli):
    command = (
        f"{RUN} --trainer.max_epochs 50 --trainer.val_check_interval 2 "
        "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val/loss "
        "--trainer.callbacks.min_delta 10 --trainer.callbacks.patience 4"
    )
    whole = cli(command).run
    assert whole.checkpoint("last")["global_step"] == 10
    cli(command, probe("SignalAt", batch=7), status=130)
    resumed = cli(command, probe("SignalAt", batch=7), "--resume").run
    (resumed.path / "metrics.json").unlink()
    cli(command, probe("SignalAt", batch=7), "--resume")
    assert_identical(resumed.weights("last"), whole.weights("last"))
    assert resumed.metrics == whole.metrics


@pytest.mark.parametrize("model", ["LitMLP", "probes.EpochStartModule"])
@pytest.mark.parametrize(("timeout", "batch", "step"), [(5, 10, 12), (0, 2, 2), (0, 10, 10)])
def test_plain_loader_resumes_exactly(cli, monkeypatch, model, timeout, batch, step):
    monkeypatch.setattr("litmlp.runs.checkpoints.EPOCH_END_TIMEOUT_SECONDS", timeout)
    command = f"fit --data probes.Loaders --model {model} --trainer.max_epochs 4"
    stopper = probe("SignalOnce", batch=batch)
    whole = cli(command, stopper, "--name", "whole").run
    with monkeypatch.context() as patch:
        patch.setenv("PROBE_ARMED", "1")
        assert f"saved after step {step}." in cli(command, stopper, status=130).out
    resumed = cli(command, stopper, "--resume").run
    assert resumed.history == whole.history
    assert_identical(resumed.weights("last"), whole.weights("last"))
    (resumed.path / "metrics.json").unlink()  # only the report is left
    assert cli(command, stopper, "--resume").run.metrics == whole.metrics


def test_accumulation_schedule_holds_after_a_mid_epoch_resume(cli):
    scheduler = "--trainer.callbacks+=GradientAccumulationScheduler --trainer.callbacks.scheduling"
    command = f"{RUN} --data.batch_size 13 {scheduler} '{{1: 2}}'"
    whole = cli(command, "--name", "whole").run
    cli(command, probe("SignalAt", batch=11), status=130)
    resumed = cli(command, probe("SignalAt", batch=11), "--resume").run
    assert_identical(resumed.weights("last"), whole.weights("last"))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signal_that_reaches_loader_workers_stops_cleanly(cli, monkeypatch, number):
    command = "fit --data probes.LoadersWithWorkers --model probes.OwnModule --trainer.max_epochs 2"
    stopper = probe("SignalProcessGroup", batch=120, name=number.name)
    whole = cli(command, stopper, "--name", "whole").run
    with monkeypatch.context() as patch:
        patch.setenv("PROBE_ARMED", "1")
        stopped = finish(launch(command, stopper), 128 + number)
    assert f"Stopped by {number.name}" in stopped.out
    assert "litmlp" not in stopped.err  # Python's resource tracker reports its own SIGUSR1
    assert_identical(cli(command, stopper, "--resume").run.weights("last"), whole.weights("last"))


def test_slow_replay_is_cut_short(cli, monkeypatch):
    monkeypatch.setattr("litmlp.runs.loader_position.REPLAY_TIMEOUT_SECONDS", -1)
    command = "fit --data ordinary_modules.EndlessData --model probes.OwnModule --resume"
    cli(command, "--trainer.max_steps", 5)
    outcome = cli(command, "--trainer.max_steps", 9)
    assert "only 0 of the 5 trained batches were skipped" in outcome.out
    assert outcome.run.checkpoint("last")["global_step"] == 9


@pytest.mark.parametrize(
    "flags", ["--recipe digits", "--data probes.Loaders --model probes.OwnModule"]
)
def test_raised_step_limit_continues_the_epoch(cli, flags):
    command = f"fit {flags} --trainer.max_steps"
    cli(command, 6, "--resume")
    resumed = cli(command, 15, "--resume").run
    assert_identical(resumed.weights("last"), cli(command, 15).run.weights("last"))


@pytest.mark.slow
@pytest.mark.parametrize("library", [False, True], ids=["without a length", "torchdata's"])
@pytest.mark.parametrize(
    "validating", ["", pytest.param("--trainer.val_check_interval 2", marks=pytest.mark.slow)]
)
def test_a_loader_with_a_state_resumes_exactly_from_any_batch(
    cli, monkeypatch, library, validating
):
    if library:
        pytest.importorskip("torchdata")
    command = (
        f"fit --data probes.StatefulLoaders --data.library {library} --trainer.max_epochs 3 "
        f"--model.network.dropout 0.3 {validating}"
    )
    whole = cli(command).run
    for batch in range(1, 8):
        stopping = command, probe("SignalOnce", batch=batch), "--name", f"at{batch}", "--resume"
        with monkeypatch.context() as patch:
            patch.setenv("PROBE_ARMED", "1")
            saved = int(re.findall(r"after step (\d+)", cli(*stopping, status=130).out)[0])
        Path("made").write_text("")
        assert batch <= saved <= batch + 2
        assert_identical(cli(*stopping).run.weights("last"), whole.weights("last"))
        # One more, which Lightning fetches before the state can be restored.
        assert len(Path("made").read_text()) <= 12 - saved + 1


@pytest.mark.parametrize("library", [False, True])
def test_a_loader_with_a_state_goes_on_once_the_limit_is_raised(cli, library):
    if library:
        pytest.importorskip("torchdata")
    command = f"fit --data probes.StatefulLoaders --data.library {library} --trainer.max_epochs"
    cli(command, 1, "--resume")
    assert_identical(
        cli(command, 3, "--resume").run.weights("last"), cli(command, 3).run.weights("last")
    )


def test_a_loaders_state_that_is_not_data_stays_out_of_the_checkpoint(cli, monkeypatch):
    monkeypatch.setattr("probes.Counting.state_dict", lambda _: {"place": Path()})
    command = "fit --data probes.StatefulLoaders --resume --trainer.max_epochs"
    assert "replays its epoch" in cli(command, 1).out
    assert cli(command, 2).run.checkpoint("last")["global_step"] == 8


def test_a_stray_hpc_checkpoint_is_not_resumed_under_slurm(cli, monkeypatch):
    Path("hpc_ckpt_1.ckpt").write_text("another job's")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    assert cli(RUN).run.checkpoint("last")["global_step"] == 9


def test_twenty_jobs_at_once_get_twenty_folders():
    def claim(_):
        folder = RunFolder(Path("lightning_logs/same"))
        with folder.claim():
            return folder.path

    with ThreadPoolExecutor(20) as pool:
        assert len(set(pool.map(claim, range(20)))) == 20


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, 524])
def test_fit_needs_no_flock(cli, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)
    path = cli(RUN).run.path
    with RunFolder(path.parent, path).claim():
        assert "running" in cli("runs").out
    assert "finished" in cli("runs").out


def test_a_run_keeps_its_split_and_its_reading_whatever_would_be_guessed_now(
    cli, customers, monkeypatch
):
    rows = customers.assign(customer_id=np.arange(400) // 3, Churn=["", *customers["Churn"][1:]])
    Path("t.csv").write_text("A title\n" + rows.to_csv(index=False, sep=";"))
    fit = "fit --data.path t.csv --data.target Churn --trainer.max_epochs 4 --data.folds 3"
    whole, stop = cli(fit, "--name", "whole").run, probe("SignalAt", batch=3)
    cli(fit, stop, status=130)
    for guess in (
        *("tables.delimited.find_separator", "tables.layout._first_row", "data.source.data_rows"),
        *("data.table.kind_of", "data.table.are_regressions", "data.splitting.Splitter"),
    ):
        monkeypatch.setattr(f"litmlp.{guess}", None)
    Path("t.csv").rename("moved.csv")
    config = "--config lightning_logs/t/version_0/config.yaml"
    resumed = cli(f"fit {config} --resume --data.path moved.csv").run
    assert resumed.metrics == whole.metrics
    out = cli(f"test --ckpt_path {whole.path} --data.path moved.csv").out
    assert f"{whole.metrics['test/loss']:.4f}" in out


@pytest.mark.slow
def test_two_processes_cannot_resume_one_run(refused):
    command = "fit --recipe xor --trainer.max_epochs 10000000 --resume"
    first = launch(command)
    try:
        wait_for(Path("lightning_logs/xor/version_0/checkpoints/last.ckpt").exists)
        assert "Another process" in refused(command)
    finally:
        first.terminate()
        finish(first, 143)


# Saves all the time, so that many kills land in the middle of one.
EAGER = [
    LITMLP[0],
    "-c",
    "import litmlp.runs.checkpoints as c, litmlp.cli.main as m;"
    "c.SAVE_EVERY_SECONDS, c.SAVING_SHARE = 0, 0.7; m.run()",
]


@pytest.mark.slow
def test_fifty_kills_lose_nothing(cli):
    command = f"{RUN} --trainer.max_epochs 1500 --trainer.log_every_n_steps 7 "
    command += "--model.scheduler.gamma 0.999"
    whole, run = cli(command, logs=True).run, Run(Path("lightning_logs/killed/version_0"))
    last, moments, steps = run.path / "checkpoints/last.ckpt", random.Random(0), []
    for _ in range(50):
        before = last.stat().st_mtime_ns if last.exists() else 0
        fit = launch(f"{command} --name killed --resume", program=EAGER)
        wait_for(lambda: last.exists() and last.stat().st_mtime_ns != before)  # noqa: B023
        time.sleep(moments.uniform(0, 0.1))
        fit.kill()
        finish(fit, -signal.SIGKILL)
        steps.append(run.checkpoint("last")["global_step"])
        assert all(torch.load(path, weights_only=True) for path in last.parent.glob("*.ckpt"))
    assert steps == sorted(steps)
    cli(f"{command} --name killed --resume", logs=True)
    assert_identical(run.weights("last"), whole.weights("last"))
    assert_identical(run.weights("best"), whole.weights("best"))
    for tag in "train/loss", "val/loss":
        assert logged(run, tag) == logged(whole, tag)
    assert not list(run.path.rglob("*.partial"))


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_good_checkpoint(cli, small_disk):
    command = (
        f"fit --recipe xor --trainer.default_root_dir {small_disk} --resume --trainer.max_epochs"
    )
    run, fit = Run(small_disk / "lightning_logs/xor/version_0"), launch(command, 10**6)
    wait_for((run.path / "checkpoints/best.ckpt").exists)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(5_000_000))
    error = finish(fit, 2).err
    assert error.startswith("error: The disk is full")
    assert error.count("\n") == 1
    step = run.checkpoint("last")["global_step"]
    (small_disk / "filler").unlink()
    cli(command, step + 3, logs=True)
    assert run.checkpoint("last")["global_step"] == step + 3


@pytest.mark.slow
@pytest.mark.parametrize("schedule", mostly_slow(SCHEDULES, quick=3))
def test_stopping_again_at_once_changes_nothing(cli, monkeypatch, schedule):
    command = f"{RUN} {SCHEDULES[schedule]}", probe("SignalAlways")
    whole = cli(*command, "--name", "whole").run
    monkeypatch.setenv("PROBE_ARMED", "1")
    run = Run(Path("lightning_logs/softmax_regression/version_0"))
    for _ in range(12):
        if main([*shlex.split(command[0]), command[1], "--resume", "--trainer.logger=false"]) == 0:
            break
    assert run.history == whole.history
    assert_identical(run.weights("last"), whole.weights("last"))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [60_000, 200_000], ids=["for the rows", "for the sample"])
def test_a_cache_on_a_disk_that_is_too_small_gives_one_error(refused, small_disk, rows):
    values = np.random.default_rng(0).normal(size=(rows, 4))
    pd.DataFrame(values, columns=[*"abcy"]).to_parquet("t.parquet")
    command = "fit --data.path t.parquet --data.target y --data.stream_above 0 --data.cache_dir"
    error = refused(command, small_disk)
    assert ("needs" if rows < 10**5 else "No space left") in error and "--data.cache_dir" in error
    assert not [*small_disk.rglob("*.partial")]
