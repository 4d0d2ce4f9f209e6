"""Counts, money, intervals and several targets, against scikit-learn and known answers."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import LightningDataModule
from sklearn import metrics
from support import mostly_slow
from torch.utils.data import DataLoader, TensorDataset

import litmlp
from litmlp.data import Table
from litmlp.models import LitMLP
from litmlp.tables import Target, Targets
from litmlp.tasks import task_for

FIT = "fit --data.path table.csv --data.folds 4 --model.network.hidden [32,32] --trainer.max_epochs 15"


@pytest.fixture
def table():
    random, count = np.random.default_rng(0), 3000
    x, spread, noise = random.normal(size=count), random.random(count), random.normal(size=count)
    frame = pd.DataFrame({"x": x, "spread": spread})
    columns = {
        "count": random.poisson(np.exp(1 + x)),
        "claim": random.gamma(2, 500 * np.exp(x / 2)) * (random.random(count) < 0.2),
        "price": np.exp(10 + x + noise),
        "level": 3 * x + (0.1 + 2 * spread) * noise,
    }

    def save(*names, **more):
        found = frame.assign(**{name: columns[name] for name in names}, **more)
        found.to_csv("table.csv", index=False)
        return found

    return save


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "flag", "name", "reference"),
    [
        ("count", "--model.loss=poisson", "deviance", metrics.mean_poisson_deviance),
        ("count", "--model.loss=PoissonNLLLoss", "deviance", metrics.mean_poisson_deviance),
        (
            "claim",
            "--model.loss=tweedie",
            "deviance",
            partial(metrics.mean_tweedie_deviance, power=1.5),
        ),
        ("price", "--data.log_target=true", "mae", metrics.mean_absolute_error),
        ("claim", "--data.log_target=true", "mae", metrics.mean_absolute_error),
    ],
)
def test_amounts_are_never_negative_and_add_up(cli, table, target, flag, name, reference):
    table(target)
    run = cli(FIT, "--data.target", target, flag).run
    rows = pd.read_csv(run.path / "out_of_fold.csv")
    actual, predicted = rows[f"{target}_actual"], rows[target]
    assert predicted.sum() == pytest.approx(actual.sum(), rel=0.01)
    assert run.metrics[f"val/{name}"] == pytest.approx(reference(actual, predicted), rel=1e-3)
    far = pd.DataFrame({"x": np.linspace(-50, 50, 101), "spread": 0.5})
    with pytest.warns(match="outside"):
        answers = litmlp.load(run.path).predict(far)
    assert (answers >= 0).all()
    assert np.isfinite(answers).all()
    cli("predict --keep all --ckpt_path", run.path)
    tested = pd.read_csv("predictions.csv").sum()
    assert tested[target] == pytest.approx(tested[f"{target}_actual"], rel=0.3)


@pytest.mark.parametrize("loss", mostly_slow(["mae", "huber", "L1Loss", "torch.nn.SmoothL1Loss"]))
def test_a_robust_loss_ignores_outliers(cli, table, loss):
    frame = table()
    table(y=frame["x"] + 30 * (frame.index % 50 == 0))  # which raises the mean by 0.6
    outcome = cli(FIT, "--data.target=y", "--baselines=false", "--model.loss", loss)
    assert "Test mae" in outcome.out
    assert abs((litmlp.load(outcome.run.path).predict(frame) - frame["x"]).mean()) < 0.25


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--data.target level --model.loss poisson", "level goes down to -"),
        ("--data.target level --data.log_target true", "level goes down to -"),
        (
            "--data.target count --data.log_target true --model.loss tweedie",
            "Drop --data.log_target",
        ),
        ("--data.target count --model.loss CrossEntropyLoss", "does not suit a regression"),
        ("--data.target few --model.loss poisson", "add --data.task regression"),
        ("--data.target few --interval 0.9", "--interval needs a regression"),
        ("--data.target count --interval 90", "such as 0.9"),
        ("--data.target count --interval 0.9 --data.folds 1 --data.val_size 0", "needs validation"),
        ("--data.target [count,flag]", "count is a number"),
        ("--data.target [few,flag]", "few has 4 classes"),
        ("--data.target [count,COUNT]", "twice"),
    ],
)
def test_what_cannot_work_is_refused(refused, table, flags, words):
    table("count", "level", few=np.arange(3000) % 4, flag=np.arange(3000) % 2)
    assert words in refused(f"{FIT} {flags}")


def test_the_report_names_counts_skew_and_zeros(cli, table):
    table("claim", "price", few=np.arange(3000) % 4)
    said = {
        "claim": "claim is 0 in 8",
        "price": "price is heavily skewed",
        "few": "--model.loss poisson",
    }
    for target, words in said.items():
        assert words in cli(FIT, "--trainer.max_steps=1", "--data.target", target).out


def test_intervals_cover_and_follow_each_rows_own_noise(cli, refused, table):
    frame = table("level")
    fit = FIT, "--data.target=level", "--trainer.max_epochs=30"
    plain, outcome = cli(*fit).run, cli(*fit, "--interval=0.9")
    scores = outcome.run.metrics
    assert "the widest third" in outcome.out
    assert scores["test/rmse"] < 1.02 * plain.metrics["test/rmse"]
    for third in "", "_narrow", "_wide":
        assert scores[f"test/coverage{third}"] == pytest.approx(0.9, abs=0.06)

    for level, deviations in (0.9, 1.645), (0.5, 0.674):
        cli(
            f"predict --input table.csv --output out.csv --interval {level} --ckpt_path",
            outcome.run.path,
        )
        found = pd.read_csv("out.csv")
        is_inside = frame["level"].between(found["level_low"], found["level_high"])
        assert is_inside.mean() == pytest.approx(level, abs=0.03)
        ideal = 2 * deviations * (0.1 + 2 * frame["spread"])
        assert ((found["level_high"] - found["level_low"]) / ideal).between(0.7, 1.4).mean() > 0.8
    assert "without intervals" in refused("predict --interval 0.8 --ckpt_path", plain.path)
    assert "cannot become" in refused("predict --model.loss poisson --ckpt_path", plain.path)


def test_in_time_order_intervals_are_calibrated_on_later_rows(cli, table):
    frame = table()
    noise = np.random.default_rng(1).normal(size=3000) * np.where(frame.index < 1500, 0.3, 1.5)
    table(day=pd.date_range("2010-01-01", periods=3000), y=frame["x"] + noise)
    scores = cli(FIT, "--data.target=y", "--data.time=day", "--interval=0.9").run.metrics
    assert scores["test/coverage"] > 0.85


def test_a_row_that_lacks_one_target_trains_the_other(cli, table):
    frame = table()
    is_high = frame["x"] > 0
    table(a=(2 * frame["x"]).mask(is_high), a_low=(-frame["x"]).where(is_high))
    run = cli(FIT, "--data.target=[a, a_low]", "--interval=0.9", "--data.scaling=standard").run
    assert min(run.metrics["test/a/r2"], run.metrics["test/a_low/r2"]) > 0.98
    cli("predict --keep all --ckpt_path", run.path)
    rows = pd.read_csv("predictions.csv").dropna(subset="a_actual")
    wanted = metrics.root_mean_squared_error(rows["a_actual"], rows["a"])
    assert run.metrics["test/a/rmse"] == pytest.approx(wanted, rel=1e-3)
    assert list(rows)[1:7] == ["a", "a_low", "a_low_", "a_high", "a_low_low", "a_low_high"]


def test_a_datamodule_of_ones_own_can_declare_several_targets():
    class Sums(LightningDataModule):
        num_features, outcome = 2, Targets([Target("sum"), Target("difference")])

        def train_dataloader(self):
            x = torch.randn(256, 2, generator=torch.Generator().manual_seed(0))
            return DataLoader(TensorDataset(x, x @ torch.tensor([[1.0, 1], [1, -1]])), 32)

        val_dataloader = test_dataloader = train_dataloader

    result = litmlp.fit(LitMLP(), Sums(), max_epochs=30, save=False)
    assert min(result.scores["test/sum/r2"], result.scores["test/difference/r2"]) > 0.98
    answers = litmlp.Predictor(result.model, result.data).predict(np.array([[1.0, 0.5]]))
    assert answers.to_dict("records") == [pytest.approx({"sum": 1.5, "difference": 0.5}, abs=0.2)]


def test_a_torch_loss_by_name_means_the_same_from_python():
    task = task_for(Target("y"), "L1Loss")
    assert task.row_losses(torch.tensor([[3.0], [0.0]]), torch.ones(2, 1)).tolist() == [2, 1]
    with pytest.raises(litmlp.LitmlpError, match="Choose from: auto, mse, mae"):
        task_for(Target("y"), "absolute")


def test_a_rare_label_among_several_is_in_every_split_and_fold(table):
    table(common=np.arange(3000) % 2, rare=(np.arange(3000) % 300 == 7).astype(int))
    data = Table(path="table.csv", target=["common", "rare"])
    is_rare = data.encoded_target[:, 1] == 1
    assert is_rare[data.rows["test"]].sum() == 2
    assert sorted(data.fold_of_row[is_rare[data.rows["train"]]]) == list(range(8))
