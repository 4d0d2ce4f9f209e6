"""Every Python name that the README, docs, notebook and changelog of version 0.2.0 show still works."""

import dataclasses
import json
import signal
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback, LightningDataModule
from support import Run, assert_identical, bare_trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import litmlp
from litmlp.callbacks import Curves, Schedule
from litmlp.data import Iris, NamedBatch, Table, TabularDataModule
from litmlp.models import LitMLP, Sizes
from litmlp.networks import MLP, TabularMLP
from litmlp.tables import Target, Targets

pytestmark = pytest.mark.slow
QUIET = {"verbose": False, "logger": False}


class Shops(TabularDataModule):
    target_column = "sold"
    id_columns = ("receipt",)
    dropped_columns = ("secret",)
    unscaled_columns = ("visits",)
    fill_by: ClassVar = {"price": "region"}
    label_meanings: ClassVar = {"1": "sold out"}
    weight_column = "importance"
    regression = False
    log_target = False
    stratify_test = True
    plot_columns = True
    is_public = True

    def load(self):
        index = np.arange(120)
        columns = {"receipt": index + 1000, "secret": index % 2, "visits": index % 7}
        columns |= {"region": index % 3, "price": np.where(index % 10, index % 3 * 10.0, np.nan)}
        return pd.DataFrame(columns | {"importance": 1 + index % 4, "sold": index % 2})


class Revenue(Shops):
    target_column = "importance"
    weight_column = None
    regression = True
    log_target = True


class PenalizedNetwork(nn.Linear):
    def __init__(self, inputs: int, outputs: int, layout=None):
        super().__init__(inputs, outputs)
        self.layout = layout

    def penalty(self):
        return 1000 + self.weight.square().sum()


class EvaluationRecorder(Callback):
    def on_evaluation(self, trainer, evaluation):
        self.row_count = len(evaluation.logits)


class NoisyInputs(LitMLP):
    def training_step(self, batch, batch_idx):
        features, _ = batch
        self.last_batch = dataclasses.replace(batch, features=features + 0.1)
        self.last_loss = super().training_step(self.last_batch, batch_idx)
        return self.last_loss

    def configure_callbacks(self):
        self.recorder = EvaluationRecorder()
        return [*super().configure_callbacks(), self.recorder]


class TwoTargets(LightningDataModule):
    num_features = 3
    outcome = Targets([Target("a"), Target("b")])

    def train_dataloader(self):
        return DataLoader(TensorDataset(torch.randn(8, 3), torch.randn(8, 2)), batch_size=4)


def test_fit_result_load_and_predictor(customers):
    data = Table(path="churn.csv", target="Churn", folds=1)
    customers.assign(Churn=customers["Churn"][1:]).to_csv("churn.csv", index=False)
    result = litmlp.fit(
        data=data, name="churn", seed_everything=1, flags="--baselines false", max_epochs=3, **QUIET
    )
    assert isinstance(result, litmlp.Result)
    assert result.folder.resolve() == Path("lightning_logs/churn/version_0").resolve()
    assert result.scores == json.loads((result.folder / "metrics.json").read_text())
    assert isinstance(result.model, LitMLP)
    assert any(isinstance(module, TabularMLP) for module in result.model.modules())
    assert list(result.history["val/loss"])[-1] == list(result.history["train/loss"])[-1]
    assert result.notes  # on the row without a label
    evaluation = result.evaluations["test"]
    assert len(evaluation.logits) == len(evaluation.targets) == 80
    assert "accuracy" in result._repr_html_()

    model = litmlp.load(result.folder)
    assert {"spend", "plan"} <= set(model.data.preparation.schema.inputs)
    probabilities = model.predict_proba(customers)
    np.testing.assert_allclose(model.outputs(customers)[:, -1], probabilities["Yes"])
    assert list(model.predict_table(customers)) == ["Churn", "probability_No", "probability_Yes"]
    reading = {"decimal": ".", "day_first": False, "separator": ";", "encoding": "utf-16"}
    customers.to_csv("rows.csv", index=False, sep=";", encoding="utf-16")
    customers.to_excel("rows.xlsx", sheet_name="new", index=False)
    expected_labels = probabilities.idxmax(axis=1).tolist()
    assert model.predict("rows.csv", **reading, header=True).tolist() == expected_labels
    assert model.predict("rows.xlsx", sheet="new").tolist() == expected_labels
    assert set(litmlp.load(result.folder, threshold=1e-6).predict(customers)) == {"Yes"}
    with pytest.raises(litmlp.LitmlpError, match="`interval`"):
        litmlp.load(result.folder, interval=0.8)


def test_stopping_and_resuming():
    fit = partial(litmlp.fit, recipe="circles", max_epochs=6, splits=["val"], **QUIET)
    expected = fit(save=False)
    assert list(expected.evaluations) == ["val"]
    callback = {"class_path": "probes.SignalAt", "init_args": {"batch": 3, "name": "SIGUSR1"}}
    flags = ["--trainer.callbacks", json.dumps([callback])]
    with pytest.raises(litmlp.errors.Stopped) as stopped:
        fit(flags=flags)
    assert stopped.value.signal == signal.SIGUSR1
    last_path = "lightning_logs/circles/version_0/checkpoints/last.ckpt"
    for options in {"ckpt_path": last_path, "name": "copy"}, {"resume": True}:
        resumed = fit(flags=flags, **options)
        assert resumed.scores["val/loss"] == expected.scores["val/loss"]


def test_sweep():
    result = litmlp.sweep({"lr": [1e-6, 0.03]}, seeds=2, recipe="circles", max_epochs=40, **QUIET)
    assert list(map(float, result.best.values())) == [0.03]
    assert len(result.table) == 4
    assert "0.03" in result._repr_html_()


def test_estimators(customers):
    features = customers[["spend", "age"]]
    classifier = litmlp.Classifier(threshold="f1", decimal=".", day_first=False, max_epochs=2)
    classifier.fit(features, customers["Churn"], sample_weight=1 + np.arange(400) % 2)
    classifier.save("churn.ckpt")
    assert litmlp.load("churn.ckpt").predict(features).tolist() == list(
        classifier.predict(features)
    )

    regressor = litmlp.Regressor(loss="huber", log_target=True, interval=0.9, max_epochs=2)
    low, high = (
        regressor.fit(features[["age"]], features["spend"]).predict_interval(features[["age"]]).T
    )
    assert (low < high).all()


def test_litmlp_under_a_stock_trainer():
    data = Iris()
    options = {"patience": 0.5, "averaging": 0.5, "threshold": 0.5, "members": 2}
    module = LitMLP(sizes=Sizes.of(data), network=partial(MLP, hidden=[16]), **options)
    assert module.members.count == 2
    assert module.hparams["patience"] == 0.5
    curves = Curves()
    trainer = bare_trainer(max_epochs=4, callbacks=[Schedule(), curves], log_every_n_steps=1)
    trainer.fit(module, datamodule=data)
    assert curves.history["train/loss"]
    trainer.save_checkpoint("iris.ckpt")
    assert_identical(LitMLP.load_from_checkpoint("iris.ckpt").state_dict(), module.state_dict())

    run = Run(litmlp.fit(recipe="xor", max_epochs=4, flags="--model.averaging 0.5", **QUIET).folder)
    assert run.checkpoint("last")["current_model_state"].keys() == run.weights("last").keys()


def test_data_that_is_not_a_table():
    module = LitMLP(sizes=Sizes(3, Target("kind", ["a", "b", "c"])))
    dataset = TensorDataset(torch.randn(6, 3), torch.arange(6) % 3)
    bare_trainer(max_epochs=1).fit(module, DataLoader(dataset, batch_size=3))
    assert module(torch.randn(5, 3)).shape == (5, 3)

    result = litmlp.fit(LitMLP(), TwoTargets(), max_epochs=1, **QUIET)
    predictions = litmlp.load(result.folder, trust=[TwoTargets]).predict(torch.randn(5, 3))
    assert list(predictions) == ["a", "b"]


def test_subclasses_and_their_hooks():
    module = NoisyInputs(network=PenalizedNetwork)
    data = Shops(scaling="standard")
    result = litmlp.fit(module, data, max_epochs=2, verbose=False)
    assert isinstance(module.last_batch, NamedBatch)
    assert len(module.last_batch.weights.unique()) == 4
    assert module.last_loss > 1000
    assert module.recorder.row_count in {len(split.logits) for split in result.evaluations.values()}

    schema = data.preparation.schema
    assert list(schema.identifiers) == ["receipt"]
    assert set(schema.inputs) == {"visits", "region", "price"}
    features, targets = data.tensors("test")
    assert targets.mean() == 0.5
    assert set(features[:, 0].tolist()) <= set(range(7))
    assert len(set(map(tuple, features[:, 1:3].tolist()))) == 3  # each region has one price
    assert "sold out" in (result.folder / "report.html").read_text()

    revenue = litmlp.fit(LitMLP(), Revenue(), max_epochs=1, save=False, **QUIET)
    assert "test/log_rmse" in revenue.scores


def test_layout_describes_categories_with_many_labels():
    index = np.arange(3000)
    frame = pd.DataFrame({"shop": [f"shop {number % 300}" for number in index], "y": index % 7 % 2})
    frame.to_csv("shops.csv", index=False)
    data = Table(path="shops.csv", target="y", kinds={"shop": "category"}, folds=1)
    module = LitMLP(sizes=Sizes.of(data), network=PenalizedNetwork)
    (layout,) = (child.layout for child in module.modules() if isinstance(child, PenalizedNetwork))
    (label_count,) = layout.embedded
    ((base, digit_values),) = layout.place_values
    assert 256 <= label_count <= base * digit_values[0]
