"""Which weights a run keeps, and where a metric's direction comes from."""

import json
from functools import partial

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from parity_runs import write_config
from support import assert_identical, bare_trainer

import litmlp
from litmlp.callbacks import BestWeights
from litmlp.data import Circles
from litmlp.metric_modes import find_metric_mode
from litmlp.models import LitMLP
from litmlp.networks import MLP

OVERFITTING = "fit --recipe circles --data.samples 80 --data.noise 0.3 --trainer.max_epochs 200"


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize(
    ("flags", "select"),
    [("--monitor val/auroc", max), ("--monitor val/f1 --metric_mode min", min)],
)
def test_monitor_selects_the_best_step(cli, flags, select, members):
    run = cli(f"{OVERFITTING} {flags} --model.members {members}").run
    name = flags.split()[1]
    curve = run.history[name]
    assert run.checkpoint()["global_step"] == select(curve, key=curve.get)
    assert run.metrics[name] == pytest.approx(select(curve.values()))


def test_members_select_their_own_step_by_accuracy():
    flags = "--data.samples 80 --data.noise 0.3 --model.members 4"
    result = litmlp.fit(recipe="circles", flags=flags, max_epochs=200, monitor="val/accuracy")
    medians = result.history["members/val_accuracy_median"].values()
    assert len(set(result.best_steps)) > 1
    assert result.scores["members/val/accuracy_max"] >= max(medians)


def test_last_weights_are_kept_while_validating(cli):
    best = cli(OVERFITTING).run
    last = cli(f"{OVERFITTING} --keep_weights last").run
    assert best.checkpoint()["global_step"] < 200
    assert last.history["val/loss"] == best.history["val/loss"]
    assert_identical(last.weights(), best.weights("last"))
    assert last.metrics["val/loss"] == pytest.approx(last.history["val/loss"][200])


def test_flags_override_own_model_checkpoint(cli):
    command = f"fit --config {write_config('dict_batches')}"
    run = cli(f"{command} --keep_weights last").run
    assert_identical(run.weights(), run.weights("last"))
    name = "val/acc/dataloader_idx_1"
    run = cli(f"{command} --monitor {name}").run
    assert run.checkpoint()["global_step"] == max(run.history[name], key=run.history[name].get)
    assert json.loads((run.path / "metric_modes.json").read_text())[name] == "max"


@pytest.mark.parametrize(
    "create_callback",
    [
        partial(ModelCheckpoint, "kept", monitor="val/auroc", mode="min"),
        partial(BestWeights, "val/auroc", "min"),
    ],
)
def test_litmlp_follows_a_callbacks_monitor_under_any_trainer(create_callback):
    reference = ModelCheckpoint("reference", monitor="val/auroc", mode="min")
    callback = create_callback()
    callbacks = [callback] if isinstance(callback, ModelCheckpoint) else [callback, reference]
    trainer = bare_trainer(max_epochs=10, callbacks=callbacks, enable_checkpointing=True)
    module, data = LitMLP(network=partial(MLP, hidden=[8])), Circles(samples=200)
    trainer.fit(module, datamodule=data)
    (scores,) = trainer.validate(module, data, verbose=False)
    assert scores["val/auroc"] == pytest.approx(callbacks[-1].best_model_score.item())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--monitor val/auroc_", "Choose from: .*val/auroc"),
        ("--monitor val/loss --data.val_size 0", "needs validation"),
        ("--metric_mode max", "Add --monitor"),
    ],
)
def test_unusable_monitor_is_refused(flags, message):
    with pytest.raises(litmlp.LitmlpError, match=message):
        litmlp.fit(recipe="circles", flags=flags, max_epochs=2)


def test_direction_is_never_guessed(refused):
    assert "--metric_mode" in refused(f"fit --config {write_config('gan')} --monitor std_gap")
    for name in "val_loss", "val/log_loss", "val/coverage", "loss/accuracy":
        assert find_metric_mode(name) is None
    assert find_metric_mode("val/price/width") == "min"
    assert find_metric_mode("val/loss", {"val/loss": "max"}) == "max"
