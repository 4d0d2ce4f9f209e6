"""Configs, checkpoints, loggers and the process around a run."""

import logging
import re
import resource
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import ordinary_modules
import pandas as pd
import pytest
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import Logger, MLFlowLogger
from lightning.pytorch.trainer.states import TrainerState
from parity_runs import write_config
from probes import Loaders, OwnModule
from support import assert_identical, bare_trainer, logged

import litmlp
from litmlp.callbacks.curves import MAX_LOGGED_POINTS, LoggedCurves
from litmlp.config.classes import without_namesakes
from litmlp.config.trust import find_untrusted_names
from litmlp.config.yaml_text import quote_column_names
from litmlp.console import console
from litmlp.data import Iris, Table
from litmlp.models import LitMLP
from litmlp.private import RunTrainer
from litmlp.project import PROJECT_PACKAGE
from litmlp.report.plots.logged import plot_logged_metrics

SMALL = "--data.folds 1 --trainer.max_epochs 1 --model.network.hidden [4] --baselines false"


def write_table(path, target, **extra_columns):
    random = np.random.default_rng(0)
    values = random.normal(size=80)
    columns = {"x": values, "model": random.choice(["a", "b"], 80), **extra_columns}
    pd.DataFrame(columns | {target: values > 0}).to_csv(path, index=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "target", "flags"),
    [
        ("🙂.csv", "sold 🎉", ""),
        ("t.csv", "y", "--data.stream_above .inf"),
        ("t.csv", "y", "--data.kinds '{model: category}'"),
        ("t.csv", "#id", ""),
        ("t.csv", "1e3", ""),
        ("t.csv", "a: b", ""),
    ],
)
def test_checkpoint_opens_whatever_text_its_config_holds(cli, path, target, flags):
    write_table(path, target)
    run = cli(f"fit {SMALL} {flags} --data.path", path, "--data.target", target).run
    for config in [], ["--config", run.path / "config.yaml"]:
        assert f"{run.metrics['test/loss']:.4f}" in cli("test --ckpt_path", run.path, *config).out
    assert litmlp.load(run.path).predict(path).name == target


def test_target_given_in_python_reopens():
    write_table("t.csv", "price: USD")
    data = Table(path="t.csv", target="price: USD", folds=1)
    result = litmlp.fit(LitMLP(), data, max_epochs=1, logger=False)
    assert litmlp.load(result.folder).predict("t.csv").name == "price: USD"


def test_lists_of_column_names_hold_names(cli):
    names = ["no", "null", "#id", "1.50", "2020-01-01", "a, b"]
    write_table("t.csv", "y", **{name: np.arange(80) % 7 for name in names})
    dropped = "[no, null,#id , 1.50, 2020-01-01, 'a, b']"
    run = cli(f"fit {SMALL} --data.path t.csv --data.target y --data.drop", dropped).run
    assert litmlp.load(run.path).data.preparation.schema.inputs == ["x", "model"]
    argv = ["--data.kinds={no: text, 'a': date}", "--data.target", "[0, 01]"]
    expected = ["""--data.kinds={"no": text, 'a': date}""", "--data.target", '[0,"01"]']
    assert quote_column_names(argv) == expected


def test_model_class_may_follow_or_precede_its_config(cli):
    Path("network.yaml").write_text(
        "data: {class_path: litmlp.data.Iris}\ntrainer: {max_epochs: 1}\n"
        "model: {network: {class_path: probes.Residual, init_args: {dropout: 0.1}}}"
    )
    first = cli("fit --config network.yaml --model probes.Subclass").run
    second = cli("fit --model probes.Subclass --config network.yaml").run
    assert_identical(first.weights(), second.weights())


def test_own_module_gets_lightnings_defaults_in_a_printed_config(capsys):
    with pytest.raises(SystemExit):
        litmlp.fit(flags="--model probes.OwnModule --print_config")
    assert "check_val_every_n_epoch: 1\n" in capsys.readouterr().out


def test_project_trusts_only_what_it_defines():
    def find_in_project(config):
        PROJECT_PACKAGE.set("ordinary_modules")
        return find_untrusted_names(config)

    for config in ordinary_modules.CONFIGS.values():
        assert "ordinary_modules" in " ".join(find_untrusted_names(config))
        assert copy_context().run(find_in_project, config) == set()
    for name in "ordinary_modules.random.seed", "ordinary_modules.DataLoader", "planted.f":
        model = ordinary_modules.describe("InjectedClassifier", activation=name)
        assert copy_context().run(find_in_project, {"model": model}) == {name}
    assert "planted" not in sys.modules


def test_bare_class_name_means_the_projects_class():
    paths = ["litmlp.networks.MLP", "my_project.network.MLP", "litmlp.networks.TabularMLP"]
    context = copy_context()
    context.run(PROJECT_PACKAGE.set, "my_project")
    assert context.run(without_namesakes, paths) == paths[1:]
    assert without_namesakes(paths) == paths


def test_any_flipped_bit_in_the_weights_is_detected(cli, refused):
    run = cli("fit --recipe circles --trainer.max_epochs 1").run
    content = (run.path / "checkpoints/last.ckpt").read_bytes()
    for weight in run.weights("last").values():
        damaged = bytearray(content)
        damaged[content.index(weight.numpy().tobytes()) + 3] ^= 0x40
        Path("damaged.ckpt").write_bytes(damaged)
        assert "damaged" in refused("predict --ckpt_path damaged.ckpt")
    assert "damaged" in refused("fit --ckpt_path damaged.ckpt")


class Scaler:
    pass


class ModuleWithObjectState(OwnModule):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["scaler"] = Scaler()


def test_objects_in_a_checkpoint_are_unpickled_only_on_request(cli, refused):
    command = f"fit --model {__name__}.ModuleWithObjectState --data probes.Loaders --resume"
    command += " --trainer.callbacks+=ModelCheckpoint --trainer.callbacks.monitor val/loss"
    outcome = cli(command, "--trainer.max_epochs", 1)
    assert "need --weights_only false" in outcome.out
    assert re.search("Scaler.*--weights_only", refused(command, "--trainer.max_epochs", 2))
    run = cli(command, "--trainer.max_epochs", 2, "--weights_only", "false").run
    test_command = f"test --config {run.path}/config.yaml --ckpt_path"
    cli(test_command, run.path, "--weights_only=false")

    checkpoint = torch.load(run.path / "checkpoints/best.ckpt", weights_only=False)
    checkpoint["litmlp"]["settings"]["weights_only"] = False
    torch.save(checkpoint, "self_trusting.ckpt")
    assert "--weights_only" in refused(test_command, "self_trusting.ckpt")


def test_objects_in_hyperparameters_stay_out_of_the_checkpoint():
    def resume(max_epochs):
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau
        network = ordinary_modules.Network()
        module = ordinary_modules.InjectedClassifier(network, torch.optim.Adam, scheduler)
        data = ordinary_modules.TupleData()
        return litmlp.fit(module, data, resume=True, max_epochs=max_epochs, logger=False)

    resume(1)
    result = resume(2)
    assert torch.load(result.folder / "checkpoints/last.ckpt")["global_step"] == 12


def test_stock_loads_a_runs_checkpoint(cli):
    run = cli(f"fit --config {write_config('autoencoder')} --model.latent_size 3").run
    module = ordinary_modules.Autoencoder.load_from_checkpoint(run.path / "checkpoints/best.ckpt")
    assert_identical(module.state_dict(), run.weights())


def test_remote_checkpoints_go_to_the_remote(refused):
    selector = ModelCheckpoint("memory://bucket/b", monitor="val/loss")
    result = litmlp.fit(OwnModule(), Loaders(), callbacks=[selector], max_epochs=2, logger=False)
    with fsspec.open(selector.best_model_path) as file:
        assert_identical(torch.load(file)["state_dict"], result.model.state_dict())
    assert "local directory" in refused("fit --recipe xor --trainer.default_root_dir memory://b")
    assert [path.name for path in Path().iterdir()] == ["lightning_logs"]


class RecordingLogger(Logger):
    name, version = "recording", 0

    def __init__(self):
        super().__init__()
        self.events = []

    def log_hyperparams(self, params):
        self.events.append((None, dict(params)))

    def log_metrics(self, metrics, step=None):
        self.events.append((step, dict(metrics)))


def test_logger_gets_hyperparameters_and_then_only_the_modules_values():
    options = {"max_epochs": 3, "log_every_n_steps": 2}
    stock, ours = RecordingLogger(), RecordingLogger()
    torch.manual_seed(0)
    bare_trainer(logger=stock, **options).fit(
        ordinary_modules.StreamClassifier(), ordinary_modules.TupleData()
    )
    torch.manual_seed(0)
    module, data = ordinary_modules.StreamClassifier(), ordinary_modules.TupleData()
    litmlp.fit(module, data, logger=ours, seed_everything=False, **options)
    (_, hyperparameters), *events, (_, final_scores) = ours.events
    assert hyperparameters["trainer.max_epochs"] == 3
    assert events == [event for event in stock.events if event[0] is not None]
    assert final_scores.keys() == {"best/val/loss", "test/loss"}


def test_steps_reach_a_tracker_in_order():
    logger = RecordingLogger()
    litmlp.fit(LitMLP(members=2), Iris(batch_size=20), logger=logger, max_epochs=12)
    steps = [step for step, _ in logger.events]
    assert steps[0] is None
    assert steps[1:] == sorted(steps[1:])


def test_resumed_own_module_logs_each_step_once(cli, monkeypatch):
    command = f"fit --config {write_config('gan')} --resume"
    whole = cli(command, "--name", "whole", logs=True).run
    with monkeypatch.context() as patch:
        patch.setenv("PROBE_ARMED", "1")
        cli(command, status=138, logs=True)
    resumed = cli(command, logs=True).run
    assert logged(resumed, "g_loss") == logged(whole, "g_loss") != []


@pytest.mark.slow
def test_mlflow_uploads_models_and_takes_any_target_name(monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    random = np.random.default_rng(0)
    pd.DataFrame(random.normal(size=(80, 3)), columns=["x", "价格", "销量"]).to_csv(
        "t.csv", index=False
    )
    logger = MLFlowLogger(tracking_uri=f"file:{Path.cwd()}/mlruns", log_model=True)
    data = Table(path="t.csv", target=["价格", "销量"], folds=1)
    result = litmlp.fit(data=data, logger=logger, max_epochs=2)
    metrics = logger.experiment.get_run(logger.run_id).data.metrics
    rmses = [value for name, value in metrics.items() if re.fullmatch("test/.+/rmse", name)]
    expected = [result.scores[f"test/{name}/rmse"] for name in ("价格", "销量")]
    assert sorted(rmses) == pytest.approx(sorted(expected))
    (uploaded,) = Path("mlruns").rglob("best.ckpt")
    assert uploaded.read_bytes() == (result.folder / "checkpoints/best.ckpt").read_bytes()


def test_overlapping_runs_leave_the_process_unchanged():
    def get_process_state():
        classes = Trainer, RunTrainer, LightningModule, LitMLP
        loggers = map(logging.getLogger, ["litmlp", "lightning.pytorch.utilities.rank_zero"])
        return (
            [dict(vars(cls)) for cls in classes],
            [(logger.level, logger.handlers[:], logger.filters[:]) for logger in loggers],
            (console.quiet, warnings.filters[:], resource.getrlimit(resource.RLIMIT_DATA)),
        )

    def fit(on_epoch_end):
        callback = LambdaCallback(on_train_epoch_end=lambda *_: on_epoch_end())
        litmlp.fit(recipe="xor", max_epochs=1, callbacks=[callback], save=False, verbose=False)

    fit(lambda: None)  # imports add warning filters
    before = get_process_state()
    first_started, second_started = threading.Event(), threading.Event()
    with ThreadPoolExecutor(2) as pool:  # the first to start is the first to end
        first = pool.submit(fit, lambda: first_started.set() or second_started.wait(60))
        assert first_started.wait(60)
        pool.submit(fit, lambda: second_started.set() or first.result()).result()
    assert get_process_state() == before


def test_error_in_own_module_keeps_its_traceback():
    class Mismatched(OwnModule):
        def training_step(self, batch, batch_idx):
            return torch.nn.functional.binary_cross_entropy_with_logits(self(batch[0]), batch[1])

    with pytest.raises(ValueError, match="Target size") as raised:
        litmlp.fit(Mismatched(), Loaders(), max_epochs=1)
    assert not isinstance(raised.value, litmlp.LitmlpError)


def test_long_history_is_thinned_and_gets_a_logarithmic_axis():
    curves, trainer = LoggedCurves(), SimpleNamespace(state=TrainerState(fn="fit"))
    trainer.sanity_checking = False
    for trainer.global_step in range(1, 9001):
        curves._record(trainer, {"val_loss": 1 / trainer.global_step, "epoch": 0})
    (steps,) = map(list, curves.history.values())
    assert len(steps) <= MAX_LOGGED_POINTS
    assert (steps[:3], steps[-1]) == ([1, 2, 3], 9000)
    assert max(np.diff(steps)) < 9000 / 200
    (figure,) = plot_logged_metrics(curves.history, None)
    assert [axes.get_xscale() for axes in figure.axes] == ["linear", "symlog"]
