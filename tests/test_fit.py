"""`litmlp.fit`, from a script and from a notebook."""

import json
import os
import re
import signal
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback
from probes import OwnModule, SignalAt
from support import ROOT, Run, assert_identical
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import litmlp
from litmlp.data import Iris, Table
from litmlp.errors import Stopped
from litmlp.models import LitMLP
from litmlp.networks import MLP


def files_of(folder):
    return {str(path.relative_to(folder)).partition(".out.")[0] for path in folder.rglob("*")}


def test_it_writes_the_command_lines_run_folder(cli):
    run = cli("fit --recipe circles --trainer.max_epochs 30 --lr 0.05", logs=True).run
    result = litmlp.fit(recipe="circles", max_epochs=30, flags="--lr 0.05")
    assert result.folder == Path("lightning_logs/circles/version_1")
    assert result.scores == run.metrics == Run(result.folder).metrics
    assert result.history == run.history
    assert files_of(result.folder) == files_of(run.path)
    assert (result.folder / "config.yaml").read_text() == (run.path / "config.yaml").read_text()
    assert_identical(dict(result.model.state_dict()), dict(run.weights()))
    assert len(result.evaluations["test"].logits) == 200
    assert "test/accuracy" in repr(result)
    graph = EventAccumulator(str(result.folder)).Reload().Graph()
    assert any("ReLU" in node.name for node in graph.node)


def test_objects_get_a_config_that_repeats_their_run(cli):
    model = LitMLP(network=partial(MLP, hidden=[7]), optimizer=partial(torch.optim.SGD, lr=0.2))
    stop = EarlyStopping("val/loss", min_delta=0.05)
    result = litmlp.fit(
        model, Iris(batch_size=20), seed_everything=5, callbacks=[stop], logger=False
    )
    assert result.folder == Path("lightning_logs/iris/version_0")
    assert result.steps < 600
    assert cli(f"fit --config {result.folder}/config.yaml").run.metrics == result.scores


def test_a_table_brings_the_default_model_and_its_notes(customers):
    customers.assign(Churn=["", *customers["Churn"][1:]]).to_csv("t.csv", index=False)
    result = litmlp.fit(data=Table(path="t.csv", target="Churn"), max_epochs=2, logger=False)
    settings = yaml.safe_load((result.folder / "config.yaml").read_text())
    assert settings["model"]["init_args"]["network"]["class_path"] == "litmlp.networks.TabularMLP"
    assert result.scores["members/count"] == 8
    assert any(note.startswith("Note: 1 x row") for note in result.notes), result.notes


@pytest.mark.parametrize(("model", "saved_step"), [(LitMLP, 4), (OwnModule, 6)])
def test_it_stops_on_a_signal_and_resumes(model, saved_step):
    def fit(name, **more):
        torch.manual_seed(0)
        return litmlp.fit(
            model(), Iris(batch_size=40), name=name, max_epochs=3, logger=False, **more
        )

    whole = fit("whole")
    with pytest.raises(Stopped, match=f"saved after step {saved_step}"):
        fit("stopped", resume=True, callbacks=SignalAt(4))
    for _ in "going on", "finished":
        again = fit("stopped", resume=True, callbacks=SignalAt(4))
        assert (again.scores, again.history) == (whole.scores, whole.history)
        assert_identical(again.model.state_dict(), whole.model.state_dict())


def test_an_interrupt_without_checkpoints_is_a_keyboard_interrupt():
    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        litmlp.fit(recipe="xor", save=False, callbacks=LambdaCallback(on_validation_end=interrupt))
    assert signal.getsignal(signal.SIGINT) is before


def test_a_quiet_unsaved_run_leaves_nothing(capfd, recwarn):
    litmlp.fit(recipe="xor", max_epochs=3, save=False, verbose=False)
    assert (tuple(capfd.readouterr()), list(recwarn), list(Path().iterdir())) == (("", ""), [], [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recipe": "circels"}, "Did you mean circles"),
        ({"model": "circles"}, "recipe="),
        ({"data": [[1, 2]]}, r"Table\(path="),
        ({"recipe": "xor", "max_epoch": 3}, "Did you mean max_epochs"),
        ({"recipe": "xor", "model": LitMLP(), "flags": "--lr 1"}, "given as an object"),
        ({}, "no data"),
    ],
)
def test_a_wrong_call_says_what_to_do(arguments, message):
    with pytest.raises(litmlp.LitmlpError, match=message):
        litmlp.fit(**arguments)
    assert list(Path().iterdir()) == []


def test_a_run_that_crashed_is_listed_as_failed(cli):
    crash = LambdaCallback(on_validation_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        litmlp.fit(recipe="xor", logger=False, callbacks=crash)
    assert "xor/version_0  failed" in cli("runs").out


def in_a_notebook(*cells):
    """The messages of a real kernel that runs them."""
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc", ip="kernel")
    manager.start_kernel(env=os.environ | {"PATH": str(Path(sys.executable).parent)})
    client, messages = manager.blocking_client(), []
    try:
        client.wait_for_ready(timeout=60)
        for code in cells:
            client.execute_interactive(code, output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    return messages


@pytest.mark.slow
def test_the_shipped_notebook_runs_and_has_no_stored_outputs():
    cells = json.loads((ROOT / "docs/first_steps.ipynb").read_text())["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    assert not any(cell["outputs"] for cell in code)
    messages = in_a_notebook(*("".join(cell["source"]) for cell in code))
    assert [m["content"] for m in messages if m["msg_type"] in ("error", "stream")] == []
    shown = [m["content"]["data"] for m in messages if m["msg_type"] == "execute_result"]
    assert sum(each.get("text/html", "").startswith("<iframe") for each in shown) == 3
    assert re.fullmatch(r"\(1.0, 0\.\d+\)", shown[1]["text/plain"])
    assert "probability_malignant" in shown[-1]["text/plain"]


@pytest.mark.slow
def test_a_notebook_gets_one_bar():
    messages = in_a_notebook('import litmlp; litmlp.fit(recipe="circles").scores["test/accuracy"]')
    shown = [m["content"] for m in messages if m["msg_type"] not in ("status", "execute_input")]
    assert shown.pop()["data"]["text/plain"] == "1.0"
    assert {each.get("name") for each in shown} == {"stdout"}, shown
    lines = "".join(each["text"] for each in shown).split("\n")
    (bar,) = (line for line in lines if "/1,000" in line)
    assert bar.count("\r") > 1
    assert bar.rpartition("\r")[2].startswith("━" * 14 + " step 1,000/1,000")


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "mine"])
def test_mlflow_gets_the_runs_name_plots_and_scores(cli, monkeypatch, name):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow, store = pytest.importorskip("mlflow"), f"sqlite:///{Path.cwd()}/mlflow.db"
    logger = f"--trainer.logger MLFlowLogger --trainer.logger.tracking_uri {store}"
    logger += f" --trainer.logger.run_name {name}" if name else ""
    run = cli(f"fit --recipe xor --trainer.max_epochs 5 {logger}", logs=True).run
    client = mlflow.MlflowClient(store)
    (found,) = client.search_runs([client.get_experiment_by_name("lightning_logs").experiment_id])
    assert found.info.run_name == (name or "xor/version_0")
    assert found.data.metrics["test/loss"] == pytest.approx(run.metrics["test/loss"])
    plots = {Path(each.path).name for each in client.list_artifacts(found.info.run_id, "plots")}
    assert plots == {path.name for path in run.path.glob("plots/*")} != set()
