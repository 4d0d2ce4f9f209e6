from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def predict(cli, made_up_data):
    run = cli("fit --recipe titanic --trainer.max_epochs 3 --data.data_dir data").run

    def command(content):
        Path("new.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"predict --ckpt_path {run.path} --input new.csv --output out.csv"

    return command


def written():
    return pd.read_csv("out.csv", dtype={"PassengerId": str})


def test_a_file_as_people_save_it_gives_the_same_predictions(cli, predict, passengers):
    clean = passengers.to_csv(index=False)
    cli(predict(clean))
    expected = written()
    assert expected["PassengerId"].tolist() == passengers["PassengerId"].tolist()
    for content in (
        passengers.to_csv(index=False, sep=";", decimal=",", na_rep="N/A"),
        passengers.to_csv(index=False, sep="\t").encode("utf-16"),
        clean.replace("Passenger,", "Señor,").replace("\n", "\r\n").encode("cp1252"),
        "Passenger list\nExported 2 May, by hand\n\n" + clean.replace("\n", "\n\n", 9) + ",,,\n",
        clean.upper().encode("utf-8-sig"),
        passengers.iloc[:, ::-1].drop(columns=["Survived", "Name"]).assign(extra=1).to_csv(),
    ):
        cli(predict(content))
        pd.testing.assert_frame_equal(written(), expected)


def test_a_row_does_not_depend_on_the_others(cli, predict, passengers):
    cli(predict(passengers.to_csv(index=False)))
    together = written()
    for row in 0, passengers["Age"].isna().argmax():
        cli(predict(passengers.iloc[[row]].to_csv(index=False)))
        assert written()["probability_1"].item() == pytest.approx(together["probability_1"][row])


def test_formulas_stay_text_and_unseen_labels_are_counted(cli, predict, passengers):
    rows = passengers.head(3).assign(PassengerId=["=1+1", "-1", "+4420"], Embarked=["S", "X", "X"])
    out = cli(predict(rows.to_csv(index=False))).out
    assert written()["PassengerId"].tolist() == ["'=1+1", "-1", "+4420"]
    assert "2 x unseen label in Embarked" in out


def test_bad_files_are_refused_and_nothing_is_overwritten(refused, predict, passengers):
    Path("out.csv").write_text("earlier")
    clean = passengers.to_csv(index=False)
    for content, message in (
        (passengers.drop(columns="Fare").to_csv(index=False), "no column Fare"),
        (passengers.assign(Fare="1,234").to_csv(index=False), "decimal comma or a thousands"),
        (clean + "1," * 20 + "\n", "line 122: 21 cells"),
        (clean.partition("\n")[0], "no rows"),
        ("", "no rows"),
        (bytes(range(256)) * 9, "not a text file"),
    ):
        assert message in refused(predict(content))
    assert "is the input" in refused(predict(clean), "--output", "new.csv")
    assert "nowhere/out.csv" in refused(predict(clean), "--output", "nowhere/out.csv")
    assert Path("out.csv").read_text() == "earlier"
    assert Path("new.csv").read_text() == clean
