"""A sweep reports each configuration once to the user's logger. All trackers stay on local files."""

import json
import os
import shlex
import struct
from pathlib import Path

import pandas as pd
import pytest
import yaml
from lightning.pytorch.loggers import CSVLogger
from support import ROOT, finish, launch
from sweep_modules import find_sweep_directory, read_sweep_table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import litmlp

CIRCLES = "--recipe circles --data.samples 100 --trainer.max_epochs 6"
SWEEP = f"sweep {CIRCLES} --vary lr [0.01,0.03] --seeds 2"
CSV = "--trainer.logger CSVLogger --trainer.logger.save_dir csv"
WANDB_BLOCK_SIZE, WANDB_HEADER_SIZE = 32768, 7


@pytest.fixture(autouse=True)
def disable_telemetry(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in "CONFIG", "CACHE", "DATA":
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb_home"))
    for name in "plot_heat_map", "plot_curves", "plot_metric_by_flag":
        monkeypatch.setattr(f"litmlp.report.sweep.{name}", lambda result: None)


def compute_mean_scores(rate):
    return read_sweep_table().groupby("lr").mean(numeric_only=True).loc[rate]


def read_csv_runs():
    return [
        (yaml.safe_load((path / "hparams.yaml").read_text()), pd.read_csv(path / "metrics.csv"))
        for path in sorted(Path().glob("csv/lightning_logs/*"))
    ]


def read_wandb_records(path):
    """Yield the protobuf records of a .wandb file, which has LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, offset, payload = path.read_bytes(), WANDB_HEADER_SIZE, b""
    while offset < len(content):
        if (remaining := -offset % WANDB_BLOCK_SIZE) < WANDB_HEADER_SIZE:
            offset += remaining
        _, length, chunk_type = struct.unpack_from("<IHB", content, offset)
        offset += WANDB_HEADER_SIZE + length
        payload += content[offset - length : offset]
        if chunk_type in (1, 4):  # a whole record, or its last chunk
            yield Record.FromString(payload)
            payload = b""


def read_wandb_run(path):
    """Return the name, the config as it was before the first metric, and the history."""
    name, config, history = None, {}, []
    for record in read_wandb_records(path):
        name = record.run.display_name or name
        if not history:
            config |= decode_wandb_items(record.config.update)
        if record.HasField("history"):
            history.append(decode_wandb_items(record.history.item))
    return name, config, pd.DataFrame(history)


def decode_wandb_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_csv_logger_receives_each_configuration_once(cli):
    cli(f"{SWEEP} {CSV}")
    cli(f"{SWEEP} {CSV}")
    runs = read_csv_runs()
    assert [hyperparameters["model.optimizer.lr"] for hyperparameters, _ in runs] == [0.01, 0.03]
    for hyperparameters, metrics in runs:
        expected = compute_mean_scores(hyperparameters["model.optimizer.lr"])
        assert hyperparameters["data.samples"] == 100
        assert metrics["step"].is_monotonic_increasing
        assert metrics["val/loss"].count() == metrics["step"].nunique() > 2
        assert metrics["best/val/loss"].iloc[-1] == pytest.approx(expected["val/loss"])
        assert metrics["test/accuracy"].iloc[-1] == pytest.approx(expected["test/accuracy"])
    best = yaml.safe_load((find_sweep_directory() / "best.yaml").read_text())
    assert best["trainer"]["logger"]["class_path"].endswith("CSVLogger")


def test_logger_with_fixed_run_id_is_refused(refused):
    assert "--trainer.logger.version 3" in refused(f"{SWEEP} {CSV} --trainer.logger.version 3")


@pytest.mark.slow
def test_logger_object_receives_finished_sweep_without_training(capsys):
    options = {"recipe": "circles", "seeds": 2, "max_epochs": 6}
    litmlp.sweep({"lr": [0.01, 0.03]}, verbose=False, **options)
    for _ in range(2):
        result = litmlp.sweep({"lr": [0.01, 0.03]}, logger=CSVLogger("csv"), **options)
    assert "Part" not in capsys.readouterr().out
    for (_, metrics), curve in zip(read_csv_runs(), result.curves, strict=True):
        actual = metrics.set_index("step")["val/loss"].dropna()
        assert actual.to_dict() == pytest.approx(curve.mean(axis=1).to_dict())
    with pytest.raises(litmlp.LitmlpError, match="version_0 exists"):
        litmlp.sweep({"lr": [0.02]}, logger=CSVLogger("csv", version=0), **options)


@pytest.mark.slow
def test_tensorboard_runs_use_the_names_of_fit(cli):
    fit_run = cli(f"fit {CIRCLES}", logs=True).run
    cli(SWEEP)
    fit_tags, sweep_tags = (
        set(EventAccumulator(str(path)).Reload().Tags()["scalars"])
        for path in (fit_run.path, find_sweep_directory() / "cells/0")
    )
    assert {"val/loss", "best/val/loss", "test/accuracy"} <= sweep_tags <= fit_tags


@pytest.mark.slow
def test_mlflow_receives_each_configuration_once(cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mlflow = pytest.importorskip("mlflow")
    store = Path("mlruns").absolute().as_uri()
    command = f"sweep {CIRCLES} --vary lr [0.01,-1] --seeds 2 --trainer.logger MLFlowLogger"
    for _ in range(2):
        cli(command, "--trainer.logger.tracking_uri", store)
    client = mlflow.MlflowClient(store)
    runs = client.search_runs([client.get_experiment_by_name("lightning_logs").experiment_id])
    failed, finished = sorted(runs, key=lambda run: run.info.status)
    assert (failed.info.run_name, failed.info.status) == ("circles: lr -1", "FAILED")
    assert (finished.info.run_name, finished.info.status) == ("circles: lr 0.01", "FINISHED")
    assert finished.data.params["model.optimizer.lr"] == "0.01"
    expected = compute_mean_scores(0.01)["val/loss"]
    assert finished.data.metrics["best/val/loss"] == pytest.approx(expected)
    assert len(client.get_metric_history(finished.info.run_id, "val/loss")) > 2


@pytest.mark.slow
def test_wandb_receives_each_configuration_once_from_two_copies():
    pytest.importorskip("wandb")
    documented = (ROOT / "docs/sweeps.md").read_text().partition("WANDB_MODE=offline ./scripts/run")
    arguments = shlex.split(documented[2].splitlines()[0])
    command = shlex.join([*arguments, "--trainer.max_epochs=6", "--seeds=2"])
    for process in [launch(command), launch(command)]:
        finish(process)
    runs = [read_wandb_run(path) for path in Path().glob("wandb/offline-run-*/*.wandb")]
    assert sorted(name for name, _, _ in runs) == ["circles: lr 0.003", "circles: lr 0.03"]
    for _, config, history in runs:
        expected = compute_mean_scores(config["model.optimizer.lr"])
        assert history["trainer/global_step"].is_monotonic_increasing
        assert history["val/loss"].count() > 2
        assert history["best/val/loss"].iloc[-1] == pytest.approx(expected["val/loss"])


@pytest.mark.slow
def test_wandb_receives_a_plain_fit():
    pytest.importorskip("wandb")
    run = finish(launch(f"fit {CIRCLES} --lr 0.02 --trainer.logger WandbLogger")).run
    (path,) = Path().glob("wandb/offline-run-*/*.wandb")
    _, config, history = read_wandb_run(path)
    assert history["test/loss"].iloc[-1] == pytest.approx(run.metrics["test/loss"])
    assert history["val/loss"].dropna().tolist() == pytest.approx(
        list(run.history["val/loss"].values())
    )
    assert history["trainer/global_step"].is_monotonic_increasing
    assert config["model.optimizer.lr"] == 0.02
