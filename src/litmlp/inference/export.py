"""A trained model as one ONNX file, from its inputs to answers."""

import io
import json
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from onnx import TensorProto, helper
from torch import Tensor, nn

from litmlp.errors import LitmlpError
from litmlp.inference.export_table import TableInputs, column, mapping
from litmlp.inference.predictor import Predictor
from litmlp.members import members_of
from litmlp.tables.names import unused_name
from litmlp.tables.target import sorted_labels
from litmlp.tasks import Task

OPSET = 20
TOLERANCE = 1e-5
INNER = "litmlp/"  # keeps our own names apart from the user's columns
STAGES = {"predict": "predict", "test": "test", "val": "validate", "train": "fit"}


class TensorInputs(nn.Module):
    """For data that is not a table: one input, shaped as in the DataModule's batches."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        example = _first_inputs(predictor)[:8]
        self.parsed = (torch.cat([example, example]),)  # torch would take a batch of 1 for fixed
        self.rows = {"features": self.parsed[0].numpy()}

    def forward(self, features: Tensor) -> Tensor:
        return features

    def describe(self) -> str:
        rows = self.rows["features"]
        return f"Input as {rows.dtype}: features, shaped {['batch', *rows.shape[1:]]}"

    def graph(self, traced: list[Any]) -> tuple[list[Any], list[Any]]:
        kind, shape = traced[0].type.tensor_type.elem_type, self.parsed[0].shape[1:]
        node = helper.make_node("Identity", ["features"], [traced[0].name])
        return [column("features", kind, *shape)], [node]


def _first_inputs(predictor: Predictor) -> Tensor:
    data = predictor.data
    for split, stage in STAGES.items() if data else ():
        if is_overridden(f"{split}_dataloader", data):
            data.prepare_data()
            data.setup(stage)
            batch = next(iter(getattr(data, f"{split}_dataloader")()))
            return batch if isinstance(batch, Tensor) else batch[0]
    return torch.randn(8, predictor.model.data_sizes.num_features)  # type: ignore[union-attr, arg-type]


class Pipeline(nn.Module):
    """Encoding, network and decoding."""

    def __init__(self, predictor: Predictor, inputs: TableInputs | TensorInputs) -> None:
        super().__init__()
        self.model, self.task, self.inputs = predictor.model, predictor.task, inputs
        self.decoded = members_of(self.model).for_export(self.task, self.model)

    def forward(self, *columns: Tensor) -> dict[str, Tensor]:
        features = self.inputs(*columns)
        if features.is_floating_point():
            features = features.to(next(self.model.parameters()).dtype)
        return self.task.exported(self.decoded(features))


def export_onnx(predictor: Predictor) -> tuple[bytes, str]:
    """The file's content, once ONNX Runtime has agreed with torch, and a text about its inputs."""
    inputs: TableInputs | TensorInputs = (
        TableInputs(predictor.data.preparation)
        if predictor.takes_tables
        else TensorInputs(predictor)
    )
    pipeline = Pipeline(predictor, inputs).eval()
    with torch.no_grad():
        expected = {name: values.numpy() for name, values in pipeline(*inputs.parsed).items()}
    model = trace_module(pipeline, inputs.parsed)
    _name_inputs_and_outputs(model, pipeline, expected)
    content = model.SerializeToString()
    _check(content, predictor.task, inputs.rows, expected)
    return content, inputs.describe()


def trace_module(
    module: nn.Module, inputs: tuple[Tensor, ...], is_batched: Sequence[bool] = ()
) -> onnx.ModelProto:
    """Trace `module(*inputs)`. The inputs in `is_batched`, by default all, get a dynamic batch size."""
    batch = {0: torch.export.Dim("batch")}
    shapes = tuple(batch if flag else None for flag in is_batched or [True] * len(inputs))
    muted = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            program = torch.onnx.export(
                module,
                inputs,
                dynamic_shapes=(shapes,),
                opset_version=OPSET,
                dynamo=True,
            )
    except torch.onnx.errors.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0].rstrip(".")
        raise LitmlpError(
            f"torch cannot export this network: {reason}. Replace that operation."
        ) from error
    finally:
        logging.disable(muted)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return model


def add_operator_sets(model: onnx.ModelProto) -> None:
    """Declare the operator domains of the nodes that were added after tracing."""
    versions = {"ai.onnx.ml": 2, "com.microsoft": 1}
    for domain in sorted({node.domain for node in model.graph.node} & versions.keys()):
        model.opset_import.append(helper.make_opsetid(domain, versions[domain]))


def run_onnx(content: bytes, *feeds: dict[str, np.ndarray]) -> list[list[np.ndarray]]:
    """Return the outputs of ONNX Runtime for each dictionary of inputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        return [session.run(None, feed) for feed in feeds]
    except Exception as error:  # its errors share no base class
        raise LitmlpError(
            f"ONNX Runtime cannot run this network, so nothing was written: {error}"
        ) from error


def _name_inputs_and_outputs(
    model: onnx.ModelProto, pipeline: Pipeline, expected: dict[str, np.ndarray]
) -> None:
    """Also turns the index of each chosen class into its label."""
    graph, task = onnx.compose.add_prefix_graph(model.graph, INNER, inplace=True), pipeline.task
    inputs, nodes = pipeline.inputs.graph(list(graph.input))
    nodes += graph.node
    outputs = []
    labels = {f"{prefix}label": part.outcome.labels for prefix, part in task.parts.items()}
    for (name, values), inner in zip(expected.items(), graph.output, strict=True):
        title = unused_name(name, [each.name for each in inputs])
        if name in labels:
            table = {"keys_int64s": range(len(labels[name])), "values_strings": labels[name]}
            nodes.append(mapping(inner.name, title, table))
        else:
            nodes.append(helper.make_node("Identity", [inner.name], [title]))
        kind = TensorProto.STRING if name in labels else TensorProto.DOUBLE
        outputs.append(column(title, kind, *values.shape[1:]))
    target = task.outcome.name
    model.graph.CopyFrom(helper.make_graph(nodes, target, inputs, outputs, graph.initializer))
    add_operator_sets(model)
    listed = {f"{name}s": json.dumps(sorted_labels(each)) for name, each in labels.items()}
    helper.set_model_props(model, {"target": target, **listed})


def _check(
    content: bytes, task: Task, rows: dict[str, np.ndarray], expected: dict[str, np.ndarray]
) -> None:
    parts = ({k: v[part] for k, v in rows.items()} for part in (slice(1), slice(1, None)))
    found = map(np.concatenate, zip(*run_onnx(content, *parts), strict=True))
    targets = dict(zip(task.parts, task.outcome.parts, strict=True))
    for (name, wanted), given in zip(expected.items(), found, strict=True):
        if name.endswith("label"):  # which a rounding error at the threshold could change
            continue
        # Values are judged against their spread, or float32's precision if that is coarser.
        target = targets[name[: name.rfind("/") + 1]]
        spread = 1 if target.labels else max(target.scale, np.abs(wanted - target.shift).max())
        if not (gap := np.abs(given - wanted).max() / spread) <= TOLERANCE:
            raise LitmlpError(
                f"ONNX Runtime's answers differ from torch's by {gap:.1e}, so nothing was written."
            )
