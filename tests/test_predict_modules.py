"""predict and export run a user's own predict_step or forward."""

import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from prediction_modules import FEATURES, NAMES, MarginMLP
from support import finish, launch

import litmlp
from litmlp.errors import LitmlpError
from litmlp.inference.onnx_packages import require_onnx_packages
from litmlp.inference.outputs import convert_to_frame


@pytest.fixture
def train(cli):
    """Train a module, and return the flags that open it and its outputs computed by arithmetic."""

    def train_module(module, flags="", data="PredictionData"):
        classes = f"--model prediction_modules.{module} --data prediction_modules.{data}"
        run = cli(f"fit {classes} {flags} --trainer.max_epochs 1").run
        weights = run.weights()
        expected = FEATURES @ weights["layer.weight"].T + weights["layer.bias"] + 5
        return f"--ckpt_path {run.path} --config {run.path}/config.yaml", expected

    return train_module


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def run_onnx(**inputs):
    session = onnxruntime.InferenceSession("model.onnx")
    assert [value.name for value in session.get_inputs()] == list(inputs)
    outputs = session.run(None, {name: np.asarray(value) for name, value in inputs.items()})
    return dict(zip((value.name for value in session.get_outputs()), outputs, strict=True))


@pytest.mark.parametrize(
    ("module", "flags"),
    [
        ("ForwardOnly", "--data.batch_format tensor"),
        ("WithPredictStep", "--model.output_format tuple --data.loaders [shuffled]"),
        ("WithPredictStep", "--model.output_format list --data.loaders [stream]"),
    ],
)
def test_unnamed_outputs_become_numbered_columns(cli, train, module, flags):
    checkpoint_flags, expected = train(module, flags)
    assert "Wrote 11 predictions" in cli(f"predict {checkpoint_flags}").out
    table = pd.read_csv("predictions.csv", index_col="row")
    assert table.index.tolist() == list(range(11))
    assert list(table) == ["prediction_0", "prediction_1"]
    assert_close(table, expected)


def test_dict_outputs_of_two_loaders_are_written_to_parquet(cli, train):
    flags, expected = train(
        "WithPredictStep", "--data.batch_format dict --data.loaders [plain,stream]"
    )
    cli(f"predict {flags} --output out.parquet")
    table = pd.read_parquet("out.parquet")
    assert list(table) == ["dataloader", "row", "name", "values_0", "values_1", "largest"]
    assert table["dataloader"].tolist() == [0] * 11 + [1] * 11
    assert table["name"].tolist() == NAMES * 2
    assert table["largest"].tolist() == expected.argmax(1).tolist() * 2
    assert_close(table[["values_0", "values_1"]], expected.repeat(2, 1))


def test_unaligned_outputs_need_a_pt_file(cli, refused, train):
    flags, expected = train("WithPredictStep", "--model.output_format scalar")
    assert "--output predictions.pt" in refused(f"predict {flags}")
    assert "length 2 in a batch of 4" in refused(
        f"predict {flags} --model.output_format transposed"
    )
    assert "must end in" in refused(f"predict {flags} --output out.json")
    assert not Path("predictions.csv").exists()
    cli(f"predict {flags} --output out.pt")
    assert_close(torch.load("out.pt"), [batch.sum() for batch in expected.split(4)])


@pytest.mark.parametrize(
    "output", [None, {}, [[1], [2, 3]], [{"a": 1}], torch.ones(2, 20_001), torch.ones(2) * 1j]
)
def test_outputs_without_a_table_form_raise(output):
    with pytest.raises(LitmlpError, match=r"predictions\.pt"):
        convert_to_frame(output)


def test_nested_outputs_are_named_by_their_path():
    output = {"a": {"b": torch.ones(2, 1, 2, dtype=torch.bfloat16)}, "c": (np.ones(2), ["x", "y"])}
    assert list(convert_to_frame(output)) == ["a_b_0_0", "a_b_0_1", "c_0", "c_1"]
    output = namedtuple("Output", "mean largest")(torch.ones(2), torch.ones(2, 3).max(1))
    assert list(convert_to_frame(output)) == ["mean", "largest_0", "largest_1"]


def test_missing_predict_dataloader_is_reported(refused, train):
    flags, _ = train("ForwardOnly", data="TrainingData")
    assert "TrainingData has no predict_dataloader" in refused(f"predict {flags}")


def test_prediction_writer_replaces_the_default_output(cli, train):
    flags, expected = train("ForwardOnly", "--data.batch_format tensor")
    cli(f"predict {flags} --trainer.callbacks+ prediction_modules.RankWriter")
    predictions, indices = torch.load("rank_0.pt")
    assert_close(torch.cat(predictions), expected)
    assert indices == [[[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10]]]
    assert not Path("predictions.csv").exists()


@pytest.mark.slow
def test_two_ranks_write_every_row_once_and_in_order(cli, train):
    loaders = "--data.loaders [plain,padded,stream,sharded_stream]"
    flags, expected = train("WithPredictStep", f"--data.batch_format dict {loaders}")
    two_ranks = f"predict {flags} --trainer.devices 2 --trainer.strategy ddp"
    finish(launch(f"{two_ranks} --output two.csv"))
    table = pd.read_csv("two.csv")
    assert table["name"].tolist() == NAMES * 4
    assert table["row"].tolist() == list(range(11)) * 4
    assert_close(table[["values_0", "values_1"]], expected.repeat(4, 1))

    finish(launch(f"{two_ranks} --output two.pt"))
    for batches in torch.load("two.pt"):
        assert [batch["name"] for batch in batches] == [NAMES[:4], NAMES[4:8], NAMES[8:]]
        assert_close(torch.cat([batch["values"] for batch in batches]), expected)


@pytest.mark.slow
@pytest.mark.parametrize("member_count", [1, 2])
def test_predict_step_of_a_subclass_is_used_on_a_table(cli, customers, member_count):
    customers = customers[["customer_id", "spend", "age", "plan", "Churn"]]
    customers.to_csv("customers.csv", index=False)
    run = cli(
        "fit --data.path customers.csv --data.target Churn --model prediction_modules.MarginMLP "
        f"--model.members {member_count} --data.folds 1 --trainer.max_epochs 2 --baselines false"
    ).run
    flags = f"--ckpt_path {run.path} --config {run.path}/config.yaml"
    probabilities = litmlp.load(run.path, trust=[MarginMLP]).outputs(customers)
    expected = 2 * np.log(probabilities[:, 1] / probabilities[:, 0])

    cli(f"predict {flags} --input customers.csv --keep plan")
    table = pd.read_csv("predictions.csv", dtype={"customer_id": str})
    assert list(table) == ["customer_id", "margin", "plan"]
    assert table["customer_id"].tolist() == customers["customer_id"].tolist()
    assert_close(table["margin"], expected)

    cli(f"predict {flags} --input customers.csv --output out.pt")
    assert_close(torch.cat([batch["margin"] for batch in torch.load("out.pt")]), expected)

    cli(f"export {flags}")
    outputs = run_onnx(**customers[["spend", "age"]], plan=customers["plan"].to_numpy(object))
    assert_close(outputs["margin"], expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "flags", "data", "input_name", "output_name"),
    [
        ("ForwardOnly", "--data.batch_format tensor", "PredictionData", "features", "prediction"),
        ("ForwardOnly", "--data.batch_format tuple", "TrainingData", "features", "prediction"),
        ("ForwardOnly", "--data.batch_format dict", "TrainingData", "x", "prediction"),
        ("WithPredictStep", "--data.batch_format tuple", "PredictionData", "features", "values"),
        ("WithPredictStep", "--data.batch_format dict", "PredictionData", "x", "values"),
    ],
)
def test_export_accepts_any_batch_size(cli, train, module, flags, data, input_name, output_name):
    checkpoint_flags, expected = train(module, flags, data)
    assert f"{input_name}, shaped ['batch', 3]" in cli(f"export {checkpoint_flags}").out
    for row_count in 1, 11:
        outputs = run_onnx(**{input_name: FEATURES[:row_count]})
        assert_close(outputs[output_name], expected[:row_count])


@pytest.mark.slow
def test_export_names_example_inputs_after_the_parameters_of_forward(cli, train):
    flags, expected = train("TwoArguments")
    cli(f"export {flags}")
    assert_close(run_onnx(x=FEATURES, gain=torch.full((11, 1), 3.0))["prediction"], 3 * expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output_format", "message"),
    [("random", "differs between"), ("list", "no tensor"), ("branching", "cannot export")],
)
def test_export_failure_is_one_error_and_writes_nothing(refused, train, output_format, message):
    flags, _ = train("WithPredictStep", f"--model.output_format {output_format}")
    assert message in refused(f"export {flags}")
    assert not Path("model.onnx").exists()


def test_missing_onnx_runtime_is_explained_for_each_python_version(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "export needs" in refused("export --ckpt_path missing.ckpt")
    with pytest.raises(LitmlpError, match=r"no build for Python 3\.15"):
        require_onnx_packages((3, 15))
    with pytest.raises(LitmlpError, match="pip install onnxruntime"):
        require_onnx_packages((3, 14))
