"""Scores that do not flatter, and predictions that do not flatten."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from probes import probe
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from support import assert_identical

import litmlp
from litmlp.data import Table
from litmlp.report.intervals import Bootstrap
from litmlp.tables import Target
from litmlp.tasks import Evaluation, task_for
from litmlp.tasks.ranking import weighted_auroc

SMALL = "--data.folds 2 --model.network.hidden [32,32] --baselines false"
pytestmark = pytest.mark.filterwarnings("ignore:.*training range")


def fit(cli, frame, flags=""):
    frame.to_csv("t.csv", index=False)
    return cli(f"fit --data.path t.csv --data.target y {SMALL} {flags}")


def table(frame, **settings):
    frame.to_csv("t.csv", index=False)
    return Table(path="t.csv", target="y", **settings)


def straddles(data, keys):
    """Whether rows with one key lie in different splits or folds."""
    place = np.full(len(keys), -1)
    place[data.rows["train"]] = data.fold_of_row
    return pd.Series(place).groupby(np.asarray(keys)).nunique().max() > 1


def noise(rows, seed=0):
    random = np.random.RandomState(seed)
    return (
        pd.DataFrame(random.normal(size=(rows, 6)))
        .add_prefix("x")
        .assign(y=random.randint(2, size=rows))
    )


def patients(name="patient", seed=0):
    """150 people with a random label each, whose eight rows differ only a little."""
    people = noise(150).assign(**{name: [f"P{number:04}" for number in range(150)]})
    frame = people.loc[people.index.repeat(8)].reset_index(drop=True)
    frame[["x0", "x1"]] += np.random.RandomState(seed).normal(0, 0.01, (len(frame), 2))
    return frame


def days(count):
    return pd.date_range("2021-01-01", periods=count).strftime("%Y-%m-%d")


# Copies and groups.


def test_copies_of_noise_score_as_noise(cli):
    frame = pd.concat([noise(300)] * 3).assign(id=range(900))
    outcome = fit(cli, frame)
    assert outcome.run.metrics["test/accuracy"] == pytest.approx(0.5, abs=0.15)
    assert "600 rows duplicating an earlier one" in outcome.out
    assert not straddles(table(frame), frame["x0"])
    assert straddles(table(frame, auto_group=False), frame["x0"])


def test_repeats_by_chance_are_split_by_row():
    frame = pd.DataFrame(
        np.random.RandomState(0).choice(["yes", "no"], (400, 5)), columns=[*"abcdy"]
    )
    data = table(frame)
    assert (data.copies, len(data.rows["test"])) == (None, 80)


def test_people_with_codes_stay_together_and_the_report_says_so(cli):
    outcome = fit(cli, patients())
    assert outcome.run.metrics["test/accuracy"] == pytest.approx(0.5, abs=0.2)
    assert "That score is for new values of patient." in outcome.out
    data = table(patients(), auto_group=False)
    assert straddles(data, patients()["patient"])
    assert "patient" in data.preparation.schema.categories


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("postcode", "B{:04}"),
        ("department", "D{:03}"),
        ("publisher", "House {} Books"),
        ("area", "N{}"),
    ],
)
def test_kinds_and_places_stay_features(name, spelling):
    data = table(noise(1200).assign(**{name: [spelling.format(row % 150) for row in range(1200)]}))
    assert data.group_column is None
    assert name in data.preparation.schema.categories


def test_known_people_in_a_test_file_are_counted_and_scored_apart(cli, refused):
    frame = patients("patient_id")
    patients("patient_id", seed=1)[400::2].to_csv("later.csv", index=False)
    outcome = fit(cli, frame[:800], "--data.test_path later.csv")
    metrics = outcome.run.metrics
    assert "200 of the 400 test rows have a patient_id that training saw" in outcome.out
    assert (metrics["seen/rows"], metrics["unseen/rows"]) == (200, 200)
    assert metrics["seen/accuracy"] + metrics["unseen/accuracy"] == pytest.approx(
        2 * metrics["test/accuracy"]
    )
    assert "every split" not in outcome.out

    data = table(frame[:800], test_path="later.csv", group="patient_id")
    assert data.rows["train"].tolist() == list(range(400))
    assert "nothing to train on" in refused(
        "fit --data.path t.csv --data.target y --data.test_path t.csv --data.group patient_id"
    )


def test_scoring_the_training_file_says_so_or_that_it_cannot_tell(cli):
    run = fit(cli, noise(200), "--trainer.max_epochs 2").run
    command = f"test --ckpt_path {run.path} --input"
    assert "160 of the 200 test rows are copies of training rows" in cli(command, "t.csv").out
    Path("t.csv").rename("moved.csv")
    assert "could not be compared" in cli(command, "moved.csv").out


def test_a_stated_group_is_honoured_in_time_order():
    frame = patients("patient_id").assign(day=np.arange(1200) // 8 + np.arange(1200) % 8 * 20)
    data = table(frame, time="day", group="patient_id")
    assert not straddles(data, frame["patient_id"])
    assert frame["patient_id"][data.rows["test"]].min() == "P0120"
    assert table(frame, time="day").overlap["have a patient_id that training saw"].all()


# Time.


def test_an_identifier_that_recurs_later_is_a_feature(cli):
    random, store = np.random.RandomState(0), np.arange(1800) % 30
    sales = random.normal(100, 20, 30)[store] + random.normal(size=1800)
    frame = pd.DataFrame({"day": days(60).repeat(30), "store_id": store + 100, "y": sales})
    outcome = fit(cli, frame, "--data.time day")
    assert outcome.run.metrics["test/r2"] > 0.98
    assert "That score is for rows that are later by day." in outcome.out


def test_validation_looks_forward_and_the_delivered_members_have_all_rows():
    frame = noise(400).assign(day=np.random.RandomState(0).permutation(400))
    data = table(frame, time="day", batch_size=None)
    assert frame["day"][data.rows["test"]].min() == 320
    day = frame["day"].to_numpy()[data.rows["train"]]
    trained, (batch,) = data.train_dataloader().training_rows, data.val_dataloader()
    validated = [day[rows[rows >= 0]] for rows in batch.rows.numpy()]
    assert [len(each) for each in validated] == [32, 32, 32, 0, 0, 0, 0, 0]
    assert [day[rows].max() + 1 for rows in trained] == [
        *(v.min() for v in validated[:3]),
        *[320] * 5,
    ]
    single = table(frame, time="day", folds=1)
    assert frame["day"][single.rows["train"]].max() < frame["day"][single.rows["val"]].min()


def seasonal_prices():
    random, day = np.random.RandomState(0), np.arange(425).repeat(4)
    size = random.uniform(1, 3, len(day))
    price = 200 + 60 * np.sin(2 * np.pi * day / 365.25) + 30 * size + random.normal(0, 12, len(day))
    return pd.DataFrame({"day": days(425)[day], "size": size, "y": price})


def test_the_forward_estimate_speaks_for_later_rows_and_resumes(cli):
    outcome = fit(cli, seasonal_prices(), "--data.time day --data.folds 4 --name whole")
    metrics = outcome.run.metrics
    assert metrics["test/rmse"] < min(30, 1.3 * metrics["val/rmse"])
    assert "Forward-validated rmse" in outcome.out
    assert f"{metrics['test/rmse']:.4f}" in cli(f"test --ckpt_path {outcome.run.path}").out
    command = (
        f"fit --data.path t.csv --data.target y {SMALL} --data.time day --data.folds 4 --resume"
    )
    cli(command, probe("SignalAt", batch=40), status=130)
    assert_identical(cli(command, probe("SignalAt", batch=40)).run.weights(), outcome.run.weights())


def rising_series():
    random, day = np.random.RandomState(0), np.arange(730)
    return pd.DataFrame({"day": days(730), "y": 465 + day + random.normal(0, 12, 730)})


def test_a_trend_is_continued(cli):
    outcome = fit(cli, rising_series(), "--data.time day --data.test_size 0")
    assert "the trend in day is continued" in outcome.out
    next_day, a_year_on = litmlp.load(outcome.run.path).predict(
        pd.DataFrame({"day": days(1096)[[730, 1095]]})
    )
    assert (next_day, a_year_on) == (pytest.approx(1195, rel=0.02), pytest.approx(1560, rel=0.05))


@pytest.mark.parametrize(
    ("shape", "trend"), [(lambda day: 50 * (day > 500), "held"), (np.zeros_like, None)]
)
def test_a_step_is_held_and_nothing_is_not_continued(shape, trend):
    level = shape(np.arange(1500)) + np.random.RandomState(0).normal(0, 12, 1500)
    frame = pd.DataFrame({"day": days(1500), "y": level})
    found = table(frame, time="day").preparation
    assert found.trend == (trend or found.trend) != "continued"
    assert found.statistics.lines == []


def test_without_the_flag_a_drift_is_named(cli):
    out = fit(cli, rising_series(), "--trainer.max_epochs 2").out
    assert re.search(r"target drifts with day: .* use --data.time day", " ".join(out.split()))
    assert "with day among the training dates" in out
    still = rising_series().assign(y=lambda frame: frame["y"] - frame.index)
    assert "drifts" not in fit(cli, still, "--trainer.max_epochs 2").out


def test_the_seasons_meet_at_new_year():
    data = table(seasonal_prices())
    features = data.preparation.features(
        pd.DataFrame({"day": ["2021-12-31", "2022-01-01", "2021-07-01"], "size": 2})
    )
    waves = features[:, [name.endswith("sine)") for name in data.preparation.feature_names]]
    assert torch.dist(waves[0], waves[1]) < 0.05
    assert torch.dist(waves[0], waves[2]) > 1.9


# Beyond the training range.


def test_a_line_continues_a_typo_stays_in_bounds_and_both_are_counted(cli):
    x = np.random.RandomState(0).uniform(0, 100, 400)
    run = fit(cli, pd.DataFrame({"x": x, "y": 2 * x})).run
    pd.DataFrame({"x": [50, 60, 70, 150, 1e9]}).to_csv("new.csv", index=False)
    out = cli(f"predict --ckpt_path {run.path} --input new.csv").out
    assert "2 x value outside the training range in x" in out
    *found, typo = pd.read_csv("predictions.csv")["y"]
    assert found == pytest.approx([100, 120, 140, 300], rel=0.02)
    assert typo < 3 * 200


@pytest.mark.slow
@pytest.mark.parametrize("curve", [lambda x: np.minimum(x, 70), lambda x: 70 * np.tanh(x / 40)])
def test_a_relation_that_saturates_stays_flat(cli, curve):
    x = np.random.RandomState(0).uniform(0, 100, 400)
    model = litmlp.load(fit(cli, pd.DataFrame({"x": x, "y": curve(x)})).run.path)
    assert model.predict(pd.DataFrame({"x": [150, 1000]})).tolist() == pytest.approx(
        [70, 70], rel=0.05
    )


# The headline and its rivals.


def test_rare_positives_lead_with_a_ranking_score(cli):
    frame = noise(1000).assign(y=lambda f: (f["x0"] + f["x1"] > 2.2).astype(int))
    outcome = fit(cli, frame, "--threshold f1 --data.folds 1 --trainer.max_epochs 5")
    assert re.search(r"Test auroc: 0\.\d+ \(95% interval", outcome.out)
    metrics = outcome.run.metrics
    assert (
        metrics["interval/test/auroc_low"]
        < metrics["test/auroc"]
        < metrics["interval/test/auroc_high"]
    )


@pytest.mark.parametrize("seed", range(5))
def test_weighted_auroc_is_scikit_learns(seed):
    random = np.random.RandomState(seed)
    scores, actual, weights = (
        random.normal(size=50).round(1),
        random.randint(2, size=50),
        random.randint(4, size=(3, 50)),
    )
    found = weighted_auroc(*map(torch.tensor, (scores, actual, weights * 1.0)))
    np.testing.assert_allclose(
        found, [roc_auc_score(actual, scores, sample_weight=w) for w in weights]
    )


def test_rivals_are_scored_on_the_same_rows_and_a_loss_is_admitted(cli):
    frame = noise(600).assign(y=lambda f: 5 * (f["x0"] * f["x1"] > 0) + f["x2"])
    outcome = fit(cli, frame, "--baselines true --trainer.max_steps 1")
    metrics, data = outcome.run.metrics, Table(path="t.csv", target="y", folds=2)
    assert "gradient boosting beats the network" in outcome.out
    (features, _), (asked, _) = data.tensors("train"), data.tensors("test")
    predicted = Ridge().fit(features, frame["y"][data.rows["train"]]).predict(asked)
    linear = root_mean_squared_error(frame["y"][data.rows["test"]], predicted)
    assert metrics["against/linear/rmse"] == pytest.approx(linear, rel=1e-3)
    low, difference, high = (
        metrics[f"against/boosting/difference{end}"] for end in ("_low", "", "_high")
    )
    assert 0 < low < difference < high
    assert difference == pytest.approx(metrics["test/rmse"] - metrics["against/boosting/rmse"])
    assert not any(
        "against" in name for name in fit(cli, frame, "--trainer.max_steps 1").run.metrics
    )


@pytest.mark.parametrize("weights_at_once", [10**6, 1000])
def test_a_bootstrap_scores_whole_groups_in_blocks_of_any_size(monkeypatch, weights_at_once):
    monkeypatch.setattr("litmlp.report.intervals.WEIGHTS_AT_ONCE", weights_at_once)
    random = np.random.default_rng(0)
    groups, actual = random.integers(5, size=300), random.integers(2, size=300)
    logits = torch.from_numpy(actual + random.normal(size=300))[:, None]
    task, targets = task_for(Target("y", ["no", "yes"])), torch.from_numpy(actual)[:, None].double()
    evaluation = Evaluation(task, logits, targets, torch.ones(300), torch.arange(300))
    bootstrap = Bootstrap(groups)
    found = bootstrap.resampled(evaluation, "auroc")
    assert len(found) == 1001
    for score, counts in zip(found[::100], bootstrap.counts.numpy()[::100], strict=True):
        assert score == pytest.approx(roc_auc_score(actual, logits, sample_weight=counts[groups]))
