"""Export any LightningModule's `predict_step`, or else its `forward`, as an ONNX file."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from lightning import LightningModule
from onnx import helper
from torch import Tensor, nn

from litmlp.data.preparation import Preparation
from litmlp.errors import LitmlpError
from litmlp.inference.export import INNER, add_operator_sets, run_onnx, trace_module
from litmlp.inference.export_table import TableInputs
from litmlp.inference.outputs import flatten_leaves, has_custom_predict_step, map_leaves
from litmlp.tables.names import unused_name

TOLERANCE = 1e-4  # relative to an output's largest magnitude, or to 1 if that is smaller
DEFAULT_INPUT_NAME = "features"


@dataclass(frozen=True)
class ExampleCall:
    """A call of the module: `function(inputs)`, where the tensors in `inputs` become ONNX inputs."""

    function: Callable[[Any], Any]
    inputs: Any


class FlatModule(nn.Module):
    """Adapt a call to the form that ONNX needs: positional tensors in, named tensors out."""

    def __init__(
        self, module: LightningModule, call: ExampleCall, encoder: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.module = module
        self.call = call
        self.encoder = encoder

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        if self.encoder:
            inputs = self.encoder(*tensors).to(self.module.dtype)
        else:
            remaining = iter(tensors)
            inputs = map_leaves(
                self.call.inputs,
                lambda _, leaf: next(remaining) if isinstance(leaf, Tensor) else leaf,
            )
        return _select_tensors(flatten_leaves(self.call.function(inputs)))


def export_module(module: LightningModule, batch: Any) -> tuple[bytes, str]:
    """Return the verified ONNX file and a description of it.

    Args:
        batch: A batch of the module's data, or None to use its `example_input_array`.
    """
    call = _find_call(module, batch)
    inputs = _select_tensors(flatten_leaves(call.inputs, "input"))
    batched_names = _find_batched_inputs(inputs)

    def resize_batch(row_count: int) -> tuple[Tensor, ...]:
        return tuple(
            tensor[torch.arange(row_count) % len(tensor)] if name in batched_names else tensor
            for name, tensor in inputs.items()
        )

    flat_module = FlatModule(module, call).eval()
    traced_size = max(2, len(inputs[batched_names[0]]))  # torch treats a size of 1 as static
    output_names = list(_run_torch(flat_module, resize_batch(traced_size)))
    is_batched = [name in batched_names for name in inputs]
    model = trace_module(flat_module, resize_batch(traced_size), is_batched)
    graph = onnx.compose.add_prefix_graph(model.graph, INNER, inplace=True)

    # Drop the inputs that no node reads, such as a batch's labels.
    used_names = {output.name for output in graph.output} | set(_list_node_inputs(graph))
    traced_inputs = zip(inputs, graph.input, strict=True)
    used_inputs = {name: value for name, value in traced_inputs if value.name in used_names}
    is_unnamed = len(used_inputs) == 1 and not _has_named_leaves(call.inputs)
    onnx_names = {name: DEFAULT_INPUT_NAME if is_unnamed else name for name in used_inputs}
    graph_inputs = [_rename_value(value, onnx_names[name]) for name, value in used_inputs.items()]
    input_nodes = [
        helper.make_node("Identity", [onnx_names[name]], [value.name])
        for name, value in used_inputs.items()
    ]
    _replace_interface(model, graph_inputs, input_nodes, output_names)

    content = model.SerializeToString()
    for row_count in traced_size, 1, traced_size + 1:
        tensors = resize_batch(row_count)
        named_tensors = dict(zip(inputs, tensors, strict=True))
        feeds = {onnx_names[name]: named_tensors[name].numpy(force=True) for name in used_inputs}
        _verify_outputs(run_onnx(content, feeds)[0], _run_torch(flat_module, tensors))
    lines = [_describe_values("Input", model.graph.input)]
    return content, "\n".join([*lines, _describe_values("Output", model.graph.output)])


def export_table_module(module: LightningModule, preparation: Preparation) -> tuple[bytes, str]:
    """Like `export_module`, for a `predict_step` on a table. The inputs are the raw columns."""
    inputs = TableInputs(preparation)
    call = ExampleCall(lambda batch: _call_predict_step(module, batch), None)
    flat_module = FlatModule(module, call, inputs).eval()
    output_names = list(_run_torch(flat_module, inputs.parsed))
    model = trace_module(flat_module, inputs.parsed)
    graph = onnx.compose.add_prefix_graph(model.graph, INNER, inplace=True)
    _replace_interface(model, *inputs.graph(list(graph.input)), output_names)

    content = model.SerializeToString()
    for rows in slice(1), slice(1, None):
        feeds = {name: column[rows] for name, column in inputs.rows.items()}
        expected = _run_torch(flat_module, tuple(column[rows] for column in inputs.parsed))
        _verify_outputs(run_onnx(content, feeds)[0], expected)
    return content, f"{inputs.describe()}\n{_describe_values('Output', model.graph.output)}"


def _call_predict_step(module: LightningModule, batch: Any) -> Any:
    parameters = inspect.signature(module.predict_step).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    # batch_idx and dataloader_idx, where the signature requires them, are 0.
    return module.predict_step(batch, *[0] * (len(required) - 1))


def _find_call(module: LightningModule, batch: Any) -> ExampleCall:
    """Return the first of the conventional ways to call the module that runs."""
    example = module.example_input_array if batch is None else batch
    if has_custom_predict_step(module):
        return ExampleCall(lambda inputs: _call_predict_step(module, inputs), example)
    errors = []
    for call in _list_forward_calls(module, example, is_batch=batch is not None):
        try:
            with torch.no_grad():
                call.function(call.inputs)
        except Exception as error:  # user code can raise any type
            errors.append(error)
        else:
            return call
    raise LitmlpError(
        f"{type(module).__name__}.forward cannot be called on the example input "
        f"({_summarize_error(errors[-1])}). Define predict_step, or set example_input_array to the "
        "arguments of forward."
    ) from errors[-1]


def _list_forward_calls(
    module: LightningModule, example: Any, *, is_batch: bool
) -> Iterator[ExampleCall]:
    """Yield `forward(example)`, and then the call with the example's items as arguments."""
    yield ExampleCall(module, example)
    parameters = inspect.signature(module.forward).parameters
    names = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    if isinstance(example, Mapping):
        keywords = {name: value for name, value in example.items() if name in parameters}
        yield ExampleCall(lambda inputs: module(**inputs), keywords or example)
    elif isinstance(example, list | tuple) and names:
        # The items of a batch that forward does not require are its labels.
        required = [name for name in names if parameters[name].default is inspect.Parameter.empty]
        arguments = dict(zip(required if is_batch else names, example, strict=False))
        inputs = arguments if len(arguments) > 1 else example[:1]
        yield ExampleCall(
            lambda inputs: module(**inputs) if isinstance(inputs, dict) else module(*inputs), inputs
        )
    elif isinstance(example, list | tuple):
        yield ExampleCall(lambda inputs: module(*inputs), example)


def _has_named_leaves(inputs: Any) -> bool:
    return not isinstance(inputs, Tensor | list | tuple) or hasattr(inputs, "_fields")


def _select_tensors(leaves: dict[str, Any]) -> dict[str, Tensor]:
    return {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Tensor)}


def _find_batched_inputs(inputs: dict[str, Tensor]) -> list[str]:
    """Return the names of the tensors whose first dimension equals that of the first tensor."""
    lengths = {name: len(tensor) for name, tensor in inputs.items() if tensor.ndim}
    if not lengths:
        raise LitmlpError(
            "The example input has no tensor with a batch dimension. Return tensors from "
            "predict_dataloader, or set example_input_array."
        )
    batch_size = next(iter(lengths.values()))
    return [name for name, length in lengths.items() if length == batch_size]


def _run_torch(flat_module: FlatModule, tensors: tuple[Tensor, ...]) -> dict[str, Tensor]:
    class_name = type(flat_module.module).__name__
    try:
        with torch.no_grad():
            outputs = flat_module(*tensors)
    except Exception as error:  # user code can raise any type
        raise LitmlpError(
            f"{class_name} fails on an example input of shapes {[list(t.shape) for t in tensors]} "
            f"({_summarize_error(error)}). To be exported, it must accept any batch size, and "
            "compute no gradients."
        ) from error
    if not outputs:
        raise LitmlpError(f"{class_name} returns no tensor to export. Return tensors from it.")
    return outputs


def _summarize_error(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _list_node_inputs(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:  # the branches of If and Loop
            yield from _list_node_inputs(attribute.g)


def _rename_value(value: onnx.ValueInfoProto, name: str) -> onnx.ValueInfoProto:
    return helper.make_value_info(name, value.type)


def _replace_interface(
    model: onnx.ModelProto,
    inputs: list[onnx.ValueInfoProto],
    input_nodes: list[onnx.NodeProto],
    output_names: list[str],
) -> None:
    """Connect the traced graph to `inputs` through `input_nodes`, and name its outputs."""
    graph = model.graph
    nodes = [*input_nodes, *graph.node]
    outputs: list[onnx.ValueInfoProto] = []
    for name, value in zip(output_names, graph.output, strict=True):
        name = unused_name(name, [other.name for other in (*inputs, *outputs)])
        nodes.append(helper.make_node("Identity", [value.name], [name]))
        outputs.append(_rename_value(value, name))
    graph.CopyFrom(helper.make_graph(nodes, "model", inputs, outputs, graph.initializer))
    add_operator_sets(model)


def _verify_outputs(actual_outputs: list[np.ndarray], expected_outputs: dict[str, Tensor]) -> None:
    for actual, (name, tensor) in zip(actual_outputs, expected_outputs.items(), strict=True):
        # Flattened, since squeeze() in torch also drops a batch dimension of size 1.
        expected = tensor.double().numpy(force=True).ravel()
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        if actual.size != expected.size or not np.allclose(
            actual.ravel(), expected, rtol=0, atol=TOLERANCE * scale, equal_nan=True
        ):
            raise LitmlpError(
                f"The output {name} differs between ONNX Runtime and torch, so nothing was "
                "written. Remove random sampling and batch-size-dependent Python code from the "
                "prediction."
            )


def _describe_values(kind: str, values: Any) -> str:
    lines = []
    for value in values:
        tensor_type = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        shape = [dimension.dim_param or dimension.dim_value for dimension in tensor_type.shape.dim]
        lines.append(f"{kind} as {dtype}: {value.name}, shaped {shape}")
    return "\n".join(lines)
