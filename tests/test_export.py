"""An exported model, run where torch cannot be imported, agrees with predict and with load."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import litmlp
from litmlp.config.recipes import recipe_names

WITHOUT_TORCH = """
import pickle, sys
sys.modules["torch"] = None
import onnxruntime
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
pickle.dump(session.run(None, pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
"""


def check_agreement(cli, run, frame, **given):
    frame.to_csv("rows.csv", index=False)
    cli(f"predict --ckpt_path {run.path} --input rows.csv --output out.csv")
    assert "checked it" in cli(f"export --ckpt_path {run.path}").out
    loaded = litmlp.load(run.path)
    schema, target = loaded.data.preparation.schema, loaded.data.outcome
    strings = [each.name for each in schema.used if each.kind in ("category", "text")]
    numbers = (name for name in schema.numbers if name in frame and name not in given)
    inputs = {name: frame[name].to_numpy(float) for name in numbers}
    inputs |= {name: frame[name].fillna("").to_numpy(object) for name in strings}
    inputs |= {name: np.asarray(values, float) for name, values in given.items()}
    answers = pickle.loads(
        subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], input=pickle.dumps(inputs))
    )
    table = pd.read_csv("out.csv", dtype={target.name: str} if target.labels else None)
    if target.labels:
        assert (
            answers[0].tolist() == table[target.name].tolist() == [*map(str, loaded.predict(frame))]
        )
        for found in answers[1], loaded.predict_proba(frame):
            np.testing.assert_allclose(found, table.filter(like="probability_"), atol=1e-5, rtol=0)
    else:
        spread = frame[target.name].astype(float).std(ddof=0) or 1
        for found in answers[0], loaded.predict(frame):
            np.testing.assert_allclose(found, table[target.name], atol=1e-5 * spread, rtol=0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*unseen label")
@pytest.mark.parametrize(
    "flags",
    [
        "--data.target Churn --threshold f1",
        pytest.param("--data.target spend", marks=pytest.mark.slow),
    ],
)
def test_a_table_with_gaps_dates_and_unseen_labels(cli, customers, flags):
    customers = customers.assign(town=[f"town-{row % 60}" for row in range(400)]).rename(
        columns={"plan": "label"}
    )
    customers.to_csv("customers.csv", index=False)
    kinds = "" if "Churn" in flags else "--data.kinds '{Churn: category}'"
    run = cli(f"fit --data.path customers.csv {flags} --trainer.max_epochs 20 {kinds}").run
    customers.loc[:20, ["label", "town"]] = "unheard of"
    customers.loc[20:40, ["label", "town", "age"]] = None
    joined = pd.to_datetime(customers["joined"])
    dates = {
        "days": (joined - pd.Timestamp(0)).dt.days,
        "day of year": joined.dt.day_of_year,
        "weekday": joined.dt.day_of_week,
    }
    given = {f"joined ({part})": values for part, values in dates.items()}
    check_agreement(cli, run, customers, active=customers["active"] == "yes", **given)
    assert str(Path(litmlp.__file__).parent).encode() not in Path("model.onnx").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [
        *recipe_names(),
        "digits --model.members 3 --model.network.norm batch",
        "xor --model.members 3",
    ],
)
def test_every_recipe(cli, made_up_data, monkeypatch, recipe):
    monkeypatch.setattr("pooch.os_cache", lambda name: made_up_data)
    run = cli(f"fit --recipe {recipe} --trainer.max_epochs 30").run
    check_agreement(cli, run, litmlp.load(run.path).data.table.replace("", None))
