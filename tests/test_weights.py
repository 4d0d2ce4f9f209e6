"""Row weights act as repeated rows do, and weighted scores are scikit-learn's."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from support import bare_trainer

import litmlp
from litmlp.data import Table
from litmlp.models import LitMLP
from litmlp.networks import MLP

FIT = "fit --data.path table.csv --data.target y --data.weight w --trainer.max_epochs 3"
TARGETS = {
    "binary": lambda score: (score > 0.5).astype(int),
    "multiclass": lambda score: np.digitize(score, [-0.5, 0.7]),
    "regression": lambda score: score,
}


def make_table(task="binary", count=300):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, count))
    frame = pd.DataFrame({"x": x, "y": TARGETS[task](x + noise), "w": random.integers(1, 5, count)})
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("members", [1, 2])
def test_in_a_full_batch_a_weight_has_the_gradient_of_that_many_copies(task, members):
    frame = make_table(task, 40)
    frame.loc[frame.index.repeat(frame["w"]), ["x", "y"]].to_csv("copies.csv", index=False)
    whole = {"target": "y", "folds": 1, "test_size": 0, "val_size": 0, "batch_size": None}
    weights = []
    for source in {"path": "table.csv", "weight": "w"}, {"path": "copies.csv"}:
        torch.manual_seed(0)
        network, optimizer = partial(MLP, hidden=[4]), partial(torch.optim.SGD, lr=0.3)
        module = LitMLP(network=network, optimizer=optimizer, members=members)
        data = Table(scaling="none", **whole, **source)
        bare_trainer(max_steps=5, precision="64-true").fit(module, datamodule=data)
        weights.append(module.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=1e-12)


@pytest.mark.parametrize("task", TARGETS)
def test_weighted_scores_are_scikit_learns(cli, task):
    frame = make_table(task)
    run = cli(FIT).run
    cli("predict --keep all --ckpt_path", run.path)
    out_of_fold = pd.read_csv(run.path / "out_of_fold.csv")
    for split, rows in ("test", pd.read_csv("predictions.csv")), ("val", out_of_fold):
        pair, weights = (rows["y_actual"], rows["y"]), frame["w"][rows["row"]]
        chances = rows.filter(like="probability")
        chances = chances.iloc[:, 1] if task == "binary" else chances
        average = {"average": "binary" if task == "binary" else "macro", "zero_division": 0}
        references = {
            "accuracy": partial(metrics.accuracy_score, *pair),
            "precision": partial(metrics.precision_score, *pair, **average),
            "recall": partial(metrics.recall_score, *pair, **average),
            "f1": partial(metrics.f1_score, *pair, **average),
            "loss": partial(metrics.log_loss, pair[0], chances),
            "auroc": partial(metrics.roc_auc_score, pair[0], chances, multi_class="ovr"),
        }
        if task == "regression":
            references = {
                "rmse": partial(metrics.root_mean_squared_error, *pair),
                "mae": partial(metrics.mean_absolute_error, *pair),
                "r2": partial(metrics.r2_score, *pair),
            }
        for name, reference in references.items():
            wanted = reference(sample_weight=weights)
            assert run.metrics[f"{split}/{name}"] == pytest.approx(wanted, abs=1e-5), name


def test_weights_move_the_answer_the_threshold_and_the_baselines(cli):
    frame = make_table(count=1200)
    frame.assign(w=1 + 19 * frame["y"]).to_csv("table.csv", index=False)
    run = cli(FIT, "--trainer.max_epochs=20", "--threshold=f1", "--data.folds=3").run
    positive = np.average(frame["y"], weights=1 + 19 * frame["y"])
    assert run.metrics["baseline/accuracy"] == pytest.approx(positive, abs=0.01)
    assert run.metrics["test/recall"] > 0.95
    for rival in "linear", "boosting":
        assert run.metrics[f"against/{rival}/auroc"] > 0.7
    loaded = litmlp.load(run.path)
    assert loaded.data.preparation.schema.inputs == ["x"]
    assert loaded.predict_proba(pd.DataFrame({"x": [0.0]}))[1][0] > 0.8  # unweighted, 0.31


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda w: w.mask(w.index == 3, -1), "w is '-1' in line 5"),
        (lambda w: w.mask(w.index == 3), "w is missing in line 5"),
        (lambda w: w.astype(str).mask(w.index == 3, "many"), "w is 'many' in line 5"),
        (lambda w: 0 * w, "zero in every row"),
    ],
)
def test_bad_weights_are_refused(refused, change, words):
    frame = make_table()
    frame.assign(w=change(frame["w"])).to_csv("table.csv", index=False)
    assert words in refused(FIT)


def test_rows_of_no_weight_are_left_out_and_a_test_file_needs_no_weights(cli):
    frame = make_table()
    frame.assign(w=frame["w"].mask(frame.index < 7, 0)).to_csv("table.csv", index=False)
    outcome = cli(FIT)
    assert "7 x row with a weight of 0" in outcome.out
    frame.drop(columns="w").to_csv("plain.csv", index=False)
    assert "count alike" in cli("test --input plain.csv --ckpt_path", outcome.run.path).out


def test_a_training_step_that_drops_the_weights_is_refused():
    class Forgetful(LitMLP):
        def training_step(self, batch, batch_idx):
            return super().training_step(tuple(batch), batch_idx)

    make_table()
    with pytest.raises(litmlp.LitmlpError, match="lost its row weights"):
        litmlp.fit(Forgetful(), Table(path="table.csv", target="y", weight="w"), verbose=False)


def test_rows_of_a_new_file_with_a_weight_of_0_are_left_out(cli, refused, customers):
    customers.assign(w=1).to_csv("t.csv", index=False)
    run = cli("fit --data.path t.csv --data.target Churn --data.weight w --trainer.max_steps 5").run
    customers.assign(w=[1] * 40 + [0] * 360).to_csv("some.csv", index=False)
    customers[:40].assign(w=1).to_csv("only.csv", index=False)
    some, only = (cli(f"test --ckpt_path {run.path} --input {x}.csv").out for x in ("some", "only"))
    assert some[some.index("\nloss") :] == only[only.index("\nloss") :]
    customers.assign(w=0).to_csv("none.csv", index=False)
    assert "zero in every row" in refused(f"explain --ckpt_path {run.path} --input none.csv")
