"""The package's shape: where private names are used, and which way imports point."""

import ast
import inspect
import subprocess
import sys

import pytest
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from lightning.pytorch.plugins.precision import amp
from lightning.pytorch.trainer import call
from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultCollection
from support import ROOT, assert_identical

from litmlp.private import RunTrainer

PACKAGE = ROOT / "src/litmlp"
# Each may import only from those before it.
LAYERS = [
    *(
        "errors",
        "metric_modes",
        "project",
        "shared_context",
        "console",
        "threads",
        "files",
        "memory",
        "quiet",
        "private",
        "networks",
        "tables",
    ),
    *("data", "tasks", "members", "callbacks", "checkpoint", "config", "models", "inference"),
    *("report", "runs", "estimators", "cli", "__init__", "__main__"),
]


def trees():
    return {file: ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")}


def test_imports_point_one_way():
    upwards = set()
    for file, tree in trees().items():
        layer = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        modules = (node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
        imported = {module.split(".")[1] for module in modules if module.startswith("litmlp.")}
        for other in imported - {"migrations"} if layer != "migrations" else ():
            upwards |= {(layer, other)} if LAYERS.index(other) > LAYERS.index(layer) else set()
    assert upwards == set()


@pytest.mark.slow
def test_any_module_can_be_imported_first():
    code = """
import importlib, sys
for module in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("litmlp")]:
        del sys.modules[name]
    importlib.import_module(module)
"""
    modules = ["migrations", "inference.predictor", "report.result", "runs.fit", *LAYERS[:-2]]
    subprocess.run([sys.executable, "-c", code, *(f"litmlp.{m}" for m in modules)], check=True)


def test_private_names_of_libraries_stay_in_one_file():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__") and name.strip("_")

    found = set()
    for file, tree in trees().items():
        nodes = list(ast.walk(tree)) if file.name != "private.py" else []
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        used = {node.attr for node in attributes} - own - {"_exit"}  # os._exit is public
        for node in nodes:
            if isinstance(node, ast.ImportFrom):
                used |= {*node.module.split("."), *(each.name for each in node.names)}
        found |= {(file.name, name) for name in used if is_private(name)}
    assert found == set()


def test_the_private_names_are_where_they_were():
    trainer = RunTrainer(logger=False)
    assert "register_signal_handlers" in inspect.getsource(Trainer._run)
    assert callable(type(trainer._signal_connector).register_signal_handlers)
    assert "self._broadcast_sigterm_tensor()" in inspect.getsource(_TrainingEpochLoop.advance)
    assert "self.on_advance_end(data_fetcher)" in inspect.getsource(_TrainingEpochLoop.run)
    assert "self.on_advance_end()" in inspect.getsource(type(trainer.fit_loop).run)
    assert {"_restarting", "_last_train_dl_reload_epoch"} <= vars(trainer.fit_loop).keys()
    assert "is_param_in_hook_signature(" in inspect.getsource(_TrainingEpochLoop._build_kwargs)
    assert "datahook_selector.get_instance(" in inspect.getsource(LightningModule._call_batch_hook)
    assert "self[key].to(" in inspect.getsource(_ResultCollection)
    assert "self.update_metrics(key, " in inspect.getsource(_ResultCollection)
    assert callable(_ResultCollection._forked_name)
    assert hasattr(trainer.fit_loop, "_data_fetcher")
    assert trainer._accelerator_connector.strategy._lightning_module is None
    assert "pl_module._current_fx_name = " in inspect.getsource(call._call_callback_hooks)
    assert "_step_supports_amp_scaling" in inspect.getsource(amp._optimizer_handles_unscaling)
    assert "_step_supports_amp_scaling" in vars(torch.optim.Adam([torch.ones(1)], fused=True))
    assert "_orig_mod.bias" in torch.compile(torch.nn.Linear(1, 1), backend="eager").state_dict()


@pytest.mark.parametrize(
    "flags", ["--recipe digits", "--data.path customers.csv --data.target Churn --data.folds 2"]
)
def test_a_run_is_bit_for_bit_the_same_without_the_speed_patches(
    cli, monkeypatch, customers, flags
):
    from litmlp.models import LitMLP

    before = dict(vars(RunTrainer)), dict(vars(LitMLP)), dict(vars(LightningModule))
    patched = cli(f"fit {flags} --trainer.max_epochs 3").run
    assert (dict(vars(RunTrainer)), dict(vars(LitMLP)), dict(vars(LightningModule))) == before
    monkeypatch.setattr("litmlp.runs.trainer.SpeedPatches", Callback)
    plain = cli(f"fit {flags} --trainer.max_epochs 3").run
    assert (plain.history, plain.metrics) == (patched.history, patched.metrics)
    for name in "best", "last":
        assert_identical(plain.weights(name), patched.weights(name))


def test_a_step_on_the_cpu_does_not_look_for_a_gpu(cli, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: asked.append(1))
    cli("fit --recipe circles --trainer.max_epochs 100")
    assert len(asked) < 10
