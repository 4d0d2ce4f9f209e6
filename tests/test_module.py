"""LitMLP under a stock Trainer, and what people reach for when they make it their own."""

import json
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import (
    BackboneFinetuning,
    EMAWeightAveraging,
    StochasticWeightAveraging,
)
from lightning.pytorch.cli import LightningCLI
from probes import Loaders
from support import assert_identical, bare_trainer, mostly_slow
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.optim.lr_scheduler import CosineAnnealingLR, OneCycleLR, StepLR
from torch.utils.data import DataLoader, IterableDataset

import litmlp
from litmlp.callbacks import Curves, Schedule
from litmlp.config.recipes import TABLE, recipe_names, recipe_path
from litmlp.data import XOR, Circles, Iris
from litmlp.models import LitMLP, Sizes
from litmlp.tables import Target

QUIETLY = {"save": False, "verbose": False}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", mostly_slow([*recipe_names(), "a table"], quick=2))
def test_a_stock_trainer_ends_with_the_command_lines_weights(cli, name, made_up_data, customers):
    flags = ["--config", str(TABLE if name == "a table" else recipe_path(name))]
    if name == "a table":
        flags += ["--data.path=customers.csv", "--data.target=Churn", "--model.threshold=f1"]
        flags += ["--seed_everything=0", "--data.folds=3"]
    elif name.startswith(("titanic", "diabetes", "logistic")):
        flags += [f"--data.data_dir={made_up_data}"]
    flags += ["--trainer.max_epochs=-1", "--trainer.max_steps=59", "--trainer.val_check_interval=4"]
    flags += ["--trainer.check_val_every_n_epoch=null", "--trainer.logger=false"]
    flags += ["--trainer.accelerator=cpu"]
    run = cli("fit", *flags).run

    class Stock(LightningCLI):
        def add_arguments_to_parser(self, parser):
            parser.add_argument("--name")

    stock = Stock(
        args=[*flags, "--trainer.enable_progress_bar=false"], run=False, save_config_callback=None
    )
    stock.trainer.fit(stock.model, stock.datamodule)
    assert type(stock.trainer) is Trainer
    assert stock.trainer.global_step == run.checkpoint("last")["global_step"]
    assert_identical(dict(stock.model.state_dict()), dict(run.weights()))
    if name == "a table":
        assert stock.trainer.global_step < 59
        stock.trainer.save_checkpoint("stock.ckpt")
        assert litmlp.load("stock.ckpt").task.threshold == run.metrics["threshold"] != 0.5
        assert litmlp.load(stock.trainer.checkpoint_callback.best_model_path).task.threshold != 0.5


def test_it_is_a_plain_lightning_module_with_hparams_logs_and_a_graph():
    from lightning.pytorch.loggers import TensorBoardLogger

    model = LitMLP(sizes=Sizes.of(XOR()), optimizer=partial(torch.optim.SGD, lr=0.3), patience=0.9)
    assert LitMLP.__bases__ == (LightningModule,)
    assert (model.hparams.patience, model(model.example_input_array).shape) == (0.9, (2, 1))
    logger = TensorBoardLogger(".", log_graph=True)
    trainer = bare_trainer(
        max_epochs=6, logger=logger, log_every_n_steps=2, callbacks=[Schedule(), Curves()]
    )
    trainer.fit(model, XOR())
    events = EventAccumulator(logger.log_dir).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 3, 5]
    assert len(events.Scalars("val/loss")) == 6
    assert any("Linear" in node.name for node in events.Graph().node)
    trainer.save_checkpoint("a.ckpt")
    saved = json.dumps(torch.load("a.ckpt", weights_only=True)["hyper_parameters"])
    assert '"lr": 0.3' in saved


def test_with_its_sizes_it_needs_no_datamodule():
    data, model = Loaders(), LitMLP(sizes=Sizes(4, Target("kind", ["a", "b", "c"])))
    trainer = bare_trainer(max_epochs=2)
    trainer.fit(model, data.train_dataloader(), data.val_dataloader())
    trainer.save_checkpoint("a.ckpt")
    assert_identical(LitMLP.load_from_checkpoint("a.ckpt").state_dict(), model.state_dict())
    with pytest.raises(litmlp.LitmlpError, match="sizes="):
        bare_trainer(max_epochs=1).fit(LitMLP(), data.train_dataloader())
    with pytest.raises(litmlp.LitmlpError, match="1 folds, and the data has 3"):
        bare_trainer(max_epochs=1).fit(model, Iris(folds=3))


@pytest.mark.parametrize(
    "callback", [EMAWeightAveraging(), StochasticWeightAveraging(0.1), BackboneFinetuning()]
)
def test_a_callback_that_needs_the_network_sooner_is_told_the_remedy(callback):
    with pytest.raises(litmlp.LitmlpError, match=r"LitMLP\(sizes=Sizes.of\(data\)\)"):
        bare_trainer(max_epochs=1, callbacks=callback).fit(LitMLP(), Iris())
    bare_trainer(max_epochs=2, callbacks=callback).fit(LitMLP(sizes=Sizes.of(Iris())), Iris())


def rates(epochs=10, **arguments):
    trainer = {key: arguments.pop(key) for key in ("max_steps",) if key in arguments}
    model = LitMLP(optimizer=partial(torch.optim.SGD, lr=1e-3), **arguments)
    result = litmlp.fit(
        model, Iris(batch_size=51), max_epochs=epochs, log_every_n_steps=1, **QUIETLY | trainer
    )
    return list(result.history["learning_rate"].values())


def torchs_rates(scheduler, steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    scheduler, found = scheduler(optimizer), []
    for _ in range(steps):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return found


def test_one_cycle_spans_the_steps_that_are_trained():
    cycle = partial(OneCycleLR, max_lr=0.01)
    expected = torchs_rates(partial(cycle, total_steps=15), 15)
    assert rates(1000, scheduler=cycle, max_steps=15) == pytest.approx(expected)
    by_epoch = rates(1000, scheduler=cycle, scheduler_interval="epoch", max_steps=29)
    assert by_epoch[::2] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scheduler", "stated"),
    [
        (None, partial(StepLR, step_size=99)),
        (partial(CosineAnnealingLR, T_max=16), None),
        (partial(StepLR, step_size=3), None),
        (partial(OneCycleLR, max_lr=0.01), partial(OneCycleLR, max_lr=0.01, total_steps=16)),
    ],
)
@pytest.mark.parametrize("warmup", [4, 0.2])
def test_a_warm_up_goes_in_front_of_any_scheduler(scheduler, stated, warmup):
    after = torchs_rates(stated or scheduler, 16)
    found = rates(scheduler=scheduler, scheduler_interval="step", warmup=warmup)
    assert found == pytest.approx([after[0] * step / 4 for step in (1, 2, 3, 4)] + after)


def test_an_optimisers_own_zero_grad_is_called():
    class Counting(torch.optim.SGD):
        def zero_grad(self, *arguments):
            calls.append(super().zero_grad(*arguments))

    calls = []
    litmlp.fit(LitMLP(optimizer=Counting), XOR(), max_epochs=7, **QUIETLY)
    assert len(calls) == 7


def test_the_last_step_of_a_stream_validates():
    class Stream(IterableDataset):
        def __iter__(self):
            return ((torch.randn(4), row % 3) for row in range(123 * 2))

    class Streamed(Loaders):
        def train_dataloader(self):
            return DataLoader(Stream(), 2)

    result = litmlp.fit(LitMLP(), Streamed(), max_epochs=1, **QUIETLY)
    assert list(result.history["val/loss"]) == [100, 123]


class CompilesItself(LitMLP):
    def setup(self, stage):
        super().setup(stage)
        if stage == "fit":
            self.net = torch.compile(self.net, backend="eager")


@pytest.mark.parametrize("members", [1, 2])
def test_a_subclass_that_compiles_its_network_loads_and_resumes(members):
    def fit(epochs):
        model = CompilesItself(members=members, averaging=0.5)
        return litmlp.fit(model, Circles(), resume=True, max_epochs=epochs, logger=False)

    fit(2)
    result, rows = fit(4), pd.DataFrame({"x1": [0.1], "x2": [0.2]})
    expected = litmlp.Predictor(result.model, result.data).predict_proba(rows)
    found = litmlp.load(result.folder, trust=[CompilesItself]).predict_proba(rows)
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
@pytest.mark.parametrize(
    "flags", ["", "--model.members 2 --model.network litmlp.networks.TabularMLP"]
)
def test_compiling_changes_only_the_speed(cli, monkeypatch, flags):
    # With its usual eps, Adam makes a whole step of the rounding in a gradient that is nearly zero.
    command = f"fit --recipe circles --trainer.max_epochs 10 --model.optimizer.eps 1e-4 {flags}"
    if flags:
        command += " --model.network.dropout 0"
    torch.compiler.reset()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("inductor").absolute()))
    compiled = cli(command, "--model.compile", "true").run
    assert list(Path("inductor").rglob("*.so"))
    torch.testing.assert_close(compiled.weights(), cli(command).run.weights(), atol=1e-4, rtol=0)
    cli(f"predict --ckpt_path {compiled.path}")


def test_a_subclass_with_batches_and_logs_of_its_own_is_calibrated():
    class Named(LitMLP):
        def validation_step(self, batch, batch_idx):
            self.log("val/rows", float(len(batch["x"])), batch_size=1)
            super().validation_step((batch["x"], batch["y"]), batch_idx)

    features, targets = Circles().tensors("val")
    model = Named(sizes=Sizes.of(Circles()), threshold="recall:1")
    validation = [
        DataLoader([{"x": x, "y": y} for x, y in zip(features, targets, strict=True)], 50)
    ]
    bare_trainer(max_epochs=2).fit(model, Circles().train_dataloader(), validation)
    lowest = model(features)[targets > 0].sigmoid().min().item()
    assert lowest - 0.01 < model.task.threshold < lowest


@pytest.mark.parametrize("members", [1, 2])
def test_stochastic_weight_averaging_renews_batch_statistics_and_its_config_repeats(
    cli, members, recwarn
):
    run = cli(
        f"fit --recipe softmax_regression --model.members {members} --data.batch_size 51 "
        "--model.network.hidden [4] --model.network.norm batch --trainer.max_epochs 6 "
        "--trainer.callbacks+=StochasticWeightAveraging --trainer.callbacks.swa_lrs 0.05"
    ).run
    weights = {
        name.removeprefix("net.").removeprefix("network."): w for name, w in run.weights().items()
    }
    expected = weights["0.weight"] @ Iris().tensors("train")[0].mean(dim=0) + weights["0.bias"]
    torch.testing.assert_close(weights["1.running_mean"], expected)
    assert cli(f"fit --config {run.path}/config.yaml").run.metrics == run.metrics
    assert not [each for each in recwarn if "serialize" in str(each.message)]
