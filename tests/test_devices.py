"""Overlays, the choice of device, and what needs a GPU."""

from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from pretend_device import pretend_device
from probes import probe
from support import ROOT, finish, launch

from litmlp import Classifier
from litmlp.callbacks import Curves
from litmlp.data import Digits
from litmlp.models import LitMLP
from litmlp.runs.placement import place

OVERLAYS = ROOT / "configs/trainer"
GPU = f"--config {OVERLAYS}/gpu.yaml"
DIGITS = "fit --recipe digits --trainer.max_epochs 3 --model.network.dropout 0"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU and --gpu")


@pytest.mark.parametrize("overlay", ["cpu", "slurm", "debug"])
@pytest.mark.parametrize("recipe", ["exam_scores", "digits"])
def test_an_overlay_combines_with_a_recipe(cli, overlay, recipe):
    outcome = cli(
        f"fit --recipe {recipe} --trainer.max_epochs 2 --config {OVERLAYS}/{overlay}.yaml"
    )
    assert outcome.out.count("Device:   CPU") == 1
    assert "test/loss" in outcome.run.metrics


@pytest.mark.parametrize(
    ("members", "accelerator", "precision"),
    [(1, "cpu", "32-true"), (1000, "cuda", "32-true"), (200_000, "cuda", "bf16-mixed")],
)
def test_a_gpu_and_mixed_precision_are_for_large_work(monkeypatch, members, accelerator, precision):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda _: True)
    options = {
        "accelerator": "auto",
        "strategy": "auto",
        "devices": 1,
        "num_nodes": 1,
        "precision": None,
        "plugins": [],
    }
    placed = place(
        options, LitMLP(members=members), Digits(batch_size=64), fits=True, auto_precision=True
    )
    assert (placed["accelerator"], placed["precision"], placed["devices"]) == (
        accelerator,
        precision,
        1,
    )


def test_a_network_that_cannot_be_built_does_not_stop_a_sweep_beside_a_gpu(cli):
    sweep = "sweep --recipe circles --trainer.max_epochs 2 --vary model.network.activation"
    with pretend_device("cuda"):
        out = cli(sweep, "[relu,odd]", "--seeds", 2).out
    assert "2 trials failed: There is no activation odd" in out


def test_download_fetches_without_training(cli, made_up_data):
    out = cli(f"download --recipe titanic --data.data_dir data --config {OVERLAYS}/gpu.yaml").out
    assert str(made_up_data) in out
    assert not (made_up_data.parent / "lightning_logs").exists()


@needs_gpu
@pytest.mark.parametrize("flags", ["", "--model.members 2 --data.folds 3"])
@pytest.mark.parametrize("share", [0.4, 0.0], ids=["on the device", "on the host"])
def test_a_gpu_trains_as_the_cpu_does_and_its_checkpoint_opens_there(
    cli, monkeypatch, flags, share
):
    monkeypatch.setattr("litmlp.data.loaders.DEVICE_SHARE", share)
    command = f"{DIGITS} {flags} --trainer.precision 64-true"
    gpu = cli(f"{command} --config {OVERLAYS}/gpu.yaml", logs=True).run
    cpu = cli(f"{command} --trainer.accelerator cpu").run
    assert gpu.metrics == pytest.approx(cpu.metrics, abs=1e-5)
    out = cli(f"test --ckpt_path {gpu.path} --trainer.accelerator cpu").out
    assert f"{gpu.metrics['test/accuracy']:.4f}" in out


@needs_gpu
def test_a_streamed_table_trains_on_a_gpu_as_on_the_cpu(cli, customers):
    command = (
        "fit --data.path customers.csv --data.target Churn --data.stream_above 0 "
        "--trainer.max_epochs 3 --trainer.precision 64-true --trainer.accelerator"
    )
    gpu, cpu = (cli(command, each).run.metrics for each in ("gpu", "cpu"))
    assert gpu["test/loss"] == pytest.approx(cpu["test/loss"], abs=1e-5)


@needs_gpu
@pytest.mark.parametrize("flags", ["", "--model.members 4 --trainer.gradient_clip_val 1"])
def test_a_step_does_not_wait_for_the_host(cli, flags):
    rarely = "--trainer.log_every_n_steps 1000 --trainer.val_check_interval 1000"
    try:
        cli(f"{DIGITS} {flags} {rarely} --trainer.accelerator gpu", probe("ForbidWaiting"))
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
def test_mixed_precision_clips_and_resumes(cli, precision):
    command = f"{DIGITS} --trainer.accelerator gpu --trainer.precision {precision} --resume"
    arguments = command, "--trainer.gradient_clip_val", 1, probe("SignalAt", batch=9)
    cli(*arguments, status=130)
    assert cli(*arguments).run.metrics["test/accuracy"] > 0.7


@needs_gpu
@pytest.mark.parametrize(
    "flags",
    [
        "--data.target Churn --threshold f1",
        "--data.target spend --data.time joined --interval 0.9",
        "--data.target Churn --data.weight spend --data.stream_above 0",
    ],
)
def test_a_table_stops_resumes_and_is_used_on_a_gpu(cli, customers, flags):
    customers.assign(town=[f"t{row % 60}" for row in range(400)]).to_csv("t.csv", index=False)
    fit = f"fit --data.path t.csv {flags} --trainer.max_steps 40 --model.patience null {GPU}"
    whole = cli(fit, "--name", "whole").run
    cli(fit, probe("SignalAt", batch=9), status=130, logs=True)
    run = cli(fit, probe("SignalAt", batch=9), "--resume", logs=True).run
    assert run.metrics["test/loss"] == pytest.approx(whole.metrics["test/loss"], rel=1e-3)
    for device in "cpu", "gpu":
        cli(f"predict --ckpt_path {run.path} --output {device}.csv --trainer.accelerator {device}")
    pd.testing.assert_frame_equal(pd.read_csv("gpu.csv"), pd.read_csv("cpu.csv"), rtol=1e-3)
    assert "plan" in cli(f"explain --ckpt_path {run.path} {GPU}").out


@needs_gpu
def test_a_sweep_on_a_gpu_scores_as_on_the_cpu(cli):
    sweep = "sweep --recipe circles --trainer.max_epochs 30 --vary lr [0.003,0.03] --seeds 2"
    losses = []
    for device in "cpu", "gpu":
        cli(f"{sweep} --trainer.precision 64-true --trainer.accelerator {device} --name {device}")
        (table,) = Path().glob(f"lightning_logs/{device}/sweep_*/sweep.csv")
        losses.append(pd.read_csv(table)["test/loss"].tolist())
    assert losses[1] == pytest.approx(losses[0], abs=1e-5)


@needs_gpu
def test_an_estimator_trains_on_a_gpu(customers):
    rows, churn = customers.drop(columns="Churn"), customers.Churn
    estimator = Classifier(accelerator="gpu", max_epochs=30).fit(rows[:300], churn[:300])
    assert estimator.score(rows[300:], churn[300:]) > 0.75


def test_restored_losses_are_reduced_on_the_training_device():
    curves = Curves()
    curves.load_state_dict({"history": {}, "losses": torch.ones(3)})
    strategy = SimpleNamespace(root_device=torch.device("meta"), reduce=lambda x, **_: x.device)
    trainer = SimpleNamespace(strategy=strategy, state=SimpleNamespace(fn="fit"))
    checkpoint = {"callbacks": {"Curves": {}}}
    curves.on_save_checkpoint(trainer, None, checkpoint)
    assert checkpoint["callbacks"]["Curves"]["losses"] == strategy.root_device


@needs_gpu
def test_resume_under_nccl_finishes_when_only_the_report_is_left():
    command = (
        f"{DIGITS} {GPU} --trainer.strategy ddp --trainer.log_every_n_steps 1000 --resume "
        "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val/loss "
        "--trainer.callbacks.min_delta 10 --trainer.callbacks.patience 1"
    )
    run = finish(launch(command)).run
    expected = run.metrics
    assert len(run.checkpoint("last")["callbacks"]["Curves"]["losses"])
    (run.path / "metrics.json").unlink()
    assert finish(launch(command)).run.metrics == pytest.approx(expected)
