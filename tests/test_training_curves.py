"""Training curves of the primary metric, the logarithmic step axis, and the sine activation."""

import copy
import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score, roc_auc_score
from support import ROOT, finish, launch, logged

import litmlp
from litmlp.data import XOR, Circles, ExamScores, Iris, Table
from litmlp.models import LitMLP
from litmlp.networks import MLP, Stack
from litmlp.report.plots.training import learning_curves, plot_log_learning_curves

IN_MEMORY = {"save": False, "verbose": False}
FROZEN = partial(torch.optim.SGD, lr=0.0)


@pytest.mark.parametrize(("data", "metric"), [(XOR, "accuracy"), (ExamScores, "rmse")])
def test_training_metric_equals_previous_validation_on_same_rows(data, metric):
    history = litmlp.fit(LitMLP(), data(), max_epochs=12, **IN_MEMORY).history
    training = list(history[f"train/{metric}"].values())
    assert len(training) == 12
    assert training[1:] == pytest.approx(list(history[f"val/{metric}"].values())[:-1], rel=1e-5)


def test_training_metric_covers_accumulated_batches():
    result = litmlp.fit(
        LitMLP(optimizer=FROZEN),
        Iris(batch_size=40),
        max_epochs=1,
        accumulate_grad_batches=3,
        **IN_MEMORY,
    )
    features, targets = result.data.tensors("train")
    expected = accuracy_score(targets, result.model(features).argmax(dim=1))
    assert result.history["train/accuracy"] == pytest.approx({1: expected})


def test_imbalanced_table_records_weighted_auroc_of_each_member():
    class Recording(LitMLP):
        def on_train_batch_start(self, batch, batch_idx):
            self.batch = batch

    random = np.random.default_rng(0)
    columns = {"x": random.integers(9, size=300), "w": random.uniform(1, 5, 300)}  # x gives ties
    pd.DataFrame(columns).assign(y=random.random(300) < 0.15).to_csv("t.csv", index=False)
    data = Table(path="t.csv", target="y", weight="w", folds=2, batch_size=None, auto_group=False)
    model = Recording(optimizer=FROZEN, members=2)
    history = litmlp.fit(model, data, max_epochs=1, **IN_MEMORY).history
    batch = model.batch
    logits = model.members.compute_logits(model, batch.features).detach()
    areas = [
        roc_auc_score(batch.targets[k % 2], logits[k], sample_weight=batch.weights[k % 2])
        for k in range(4)
    ]
    assert history["train/auroc"][1] == pytest.approx(np.mean(areas))
    assert history["members/train_auroc_median"][1] == pytest.approx(np.median(areas))
    assert learning_curves(history, None).axes[1].get_ylabel() == "AUROC"


@pytest.mark.slow
def test_two_ranks_record_one_devices_training_metric(cli):
    command = "fit --recipe softmax_regression --trainer.max_epochs 4 --trainer.precision 64-true"
    two_ranks = f"--config {ROOT}/configs/trainer/ddp.yaml --trainer.accelerator cpu"
    run = finish(launch(f"{command} {two_ranks} --data.val_size 0.14 --data.batch_size 17")).run
    expected = cli(f"{command} --data.val_size 0.14 --data.batch_size 34").run.history
    assert run.history["train/accuracy"] == pytest.approx(expected["train/accuracy"])


@pytest.mark.slow
def test_long_run_gets_logarithmic_figure_with_early_points(cli):
    run = cli("fit --recipe xor --trainer.max_epochs 2000", logs=True).run
    history = run.history
    assert (run.path / "plots/learning_curves_log.png").exists()
    assert dict(logged(run, "train/accuracy")) == history["train/accuracy"]
    assert list(history["train/accuracy"])[:6] == [1, 2, 4, 8, 16, 25]
    for axes in plot_log_learning_curves(history, None).axes:
        to_axes = axes.transData + axes.transAxes.inverted()
        positions = to_axes.transform(axes.lines[0].get_xydata())[:6, 0]
        assert positions[0] >= 0
        assert np.diff(positions).min() > 0.04  # of the panel's width
    assert plot_log_learning_curves({"train/loss": {1: 0.7, 500: 0.1}}, None) is None


@pytest.mark.parametrize("frequency", [1, 30])
def test_sine_network_has_siren_initialisation(frequency):
    torch.manual_seed(0)
    network = MLP(
        2, 1, hidden=[256] * 3, activation="sine", activation_args={"frequency": frequency}
    )
    first, *later = (layer.weight for layer in network if isinstance(layer, torch.nn.Linear))
    assert first.abs().max().item() == pytest.approx(1 / 2, rel=0.03)
    for weight in later:
        assert weight.abs().max().item() == pytest.approx(math.sqrt(6 / 256) / frequency, rel=0.03)
    features = torch.randn(5, 2)
    expected = torch.sin(frequency * (features @ first.T + network[0].bias))
    torch.testing.assert_close(network[1](network[0](features)), expected)
    stack = Stack([copy.deepcopy(network), copy.deepcopy(network)])
    torch.testing.assert_close(
        stack(features.expand(2, -1, -1))[1], network(features), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("frequency", [0, -1, "fast"])
def test_invalid_sine_frequency_is_rejected(frequency):
    with pytest.raises(litmlp.LitmlpError, match="frequency"):
        MLP(2, 1, activation="sine", activation_args={"frequency": frequency})


@pytest.mark.slow
def test_sine_ensemble_opens_and_exports(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = cli(
        "fit --recipe circles --model.members 2 --trainer.max_epochs 100 "
        "--model.network.activation sine --model.network.activation_args '{frequency: 3}'"
    ).run
    assert run.metrics["test/accuracy"] > 0.75
    predictor = litmlp.load(run.path)
    assert predictor.model.net.network[1].frequency == 3
    cli(f"export --ckpt_path {run.path} --output model.onnx")
    rows = Circles().table[["x1", "x2"]]
    inputs = {name: rows[name].to_numpy() for name in rows}
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], inputs)
    np.testing.assert_allclose(exported, predictor.predict_proba(rows), atol=1e-5)
