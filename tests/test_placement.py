"""The choice of precision and devices, and the order of a DataModule's hooks on a GPU machine."""

from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch.plugins import MixedPrecision
from pretend_device import pretend_device
from probes import OwnModule, probe
from support import ROOT, assert_identical, mostly_slow

import litmlp
from litmlp.data import Iris, Table

GPU = f"--config {ROOT}/configs/trainer/gpu.yaml"
IRIS = "fit --recipe softmax_regression --trainer.max_steps 6"
STOP = probe("SignalAt", batch=3)


@pytest.fixture
def low_threshold(monkeypatch):
    """Every LitMLP that can be measured is large enough for mixed precision."""
    monkeypatch.setattr("litmlp.runs.placement.MIXED_PRECISION_PAYS_FROM", 1)


def read_precision(run):
    return yaml.safe_load((run.path / "config.yaml").read_text())["trainer"]["precision"]


@pytest.mark.parametrize("overlay", ["gpu", "slurm"])
@pytest.mark.parametrize("flags", ["--model probes.OwnModule", "--data probes.Loaders"])
def test_unmeasured_model_trains_in_32_bits(cli, low_threshold, overlay, flags):
    fit = f"fit --data Iris --trainer.max_steps 3 {flags}"
    with pretend_device("cuda") as device:
        run = cli(f"{fit} --config {ROOT}/configs/trainer/{overlay}.yaml").run
    assert device.operations
    assert read_precision(run) == "32-true"
    torch.testing.assert_close(run.weights("last"), cli(fit).run.weights("last"))


@pytest.mark.parametrize("device", mostly_slow(["cpu", "cuda"]))
def test_resume_keeps_mixed_precision(cli, low_threshold, device):
    with pretend_device("cuda"):
        run = cli(f"{IRIS} {GPU}", STOP, status=130).run
    assert read_precision(run) == "bf16-mixed"
    if device == "cuda":
        with pretend_device("cuda"):
            cli(f"{IRIS} {GPU} --resume", STOP)
    else:
        cli(f"{IRIS} --resume", STOP)
    assert read_precision(run) == "bf16-mixed"
    expected = cli(f"{IRIS} --trainer.precision bf16-mixed --name expected").run
    torch.testing.assert_close(run.weights("last"), expected.weights("last"))


@pytest.mark.parametrize("stored_precision", mostly_slow([None, "32-true"]))
def test_resume_on_gpu_keeps_32_bits(cli, refused, low_threshold, stored_precision):
    run = cli(IRIS, STOP, status=130).run
    checkpoint = run.checkpoint("last")
    checkpoint["litmlp"]["settings"]["trainer"]["precision"] = stored_precision
    torch.save(checkpoint, run.path / "checkpoints/last.ckpt")
    assert "--trainer.precision" in refused(
        IRIS, STOP, "--resume", "--trainer.precision=bf16-mixed"
    )
    with pretend_device("cuda"):
        cli(f"{IRIS} {GPU} --resume", STOP)
    assert read_precision(run) == "32-true"


def test_precision_plugin_is_left_in_charge():
    plugin = MixedPrecision("bf16-mixed", "cpu")
    options = {"max_steps": 3, "save": False, "verbose": False}
    weights = []
    for precision_option in {"plugins": [plugin]}, {"precision": "bf16-mixed"}:
        torch.manual_seed(0)
        litmlp.fit(model := OwnModule(), Iris(), **options, **precision_option)
        weights.append(model.state_dict())
    assert_identical(*weights)


class PreparedIris(Iris):
    def prepare_data(self):
        with Path("calls").open("a") as file:
            print("prepare_data", file=file)
        super().load().to_pickle("iris.pickle")

    def load(self):
        with Path("calls").open("a") as file:
            print("load", file=file)
        return pd.read_pickle("iris.pickle")


class ExtractedTable(Table):
    def prepare_data(self):
        pd.read_csv("customers.csv").to_csv("extracted.csv", index=False)


@pytest.mark.parametrize("flags", ["", GPU])
def test_prepare_data_runs_before_load_on_gpu_machine(cli, flags):
    with pretend_device("cuda"):
        run = cli(f"fit --data test_placement.PreparedIris --trainer.max_steps 2 {flags}").run
        assert Path("calls").read_text().split()[:2] == ["prepare_data", "load"]
        Path("iris.pickle").unlink()
        cli(f"test --ckpt_path {run.path} --data test_placement.PreparedIris {flags}")


@pytest.mark.filterwarnings("ignore::litmlp.errors.ColumnsLeftOutWarning")
def test_prepare_data_can_write_file_of_table(customers):
    data = ExtractedTable(path="extracted.csv", target="Churn", folds=1)
    with pretend_device("cuda"):
        litmlp.fit(data=data, max_steps=2, save=False, verbose=False, flags="--baselines false")


def test_tasks_that_share_one_gpu_are_refused(refused, monkeypatch):
    variables = {"JOB_ID": 1, "NTASKS": 2, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1}
    for name, value in (variables | {"NTASKS_PER_NODE": 2, "GPUS_ON_NODE": 1}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    with pretend_device("cuda"):
        assert "--gpus-per-task=1" in refused(IRIS)
