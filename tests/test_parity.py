"""Ordinary LightningModules train under litmlp exactly as under a bare LightningCLI."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from ordinary_modules import CONFIGS, create_rows
from parity_runs import run_litmlp, run_stock, write_config
from support import ROOT, Run, assert_identical, finish, free_port, launch, mostly_slow

# For each config: a setting to vary, the metric that ranks it, and whether higher is better.
TUNING = {
    "autoencoder": ("optimizer.lr", "val_loss_epoch", False),
    "gan": ("model.learning_rate", "std_gap --metric_mode min", False),
    "dict_batches": ("model.learning_rate", "val/acc/dataloader_idx_1", True),
    "plateau": ("model.learning_rate", "val/loss", False),
    "object_hyperparameters": ("lr", "val/loss", False),
    "physics": ("model.learning_rate", "val/mape", False),
    "endless": ("model.learning_rate", "val/loss", False),
}


@pytest.fixture(scope="module")
def two_rank_outcomes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("two_ranks")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master_addr=127.0.0.1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        command = f"--master_port={free_port()} --nproc_per_node=2 {ROOT}/tests/parity_runs.py"
        finish(launch(command, program=torchrun), timeout=600)
    return torch.load(directory / "outcomes.pt")


@pytest.mark.parametrize("rank_count", mostly_slow([1, 2]))
@pytest.mark.parametrize("name", mostly_slow(CONFIGS))
def test_module_trains_as_under_stock(name, rank_count, request):
    if rank_count == 1:
        path = write_config(name)
        outcomes = {
            "stock": run_stock(path),
            "uninterrupted": run_litmlp(path, name),
            "resumed": run_litmlp(path, "resumed", is_interrupted=True),
        }
    else:
        outcomes = request.getfixturevalue("two_rank_outcomes")[name]
    stock = outcomes["stock"]
    assert_identical(outcomes["uninterrupted"], stock)
    assert_identical(outcomes["resumed"], stock)
    # The cases exercise what they are meant to.
    if name in ("autoencoder", "dict_batches", "plateau"):
        assert stock["best"]["step"] < stock["last"]["step"] < 50 * 6 // rank_count
    if name == "dict_batches":
        assert stock["test"]["test/rows"] == stock["test"]["test/summed_rows"] == 26


@pytest.mark.parametrize("name", mostly_slow(CONFIGS))
def test_report_plots_logged_metrics_and_export_matches_predict(cli, name):
    config = "--config", write_config(name)
    run = cli("fit", *config, "--trainer.log_every_n_steps", 2, logs=True).run
    validation_names = {name for name in run.metrics if not name.startswith("test")}
    assert validation_names and validation_names - {"val_loss"} <= run.history.keys()
    plot_count = len(list(run.path.glob("plots/logged_metrics_*.png")))
    assert plot_count == (run.path / "report.html").read_text().count("data:image/png") > 0
    assert not list(run.path.glob("checkpoints/*-v1.ckpt"))

    cli("predict --output out.csv --ckpt_path", run.path, *config)
    cli("export --ckpt_path", run.path, *config)
    session = onnxruntime.InferenceSession("model.onnx")
    features = torch.linspace(0, 1, 11)[:, None] if name == "physics" else create_rows(11)[0]
    (actual,) = session.run(None, {session.get_inputs()[0].name: features.numpy()})
    expected = pd.read_csv("out.csv").iloc[:, -actual.shape[1] :]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", mostly_slow(CONFIGS))
def test_sweep_search_and_runs_pick_the_better_setting(cli, name):
    flag, metric_flags, higher_is_better = TUNING[name]
    metric, config, rates = metric_flags.split()[0], write_config(name), [1e-6, 0.03]
    runs = [cli(f"fit --config {config} --name single --{flag} {rate}").run for rate in rates]
    scores = [run.metrics[metric] for run in runs]
    assert scores[0] != scores[1]
    best_index = int(np.argmax(scores) if higher_is_better else np.argmin(scores))

    listing = cli(f"runs --sort {metric_flags}").out
    assert re.search(r"single/version_(\d)", listing)[1] == str(best_index)

    Path("space.yaml").write_text(yaml.safe_dump({flag: rates}))
    options = f"--config {config} --space space.yaml --metric {metric_flags} --name tuned"
    cli(f"sweep {options} --seeds 1")
    (sweep_directory,) = Path("lightning_logs/tuned").iterdir()
    assert pd.read_csv(sweep_directory / "sweep.csv")[metric].tolist() == pytest.approx(scores)
    best_weights = torch.load(sweep_directory / "best.ckpt")["state_dict"]
    assert_identical(best_weights, runs[best_index].weights())

    cli(f"search {options} --trials 4")
    search_scores = json.loads(Path("lightning_logs/tuned/search/metrics.json").read_text())
    assert search_scores[metric] == pytest.approx(scores[best_index])


def test_selection_survives_a_resume_in_a_new_directory(cli):
    command = f"fit --config {write_config('autoencoder')}"
    whole = cli(command).run
    assert whole.checkpoint()["global_step"] <= 7 * 6
    first = cli(command, "--trainer.max_epochs", 7).run
    files = sorted(first.path.glob("checkpoints/*"))
    resumed = cli(command, "--ckpt_path", first.path).run
    assert_identical(resumed.weights(), whole.weights())
    assert sorted(first.path.glob("checkpoints/*")) == files


def test_stock_config_and_checkpoint_are_accepted(cli):
    expected = run_stock(write_config("autoencoder"))
    stock_directory = Path("stock/lightning_logs/version_0")
    config = "--config", stock_directory / "config.yaml"
    run = cli("fit", *config).run
    assert_identical(run.weights(), expected["best"]["weights"])

    (best_path,) = stock_directory.glob("checkpoints/epoch=*.ckpt")
    trusted = "--model ordinary_modules.Autoencoder --data ordinary_modules.TupleData"
    out = cli(f"test --ckpt_path {best_path} {trusted}").out
    assert f"test_loss: {expected['test']['test_loss']:.4f}" in out
    resumed = cli("fit --name resumed --ckpt_path", best_path, *config).run
    assert resumed.checkpoint("last")["global_step"] == expected["last"]["step"]


def test_stock_checkpoint_with_pickled_hyperparameters_opens(cli):
    config = write_config("object_hyperparameters")
    expected = run_stock(config)
    (path,) = Path("stock/lightning_logs/version_0/checkpoints").iterdir()
    checkpoint = torch.load(path, weights_only=False)
    checkpoint["hyper_parameters"] = {"net": torch.nn.Linear(1, 1), "run": Run(Path())}
    torch.save(checkpoint, "pickled.ckpt")
    out = cli(f"test --ckpt_path pickled.ckpt --config {config}").out
    assert f"{expected['test']['test/loss']:.4f}" in out
