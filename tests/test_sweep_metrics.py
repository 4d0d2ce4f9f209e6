"""Sweeps, searches and `runs` rank by a declared direction, for any LightningModule."""

import json
import re
import signal
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping
from support import bare_trainer, mostly_slow
from sweep_modules import Inject, Line, find_sweep_directory, read_sweep_table, send_sigterm

import litmlp

# After 4 steps, the slope is near 0.1 under the first rate and near 2 under the second.
RATES = "--vary model.lr [0.001,0.05] --seeds 1 --trainer.max_epochs 2"
CIRCLES = "--recipe circles --data.samples 200 --trainer.max_epochs 25"


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    for name in "plot_heat_map", "plot_curves", "plot_metric_by_flag":
        monkeypatch.setattr(f"litmlp.report.sweep.{name}", lambda result: None)


def format_callback(class_name, **init_args):
    return "--trainer.callbacks+=" + json.dumps({"class_path": class_name, "init_args": init_args})


def compute_validation_losses(rate, seed, epoch_count):
    """Train a `Line` in plain PyTorch, and return its validation loss after each epoch."""
    torch.manual_seed(seed)
    model, losses = Line(rate), []
    optimizer = model.configure_optimizers()
    for _ in range(epoch_count):
        for batch in model.train_dataloader():
            optimizer.zero_grad()
            model.compute_loss(batch).backward()
            optimizer.step()
        losses.append(model.compute_loss(next(iter(model.val_dataloader()))).item())
    return losses


def read_best_rate(directory):
    return yaml.safe_load((directory / "best.yaml").read_text())["model"]["init_args"]["lr"]


@pytest.mark.parametrize(
    "case",
    mostly_slow(
        [
            ("WithTorchmetrics", "val/mape", None),
            ("WithTorchmetrics", "r2_not_error", None),
            ("Line --model.on_step true", "val_loss_epoch", "min"),
            ("Line --model.on_step true", "val_loss", "min"),
            ("Line --model.name loss/val", "loss/val", "min"),
            ("Line --model.name valid_acc", "valid_acc", "min"),
            ("WithTwoLoaders --model.name val/loss", "val/loss/dataloader_idx_0", "min"),
            ("WithManualOptimization", "val_loss", "min"),
        ]
    ),
)
def test_sweep_search_and_runs_rank_any_validation_metric(cli, case):
    model, metric, mode = case
    flags = f"--model sweep_modules.{model} --metric {metric}"
    flags += f" --metric_mode {mode}" if mode else ""
    cli(f"sweep {flags} {RATES}")
    assert read_best_rate(find_sweep_directory()) == 0.05
    assert read_sweep_table()["failure"].isna().all()

    Path("space.yaml").write_text("model.lr: {low: 0.001, high: 0.04}")
    out = cli(f"search {flags} --space space.yaml --trials 3 --trainer.max_epochs 2").out
    rates = [float(rate) for rate in re.findall(r"with lr ([\d.]+)", out)]
    (search_directory,) = Path().glob("lightning_logs/*/search")
    assert read_best_rate(search_directory) == pytest.approx(max(rates), rel=0.01)

    header, first_row, _ = cli(f"runs --sort {metric}").out.splitlines()[:3]
    assert metric in header.split()
    assert "/sweep_" in first_row


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--metric val_loss", "Pass --metric_mode min or --metric_mode max"),
        ("", "Did you mean val_loss?"),
        ("--metric test_loss --metric_mode min", "not a validation metric"),
        ("--metric val_loss --metric_mode up", "must be min or max, got up"),
        ("--monitor val_loss --metric other --metric_mode min", "applies to --metric other"),
    ],
)
def test_unknown_metric_or_direction_is_refused_before_training(refused, flags, message):
    assert message in refused(f"sweep --model sweep_modules.Line {RATES} {flags}")


@pytest.mark.slow
def test_changing_metric_mode_reranks_without_training(cli):
    command = f"sweep --model sweep_modules.Line {RATES} --metric val_loss --metric_mode"
    cli(command, "min")
    assert "Part" not in cli(command, "max").out
    assert read_best_rate(find_sweep_directory()) == 0.001


@pytest.mark.slow
def test_search_refuses_another_direction(cli, refused):
    Path("space.yaml").write_text("model.lr: [0.01]")
    command = "search --model sweep_modules.Line --space space.yaml --trainer.max_epochs 1"
    cli(f"{command} --trials 1 --metric val_loss --metric_mode min")
    assert "--metric_mode min" in refused(f"{command} --metric val_loss --metric_mode max")


@pytest.mark.slow
def test_interval_width_is_minimized(cli):
    Path("space.yaml").write_text("lr: [1.0e-6, 0.03]")
    rows = "\n".join(f"{x},{3 * x + x % 3}" for x in torch.randperm(300).tolist())
    Path("line.csv").write_text(f"x,y\n{rows}")
    flags = "--data.path line.csv --data.target y --data.kinds '{x: number}' --data.folds 1 "
    flags += "--interval 0.9 --trainer.max_epochs 30 --metric val/width --space space.yaml"
    cli(f"sweep {flags} --seeds 1")
    widths = read_sweep_table()["val/width"]
    best = json.loads((find_sweep_directory() / "metrics.json").read_text())["val/width"]
    assert best == pytest.approx(widths.min())
    assert widths.min() < widths.max()
    assert "is best" in cli(f"search {flags} --trials 1").out


@pytest.mark.slow
def test_runs_shows_own_metrics_and_requires_their_direction(cli, refused):
    for rate in 0.001, 0.05:
        cli(
            f"fit --model sweep_modules.Line --model.lr {rate} --trainer.max_epochs 2 --name 'a [v2]'"
        )
    assert {"val_loss", "test_loss"} <= set(cli("runs --name 'a [v2]'").out.split())
    assert "--metric_mode" in refused("runs --sort val_loss")
    for mode, expected in ("min", "version_1"), ("max", "version_0"):
        assert expected in cli(f"runs --sort val_loss --metric_mode {mode}").out.splitlines()[1]
    for version, mode in enumerate(["min", "max"]):
        path = Path(f"lightning_logs/a [v2]/version_{version}/metric_modes.json")
        path.write_text(json.dumps({"val_loss": mode}))
    assert "version_1 maximises it" in refused("runs --sort val_loss")


@pytest.mark.slow
def test_test_step_does_not_overwrite_validation_metric_of_same_name(cli):
    for model in "Line", "WithSharedStep":
        cli(f"sweep --model sweep_modules.{model} {RATES} --metric val_loss --metric_mode min")
    separate, shared = (
        json.loads(path.read_text()) for path in sorted(Path().glob("*/*/sweep_*/metrics.json"))
    )
    assert shared == {"val_loss": separate["val_loss"], "test/val_loss": separate["test_loss"]}


@pytest.mark.slow
def test_nan_metric_is_failed_trial(cli):
    flags = "--model sweep_modules.Line --trainer.max_epochs 6 --metric val_loss --metric_mode max"
    out = cli(f"sweep {flags} --vary model.lr [1.0e+9,0.01] --seeds 2").out
    assert read_sweep_table()["failure"].notna().tolist() == [True, True, False, False]
    assert re.search("2 trials failed: .*NaN", out)
    Path("space.yaml").write_text("model.lr: [1.0e+9, 0.01]")
    out = cli(f"search {flags} --space space.yaml --trials 6").out
    assert re.search(r"failed \(.*NaN", out)
    assert read_best_rate(Path("lightning_logs/line/search")) == 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--model=sweep_modules.WithOwnCheckpoint"],
        ["--model=sweep_modules.Line", format_callback("ModelCheckpoint", monitor="val_loss")],
        [
            "--model=sweep_modules.Line",
            format_callback(
                "ModelCheckpoint", monitor="val_loss", dirpath="shared", save_last=True
            ),
            format_callback("LearningRateMonitor"),
        ],
    ],
)
def test_model_checkpoint_selects_each_trials_weights(cli, flags):
    cli("sweep --trainer.max_epochs 12 --vary model.lr [0.02,0.04] --seeds 2", *flags)
    table = read_sweep_table()
    for _, row in table.iterrows():
        losses = compute_validation_losses(row["model.lr"], row["seed"], epoch_count=12)
        assert row["val_loss"] == pytest.approx(min(losses), abs=1e-6)
        assert min(losses) < losses[-1] / 10
    directory = find_sweep_directory()
    model = Line()
    model.load_state_dict(torch.load(directory / "best.ckpt")["state_dict"])
    expected = table[table["model.lr"] == read_best_rate(directory)]["val_loss"].iloc[0]
    assert bare_trainer().validate(model)[0]["val_loss"] == pytest.approx(expected, abs=1e-6)
    assert len(list(Path().rglob("*.ckpt"))) == 3  # best.ckpt, and each first seed

    Path("space.yaml").write_text("model.lr: [0.02]")
    cli("search --trainer.max_epochs 12 --space space.yaml --trials 2", *flags)
    (metrics,) = Path().glob("lightning_logs/*/search/metrics.json")
    assert json.loads(metrics.read_text()) == {"val_loss": pytest.approx(table["val_loss"][0])}
    assert len(list(Path().rglob("*.ckpt"))) == 3
    assert not Path("shared").exists()


@pytest.mark.slow
def test_top_level_optimizer_is_varied(cli):
    flags = "--model sweep_modules.Line --optimizer SGD --trainer.max_epochs 3 --seeds 1"
    cli(f"sweep {flags} --vary optimizer.lr [0.001,0.03] --monitor val_loss --metric_mode min")
    expected = [min(compute_validation_losses(rate, 0, epoch_count=3)) for rate in (0.001, 0.03)]
    assert read_sweep_table()["val_loss"].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--keep_weights=last", "--keep_weights=best"])
def test_resumed_trial_keeps_the_selected_weights(cli, monkeypatch, flag):
    monkeypatch.setattr(Inject, "actions", [send_sigterm])
    command = f"sweep --model sweep_modules.WithOwnCheckpoint --model.lr 0.1 {flag} --seeds 1"
    command += " --trainer.max_epochs 6 --trainer.callbacks sweep_modules.Inject"
    cli(command, status=128 + signal.SIGTERM)
    cli(command)
    losses = compute_validation_losses(0.1, 0, epoch_count=6)
    expected = losses[-1] if flag.endswith("last") else min(losses)
    assert read_sweep_table()["val_loss"][0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_each_trial_gets_its_own_early_stopping():
    result = litmlp.sweep(
        {"model.lr": [0.04, 0.02]},
        seeds=1,
        model=Line,
        max_epochs=30,
        callbacks=[EarlyStopping("val_loss", patience=2)],
    )
    assert (result.metric, result.metric_mode) == ("val_loss", "min")
    for rate, curve in zip([0.04, 0.02], result.curves, strict=True):
        torch.manual_seed(0)
        trainer = bare_trainer(max_epochs=30, callbacks=[EarlyStopping("val_loss", patience=2)])
        trainer.fit(Line(rate))
        assert curve.index[-1] == trainer.global_step < 60


@pytest.mark.parametrize(
    "case",
    mostly_slow(
        [
            ("--monitor val/accuracy", "", "val/accuracy", True),
            ("--keep_weights last", "", "val/loss", True),
            ("--monitor val/accuracy --metric_mode min", "", "val/accuracy", True),
            ("--monitor val/accuracy --model.patience 0.2", "", "val/accuracy", True),
            ("--monitor val/accuracy", "--metric val/loss --metric_mode min", "val/loss", True),
            ("--monitor val/loss", "--metric val/accuracy --metric_mode max", "val/accuracy", True),
            ("--monitor val/auroc", "", "val/auroc", False),
            ("--keep_weights last --model.patience 0.1", "", "val/loss", False),
        ]
    ),
)
def test_trials_keep_the_weights_that_fit_keeps(cli, case):
    fit_flags, sweep_flags, metric, is_stacked = case
    flags = f"{CIRCLES} --trainer.precision 64-true {fit_flags}"
    out = cli(f"sweep {flags} {sweep_flags} --vary lr [0.02,0.4] --seeds 1").out
    assert ("Part 1 of 1" in out) == is_stacked
    assert "run alone" not in out
    assert f"{metric} is better" in out
    for _, row in read_sweep_table().iterrows():
        expected = cli(f"fit {flags} --lr {row['lr']}").run.metrics
        for name in "val/loss", "val/accuracy", "test/loss":
            assert row[name] == pytest.approx(expected[name], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 2], ids=["alone", "stacked"])
def test_curves_show_the_ranked_metric(seeds):
    options = {"recipe": "circles", "max_epochs": 20}
    result = litmlp.sweep(seeds=seeds, metric="val/accuracy", **options)
    expected = litmlp.fit(save=False, **options).history["val/accuracy"]
    assert result.curve_metric == "val/accuracy"
    assert result.curves[0][0].to_dict() == pytest.approx(expected)
