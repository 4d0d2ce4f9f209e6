"""A LitMLP subclass's forward, training step and evaluation step, with members and ranks."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.plugins import TorchSyncBatchNorm
from support import ROOT, assert_identical, bare_trainer, finish, launch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchmetrics import SumMetric

import litmlp
from litmlp.data import XOR, Circles, Iris
from litmlp.models import LitMLP, Sizes
from litmlp.networks import MLP, Stack, TabularMLP

IN_MEMORY = {"save": False, "verbose": False}


def transform(features):
    return 3 * features[:, [1, 0]].square()  # the indexing is right only for one member's rows


class CallsSuper(LitMLP):
    def forward(self, features):
        return 2 * super().forward(transform(features))


class CallsNet(LitMLP):
    def forward(self, features):
        return 2 * self.net(transform(features))


class TransformingNetwork(nn.Module):
    def __init__(self, factory, inputs, outputs):
        super().__init__()
        self.inner = factory(inputs, outputs)

    def forward(self, features):
        return 2 * self.inner(transform(features))


class TextbookStep(LitMLP):
    def training_step(self, batch, batch_idx):
        features, targets = batch
        return binary_cross_entropy_with_logits(self(features), targets)


class MeanOverMembers(LitMLP):
    def training_step(self, batch, batch_idx):
        logits = self.members.compute_logits(self, batch[0])
        return binary_cross_entropy_with_logits(logits, batch[1].expand_as(logits))


class CountsRows(LitMLP):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.row_count = SumMetric()

    def count_rows(self, split, batch):
        self.row_count.update(len(batch[0]))
        self.log(f"{split}/metric_rows", self.row_count, batch_size=1)
        self.log(f"{split}/summed_rows", float(len(batch[0])), reduce_fx="sum", sync_dist=True)
        self.outputs.append(self.members.outputs(self, batch))

    def validation_step(self, batch, batch_idx):
        self.count_rows("val", batch)

    def test_step(self, batch, batch_idx):
        self.count_rows("test", batch)


@pytest.mark.parametrize(
    ("subclass", "members", "folds"),
    [(CallsSuper, 1, 1), (CallsNet, 1, 1), (CallsSuper, 2, 1), (CallsNet, 2, 2)],
)
def test_overridden_forward_equals_same_code_in_network(subclass, members, folds):
    network = partial(MLP, hidden=[4], norm="batch")

    def fit(model):
        data = Circles(samples=100, folds=folds)
        return litmlp.fit(model, data, max_epochs=5, precision="64-true", **IN_MEMORY)

    actual = fit(subclass(network=network, members=members))
    expected = fit(LitMLP(network=partial(TransformingNetwork, network), members=members))
    for split in "train", "val":
        tag = f"{split}/loss"
        assert actual.history[tag] == pytest.approx(expected.history[tag], abs=1e-9)
    assert actual.scores["test/loss"] == pytest.approx(expected.scores["test/loss"], abs=1e-6)
    rows = torch.randn(7, 2, dtype=torch.float64)
    torch.testing.assert_close(
        copy.deepcopy(actual.model).eval()(rows), expected.model.eval()(rows)
    )


@pytest.mark.slow
@pytest.mark.parametrize("folds", [1, 2])
def test_overridden_forward_is_reported_predicted_and_exported(cli, folds):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = cli(
        f"fit --data litmlp.data.Circles --model test_subclasses.CallsSuper --data.folds {folds} "
        "--model.network litmlp.networks.TabularMLP --trainer.max_epochs 20",
        logs=True,
    ).run
    predictor = litmlp.load(run.path, trust=[CallsSuper])
    rows = pd.DataFrame({"x1": [0.1, 0.9, -0.4], "x2": [0.7, 0.0, -0.8]})
    features = transform(predictor.data.preparation.features(rows)).float()
    logits = predictor.model.net(features if folds == 1 else features.expand(folds, -1, -1))
    expected = (2 * logits).sigmoid().view(folds, -1).mean(dim=0).detach()
    np.testing.assert_allclose(predictor.predict_proba(rows).iloc[:, 1], expected, atol=1e-6)

    cli(f"export --ckpt_path {run.path} --config {run.path}/config.yaml --output model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    (exported,) = session.run(["probabilities"], {name: rows[name].to_numpy() for name in rows})
    np.testing.assert_allclose(exported[:, 1], expected, atol=1e-5)


def test_forward_with_shared_parameter_is_rejected_for_members():
    class Scaled(LitMLP):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.scale = nn.Parameter(torch.ones(1))

        def forward(self, features):
            return self.scale * self.net(features)

    assert litmlp.fit(Scaled(), XOR(), max_epochs=2, **IN_MEMORY).model.scale != 1
    with pytest.raises(litmlp.LitmlpError, match="parameter scale is outside the network"):
        litmlp.fit(Scaled(members=2), XOR(), max_epochs=2, **IN_MEMORY)
    with pytest.raises(litmlp.LitmlpError, match="compile"):
        litmlp.fit(CallsNet(members=2, compile=True), XOR(), max_epochs=2, **IN_MEMORY)


def test_textbook_step_trains_one_network():
    textbook = litmlp.fit(TextbookStep(), XOR(), max_epochs=5, **IN_MEMORY)
    builtin = litmlp.fit(LitMLP(), XOR(), max_epochs=5, **IN_MEMORY)
    assert_identical(textbook.model.state_dict(), builtin.model.state_dict())
    assert textbook.history["train/loss"] == builtin.history["train/loss"]


@pytest.mark.parametrize("subclass", [TextbookStep, MeanOverMembers])
@pytest.mark.parametrize(("members", "folds"), [(8, 1), (1, 2)])
def test_step_without_member_losses_is_rejected(subclass, members, folds):
    model = subclass(members=members, network=TabularMLP)
    with pytest.raises(litmlp.LitmlpError, match=r"super\(\).training_step"):
        litmlp.fit(model, Circles(samples=50, folds=folds), max_epochs=2, **IN_MEMORY)


def test_custom_step_can_predict_without_gradients():
    class Predicting(LitMLP):
        def training_step(self, batch, batch_idx):
            with torch.no_grad():
                assert self(batch[0]).shape == (4, 1)
            return super().training_step(batch, batch_idx)

    custom = litmlp.fit(Predicting(members=2), XOR(), max_epochs=3, **IN_MEMORY)
    builtin = litmlp.fit(LitMLP(members=2), XOR(), max_epochs=3, **IN_MEMORY)
    assert_identical(custom.model.state_dict(), builtin.model.state_dict())


def test_calibration_does_not_leave_rows_in_metrics():
    result = litmlp.fit(CountsRows(), Circles(), max_epochs=2, **IN_MEMORY)
    assert result.scores["val/metric_rows"] == len(result.data.rows["val"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "val_count", "test_count"),
    [("litmlp.data.Circles", 120, 200), ("probes.Loaders", 13, 11)],
)
def test_sums_on_two_ranks_count_each_row_once(data, val_count, test_count):
    command = f"fit --data {data} --model test_subclasses.CountsRows --trainer.max_epochs 2 "
    command += f"--config {ROOT}/configs/trainer/ddp.yaml --trainer.accelerator cpu"
    run = finish(launch(command, "--trainer.logger=false")).run
    for name in "metric_rows", "summed_rows":
        assert set(run.history[f"val/{name}"].values()) == {val_count}
        assert run.metrics[f"val/{name}"] == val_count
        assert run.metrics[f"test/{name}"] == test_count


def test_stack_runs_layers_that_sync_batchnorm_inserts():
    networks = [MLP(3, 2, hidden=[4], norm="batch") for _ in range(2)]
    for network in networks:
        nn.init.normal_(network[1].weight)
    stack = TorchSyncBatchNorm().apply(Stack(copy.deepcopy(networks)))
    called_layers = []
    stack.network[1].register_forward_hook(lambda layer, *_: called_layers.append(type(layer)))
    features = torch.randn(2, 9, 3)
    for is_training in True, True, False:
        actual = stack.train(is_training)(features)
        expected = torch.stack(
            [
                network.train(is_training)(rows)
                for network, rows in zip(networks, features, strict=True)
            ]
        )
        torch.testing.assert_close(actual, expected)
        (actual.square().sum() + expected.square().sum()).backward()
    assert called_layers == [nn.SyncBatchNorm] * 3
    for index, network in enumerate(networks):
        torch.testing.assert_close(stack.network[1].weight.grad[index], network[1].weight.grad)
        state = {name: value[index] for name, value in stack.network.state_dict().items()}
        torch.testing.assert_close(state, dict(network.state_dict()))
    reverted = TorchSyncBatchNorm().revert(stack)
    torch.testing.assert_close(reverted.eval()(features), expected)


@pytest.mark.parametrize("was_attached", [False, True])
def test_loader_without_datamodule_reshuffles_each_epoch(was_attached):
    class Recording(LitMLP):
        def on_train_batch_start(self, batch, batch_idx):
            batches.append(batch[0])

    def fit(*data):
        batches.clear()
        bare_trainer(max_epochs=3, limit_val_batches=0).fit(Recording(sizes=sizes), *data)
        return torch.cat(batches).chunk(3)

    batches = []
    sizes = Sizes.of(Iris())
    attached = Iris(batch_size=32)
    expected = fit(attached)
    data = attached if was_attached else Iris(batch_size=32)
    epochs = fit(data.train_dataloader())
    assert not torch.equal(epochs[0], epochs[1])
    assert_identical(epochs, expected)
