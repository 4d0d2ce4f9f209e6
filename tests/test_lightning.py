"""Lightning's own callbacks and Trainer flags have their documented effects on a LitMLP."""

import inspect
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import Callback
from lightning.pytorch import callbacks as shipped
from lightning.pytorch.loggers import CSVLogger
from support import assert_identical, bare_trainer
from torch.nn.utils import parameters_to_vector

import litmlp
from litmlp.data import Iris
from litmlp.models import LitMLP
from litmlp.networks import MLP

RATE = 0.1
CHECKS = {}


class Watch(Callback):
    """Notes what every step saw and did."""

    def __init__(self):
        self.batches, self.weights, self.rates, self.validations = [], [], [], []

    def on_train_start(self, trainer, module):
        self.weights.append(vector(module))

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.batches.append(batch[0])
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])
        if trainer.global_step == len(self.weights):
            self.weights.append(vector(module))

    def on_validation_end(self, trainer, module):
        if trainer.state.fn == "fit":
            self.validations.append(trainer.global_step)


def vector(module):
    return parameters_to_vector(module.parameters()).detach().clone()


class Training:
    """Iris in four batches an epoch, by plain SGD."""

    def __init__(self, members):
        self.members = members

    def __call__(self, *callbacks, val_size=0.15, rate=RATE, model=None, **trainer):
        self.watch = Watch()
        network, optimizer = partial(MLP, hidden=[5]), partial(torch.optim.SGD, lr=rate)
        result = litmlp.fit(
            LitMLP(network=network, optimizer=optimizer, members=self.members, **model or {}),
            Iris(batch_size=30, val_size=val_size),
            callbacks=[self.watch, *callbacks],
            **{"max_epochs": 5, "save": False, "verbose": False} | trainer,
        )
        self.trainer = result.model.trainer
        return result


def checks(*names):
    def register(check):
        CHECKS[" ".join(names)] = check
        return check

    return register


def logged(logger):
    logger.save()
    return pd.read_csv(Path(logger.log_dir, "metrics.csv"))


# Callbacks.


@checks("Callback", "LambdaCallback")
def _(train):
    epochs = []
    train(shipped.LambdaCallback(on_train_epoch_end=lambda t, _: epochs.append(t.current_epoch)))
    assert epochs == [0, 1, 2, 3, 4]


@checks("EarlyStopping")
def _(train):
    for monitor, val_size in ("val/loss", 0.15), ("train/loss", 0.15), ("train/loss", 0):
        stop = shipped.EarlyStopping(monitor, min_delta=10, patience=2)
        interval = {"val_check_interval": 4} if val_size else {}
        assert train(stop, val_size=val_size, **interval).steps == 12
    for callback in shipped.EarlyStopping("val/los"), shipped.ModelCheckpoint("kept", monitor="x"):
        with pytest.raises(litmlp.LitmlpError, match=r"monitors \S+, .*from: .*val/accuracy"):
            train(callback)


@checks("ModelCheckpoint", "Checkpoint")
def _(train):
    for weights_only in False, True:
        keep = shipped.ModelCheckpoint("kept", monitor="val/loss", save_weights_only=weights_only)
        train(keep, rate=1.0, model={"averaging": 0.5})
        model = LitMLP.load_from_checkpoint(keep.best_model_path)
        (scores,) = bare_trainer().validate(model, Iris(), verbose=False)
        assert scores["val/loss"] == pytest.approx(keep.best_model_score.item())


@checks("WeightAveraging", "EMAWeightAveraging")
def _(train):
    found = vector(train(shipped.WeightAveraging(), val_size=0).model)
    torch.testing.assert_close(found, torch.stack(train.watch.weights[1:]).mean(dim=0))

    result = train(
        shipped.EMAWeightAveraging(decay=0.5), save=True, logger=False, model={"averaging": 0.1}
    )
    averages = [train.watch.weights[1]]
    for weights in train.watch.weights[2:]:
        averages.append((averages[-1] + weights) / 2)
    if len(set(result.best_steps)) == 1:
        torch.testing.assert_close(vector(result.model), averages[result.best_steps[0] - 1])
    assert result.scores["val/loss"] <= min(result.history["val/loss"].values()) + 1e-3
    assert_identical(vector(litmlp.load(result.folder).model), vector(result.model))
    last = litmlp.load(result.folder / "checkpoints/last.ckpt").model
    torch.testing.assert_close(vector(last), averages[-1])


@checks("StochasticWeightAveraging")
def _(train):
    swa = shipped.StochasticWeightAveraging(RATE, swa_epoch_start=3, device="cpu")
    result = train(swa, save=True, logger=False, model={"patience": 0.01})
    at_epoch_starts = torch.stack([train.watch.weights[step] for step in (8, 12, 16)])
    torch.testing.assert_close(vector(result.model), at_epoch_starts.mean(dim=0))
    assert_identical(vector(litmlp.load(result.folder).model), vector(result.model))


@checks("BackboneFinetuning", "BaseFinetuning")
def _(train):
    train(shipped.BackboneFinetuning(unfreeze_backbone_at_epoch=2))
    weights, first_layer = train.watch.weights, slice(25 * train.members)
    assert_identical(weights[8][first_layer], weights[0][first_layer])
    assert not torch.equal(weights[8], weights[0])
    assert not torch.equal(weights[9][first_layer], weights[8][first_layer])


@checks("GradientAccumulationScheduler")
def _(train):
    assert train(shipped.GradientAccumulationScheduler({2: 2, 4: 4})).steps == 4 + 4 + 2 + 2 + 1
    assert train.watch.validations[-1] == 13


@checks("LearningRateMonitor", "DeviceStatsMonitor", "ThroughputMonitor", "log_every_n_steps")
def _(train):
    monitors = shipped.LearningRateMonitor(), shipped.DeviceStatsMonitor()
    throughput = shipped.ThroughputMonitor(lambda batch: len(batch[0]), window_size=2)
    train(*monitors, throughput, logger=(logger := CSVLogger(".")), log_every_n_steps=5)
    table = logged(logger)
    assert set(table["lr-SGD"].dropna()) == {RATE}
    assert table.filter(like="cpu_percent").count().any()
    assert table["train/samples"].max() == 5 * 102
    assert table["train/loss"].count() == 4


@checks("ModelSummary", "RichModelSummary")
def _(train, capsys):
    train(shipped.RichModelSummary())
    assert f"Total params: {43 * train.members}" in capsys.readouterr().out
    tables = []

    class Summary(shipped.ModelSummary):
        summarize = staticmethod(lambda table, *_, **__: tables.append(dict(table)))

    train(Summary(max_depth=-1))
    assert tables[0]["Type"].count("Linear") == 2


@checks("ProgressBar", "TQDMProgressBar", "RichProgressBar")
def _(train, capsys):
    for bar in shipped.TQDMProgressBar(), shipped.RichProgressBar():
        train(bar, verbose=True)
        printed = "".join(capsys.readouterr())
        assert "Epoch 4" in printed
        assert "step 20/20" not in printed


@checks("OnExceptionCheckpoint")
def _(train):
    fail = shipped.LambdaCallback(on_train_epoch_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(fail, shipped.OnExceptionCheckpoint("."))
    assert_identical(vector(litmlp.load("on_exception.ckpt").model), train.watch.weights[4])


@checks("SpikeDetection")
def _(train):
    @torch.no_grad()
    def spoil(trainer, module, *_):
        for weight in module.parameters() if trainer.global_step == 14 else ():
            weight *= -30

    spikes = shipped.SpikeDetection(window=3, warmup=1, rtol=5)
    with pytest.raises(litmlp.LitmlpError, match="SpikeDetection stopped"):
        train(shipped.LambdaCallback(on_train_batch_start=spoil), spikes)
    assert len(train.watch.weights) == 16


@checks("Timer", "max_time")
def _(train):
    dawdle = shipped.LambdaCallback(on_train_epoch_end=lambda *_: time.sleep(0.02))
    assert 0 < train(dawdle, max_epochs=-1, max_time=timedelta(seconds=0.1)).steps <= 24
    assert train.watch.validations[-1] == train.trainer.global_step


@checks("BasePredictionWriter")
def _(train):
    class Writer(shipped.BasePredictionWriter):
        def write_on_batch_end(self, trainer, module, prediction, *_):
            written.append(prediction)

    written, result = [], train()
    bare_trainer(callbacks=Writer()).predict(result.model, result.data)
    assert_identical(torch.cat(written), result.evaluations["test"].logits)


@checks("BatchSizeFinder", "LearningRateFinder", "ModelPruning")
def _(train):
    pruning = shipped.ModelPruning("l1_unstructured", amount=0.5)
    for callback in shipped.BatchSizeFinder(), shipped.LearningRateFinder(), pruning:
        with pytest.raises(litmlp.LitmlpError, match=f"^{type(callback).__name__} does not work"):
            train(callback, save=True)
        assert (train.watch.weights, list(Path().glob("*/*"))) == ([], [])


# Trainer flags.


@checks("max_epochs", "max_steps", "fast_dev_run")
def _(train):
    for limit, steps in ({"max_epochs": 3}, 12), ({"max_steps": 7}, 7), ({"fast_dev_run": 2}, 2):
        assert train(**limit).steps == train.watch.validations[-1] == steps


@checks("min_steps", "min_epochs")
def _(train):
    impatient = {"rate": 0.0, "model": {"patience": 0.05}}
    assert train(**impatient).steps == 2
    assert train(**impatient, min_steps=9).steps == 9
    assert train(**impatient, min_epochs=3).steps == 13
    assert train(min_epochs=5, val_check_interval=100).best_steps == [20] * train.members
    assert train(max_epochs=None, min_steps=701).steps == 704


@checks("limit_train_batches", "limit_val_batches", "limit_test_batches", "overfit_batches")
def _(train):
    assert train(limit_train_batches=0.5, limit_val_batches=0).steps == 10
    assert train.watch.validations == []
    assert "test/loss" not in train(limit_test_batches=0).scores
    assert train(overfit_batches=1).steps == 5
    assert all(torch.equal(batch, train.watch.batches[0]) for batch in train.watch.batches)


@checks("val_check_interval", "check_val_every_n_epoch", "num_sanity_val_steps")
def _(train):
    for interval, steps in (
        ({"val_check_interval": 7}, [7, 14, 20]),
        ({"val_check_interval": 0.5}, list(range(2, 21, 2))),
        ({"check_val_every_n_epoch": 2, "num_sanity_val_steps": 1}, [0, 8, 16, 20]),
    ):
        result = train(**interval)
        assert train.watch.validations == steps
        assert list(result.history["val/loss"]) == [step for step in steps if step]


@checks("accumulate_grad_batches")
def _(train):
    """Without validation rows the batches are equally long, and four of them are all the rows."""
    found = vector(train(val_size=0, accumulate_grad_batches=4).model)
    model = LitMLP(
        network=partial(MLP, hidden=[5]),
        optimizer=partial(torch.optim.SGD, lr=RATE),
        members=train.members,
    )
    litmlp.fit(model, Iris(val_size=0), max_epochs=5, save=False, verbose=False)
    torch.testing.assert_close(found, vector(model))


@checks("gradient_clip_val", "gradient_clip_algorithm")
def _(train):
    train(gradient_clip_val=0.01)
    first, second = train.watch.weights[:2]
    assert (second - first).norm() == pytest.approx(RATE * 0.01 * train.members**0.5, rel=1e-3)
    train(gradient_clip_val=0.01, gradient_clip_algorithm="value")
    assert (train.watch.weights[1] - first).abs().max() == pytest.approx(RATE * 0.01, rel=1e-3)


@checks("precision")
def _(train):
    usual = vector(train().model)
    for precision, dtype in (
        ("64-true", torch.float64),
        ("bf16-true", torch.bfloat16),
        ("bf16-mixed", torch.float32),
    ):
        found = vector(train(precision=precision).model)
        assert found.dtype == dtype
        assert 0 < (found.double() - usual).abs().max() < 0.05


@checks("reload_dataloaders_every_n_epochs")
def _(train):
    loaders = []
    note = shipped.LambdaCallback(
        on_train_epoch_start=lambda t, _: loaders.append(t.train_dataloader)
    )
    found = vector(train(note, reload_dataloaders_every_n_epochs=2).model)
    assert len(set(loaders)) == 3
    assert_identical(found, vector(train().model))


@checks("deterministic", "benchmark", "detect_anomaly", "inference_mode", "profiler")
def _(train):
    modes = []

    def note(*_):
        modes.append((torch.are_deterministic_algorithms_enabled(), torch.is_anomaly_enabled()))

    watch = shipped.LambdaCallback(
        on_train_batch_start=note,
        on_test_batch_start=lambda *_: modes.append(torch.is_inference_mode_enabled()),
    )
    try:
        flags = {"deterministic": True, "benchmark": False, "detect_anomaly": True}
        train(watch, **flags, inference_mode=False, profiler="simple")
    finally:
        torch.use_deterministic_algorithms(False)
    assert set(modes) == {(True, True), False}
    assert any("training_step" in name for name in train.trainer.profiler.recorded_durations)


@checks("barebones", "enable_checkpointing", "logger", "enable_progress_bar")
def _(train):
    """They drop files and output, and change nothing of the model."""
    settings = {"save": True, "rate": 30.0, "model": {"patience": 0.2, "averaging": 0.1}}
    usual = train(**settings, logger=False)
    assert usual.steps < 20
    for flags in {"barebones": True}, {"enable_checkpointing": False, "logger": False}:
        result = train(**settings, **flags)
        assert_identical(vector(result.model), vector(usual.model))
        assert (result.steps, result.scores) == (usual.steps, usual.scores)
        assert not (result.folder / "checkpoints").exists()


@pytest.mark.parametrize("members", [1, 3], ids=["one network", "a stack"])
@pytest.mark.parametrize("names", CHECKS)
def test_it_has_its_effect(names, members, request):
    fixtures = list(inspect.signature(CHECKS[names]).parameters)[1:]
    CHECKS[names](Training(members), *map(request.getfixturevalue, fixtures))


def test_no_callback_or_flag_is_left_out():
    elsewhere = {
        *("accelerator", "strategy", "devices", "num_nodes", "plugins"),  # test_ddp, test_devices
        *("sync_batchnorm", "use_distributed_sampler"),  # likewise
        *("callbacks", "default_root_dir", "enable_model_summary", "enable_autolog_hparams"),
        *("limit_predict_batches", "model_registry"),  # these do not touch training
    }
    flags = set(inspect.signature(bare_trainer().__class__).parameters)
    assert {*shipped.__all__, *flags} - elsewhere == set(" ".join(CHECKS).split())
