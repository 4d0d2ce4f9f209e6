import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from probes import probe
from support import assert_identical, bare_trainer

from litmlp.data import Iris
from litmlp.models import LitMLP
from litmlp.networks import MLP

CIRCLES = "fit --recipe circles --trainer.max_epochs 40"
OVERFITTING = "fit --recipe circles --data.samples 60 --data.noise 0.5 --trainer.max_epochs 300"


def printed_loss(outcome):
    return float(
        next(line for line in outcome.out.splitlines() if line.startswith("loss")).split()[1]
    )


def test_best_is_picked_on_validation_and_last_is_the_end(cli):
    run = cli(OVERFITTING).run
    losses = run.history["val/loss"]
    assert run.checkpoint()["global_step"] == min(losses, key=losses.get) < 300
    assert run.metrics["val/loss"] == pytest.approx(min(losses.values()))
    assert run.checkpoint("last")["global_step"] == 300
    for command, key in ("test", "test/loss"), ("validate", "val/loss"):
        loss = printed_loss(cli(f"{command} --ckpt_path {run.path}"))
        assert loss == pytest.approx(run.metrics[key], abs=1e-4)


def test_without_validation_the_last_weights_are_reported(cli, refused):
    run = cli(f"{OVERFITTING} --data.val_size 0").run
    assert_identical(run.weights(), run.weights("last"))
    assert "no validation rows" in refused(f"validate --ckpt_path {run.path}")


@pytest.mark.parametrize(
    "flags",
    [
        "--trainer.check_val_every_n_epoch 100",
        "--trainer.val_check_interval 100",
        "--data.batch_size 50 --trainer.max_steps 40 --trainer.check_val_every_n_epoch 7",
    ],
)
def test_the_last_step_always_validates(cli, flags):
    run = cli(f"{CIRCLES} {flags}").run
    assert list(run.history["val/loss"]) == [40]
    assert run.checkpoint()["global_step"] == 40


def test_scoring_needs_a_checkpoint_and_is_told_the_newest(cli, refused):
    assert "Run fit" in refused("test --recipe circles")
    cli(CIRCLES)
    newest = cli("fit --recipe xor --trainer.max_epochs 1").run.path / "checkpoints/best.ckpt"
    for command in "test --recipe circles", "validate", "predict", "test --ckpt_path best":
        assert str(newest) in refused(command)


def test_a_checkpoint_restores_the_data_and_a_flag_wins(cli):
    run = cli(
        f"{CIRCLES} --data.split_seed 7 --data.test_size 0.4 --model.network.activation elu"
    ).run
    test = f"test --ckpt_path {run.path}"
    original = printed_loss(cli(test))
    assert original == pytest.approx(run.metrics["test/loss"], abs=1e-4)
    assert printed_loss(cli(f"{test} --recipe circles")) == original
    assert printed_loss(cli(f"{test} --data.noise 0.5")) != original
    assert printed_loss(cli(f"{test} --model.network.activation tanh")) != original


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.network.hidden [3,3]", "do not fit"),
        ("--data.split_seed 1", "--data.split_seed 42"),
        ("--data.positive 0", "--data.positive"),
        ("--config other.yaml", "--model.network.activation relu"),
    ],
)
def test_a_change_that_the_weights_cannot_fit_is_refused(cli, refused, flags, message):
    Path("other.yaml").write_text("model: {init_args: {network: {init_args: {activation: tanh}}}}")
    assert message in refused(f"test --ckpt_path {cli(CIRCLES).run.path} {flags}")


def test_moved_or_changed_data_is_named_and_predict_needs_none(
    cli, refused, made_up_data, passengers
):
    run = cli("fit --recipe titanic --trainer.max_epochs 2 --data.data_dir data").run
    assert b"Passenger, No." not in (run.path / "checkpoints/last.ckpt").read_bytes()
    shutil.move("data", "moved")
    assert "--data.data_dir" in refused(f"test --ckpt_path {run.path}")
    cli(f"test --ckpt_path {run.path} --data.data_dir moved")
    assert (
        "120 predictions"
        in cli(f"predict --ckpt_path {run.path} --input moved/titanic_train.csv").out
    )
    passengers.assign(Fare=passengers["Fare"] + 1).to_csv("moved/titanic_train.csv", index=False)
    assert "data has changed" in refused(f"test --ckpt_path {run.path} --data.data_dir moved")


def test_a_model_built_in_python_opens_on_the_command_line(cli):
    model = LitMLP(network=partial(MLP, hidden=[5], activation="tanh"))
    trainer, data = bare_trainer(max_epochs=3), Iris(split_seed=4)
    trainer.fit(model, datamodule=data)
    trainer.save_checkpoint("python.ckpt", weights_only=False)
    settings = json.dumps(torch.load("python.ckpt", weights_only=True)["litmlp"])
    assert '"litmlp.networks.MLP"' in settings
    assert '"torch.optim.Adam"' in settings
    expected = trainer.test(model, datamodule=data, verbose=False)[0]["test/loss"]
    assert printed_loss(cli("test --ckpt_path python.ckpt")) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "network",
    [
        {"class_path": "planted.Network"},
        "planted.Network",
        '{class_path: "planted\\x2eNetwork"}',
        {
            "class_path": "torch.nn.TransformerEncoderLayer",
            "init_args": {"activation": "planted.f"},
        },
    ],
)
def test_a_checkpoint_cannot_make_us_import_anything(cli, refused, network):
    Path("planted.py").write_text("")
    checkpoint = cli(CIRCLES).run.checkpoint()
    checkpoint["litmlp"]["settings"]["model"]["init_args"]["network"] = network
    torch.save(checkpoint, "planted.ckpt")
    assert "--config" in refused("test --ckpt_path planted.ckpt")
    assert "planted" not in sys.modules


def test_damaged_and_foreign_files_are_refused(cli, refused):
    run = cli(CIRCLES).run
    Path("cut.ckpt").write_bytes((run.path / "checkpoints/best.ckpt").read_bytes()[:2000])
    Path("empty.ckpt").touch()
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save(torch.nn.Linear(1, 1), "pickled.ckpt")
    torch.save(run.checkpoint() | {"litmlp": {"format": 999}}, "future.ckpt")
    for name, message in {
        "cut": "cut short",
        "empty": "cut short",
        "foreign": "not written by litmlp",
        "pickled": "not a litmlp checkpoint",
        "future": "Upgrade",
        "absent": "no checkpoint at absent.ckpt",
    }.items():
        assert message in refused(f"test --ckpt_path {name}.ckpt")


def test_a_checkpoint_is_written_beside_its_target_and_renamed(cli, monkeypatch):
    renames, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: renames.append(paths) or replace(*paths))
    cli(CIRCLES)
    assert {"best.ckpt", "last.ckpt"} <= {target.name for _, target in renames}
    assert all(source.parent == target.parent for source, target in renames)


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(cli):
    outcome = cli(CIRCLES, probe("PoisonAt", step=21), status=2)
    assert "Try a smaller --lr" in outcome.err
    assert outcome.run.checkpoint()["global_step"] == 20
    for name in "best", "last":
        assert all(weight.isfinite().all() for weight in outcome.run.weights(name).values())
    assert not (outcome.run.path / "metrics.json").exists()
    assert "NaN" in cli("fit --recipe exam_scores --lr 1e-4", status=2).err
