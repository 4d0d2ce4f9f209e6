"""Training and its scores, against plain PyTorch, arithmetic and scikit-learn."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn import metrics
from support import assert_identical, bare_trainer
from torch import nn

from litmlp.data import XOR, Circles, ExamScores, Iris
from litmlp.models import LitMLP
from litmlp.networks import MLP
from litmlp.tables import Target
from litmlp.tasks import task_for


@pytest.mark.parametrize(
    ("flags", "data", "loss", "optimizer"),
    [
        (
            "--recipe circles",
            Circles(noise=0.03, split_seed=42, scaling="none"),
            nn.BCEWithLogitsLoss(),
            partial(torch.optim.Adam, lr=0.01),
        ),
        (
            "--recipe xor_mse",
            XOR(),
            lambda logits, y: (logits.sigmoid() - y).square().mean(),
            partial(torch.optim.SGD, lr=0.1),
        ),
        ("--recipe exam_scores", ExamScores(), nn.MSELoss(), partial(torch.optim.SGD, lr=1e-5)),
        (
            "--recipe softmax_regression --data.batch_size 32 "
            "--model.optimizer SGD --model.optimizer.momentum 0.9",
            Iris(),
            nn.CrossEntropyLoss(),
            partial(torch.optim.SGD, lr=0.05, momentum=0.9),
        ),
    ],
)
def test_training_agrees_with_a_plain_loop_step_for_step(cli, flags, data, loss, optimizer):
    run = cli(
        f"fit {flags} --seed_everything 3 --trainer.max_epochs 12 --trainer.log_every_n_steps 1 "
        "--model.network.hidden [6] --model.network.activation tanh"
    ).run
    torch.manual_seed(3)
    outputs = 3 if isinstance(data, Iris) else 1
    network = nn.Sequential(nn.Linear(data.num_features, 6), nn.Tanh(), nn.Linear(6, outputs))
    optimizer, losses = optimizer(network.parameters()), []
    features, targets = data.tensors("train")
    for epoch in range(12):
        order = torch.from_numpy(np.random.default_rng([3, epoch]).permutation(len(features)))
        for rows in order.split(32 if isinstance(data, Iris) else len(order)):
            optimizer.zero_grad()
            losses.append(loss(network(features[rows]), targets[rows]))
            losses[-1].backward()
            optimizer.step()
    expected = [value.item() for value in losses]
    assert list(run.history["train/loss"].values()) == pytest.approx(expected, rel=1e-5)
    torch.testing.assert_close(list(run.weights("last").values()), list(network.parameters()))


def test_one_xor_step_agrees_with_backpropagation_by_hand():
    w1, b1 = np.array([[0.5, -0.4], [0.3, 0.8]]), np.array([0.1, -0.2])
    w2, b2 = np.array([[0.7, -0.6]]), np.array([0.05])

    def network(inputs, outputs):
        built = MLP(inputs, outputs, hidden=[2], activation="sigmoid").double()
        for parameter, value in zip(built.parameters(), (w1, b1, w2, b2), strict=True):
            parameter.data = torch.tensor(value)
        return built

    model = LitMLP(network=network, optimizer=partial(torch.optim.SGD, lr=0.1), loss="mse")
    bare_trainer(max_epochs=1, precision="64-true").fit(model, datamodule=XOR())

    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0], [1], [1], [0]])
    hidden = 1 / (1 + np.exp(-(x @ w1.T + b1)))
    output = 1 / (1 + np.exp(-(hidden @ w2.T + b2)))
    delta2 = 2 * (output - y) / 4 * output * (1 - output)
    delta1 = delta2 @ w2 * hidden * (1 - hidden)
    gradients = delta1.T @ x, delta1.sum(0), delta2.T @ hidden, delta2.sum(0)
    for after, before, gradient in zip(
        model.parameters(), (w1, b1, w2, b2), gradients, strict=True
    ):
        np.testing.assert_allclose(after.detach(), before - 0.1 * gradient, atol=1e-14)


def scores(target, logits, targets):
    found = task_for(target).scores(
        torch.tensor(logits), torch.tensor(targets), torch.ones(len(logits))
    )
    return {name: value.item() for name, value in found.items()}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_class_metrics_agree_with_scikit_learn(seed, classes):
    random = np.random.RandomState(seed)
    actual = np.r_[range(classes), random.randint(classes, size=60)]
    logits = random.normal(size=(len(actual), classes)) + np.eye(classes)[actual]
    if classes == 2:
        logits = (logits * [0, 1]).round(1)  # with ties
    probabilities = torch.tensor(logits).softmax(1).numpy()
    predicted, average = logits.argmax(1), "binary" if classes == 2 else "macro"
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        actual, predicted, average=average, zero_division=0
    )
    ranked = logits[:, 1] if classes == 2 else probabilities
    expected = {
        "loss": metrics.log_loss(actual, probabilities),
        "accuracy": metrics.accuracy_score(actual, predicted),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "auroc": metrics.roc_auc_score(actual, ranked, multi_class="ovr"),
    }
    given = (logits[:, 1:], actual[:, None] * 1.0) if classes == 2 else (logits, actual)
    target = Target("y", [str(label) for label in range(classes)])
    assert scores(target, *given) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e5])
def test_regression_metrics_agree_with_scikit_learn_in_the_targets_units(scale):
    outputs, targets = np.random.RandomState(0).normal(size=(2, 50, 1))
    predicted, actual = outputs * scale + 7, targets * scale + 7
    expected = {
        "loss": metrics.mean_squared_error(targets, outputs),
        "rmse": metrics.root_mean_squared_error(actual, predicted),
        "mae": metrics.mean_absolute_error(actual, predicted),
        "r2": metrics.r2_score(actual, predicted),
    }
    assert scores(Target("y", [], 7, scale), outputs, targets) == pytest.approx(expected)


def test_a_seed_repeats_a_run_and_so_does_its_config(cli):
    command = "fit --recipe digits --trainer.max_epochs 2"
    first = cli(command).run
    for again in cli(command).run, cli(f"fit --config {first.path}/config.yaml").run:
        assert again.path != first.path
        assert_identical(again.weights("last"), first.weights("last"))
        assert again.metrics == first.metrics
    other = cli(command, "--seed_everything", 1).run
    assert other.metrics != first.metrics
    assert (
        other.checkpoint()["Digits"]["fingerprint"] == first.checkpoint()["Digits"]["fingerprint"]
    )


def test_a_scheduler_from_the_config_sets_the_rate(cli):
    run = cli(
        "fit --recipe xor --lr 0.8 --trainer.max_epochs 5 --model.optimizer RMSprop "
        "--model.scheduler StepLR --model.scheduler.step_size 2 --model.scheduler.gamma 0.5"
    ).run
    assert list(run.history["learning_rate"].values()) == pytest.approx([0.8, 0.8, 0.4, 0.4, 0.2])


def test_reduce_on_plateau_counts_validations(cli):
    run = cli(
        "fit --recipe xor --lr 1e-3 --trainer.max_epochs 12 --trainer.val_check_interval 4 "
        "--model.scheduler torch.optim.lr_scheduler.ReduceLROnPlateau "
        "--model.scheduler.patience 0 --model.scheduler.threshold 0.5"
    ).run
    assert list(run.history["learning_rate"].values()) == pytest.approx([1e-3] * 8 + [1e-4] * 4)


@pytest.mark.parametrize("fused", ["", "--model.optimizer.fused true"])
def test_a_fused_optimiser_clips_under_mixed_precision(cli, fused):
    run = cli(
        "fit --recipe circles --trainer.max_epochs 1 --trainer.precision bf16-mixed "
        f"--trainer.gradient_clip_val 1e-3 {fused}"
    ).run
    state = run.checkpoint("last")["optimizer_states"][0]
    assert state["param_groups"][0]["fused"]
    first_moment = torch.cat([each["exp_avg"].flatten() for each in state["state"].values()])
    assert first_moment.norm().item() == pytest.approx(0.1 * 1e-3, rel=1e-3)


def test_averaging_keeps_the_running_mean_and_leaves_training_alone(cli):
    command = "fit --recipe linear_regression --trainer.max_epochs 3 --lr 0.05"
    run = cli(f"{command} --model.averaging 1").run
    first, second, third = (1 - (1 - 0.05 * 28 / 3) ** step for step in (1, 2, 3))
    average = first + (second - first) / 1.25
    average += (third - average) / 1.5
    assert run.weights()["net.0.weight"].item() == pytest.approx(average)
    assert run.checkpoint("last")["current_model_state"]["net.0.weight"].item() == pytest.approx(
        third
    )
    assert run.history["val/loss"][3] == pytest.approx(run.metrics["val/loss"])


def test_patience_ends_a_run_that_has_stopped_improving(cli):
    run = cli("fit --recipe circles --data.samples 60 --data.noise 0.5 --model.patience 0.25").run
    assert run.checkpoint("last")["global_step"] == run.checkpoint()["global_step"] + 250
