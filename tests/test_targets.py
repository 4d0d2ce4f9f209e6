"""No class of a target disappears, and none is made up."""

import numpy as np
import pandas as pd
import pytest
from support import mostly_slow

import litmlp
from litmlp.data import Table

FIT = "fit --data.path t.csv --data.target y --trainer.max_epochs 2"


def save(cells):
    pd.DataFrame({"x": np.arange(len(cells)) / 7, "y": cells}).to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    "cells",
    [
        ["EU", "NA", "APAC"] * 20,
        ["1", "2", "3"] * 40 + ["4+"] * 4,
        ["1", "2", "3"] * 40 + ["3A"] * 2,
        [*map(str, range(13)), "13+"] * 10,
        ["+", "-"] * 20,
        ["A", "a", "B"] * 20,
        ["Na", "Cl", "Mg"] * 20,
        ["None", "some"] * 20,
        ["18-24", "25-34"] * 20,
    ],
)
def test_every_class_is_kept(cells):
    save(cells)
    data = Table(path="t.csv", target="y")
    assert sorted(data.outcome.labels) == sorted(set(cells))
    assert np.array(data.outcome.labels)[data.encoded_target.ravel().astype(int)].tolist() == cells


def test_a_rare_gap_word_is_a_gap_and_the_report_names_it_and_what_was_merged(cli):
    save(["yes", "no"] * 40 + ["NA", "NA", "Yes"])
    out = cli(FIT).out
    for text in "2 classes", "2 x row with no target, only 'NA'", "'Yes' counts as 'yes'":
        assert text in out


@pytest.mark.parametrize(
    ("cells", "word"),
    [
        (["Europe", "NA", "Asia"] * 20, "NA"),
        (["1+", "2+", "-"] * 20, "-"),
        (["CAT", "DOG"] * 40 + ["NA"] * 2, "NA"),
    ],
)
def test_a_word_that_may_be_a_class_is_asked_about(cli, refused, cells, word):
    save(cells)
    error = refused(FIT)
    assert f"""--data.missing '["{word}"]'""" in error
    assert "--data.gap_words false" in error
    assert "3 classes" in cli(f"{FIT} --data.gap_words false").out
    assert "2 classes" in cli(f"""{FIT} --data.missing '["{word}"]'""").out


def test_a_bound_among_many_numbers_is_asked_about(cli, refused):
    save([*map(str, range(90))] + ["90+"] * 5)
    assert "'90+' in 5 rows" in refused(FIT)
    assert "5 x row with no target, only '90+'" in cli(f"{FIT} --data.task regression").out


@pytest.mark.parametrize(
    "labels", mostly_slow([[0, 1], [True, False], [3, 5, 10], [0.5, 1.5], ["no", "yes"]])
)
@pytest.mark.parametrize("form", ["csv", "parquet", "excel"])
def test_labels_come_back_in_the_targets_type(cli, labels, form):
    frame = pd.DataFrame({"x": np.arange(120) % len(labels) / 7}).assign(
        y=np.resize(np.array(labels), 120)
    )
    getattr(frame, f"to_{form}")("t.xlsx", index=False)
    run = cli("fit --data.path t.xlsx --data.target y --trainer.max_epochs 30 --data.folds 1").run
    model = litmlp.load(run.path)
    assert (model.predict(frame) == frame["y"]).all()
    assert list(model.predict_proba(frame)) == sorted(labels)
    cli(f"predict --ckpt_path {run.path} --input t.xlsx --output out.parquet")
    assert pd.read_parquet("out.parquet")["y"].tolist() == frame["y"].tolist()


def test_strings_that_a_file_declares_stay_strings():
    pd.DataFrame({"x": np.arange(20) / 7, "y": ["0", "1"] * 10}).to_parquet("t.parquet")
    assert Table(path="t.parquet", target="y").outcome.classes.tolist() == ["0", "1"]
