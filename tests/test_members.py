"""Members train as each would alone, and folds never train on what they validate on."""

import copy
import subprocess
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from probes import Residual, probe
from sklearn.metrics import log_loss
from support import LITMLP, assert_identical, bare_trainer
from torch import nn, optim

from litmlp.data import Circles, ExamScores, Iris, Titanic
from litmlp.data.splits import Splitter
from litmlp.models import LitMLP
from litmlp.networks import MLP, Stack

NETWORKS = {
    "chain": partial(MLP, hidden=[7, 5], activation="tanh"),
    "layers with state": partial(MLP, hidden=[6], activation="prelu", norm="batch", bias=False),
    "own": Residual,
}
OPTIMISERS = {
    "SGD": partial(optim.SGD, lr=0.1),
    "momentum and decay": partial(optim.SGD, lr=0.05, momentum=0.9, weight_decay=0.01),
    "Adam": partial(optim.Adam, lr=0.01, weight_decay=0.01),
}
LOSSES = {Circles: nn.BCEWithLogitsLoss(), Iris: nn.CrossEntropyLoss(), ExamScores: nn.MSELoss()}


class Recording(LitMLP):
    def on_train_start(self):
        self.seen = []

    def on_train_batch_start(self, batch, batch_idx):
        self.seen.append(batch)


def check_against_training_alone(data, network, optimizer, *, clip, precision, tolerance):
    alone = []

    def build(inputs, outputs):
        built = network(inputs, outputs)
        if not next(built.parameters()).is_meta:
            alone.append(copy.deepcopy(built))
        return built

    torch.manual_seed(0)
    model = Recording(network=build, optimizer=optimizer, members=3)
    bare_trainer(
        max_steps=50, limit_val_batches=0, gradient_clip_val=clip, precision=precision
    ).fit(model, datamodule=data)
    assert (len(alone), len(model.seen)) == (3 * data.folds, 50)
    for k, member in enumerate(alone):
        member.to(model.seen[0][0].dtype)
        stepper = optimizer(member.parameters())
        for batch in model.seen:
            features, targets = (part[k % data.folds] if data.folds > 1 else part for part in batch)
            stepper.zero_grad()
            LOSSES[type(data)](member(features), targets).backward()
            if clip:
                nn.utils.clip_grad_norm_(member.parameters(), clip)
            stepper.step()
        stacked = {name: value[k] for name, value in model.net.network.state_dict().items()}
        torch.testing.assert_close(stacked, dict(member.state_dict()), rtol=0, atol=tolerance)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("optimizer", OPTIMISERS)
@pytest.mark.parametrize("clip", [None, 0.1])
@pytest.mark.parametrize(("precision", "tolerance"), [("64-true", 1e-9), ("32-true", 1e-5)])
def test_a_member_matches_that_model_trained_alone(network, optimizer, clip, precision, tolerance):
    check_against_training_alone(
        Iris(batch_size=32),
        NETWORKS[network],
        OPTIMISERS[optimizer],
        clip=clip,
        precision=precision,
        tolerance=tolerance,
    )


@pytest.mark.parametrize(
    "data", [Circles(batch_size=100, folds=3), Iris(folds=2), ExamScores(scaling="standard")]
)
def test_so_does_each_folds_member_in_each_task(data):
    check_against_training_alone(
        data, NETWORKS["chain"], OPTIMISERS["Adam"], clip=0.1, precision="64-true", tolerance=1e-9
    )


@pytest.mark.parametrize("network", [partial(MLP, dropout=0.5), partial(Residual, dropout=0.5)])
def test_dropout_masks_differ_between_members(network):
    member = network(3, 2)
    stack, features = Stack([member, copy.deepcopy(member)]), torch.randn(8, 3).expand(2, -1, -1)
    assert not torch.allclose(*stack(features))
    torch.testing.assert_close(*stack.eval()(features))


@pytest.mark.parametrize("seed", range(25))
def test_folds_are_balanced_and_keep_groups_whole(seed):
    random = np.random.RandomState(seed)
    count, rows = random.randint(2, 8), np.arange(random.randint(300, 500))
    classes = random.choice(3, len(rows), p=[0.7, 0.28, 0.02])
    groups = random.randint(150, size=len(rows))
    table = pd.crosstab(Splitter(seed, classes).folds(rows, count), classes)
    assert len(table) == count
    assert (table.max() - table.min()).max() <= 1
    assert np.ptp(table.sum(axis=1)) <= 1

    splitter = Splitter(seed, classes, groups)
    rest, test = splitter.hold_out(rows, 0.2, "")
    assert not set(groups[rest]) & set(groups[test])
    folds = splitter.folds(rest, count)
    assert pd.Series(folds).groupby(groups[rest]).nunique().max() == 1
    assert np.ptp(pd.crosstab(folds, classes[rest])[0]) <= 0.1 * len(rest) / count + 3


def test_no_member_trains_on_a_row_that_it_validates_on():
    data = Circles(folds=3, batch_size=64, samples=203)

    def by_fold(batches):
        features = torch.cat([batch[0] for batch in batches], dim=1)
        return [set(map(tuple, fold.tolist())) for fold in features]

    test = set(map(tuple, data.tensors("test")[0].tolist()))
    features = data.tensors("train")[0]
    (batch,) = data.val_dataloader()
    for trained, rows in zip(by_fold(data.train_dataloader()), batch.rows, strict=True):
        validated = set(map(tuple, features[rows[rows >= 0]].tolist()))
        assert not trained & (validated | test)
        assert len(trained | validated | test) == 203


def member_probabilities(run, features):
    weights = run.weights()
    logits = features @ weights["net.network.0.weight"].mT + weights["net.network.0.bias"][:, None]
    return logits.softmax(dim=-1).numpy()  # (members, rows, classes)


def test_the_ensemble_and_out_of_fold_predictions_are_the_members_means(cli):
    outcome = cli(
        "fit --recipe softmax_regression --trainer.max_epochs 20 --data.folds 4 --model.members 2"
    )
    run, data = outcome.run, Iris(folds=4)
    features, actual = data.tensors("test")
    each = member_probabilities(run, features)
    cli(f"predict --ckpt_path {run.path}")
    np.testing.assert_allclose(
        pd.read_csv("predictions.csv").filter(like="prob"), each.mean(0), atol=1e-6
    )
    losses, metrics = [log_loss(actual, member) for member in each], run.metrics
    assert metrics["test/loss"] == pytest.approx(log_loss(actual, each.mean(0)), rel=1e-5)
    found = [metrics[f"members/test/loss_{name}"] for name in ("mean", "std", "min", "max")]
    assert found == pytest.approx(
        [np.mean(losses), np.std(losses, ddof=1), min(losses), max(losses)], rel=1e-3
    )
    assert (
        f"{metrics['test/accuracy']:.4f} (95% interval" in cli(f"test --ckpt_path {run.path}").out
    )

    table = pd.read_csv(run.path / "out_of_fold.csv")
    assert table["row"].tolist() == data.rows["val"].tolist()
    each = member_probabilities(run, data.tensors("val")[0])
    expected = [each[fold::4, row].mean(0) for row, fold in enumerate(table["fold"])]
    np.testing.assert_allclose(table.filter(like="prob"), expected, atol=1e-6)
    assert metrics["val/accuracy"] == pytest.approx(
        (table["species"] == table["species_actual"]).mean()
    )
    assert (
        outcome.out.index("Test accuracy")
        < outcome.out.index("Cross-validated")
        < outcome.out.index("optimistic")
    )


@pytest.mark.parametrize("samples", [1000, 40000])
def test_the_interval_agrees_with_the_normal_approximation(cli, samples):
    command = (
        f"fit --recipe xor_noisy --data.samples {samples} --model.members 2 --trainer.max_epochs 2"
    )
    metrics = cli(command).run.metrics
    share = metrics["test/accuracy"]
    margin = 1.96 * np.sqrt(share * (1 - share) / (samples / 5))
    found = [metrics[f"interval/test/accuracy_{end}"] - share for end in ("low", "high")]
    assert found == pytest.approx([-margin, margin], rel=0.15)


def test_each_member_keeps_its_own_best_weights(cli):
    command = "fit --recipe circles --data.samples 60 --data.noise 0.5 --model.members 6 "
    command += "--trainer.val_check_interval 5"
    run = cli(f"{command} --trainer.max_epochs 100").run
    steps = run.checkpoint("last")["callbacks"]["BestWeights"]["step"].tolist()
    assert len(set(steps)) > 1
    for member in np.argmin(steps), np.argmax(steps):
        then = cli(f"{command} --trainer.max_epochs {steps[member]}").run.weights("last")
        assert_identical(
            run.weights()["net.network.0.weight"][member], then["net.network.0.weight"][member]
        )


def test_a_diverged_member_is_left_out_and_spoils_no_other(cli):
    command = "fit --recipe circles --model.members 4 --trainer.max_epochs 40 "
    command += "--trainer.gradient_clip_val 0.1"
    healthy, outcome = cli(command).run, cli(command, probe("PoisonAt", step=21), logs=True)
    assert "1 member that diverged" in outcome.out
    weights = outcome.run.weights()
    assert weights.pop("net.alive").tolist() == [False, True, True, True]
    for name, value in weights.items():
        assert_identical(value[1:], healthy.weights()[name][1:])
    assert outcome.run.metrics["members/diverged"] == 1
    assert all(np.isfinite(list(curve.values())).all() for curve in outcome.run.history.values())
    assert "NaN" in cli("fit --recipe exam_scores --lr 1e-4 --model.members 3", status=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.optimizer LBFGS", "LBFGS would let one member"),
        ("--model.optimizer Adafactor", "Adafactor would"),
        ("--model.optimizer Muon", "Muon"),
        ("--model.scheduler torch.optim.lr_scheduler.ReduceLROnPlateau", "ReduceLROnPlateau would"),
        (
            "--trainer.plugins+=MixedPrecision --trainer.plugins.precision 16-mixed "
            "--trainer.plugins.device cpu",
            "loss scale",
        ),
        ("--model.network probes.Branching", "data-dependent control flow"),
        ("--model.members 100000000000", "GB"),
        ("--model.members 1 --model.network.hidden [3000000,3000000]", "GB"),
        ("--model.members 0", "at least 1"),
        ("--data.folds 900", "more than the 800 rows"),
        ("--data.group x3", "no column x3"),
    ],
)
def test_what_cannot_be_stacked_is_refused(refused, flags, message):
    assert message in refused(f"fit --recipe circles --model.members 2 {flags}")


@pytest.mark.slow
def test_running_out_of_memory_gives_one_line():
    flags = "--data.samples 2000000 --model.members 200 --model.network.hidden [20000]"
    done = subprocess.run(
        [*LITMLP, "fit", "--recipe", "circles", *flags.split()], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert done.stderr.startswith("error: Out of memory")
    assert done.stderr.count("\n") == 1


def test_a_group_column_stays_within_one_fold(cli, made_up_data, passengers):
    passengers["Ticket"] = [f"T{number // 4}" for number in range(120)]
    passengers.to_csv("data/titanic_train.csv", index=False)
    run = cli(
        "fit --recipe titanic --data.data_dir data --data.folds 3 --data.group ticket "
        "--trainer.max_epochs 1"
    ).run
    table = pd.read_csv(run.path / "out_of_fold.csv")
    by_ticket = table.groupby(table["PassengerId"] // 4)["fold"]
    assert set(by_ticket.nunique()) == {1}
    assert set(by_ticket.size()) == {4}
    assert Titanic(data_dir="data", group="Ticket").num_features == 10


@pytest.mark.slow
def test_about_four_fifths_of_initialisations_solve_xor(cli):
    outcome = cli("fit --recipe xor_mse --model.members 256", logs=True)
    assert outcome.run.metrics["members/solved"] / 256 == pytest.approx(0.81, abs=0.07)
    assert "of 256 members" in outcome.out
    assert (outcome.run.path / "plots/member_boundaries.png").exists()
    assert len(outcome.run.history) < 30  # a band, not a line for each member


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        (optim.SGD, [{"lr": 0.1}, {"lr": 0.02, "momentum": 0.9}, {"weight_decay": 0.5}]),
        (optim.AdamW, [{"lr": 0.01}, {"betas": [0.5, 0.9]}, {"lr": 0.03, "weight_decay": 1.0}]),
    ],
)
@pytest.mark.parametrize(("clip", "accumulated"), [(None, 1), (0.1, 2)])
def test_members_with_settings_of_their_own_end_as_they_would_alone(
    optimizer, settings, clip, accumulated
):
    alone, data = [], Iris(batch_size=17, folds=2)
    scheduler = partial(optim.lr_scheduler.CosineAnnealingLR, T_max=30, eta_min=1e-4)

    def build(inputs, outputs):
        built = NETWORKS["chain"](inputs, outputs)
        if not next(built.parameters()).is_meta:
            alone.append(copy.deepcopy(built).double())
        return built

    model = Recording(
        network=build,
        optimizer=optimizer,
        scheduler=scheduler,
        scheduler_interval="step",
        members=2,
        member_settings=settings,
    )
    trainer = bare_trainer(
        max_steps=20,
        limit_val_batches=0,
        gradient_clip_val=clip,
        accumulate_grad_batches=accumulated,
        precision="64-true",
    )
    trainer.fit(model, datamodule=data)
    assert (len(alone), len(model.seen)) == (12, 20 * accumulated)
    for k, member in enumerate(alone):
        stepper = optimizer(member.parameters(), **settings[k // 4])
        schedule = scheduler(stepper)
        for number, (features, targets) in enumerate(model.seen, start=1):
            (LOSSES[Iris](member(features[k % 2]), targets[k % 2]) / accumulated).backward()
            if number % accumulated == 0:
                nn.utils.clip_grad_norm_(member.parameters(), clip or np.inf)
                stepper.step()
                schedule.step()
                stepper.zero_grad()
        stacked = {name: value[k] for name, value in model.net.network.state_dict().items()}
        torch.testing.assert_close(stacked, dict(member.state_dict()), rtol=0, atol=1e-9)


def test_members_own_settings_are_checked_and_survive_a_resume(cli, refused):
    fit = "fit --recipe circles --model.member_settings"
    assert "Did you mean weight_decay?" in refused(fit, "[{lr: 0.1}, {weight_decai: 1}]")
    assert "Invalid learning rate" in refused(fit, "[{lr: 0.1}, {lr: -1}]")
    fit += " '[{lr: 0.1}, {lr: 1e-3}]' --trainer.max_epochs"
    whole = cli(fit, 8).run
    cli(fit, 4, "--name", "parted")
    resumed = cli(fit, 8, "--name", "parted", "--resume").run
    assert_identical(resumed.weights("last"), whole.weights("last"))
    assert "2 members" in cli("test --ckpt_path", resumed.path).out
