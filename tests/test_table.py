"""From a user's file to a model and its predictions."""

import copy
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from probes import probe
from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale
from support import ROOT, assert_identical, finish, launch

import litmlp
from litmlp.data import Table
from litmlp.networks import Layout, Stack, TabularMLP
from litmlp.runs.assembly import assemble
from litmlp.tables.contrasts import fit_contrasts

FIT = "fit --data.path customers.csv --data.target churn"
QUICK = f"{FIT} --trainer.max_epochs 8"


def predicted(cli, run, frame, *flags):
    frame.to_csv("new.csv", index=False)
    cli(f"predict --ckpt_path {run.path} --input new.csv --output out.csv", *flags)
    return pd.read_csv("out.csv", dtype={"customer_id": str})


def test_one_command_reports_the_table_and_learns_it(cli, customers):
    rows = pd.concat(
        [
            customers,
            customers.head(3).assign(customer_id=["a", "b", "c"]),
            customers.head(2).assign(Churn=""),
        ]
    )
    rows.assign(refund=rows["Churn"].map({"Yes": "paid", "No": "none"})).to_csv(
        "customers.csv", index=False
    )
    assert "refund all but gives away Churn" in cli(QUICK).out
    outcome = cli(f"{FIT} --data.drop [refund]", logs=True)
    for line in (
        r"customer_id +identifier +left out",
        r"age +number +\d+\.\d%",
        "plan +category",
        "active +boolean",
        "joined +date",
        "comment +text +as .* n-grams",
        "country +constant +left out",
        "2 x row with no target",
        "3 rows duplicating",
        "positive class is Yes",
        "--data.test_size 0",
    ):
        assert re.search(line, outcome.out), line
    assert "gives away" not in outcome.out
    assert outcome.run.metrics["test/auroc"] > 0.88
    assert (outcome.run.path / "plots/calibration.png").exists()


def test_the_default_network_is_the_same_stacked_and_alone():
    members = [
        TabularMLP(6, 3, hidden=[8, 8], layout=Layout(2, (40,))).double().eval() for _ in range(3)
    ]
    for parameter in (p for member in members for p in member.parameters()):
        torch.nn.init.normal_(parameter, std=0.1)
    features = torch.rand(3, 5, 6, dtype=torch.float64)
    alone = torch.stack([member(rows) for member, rows in zip(members, features, strict=True)])
    torch.testing.assert_close(Stack(members)(features), alone)


def test_members_of_the_default_network_drop_different_inputs():
    member = TabularMLP(6, 1, dropout=0.5)
    torch.nn.init.ones_(member.last.weight)
    twins, features = Stack([member, copy.deepcopy(member)]), torch.ones(2, 20, 6)
    assert not torch.equal(*twins(features))
    assert_identical(*twins.eval()(features))


def test_contrasts_are_the_principal_components_that_vary_least():
    random = np.random.RandomState(0)
    size = random.normal(size=(500, 1))
    numbers = np.hstack([size + random.normal(0, (0.1, 0.2, 0.3), (500, 3)), 3 * size[::-1] + 5])
    contrasts = np.array(fit_contrasts(numbers))
    found = contrasts[:, 0] + numbers @ contrasts[:, 1:].T
    components = PCA().fit_transform(scale(numbers))[:, :1:-1]
    np.testing.assert_allclose(np.abs((scale(found) * scale(components)).mean(axis=0)), 1)
    np.testing.assert_allclose(found.mean(axis=0), 0, atol=1e-12)
    assert fit_contrasts(random.normal(size=(500, 4))) == []


def test_a_members_penalty_is_its_own():
    members = [TabularMLP(6, 1, layout=Layout(rows=12)) for _ in range(3)]
    for member in members:
        torch.nn.init.normal_(member.scale)
    alone = torch.stack([torch.autograd.grad(each.penalty(), each.scale)[0] for each in members])
    network = Stack(members).network
    assert alone.all()
    assert_identical(torch.autograd.grad(network.penalty(), network.scale)[0], alone)


def test_a_class_keeps_its_own_defaults(cli, customers):
    settings = cli(QUICK).run.checkpoint()["litmlp"]["settings"]["model"]["init_args"]
    assert settings["network"]["init_args"]["hidden"] is None  # not MLP's [64, 64]
    run = cli("fit --recipe xor --model.optimizer AdamW --trainer.max_epochs 1").run
    assert run.checkpoint("last")["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0.01


@pytest.mark.parametrize(
    ("flags", "decay"),
    [
        ("--model.optimizer Adam", 0),
        ("--model.optimizer=torch.optim.SGD", 0),
        ('--model.optimizer {"class_path":"Adam"}', 0),
        ("--config adam.yaml", 0),
        ("--config adamw.yaml --model.optimizer Adam", 0),
        ("--model.optimizer Adam --model.optimizer.weight_decay 0.001", 0.001),
        ("--model.optimizer.weight_decay 0.001 --model.optimizer Adam", 0.001),
        ("--model.optimizer AdamW", 0.2),
        ('--model.optimizer {"init_args":{"lr":0.1}}', 0.2),
        ("--config adam.yaml --config adamw.yaml", 0.5),
    ],
)
def test_another_optimizer_does_not_inherit_the_decay_of_adamw(customers, flags, decay):
    model = "model: {class_path: litmlp.models.LitMLP, init_args: {optimizer: %s}}"
    Path("adam.yaml").write_text(model % "Adam")
    Path("adamw.yaml").write_text(model % "{class_path: AdamW, init_args: {weight_decay: 0.5}}")
    model = assemble(words=[*FIT.split()[1:], *flags.split()]).config.model
    assert model.optimizer([torch.zeros(1)]).defaults["weight_decay"] == decay


def test_splits_by_identifier_time_and_file(customers):
    customers.assign(customer_id=np.arange(400) // 4 + 1000).to_csv("visits.csv", index=False)
    data = Table(path="visits.csv", target="Churn")
    assert not set(data.rows["train"] // 4) & set(data.rows["test"] // 4)
    assert pd.Series(data.fold_of_row).groupby(data.rows["train"] // 4).nunique().max() == 1

    rows = Table(path="customers.csv", target="Churn", time="joined").rows
    assert customers["joined"][rows["train"]].max() < customers["joined"][rows["test"]].min()
    assert 80 <= len(rows["test"]) < 85

    customers.iloc[:30, ::-1].to_csv("val.csv", sep=";", index=False)
    customers.iloc[:50].assign(spend=1e9).to_parquet("test.parquet")
    data = Table(path="customers.csv", target="Churn", val_path="val.csv", test_path="test.parquet")
    assert [len(each) for each in data.rows.values()] == [400, 30, 50]
    assert max(data.preparation.statistics.knots[0]) == customers["spend"].max()


def test_ranking_scores_and_threshold_rules_agree_with_scikit_learn(cli, customers):
    run = cli(f"{FIT} --trainer.max_epochs 40 --data.test_size 0 --threshold recall:0.8").run
    table, found = pd.read_csv(run.path / "out_of_fold.csv"), run.metrics
    actual, probability = table["Churn_actual"] == "Yes", table["probability_Yes"]
    precision, recall, _ = metrics.precision_recall_curve(actual, probability)
    assert len(table) == 400
    assert found["val/recall"] == pytest.approx(recall[recall >= 0.8].min())
    assert found["val/average_precision"] == pytest.approx(
        metrics.average_precision_score(actual, probability)
    )
    assert found["val/balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(actual, table["Churn"] == "Yes")
    )
    top = actual[probability.nlargest(40).index]
    assert found["top/val/lift_10"] == pytest.approx(top.mean() / actual.mean())
    assert found["top/val/recall_10"] == pytest.approx(top.sum() / actual.sum())

    new = predicted(cli, run, customers)
    assert ((new["probability_Yes"] > found["threshold"]) == (new["Churn"] == "Yes")).all()
    best = np.nanmax(2 * precision * recall / (precision + recall + 1e-300))
    assert re.search(rf"f1 +{best:.4f}", cli(f"validate --ckpt_path {run.path} --threshold f1").out)


def test_a_new_file_may_differ_in_every_harmless_way(cli, customers, monkeypatch):
    run = cli(QUICK).run
    whole = predicted(cli, run, customers, "--keep", "all")
    assert list(whole)[:4] == ["customer_id", "Churn", "probability_No", "probability_Yes"]
    assert whole["customer_id"].tolist() == customers["customer_id"].tolist()
    assert whole["Churn_actual"].tolist() == customers["Churn"].tolist()
    monkeypatch.setattr("litmlp.tables.delimited.BLOCK_CHARACTERS", 2000)
    pd.testing.assert_frame_equal(predicted(cli, run, customers, "--keep", "all"), whole, atol=1e-6)

    row = customers.iloc[[7], ::-1].drop(columns=["Churn", "country"]).rename(columns=str.upper)
    row = row.assign(
        PLAN=row["PLAN"].str.upper(),
        JOINED=pd.to_datetime(row["JOINED"]).dt.strftime("%d %b %Y"),
        extra=1,
    )
    assert predicted(cli, run, row)["probability_Yes"].item() == pytest.approx(
        whole["probability_Yes"][7], abs=1e-6
    )
    customers.head(3).assign(plan="gold", spend=["lots", "", "5"]).to_csv("odd.csv", index=False)
    out = cli(f"predict --ckpt_path {run.path} --input odd.csv --output odd_out.csv").out
    assert "3 x unseen label in plan" in out
    assert "1 x unreadable cell in spend" in out

    accuracy = (whole["Churn"] == customers["Churn"]).mean()
    Path("customers.csv").rename("moved.csv")
    assert re.search(
        rf"accuracy +{accuracy:.4f}", cli(f"test --ckpt_path {run.path} --input moved.csv").out
    )
    assert "--data.path" in cli(f"test --ckpt_path {run.path}", status=2).err
    cli(f"test --ckpt_path {run.path} --data.path moved.csv")


def test_csv_keeps_formulas_as_text_and_parquet_is_exact(cli, customers):
    run, ids = cli(QUICK).run, ["007", "+4420", "-1", "=cmd()", "@x"]
    table = predicted(
        cli, run, customers.head(5).assign(customer_id=ids, **{"=h": 'a,"b'}), "--keep", "=h"
    )
    assert table["customer_id"].tolist() == ["007", "+4420", "-1", "'=cmd()", "'@x"]
    assert table["'=h"].tolist() == ['a,"b'] * 5
    cli(f"predict --ckpt_path {run.path} --input new.csv --output out.parquet")
    assert pd.read_parquet("out.parquet")["customer_id"].tolist() == ids


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.target Chrun", "Did you mean Churn?"),
        ("--data.target country", "one value"),
        ("--data.target customer_id", "identifier"),
        ("--data.path nowhere.csv", "--data.path"),
        ("--data.drop [agee]", "Did you mean age?"),
        ("--data.task regression", "no numbers"),
        ("--data.time comment", "no date or number"),
        ("--data.encoding ascii", "--data.encoding"),
        ("--threshold best", "recall:0.8"),
        ("--data.target plan --threshold f1", "two classes"),
    ],
)
def test_bad_requests_get_one_line(refused, customers, flags, message):
    assert message in refused(f"{QUICK} {flags}")


def test_doubled_names_infinities_and_a_class_of_one_row_work(cli, customers):
    frame = customers.assign(
        Churn=["Maybe", *customers["Churn"][1:]], age=customers["age"].fillna(np.inf)
    )
    frame.rename(columns={"active": "plan"}).to_csv("customers.csv", index=False)
    out = cli(QUICK).out
    for text in "3 classes", "plan (2)", "unreadable cell in age":
        assert text in out


@pytest.mark.slow
def test_the_default_model_resumes_exactly_and_is_searched(cli, customers):
    whole = cli(QUICK).run
    cli(QUICK, probe("SignalAt", batch=5), status=130)
    assert_identical(
        cli(QUICK, probe("SignalAt", batch=5), "--resume").run.weights(), whole.weights()
    )
    search = QUICK.replace("fit", "search", 1)
    assert "is best" in cli(f"{search} --trials 2 --space {ROOT}/configs/search/table.yaml").out


@pytest.mark.slow
def test_the_default_model_trains_on_two_ranks(customers):
    assert finish(launch(f"{FIT} --trainer.devices 2")).run.metrics["test/auroc"] > 0.88


def hard_table(kind):
    random = np.random.RandomState(0)
    rows, columns = {
        "30 rows": (30, 3),
        "1,000 columns": (1000, 1000),
        "50,000 labels": (300_000, 2),
    }.get(kind, (6000, 5))
    frame = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    signal = frame["x0"] + frame["x1"]
    if kind == "50,000 labels":
        label = random.randint(50_000, size=rows)
        frame["town"], signal = (
            [f"T{each}" for each in label],
            signal + 2 * random.normal(size=50_000)[label],
        )
    noisy = signal + random.normal(0, 0.3, rows)
    return frame.assign(y={"skewed": np.exp(noisy), "rare class": noisy > 3.4}.get(kind, noisy))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "score", "least"),
    [
        ("30 rows", "r2", 0.5),
        ("1,000 columns", "r2", 0.85),
        ("50,000 labels", "r2", 0.7),
        ("skewed", "r2", 0.7),
        ("rare class", "auroc", 0.97),
    ],
)
def test_hard_tables_train_sensibly(cli, kind, score, least):
    hard_table(kind).to_parquet("hard.parquet")
    assert cli("fit --data.path hard.parquet --data.target y").run.metrics[f"test/{score}"] > least


@pytest.mark.slow
def test_probabilities_are_calibrated(cli):
    random = np.random.RandomState(0)
    frame = pd.DataFrame(random.normal(size=(5000, 6))).add_prefix("x")
    truth = 1 / (1 + np.exp(-frame["x0"] * frame["x1"] - frame["x2"] + 1))
    frame.assign(y=random.rand(5000) < truth).head(4000).to_csv("t.csv", index=False)
    run = cli("fit --data.path t.csv --data.target y --data.test_size 0").run
    claimed = predicted(cli, run, frame.tail(1000))["probability_True"]
    gaps = (
        (claimed - truth.tail(1000).to_numpy()).groupby(pd.qcut(claimed, 5), observed=True).mean()
    )
    assert gaps.abs().max() < 0.04


def test_out_of_fold_rows_keep_their_numbers_past_a_row_with_no_target(cli, customers):
    frame = customers.drop(columns="customer_id").assign(Churn=["", *customers["Churn"][1:]])
    frame.to_csv("customers.csv", index=False)
    run = cli(f"{QUICK} --data.test_size 0").run
    assert pd.read_csv(run.path / "out_of_fold.csv")["row"].tolist() == list(range(1, 400))


@pytest.mark.slow
def test_exact_values_become_labels_only_where_the_target_jumps(cli):
    random = np.random.RandomState(0)
    price, size = random.randint(60, size=(2, 2400))
    y = random.normal(size=60)[price] + np.sin(size / 10) + random.normal(0, 0.1, 2400)
    frame = pd.DataFrame({"size": size / 10, "price": price + 0.99, "y": y})
    frame.to_csv("t.csv", index=False)
    fit = "fit --data.path t.csv --data.target y --data.folds 1 --trainer.max_steps 300"
    run = cli(fit).run
    assert [place for place, _ in litmlp.load(run.path).data.preparation.statistics.exact] == [1]
    assert run.metrics["test/r2"] > 0.95
    assert "checked it" in cli(f"export --ckpt_path {run.path}").out


def test_a_long_table_gets_fewer_folds_and_its_checkpoint_keeps_them(cli, monkeypatch, customers):
    fit = (
        "fit --data.path customers.csv --data.target Churn --trainer.max_steps 2 --baselines false"
    )
    assert "in 8 folds" in cli(fit).out
    with monkeypatch.context() as patch:
        patch.setattr("litmlp.data.splitting.LONG_TABLE", 300)
        assert "in 8 folds" in cli(fit, "--data.time=joined").out
        run = cli(fit, "--name=long").run
    assert run.metrics["members/count"] == 4
    assert f"{run.metrics['val/loss']:.4f}" in cli("validate --ckpt_path", run.path).out
    assert "in 4 folds" in cli("fit --name long --resume --trainer.max_steps 4").out
    assert "in 4 folds" in cli("fit --trainer.max_steps 2 --init_from", run.path).out
