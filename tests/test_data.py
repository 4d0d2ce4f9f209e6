import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler

from litmlp.data import Circles, Diabetes, Digits, Iris, NoisyXOR, Titanic
from litmlp.data.batches import Order, ShuffledBatches
from litmlp.errors import LitmlpError
from litmlp.tables import Target


@pytest.fixture(params=[Circles, NoisyXOR, Iris, Digits, Diabetes, Titanic])
def make(request, made_up_data):
    folder = {"data_dir": made_up_data} if request.param in (Diabetes, Titanic) else {}
    return lambda **settings: request.param(**folder, **settings)


def test_splits_are_disjoint_whole_and_follow_only_their_seed(make):
    data = make()
    assert sorted(np.concatenate(list(data.rows.values()))) == list(range(len(data.table)))
    rest = len(data.rows["train"]) + len(data.rows["val"])
    assert len(data.rows["val"]) == np.ceil(0.15 * rest)
    torch.manual_seed(5)
    np.random.seed(5)
    assert make().fingerprint == data.fingerprint
    assert not np.array_equal(make(split_seed=1).rows["test"], data.rows["test"])


@pytest.mark.slow
def test_test_rows_change_nothing_that_is_fitted(make):
    original, changed = make(), make()
    changed.rows = original.rows
    table, test = original.table.astype(object), original.rows["test"]
    for position, name in enumerate(table):
        table.iloc[test, position] = 1e6 if name in original.preparation.schema.numbers else "new"
    changed.table = table
    assert changed.preparation == original.preparation


@pytest.mark.slow
def test_another_process_makes_the_same_split():
    code = "from litmlp.data import Iris; print(Iris().fingerprint)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == Iris().fingerprint


def test_titanic_is_prepared_as_pandas_and_scikit_learn_would(public_data):
    frame = pd.read_csv(public_data / "titanic_train.csv")
    fitting, test = train_test_split(frame, test_size=0.3, random_state=55)
    ages = fitting.groupby("Pclass")["Age"].mean()
    assert ages.round(3).tolist() == [38.967, 29.453, 25.848]
    test = test.sort_index().fillna({"Embarked": fitting["Embarked"].mode()[0]})
    test["Age"] = test["Age"].fillna(test["Pclass"].map(ages))
    scaled = ["Age", "Fare", "Pclass"]
    test[scaled] = MinMaxScaler().fit(fitting[scaled]).transform(test[scaled])
    expected = pd.get_dummies(test, columns=["Sex", "Embarked"], prefix_sep="=")

    data = Titanic(data_dir=public_data)
    assert data.num_features == 10
    expected = expected[data.preparation.feature_names].to_numpy(float)
    np.testing.assert_allclose(data.tensors("test")[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "asked", "positive"),
    [
        ([1, 1, 1, 0], None, "1"),
        ([1.0, 1.0, 0.0], None, "1"),
        (["Yes", "Yes", "yes ", "No"], None, "Yes"),
        ([True, True, False], None, "True"),
        (["cat", "cat", "dog"], None, "dog"),
        (["cat", "cat", "dog"], "CAT", "cat"),
        ([0, 1], 0, "0"),
        (["yes", "no"], False, "no"),
    ],
)
def test_the_positive_class(labels, asked, positive):
    assert Target.fit_classes(pd.Series(labels), asked).labels[1] == positive


def test_an_unknown_positive_class_is_refused():
    with pytest.raises(LitmlpError, match="Did you mean dog"):
        Target.fit_classes(pd.Series(["cat", "dog"]), "dgo")


def test_the_diabetic_class_is_positive_and_the_report_says_so(cli, made_up_data):
    command = f"fit --recipe diabetes --data.data_dir {made_up_data} --trainer.max_epochs 1"
    assert "positive class is 0 (diabetic)" in cli(command).out
    assert "positive class is 1 (not diabetic)" in cli(command, "--data.positive", 1).out


@pytest.mark.parametrize("seed", range(20))
def test_an_epoch_has_each_row_once_in_an_order_of_its_own(seed):
    rows, size = map(int, np.random.RandomState(seed).randint([30, 2], [90, 12]))

    def epoch(number, done=0):
        column = torch.arange(rows)
        batches = ShuffledBatches(column, -column, size, Order(seed, lambda: (number, done)))
        assert all(torch.equal(x, -y) and 1 < len(x) <= size + 1 for x, y in batches)
        return [x.tolist() for x, _ in batches]

    assert sorted(np.concatenate(epoch(0))) == list(range(rows))
    assert epoch(0) == epoch(0) != epoch(1)
    assert epoch(3, done=2) == epoch(3)[2:]
