"""`litmlp.load`, and the scikit-learn estimators."""

import pickle
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from probes import Loaders
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_identical, mostly_slow

import litmlp
from litmlp.errors import DataWarning
from litmlp.models import LitMLP

SMALL = {"hidden": [16], "max_epochs": 40, "folds": 2, "lr": 0.02}


EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "a row lies in one fold, but its copies in several"
}


@parametrize_with_checks(
    [litmlp.Classifier(**SMALL), litmlp.Regressor(**SMALL)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_importing_is_quick():
    subprocess.run(
        [sys.executable, "-c", "import litmlp, sys; assert 'torch' not in sys.modules"], check=True
    )


def test_an_estimator_is_the_command_lines_model(cli, customers):
    run = cli(
        "fit --data.path customers.csv --data.target Churn --data.test_size 0 --trainer.max_epochs 10"
    ).run
    estimator = litmlp.Classifier(max_epochs=10).fit(
        customers.drop(columns="Churn"), customers["Churn"]
    )
    found = estimator.predict_proba(customers.drop(columns="Churn"))
    np.testing.assert_allclose(found, litmlp.load(run.path).predict_proba(customers), atol=1e-5)

    estimator.save("saved.ckpt")
    cli("predict --ckpt_path saved.ckpt --input customers.csv")
    np.testing.assert_allclose(
        pd.read_csv("predictions.csv").filter(like="probability"), found, atol=1e-6
    )
    assert "accuracy" in cli("test --ckpt_path saved.ckpt --input customers.csv").out
    assert b"called about" not in pickle.dumps(estimator)


def test_fitting_leaves_no_trace(capfd, recwarn):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.get_num_threads(),
            handlers,
        )

    before, (features, targets) = state(), load_diabetes(return_X_y=True)
    litmlp.Regressor(**SMALL).fit(features, targets).predict(features)
    assert state() == before
    assert (tuple(capfd.readouterr()), list(recwarn), list(Path().iterdir())) == (("", ""), [], [])


def test_estimators_work_in_scikit_learns_tools():
    features, targets = load_diabetes(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), litmlp.Regressor(**SMALL))
    assert cross_val_score(pipeline, features, targets, cv=2).min() > 0.3
    search = GridSearchCV(
        litmlp.Classifier(**SMALL), {"lr": [1e-9, 0.02]}, cv=2, scoring="neg_log_loss"
    )
    assert search.fit(features, targets > 140).best_params_ == {"lr": 0.02}


def test_readings_with_an_identifiers_name_are_learnt_and_a_lost_column_is_named():
    random = np.random.RandomState(0)
    features = pd.DataFrame({"NO": random.randint(400, size=300), "id": range(300), "unit": "ppb"})
    with pytest.warns(DataWarning, match=r"left out: id \(.*\); unit \(it has only one value"):
        model = litmlp.Regressor(**SMALL).fit(features, 2 * features["NO"])
    assert model.score(features, 2 * features["NO"]) > 0.98


@pytest.mark.parametrize("declared", mostly_slow(["category", "duration", "index", "bytes"]))
@pytest.mark.parametrize("through", ["DataFrame", "Parquet"])
def test_a_declared_type_decides_the_kind(cli, declared, through):
    random = np.random.RandomState(0)
    codes = random.randint(25, size=600)
    target = random.normal(size=25)[codes] if declared in ("category", "bytes") else codes / 7
    features = {
        "category": pd.DataFrame({"x": pd.Categorical(codes)}),
        "duration": pd.DataFrame({"x": pd.to_timedelta(codes, "h")}),
        "index": pd.DataFrame({"x": 1 + random.rand(600)}, pd.to_datetime(codes, unit="D")),
        "bytes": pd.DataFrame({"x": [b"code %d" % code for code in codes]}),
    }[declared]
    if through == "Parquet":
        features.assign(y=target).to_parquet("t.parquet")
        fit = "fit --data.path t.parquet --data.target y --data.folds 1 --trainer.max_epochs 40"
        model = litmlp.load(cli(fit).run.path)
    else:
        model = litmlp.Regressor(**SMALL).fit(features, target)
    assert r2_score(target, model.predict(features)) > 0.9


def test_numpys_numbers_serve_as_settings_and_a_constant_target_is_predicted():
    features = np.random.RandomState(0).normal(size=(40, 2))
    grid = {"max_epochs": np.arange(1, 3), "folds": np.array([2]), "members": np.array([2])}
    grid |= {"lr": np.float32([0.01]), "hidden": [np.array([4])], "random_state": np.arange(1)}
    search = GridSearchCV(litmlp.Regressor(), grid, cv=2, error_score="raise")
    np.testing.assert_allclose(search.fit(features, np.full(40, 2.5)).predict(features), 2.5)


def test_any_labels_are_classes():
    labels = np.array(["NA", "Red", "red", "?"] * 20)
    features = np.arange(80)[:, None] % 4
    assert litmlp.Classifier(**SMALL).fit(features, labels).score(features, labels) == 1


@pytest.mark.parametrize(
    "settings", [{"members": 0}, {"batch_size": 0}, {"threshold": 7}, {"kinds": {"x0": "date"}}]
)
def test_an_error_names_the_argument_and_no_flag(settings):
    with pytest.raises(litmlp.LitmlpError, match=f"^[^-]*`{next(iter(settings))}`[^-]*$"):
        litmlp.Classifier(**SMALL | settings).fit(np.arange(20)[:, None], [0, 1] * 10)


def test_load_needs_trust_for_a_users_own_class(cli):
    run = cli("fit --recipe circles --model.network probes.Residual --trainer.max_epochs 2").run
    with pytest.raises(litmlp.LitmlpError, match="trust="):
        litmlp.load(run.path)
    rows = pd.DataFrame({"x1": [0.0, 1.0], "X2": [0.5, None]}, index=["a", "b"])
    assert list(litmlp.load(run.path, trust=["probes.Residual"]).predict(rows).index) == ["a", "b"]


def test_load_from_checkpoint_gives_the_trained_module(cli):
    run = cli("fit --data probes.Loaders --trainer.max_epochs 2 --model.members 2").run
    module = LitMLP.load_from_checkpoint(run.path / "checkpoints/best.ckpt", trust=[Loaders])
    assert_identical(dict(module.state_dict()), dict(run.weights()))
    assert module.eval()(torch.zeros(5, 4)).shape == (5, 3)
