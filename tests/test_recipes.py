"""Each shipped config shows what it is there to show."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support import mostly_slow

from litmlp.config.recipes import recipe_names
from litmlp.data import Diabetes

DOWNLOADED = ("diabetes", "diabetes_sigmoid", "logistic_regression", "titanic")
DOWNLOADED += ("diabetes_best", "titanic_best")


def predictions(cli, run, *more):
    cli(f"predict --ckpt_path {run.path} --output out.csv", *more)
    return pd.read_csv("out.csv")


@pytest.mark.parametrize("recipe", mostly_slow(recipe_names(), quick=2))
@pytest.mark.parametrize("members", [1, 3])
def test_every_recipe_trains_tests_and_predicts(cli, made_up_data, recipe, members):
    data = f"--data.data_dir {made_up_data}" if recipe in DOWNLOADED else ""
    run = cli(f"fit --recipe {recipe} --trainer.max_epochs 2 --model.members {members} {data}").run
    assert run.path.parent.name == recipe
    assert np.isfinite(run.metrics["test/loss"])
    assert "baseline" in cli(f"test --ckpt_path {run.path}").out
    assert predictions(cli, run).notna().all(axis=None)


@pytest.mark.slow
def test_single_point(cli):
    run = cli("fit --recipe single_point").run
    assert predictions(cli, run)["y"].item() == pytest.approx(0.5, abs=0.001)


@pytest.mark.parametrize(("steps", "weight"), [(1, 1.4), (2, 0.84), (3, 1.064), (20, 1.0)])
def test_linear_regression(cli, steps, weight):
    run = cli(f"fit --recipe linear_regression --trainer.max_epochs {steps}").run
    assert run.weights()["net.0.weight"].item() == pytest.approx(weight, abs=1e-5)


@pytest.mark.slow
def test_exam_scores(cli):
    run = cli("fit --recipe exam_scores").run
    assert predictions(cli, run)["final"].tolist() == pytest.approx(
        [152, 185, 180, 196, 142], abs=1
    )


@pytest.mark.parametrize("recipe", ["xor", pytest.param("xor_mse", marks=pytest.mark.slow)])
def test_xor(cli, recipe):
    outcome = cli(f"fit --recipe {recipe}")
    assert predictions(cli, outcome.run)["label"].tolist() == [0, 1, 1, 0]
    for text in "too few to split", "P(1) before", "P(1) after", "layer 2 weight":
        assert text in outcome.out


def test_xor_noisy(cli):
    outcome = cli("fit --recipe xor_noisy")
    assert outcome.run.metrics["test/accuracy"] >= 0.92
    pd.DataFrame({"x1": [0, 0, 1, 1], "x2": [0, 1, 0, 1]}).to_csv("corners.csv", index=False)
    assert predictions(cli, outcome.run, "--input", "corners.csv")["label"].tolist() == [0, 1, 1, 0]
    assert "P(1) after" in outcome.out


def test_circles_linear(cli):
    metrics = cli("fit --recipe circles_linear").run.metrics
    assert metrics["test/loss"] == pytest.approx(np.log(2), abs=0.01)
    assert metrics["test/accuracy"] < 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "least"),
    [("circles", 0.99), ("spirals", 0.98), ("softmax_regression", 0.9), ("digits", 0.96)],
)
def test_accuracy(cli, recipe, least):
    assert cli(f"fit --recipe {recipe}").run.metrics["test/accuracy"] >= least


@pytest.mark.slow
def test_sigmoids_starve_the_first_layer_on_diabetes(cli, public_data):
    relu, sigmoid = (
        cli(f"fit --recipe {recipe} --data.data_dir {public_data}").run
        for recipe in ("diabetes", "diabetes_sigmoid")
    )
    assert relu.metrics["test/accuracy"] >= 0.74
    assert sigmoid.metrics["test/accuracy"] == pytest.approx(0.651, abs=0.001)
    early = [
        np.mean(
            [norm for step, norm in run.history["gradient_norm/layer_1"].items() if step <= 500]
        )
        for run in (relu, sigmoid)
    ]
    assert early[0] > 3 * early[1]


def test_logistic_regression_agrees_with_scikit_learn(cli, public_data):
    weights = cli(f"fit --recipe logistic_regression --data.data_dir {public_data}").run.weights()
    table = pd.read_csv(public_data / "diabetes.csv.gz", header=None)
    rows = table.iloc[Diabetes(data_dir=public_data, val_size=0).rows["train"]].to_numpy()
    reference = LogisticRegression(alpha=0, tol=1e-10).fit(rows[:, :8], rows[:, 8] == 0)
    ours = torch.cat([weights["net.0.weight"][0], weights["net.0.bias"]])
    np.testing.assert_allclose(ours, [*reference.coef_[0], *reference.intercept_], atol=1e-3)


@pytest.mark.slow
def test_titanic_gives_a_valid_submission(cli, public_data):
    run = cli(f"fit --recipe titanic --data.data_dir {public_data}").run
    assert run.metrics["test/accuracy"] >= 0.77
    assert run.metrics["baseline/accuracy"] == pytest.approx(0.590, abs=0.001)
    full = predictions(cli, run, "--input", public_data / "titanic_test.csv")
    assert list(full) == ["PassengerId", "Survived", "probability_0", "probability_1"]
    assert full.notna().all(axis=None)  # one Fare is missing
    cut = predictions(cli, run, "--input", public_data / "titanic_test.csv", "--no_probabilities")
    assert list(cut) == ["PassengerId", "Survived"]
    assert cut["PassengerId"].tolist() == list(range(892, 1310))
    assert set(cut["Survived"]) == {0, 1}
