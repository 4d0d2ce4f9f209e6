"""Real processes over gloo, on loopback."""

import os
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from probes import probe
from support import ROOT, assert_identical, finish, free_port, launch

from litmlp.data.batches import Order, ShuffledBatches

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master_addr=127.0.0.1"]
TWO = f"--config {ROOT}/configs/trainer/ddp.yaml --trainer.accelerator cpu"
IRIS = "fit --recipe softmax_regression --trainer.max_epochs 4 --trainer.precision 64-true"
slow = pytest.mark.slow


def assert_alike(several, one):
    torch.testing.assert_close(several.weights("last"), one.weights("last"), rtol=0, atol=1e-9)
    assert several.metrics == pytest.approx(one.metrics, abs=1e-6)
    curve = "train/loss" if "train/loss" in one.history else "val/loss"  # OwnModule logs only that
    assert several.history[curve] == pytest.approx(one.history[curve], abs=1e-6)


@pytest.mark.parametrize("ranks", [2, 3, 5])
@pytest.mark.parametrize("rows", [1, 4, 23, 37])
def test_the_ranks_weighted_shares_are_one_processs_batch(ranks, rows):
    column = torch.arange(rows, dtype=torch.float64) ** 2

    def batches(size, *rank):
        return ShuffledBatches(column, column, size, Order(0, lambda: (0, 0), *rank))

    shares = [batches(3, rank, ranks) for rank in range(ranks)]
    for index, ((whole, _), *parts) in enumerate(zip(batches(3 * ranks), *shares, strict=True)):
        weights = [share.weight(index) for share in shares]
        counted = [x.unique() for (x, _), weight in zip(parts, weights, strict=True) if weight]
        assert sorted(torch.cat(counted)) == sorted(whole)
        mean = sum(x.mean() * weight for (x, _), weight in zip(parts, weights, strict=True)) / ranks
        assert mean == pytest.approx(whole.mean())


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--data.val_size 0.14",  # 103 rows: the last batch has 7
        pytest.param(
            "--data.folds 3 --model.members 2 --trainer.gradient_clip_val 0.1", marks=slow
        ),
        pytest.param("--model probes.OwnModule --trainer.accumulate_grad_batches 2", marks=slow),
    ],
)
def test_two_ranks_match_one_process(cli, flags):
    two = finish(launch(f"{IRIS} {flags} {TWO} --data.batch_size 16"))
    assert two.err == ""
    assert two.out.splitlines()[0].endswith("2 processes, global batch of 32")
    assert two.out.count("Saved in") == len(list(two.run.path.parent.iterdir())) == 1
    assert_alike(two.run, cli(f"{IRIS} {flags} --data.batch_size 32").run)
    laptop = cli(
        f"test --ckpt_path {two.run.path} --config {two.run.path}/config.yaml "
        "--trainer.devices 1 --trainer.strategy auto"
    )
    assert f"{two.run.metrics['test/loss']:.4f}" in laptop.out


@slow
def test_batches_that_a_hook_makes_anew_are_still_all_scored(cli):
    command = f"{IRIS} --data probes.Remade --data.batch_size"
    assert_alike(finish(launch(f"{command} 16 {TWO}")).run, cli(command, 32).run)


@slow
def test_the_ranks_do_not_talk_in_an_ordinary_step():
    rarely = "--trainer.log_every_n_steps 1000 --trainer.val_check_interval 1000"
    finish(launch(f"{IRIS} {TWO} {rarely} --trainer.max_epochs 400", probe("CountVotes")))
    assert 0 < int(Path("votes0").read_text()) == int(Path("votes1").read_text()) < 400 / 8


@slow
def test_fewer_rows_than_ranks(cli):
    command = "fit --recipe single_point --trainer.max_epochs 5 --trainer.precision 64-true"
    two = finish(launch(f"{command} {TWO}")).run
    assert_alike(two, cli(command).run)
    finish(launch(f"predict --ckpt_path {two.path} --output two.csv {TWO}"))
    cli(f"predict --ckpt_path {two.path} --output one.csv")
    pd.testing.assert_frame_equal(pd.read_csv("two.csv"), pd.read_csv("one.csv"))


@slow
def test_a_users_own_loaders_are_scored_on_every_row_once(cli):
    run = finish(launch(f"fit --data probes.Loaders --trainer.max_epochs 2 {TWO}")).run
    assert run.checkpoint("last")["global_step"] == 4  # each rank had half of the training rows
    out = cli(f"test --ckpt_path {run.path} --data probes.Loaders").out
    assert f"{run.metrics['test/loss']:.4f}" in out


@slow
@pytest.mark.parametrize("library", [False, True])
def test_each_ranks_loader_resumes_from_its_own_state(monkeypatch, library):
    if library:
        pytest.importorskip("torchdata")
    command = (
        f"fit --data probes.StatefulLoaders --data.library {library} --trainer.max_epochs 6 {TWO}"
    )
    stopper = probe("SignalOnce", batch=6, name="SIGTERM", rank=1)
    whole = finish(launch(command, stopper, "--name", "whole")).run
    with monkeypatch.context() as patch:
        patch.setenv("PROBE_ARMED", "1")
        finish(launch(command, stopper), 143)
    assert_identical(
        finish(launch(command, stopper, "--resume")).run.weights("last"), whole.weights("last")
    )


@slow
@pytest.mark.parametrize("nodes", [1, 2])
def test_torchrun(cli, nodes):
    program = [
        *TORCHRUN,
        f"--master_port={free_port()}",
        f"--nnodes={nodes}",
        f"--nproc_per_node={2 // nodes}",
    ]
    command = f"{IRIS} --data.batch_size 16 --trainer.accelerator cpu"
    started = [
        launch(command, program=[*program, f"--node_rank={n}", "-m", "litmlp"])
        for n in range(nodes)
    ]
    first, *_ = map(finish, started)
    assert len(list(first.run.path.parent.iterdir())) == 1
    assert_alike(first.run, cli(f"{IRIS} --data.batch_size 32").run)


@slow
@pytest.mark.parametrize(("name", "rank"), [("SIGTERM", 1), ("SIGKILL", 1), ("SIGKILL", 0)])
def test_one_ranks_signal_ends_the_job_and_it_resumes_exactly(monkeypatch, name, rank):
    command = (
        f"{IRIS} {TWO} --data.batch_size 16 --model.network.hidden [8] --model.network.dropout 0.3"
    )
    stopper = probe("SignalOnce", batch=6, name=name, rank=rank)
    whole = finish(launch(command, stopper, "--name", "whole")).run
    with monkeypatch.context() as patch:
        patch.setitem(os.environ, "PROBE_ARMED", "1")
        stopped = finish(launch(command, stopper), 143, 2, -signal.SIGKILL)
    assert "Traceback" not in stopped.err
    resumed = finish(launch(command, stopper, "--resume")).run
    assert_identical(resumed.weights("last"), whole.weights("last"))
    assert resumed.history == whole.history
