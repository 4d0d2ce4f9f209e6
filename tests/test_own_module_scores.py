"""The final scores of a user's own module are those of its kept weights, on its own split."""

from contextvars import copy_context
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from ordinary_modules import Classifier, TupleData, create_mlp
from support import assert_identical, bare_trainer
from torch.utils.data import DataLoader, random_split

import litmlp
from litmlp.project import PROJECT_PACKAGE


class BuiltInSetup(Classifier):
    """Its evaluation samples, depends on the epoch, and uses the logger."""

    def __init__(self, learning_rate: float = 0.1):
        super().__init__()
        self.learning_rate = learning_rate

    def setup(self, stage):
        self.net = create_mlp(4, 3)

    def validation_step(self, batch, batch_idx):
        noise = 0.1 * torch.rand(()) + 0.05 * self.current_epoch
        self.log("val/loss", self.compute_loss(batch) + noise)

    def test_step(self, batch, batch_idx):
        self.log("test/loss", self.compute_loss(batch) + 0.1 * torch.rand(()))

    def on_test_epoch_end(self):
        self.logger.experiment.add_histogram("bias", self.net[0].bias)
        Path(self.logger.log_dir, "tested").touch()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate)


class RandomSplit(TupleData):
    def setup(self, stage):
        self.splits = random_split(self.create_dataset(90), [50, 20, 20])

    def train_dataloader(self):
        return DataLoader(self.splits[0], batch_size=10, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.splits[1], batch_size=10)

    def test_dataloader(self):
        return DataLoader(self.splits[2], batch_size=10)


@pytest.mark.parametrize("selects_by", ["ModelCheckpoint", "monitor"])
def test_scores_are_those_of_the_selected_checkpoint(selects_by):
    seed_everything(0)
    stock = ModelCheckpoint("stock", monitor="val/loss")
    trainer = bare_trainer(max_epochs=8, callbacks=[stock], enable_checkpointing=True)
    trainer.fit(BuiltInSetup(), RandomSplit())
    seed_everything(0)
    (expected,) = bare_trainer(logger=True).test(
        BuiltInSetup(), RandomSplit(), ckpt_path=stock.best_model_path, verbose=False
    )
    expected["val/loss"] = stock.best_model_score.item()

    options = {"callbacks": ModelCheckpoint(monitor="val/loss")}
    options = {"monitor": "val/loss"} if selects_by == "monitor" else options
    result = litmlp.fit(BuiltInSetup(), RandomSplit(), max_epochs=8, **options)
    assert result.best_steps[0] < result.steps
    assert result.scores == expected
    assert_identical(result.model.state_dict(), torch.load(stock.best_model_path)["state_dict"])
    assert (result.folder / "tested").exists()


def test_weights_that_training_did_not_validate_are_validated_after_setup():
    module = BuiltInSetup()
    result = litmlp.fit(module, RandomSplit(), max_epochs=3, check_val_every_n_epoch=2)
    last = torch.load(result.folder / "checkpoints/last.ckpt")["state_dict"]
    assert_identical(module.state_dict(), last)
    assert result.scores["val/loss"] != result.history["val/loss"][10]


def test_sweep_scores_equal_those_of_fit(cli):
    command = f"--model {__name__}.BuiltInSetup --data {__name__}.RandomSplit --monitor val/loss"
    command += " --trainer.max_epochs 4"
    run = cli(f"fit {command}", logs=True).run
    expected = run.metrics
    out = cli(f"test --ckpt_path {run.path} --config {run.path}/config.yaml").out
    assert f"{expected['test/loss']:.4f}" in out
    cli(f"sweep {command} --vary model.learning_rate [0.1,0.001] --seeds 1")
    (table,) = Path().glob("lightning_logs/*/sweep_*/sweep.csv")
    assert dict(pd.read_csv(table).loc[0, list(expected)]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model probes.OwnModule --model.rat 1", "Did you mean --model.rate?"),
        ("--model probes.OwnModule --lr 1", "--model.rate"),
        ("--model probes.OwnModul", "Did you mean OwnModule?"),
    ],
)
def test_errors_suggest_the_own_classs_names(refused, flags, message):
    assert message in refused(f"fit --data probes.Loaders {flags}")


def test_missing_test_step_is_named(cli, refused, monkeypatch):
    monkeypatch.delattr("probes.OwnModule.test_step")
    run = cli("fit --data probes.Loaders --model probes.OwnModule --trainer.max_epochs 1").run
    assert "needs a test_step" in refused(f"test --ckpt_path {run.path} -c {run.path}/config.yaml")


def test_finished_one_cycle_schedule_cannot_be_extended(cli, refused):
    command = "fit --recipe xor --model.scheduler OneCycleLR --model.scheduler.max_lr 1 --resume"
    run = cli(command, "--trainer.max_epochs", 10).run
    assert "--init_from" in refused(command, "--trainer.max_epochs", 20)
    assert (run.path / "metrics.json").exists()


def test_projects_help_omits_the_flags_of_litmlp(cli):
    def get_project_help():
        PROJECT_PACKAGE.set("my_project")
        return cli("fit --help").out

    text = copy_context().run(get_project_help)
    assert text.startswith("usage: python -m my_project fit")
    assert "--monitor" in text and "--model.NAME" in text
    assert "--model.members" not in text and "--model.members" in cli("fit --help").out
