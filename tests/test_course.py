"""Each lesson's commands show what its text and its picture claim."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT
from template_project.module import Classifier

import litmlp
from litmlp.report.activity import activity_of
from litmlp.report.plots.training import learning_curves

LESSONS = dict(
    re.findall(r"^## (.*?)\n(.*?)(?=^## )", (ROOT / "docs/course.md").read_text(), re.S | re.M)
)
slow = pytest.mark.slow


def commands(lesson):
    return [
        shlex.split(line) for line in re.findall(r"^\./scripts/run (.*)", LESSONS[lesson], re.M)
    ]


def fitted(lesson, place=0, *more):
    _, _, recipe, *flags = commands(lesson)[place]
    return litmlp.fit(recipe=recipe, flags=[*flags, *map(str, more)], verbose=False)


def swept(cli, lesson, score="val/loss"):
    """The mean score of each cell, in the order of the command."""
    cli(*next(words for words in commands(lesson) if words[0] == "sweep"))
    table = pd.read_csv(next(Path().glob("lightning_logs/*/*/sweep.csv")), keep_default_na=False)
    return table.groupby(table.columns[0], sort=False)[score].mean().tolist()


def test_each_lesson_has_two_exercises():
    for text in LESSONS.values():
        assert re.findall(r"^(\d)\. ", text, re.M) == ["1", "2"]


@slow
def test_pytorch_loop_and_template_module_train_the_same_weights():
    lesson = LESSONS["From a PyTorch loop to a LightningModule"]
    names = {}
    for code in re.findall(r"^```python\n(.*?)^```", lesson, re.S | re.M):
        exec(code, names)  # its train() compares each module's weights with the loop's
    assert names["metrics"]["val/accuracy"] > 0.95

    module = Classifier(names["create_network"](), names["adam"])
    metrics = names["train"](module, names["create_loader"](0), names["create_loader"](1))
    for name in "val/loss", "val/accuracy":
        assert metrics[name] == pytest.approx(names["metrics"][name])


def test_training_and_validation_loss_of_the_same_weights_are_drawn_at_one_step():
    training, validation = learning_curves(fitted("Gradient descent").history, None).axes[0].lines
    np.testing.assert_allclose(
        training.get_xydata(), [[k, 14 / 3 * 0.16**k] for k in range(3)], 1e-5
    )
    np.testing.assert_allclose(validation.get_xydata()[:2], training.get_xydata()[1:], 1e-5)


@slow
def test_xor(cli):
    none, two, four = swept(cli, "XOR needs a hidden layer", "val/accuracy")
    assert (none, two, four) == pytest.approx((0.52, 0.91, 1), abs=0.03)


@slow
def test_linear_layers(cli):
    assert swept(cli, "Linear layers do not add up to more") == pytest.approx(
        [np.log(2), 0], abs=0.01
    )


@slow
def test_depth(cli):
    narrow, wide, deep = swept(cli, "Depth")
    assert narrow > 3 * wide > 9 * deep


@slow
def test_the_learning_rate(cli):
    tiny, low, right, high, huge = swept(cli, "The learning rate")
    assert max(right, high) < low / 5 < min(tiny, huge) / 25


def test_overfitting():
    result = fitted("Overfitting")
    training, validation = (
        [*result.history[f"{split}/loss"].values()] for split in ("train", "val")
    )
    assert result.best_steps == [25]
    assert training[-1] < 0.01
    assert validation[-1] > 3.5 * min(validation)


@pytest.mark.slow
def test_sigmoids_starve_the_first_layer(public_data):
    lesson, data = "Sigmoids starve the first layer", ("--data.data_dir", public_data)
    sigmoid, relu = (fitted(lesson, place, *data) for place in (0, 1))
    starved, healthy = (
        [each.history[f"gradient_norm/layer_{k}"][1] for k in range(1, 8)]
        for each in (sigmoid, relu)
    )
    assert starved == sorted(starved)
    assert starved[0] < starved[-1] / 1000
    assert max(healthy) < 5 * min(healthy)
    assert sigmoid.activity_before["spread"][-1] < sigmoid.activity_before["spread"][0] / 100
    assert sigmoid.scores["members/test/accuracy_max"] == pytest.approx(0.651, abs=0.001)
    assert relu.scores["members/test/accuracy_mean"] == pytest.approx(0.78, abs=0.02)


@pytest.mark.slow
def test_a_high_rate_kills_units():
    result = fitted("Dead units")
    first, second = activity_of(result.model, result.data)["dead"]
    assert first > 0.45
    assert second > 0.7
    assert max(result.activity_before["dead"]) < 0.35
    weights = result.model.members.network.state_dict()
    units = result.data.tensors("train")[0] @ weights["0.weight"].mT + weights["0.bias"][:, None]
    assert first == pytest.approx(float((units <= 0).all(dim=1).float().mean()))
