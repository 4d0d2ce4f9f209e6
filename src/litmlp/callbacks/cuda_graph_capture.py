"""One training step as a CUDA graph, with the static tensors that it reads and writes."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.optim import Optimizer

from litmlp.callbacks.averaging import Averaging
from litmlp.callbacks.cuda_graph_checks import pause_garbage_collection
from litmlp.data.batches import NamedBatch
from litmlp.members import members_of

SCALAR_DTYPE = torch.float32  # the only dtype that the fused optimizers accept for `lr`


class CapturedStep:
    """Forward, backward, clipping, optimizer and averaging for batches of one shape.

    Args:
        module: The module that is being trained.
        batch: A batch of the shape to capture.
        averaging: The callback whose update is part of the graph, if any.
    """

    graph: torch.cuda.CUDAGraph

    def __init__(self, module: LightningModule, batch: Any, averaging: Averaging | None) -> None:
        self._module = module
        self._optimizer = module.trainer.optimizers[0]
        self._averaging = averaging
        self._batch = clone_batch(batch)
        self._inputs = get_batch_fields(self._batch)
        self._learning_rates = [DeviceScalar(module.device) for _ in self._optimizer.param_groups]
        self._averaging_rate = DeviceScalar(module.device)
        self._log_calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

    def capture(self, run_step: Callable[[], None], sibling: "CapturedStep | None") -> None:
        """Record the kernels of `run_step`, which is Lightning's own step, without running them.

        Args:
            run_step: Calls `LightningModule.optimizer_step` with Lightning's closure.
            sibling: An earlier capture whose memory pool this one shares.
        """
        module = self._module
        training_step = module.training_step
        if any(map(has_live_autograd_graph, module.parameters())):
            # Its nodes belong to the default stream, which would corrupt the capture.
            raise RuntimeError("an output of an earlier forward pass was kept without detach()")

        def run_on_static_batch(_: Any, *args: Any) -> Tensor:
            loss = training_step(self._batch, *args)
            if not isinstance(loss, Tensor):
                raise RuntimeError(f"training_step returned {type(loss).__name__}, not a tensor")
            self._loss = loss.detach()
            return loss

        def defer_log(name: str, value: Any, *args: Any, **kwargs: Any) -> None:
            value = value.detach() if isinstance(value, Tensor) else value
            self._log_calls.append(((name, value, *args), kwargs))

        def run_whole_step() -> None:
            run_step()
            if self._averaging:
                self._averaging.update_average(self._averaging_rate.tensor)

        owners = [vars(module), vars(members_of(module))]
        previous_attributes = [dict(attributes) for attributes in owners]
        with (
            override_methods(module, training_step=run_on_static_batch, log=defer_log),
            use_tensor_learning_rates(self._optimizer, self._learning_rates),
        ):
            sibling_graph = sibling.graph if sibling else None
            self.graph = capture_graph(run_whole_step, module.device, sibling_graph)
        # The step leaves tensors for callbacks: the gradients, and each member's loss.
        self._gradients = [(parameter, parameter.grad) for parameter in module.parameters()]
        self._outputs = [
            (attributes, name, value.detach())
            for attributes, previous in zip(owners, previous_attributes, strict=True)
            for name, value in attributes.items()
            if isinstance(value, Tensor) and value is not previous.get(name)
        ]

    def replay(self, batch: Any, closure: Callable[[], Any]) -> None:
        """Run the step on `batch`, and pass its loss to Lightning through `closure`."""
        for static, value in zip(self._inputs, get_batch_fields(batch), strict=True):
            if isinstance(static, Tensor):
                static.copy_(value)
        for scalar, group in zip(self._learning_rates, self._optimizer.param_groups, strict=True):
            scalar.set_value(group["lr"])
        if self._averaging:
            step = self._module.trainer.global_step + 1
            self._averaging_rate.set_value(self._averaging.compute_rate(step))
            self._averaging.last_step = step
        self.graph.replay()
        for attributes, name, value in self._outputs:
            attributes[name] = value.clone()  # callbacks keep it beyond the next replay
        with override_methods(
            self._module,
            training_step=self._report_loss,
            optimizer_zero_grad=skip_call,
            backward=skip_call,
        ):
            closure()
        for parameter, gradient in self._gradients:
            parameter.grad = gradient

    def _report_loss(self, *_: Any) -> Tensor:
        for args, kwargs in self._log_calls:
            self._module.log(*args, **kwargs)
        return self._loss  # Lightning copies it, as it does logged values


class DeviceScalar:
    """A number that a graph reads from device memory, so that it can change between replays."""

    def __init__(self, device: torch.device) -> None:
        self.tensor = torch.zeros((), dtype=SCALAR_DTYPE, device=device)
        self._value = 0.0

    def set_value(self, value: float) -> None:
        if value != self._value:
            self.tensor.fill_(value)
            self._value = value


def get_batch_fields(batch: Any) -> list[Any]:
    return list(vars(batch).values() if isinstance(batch, NamedBatch) else batch)


def get_batch_signature(batch: Any, device: torch.device) -> Hashable | None:
    """Return what batches that share a graph have in common, or None if none can take `batch`."""
    if type(batch) not in (tuple, list, NamedBatch):
        return None
    signature: list[Hashable] = []
    for value in get_batch_fields(batch):
        if value is None or isinstance(value, bool):
            signature.append(value)
        elif type(value) is Tensor and value.device == device and value.layout == torch.strided:
            if value.requires_grad:
                return None
            signature.append((value.shape, value.dtype))
        else:
            return None
    return tuple(signature)


def clone_batch(batch: Any) -> Any:
    fields: list[Any] = [
        value.clone() if isinstance(value, Tensor) else value for value in get_batch_fields(batch)
    ]
    return NamedBatch(*fields) if isinstance(batch, NamedBatch) else type(batch)(fields)


def has_live_autograd_graph(parameter: Tensor) -> bool:
    """Return whether the parameter's `AccumulateGrad` node outlives a temporary reference to it."""
    if not parameter.requires_grad:
        return False
    get_gradient_edge(parameter).node.metadata[__name__] = True  # type: ignore[index]
    return get_gradient_edge(parameter).node.metadata.pop(__name__, False)  # type: ignore[attr-defined]


def skip_call(*_: Any, **__: Any) -> None:
    pass


@contextmanager
def override_methods(module: LightningModule, **methods: Callable[..., Any]) -> Iterator[None]:
    """Replace methods on this instance for the duration of the block."""
    attributes = vars(module)
    previous = {name: attributes[name] for name in methods if name in attributes}
    attributes.update(methods)
    try:
        yield
    finally:
        for name in methods:
            del attributes[name]
        attributes.update(previous)


@contextmanager
def use_tensor_learning_rates(optimizer: Optimizer, rates: list[DeviceScalar]) -> Iterator[None]:
    """Make the optimizer capturable for the block only: schedulers and checkpoints never see it."""
    previous_groups = [dict(group) for group in optimizer.param_groups]
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate.tensor
        if "capturable" in group:
            group["capturable"] = True
    try:
        yield
    finally:
        for group, previous in zip(optimizer.param_groups, previous_groups, strict=True):
            group.update(previous)


@cache
def get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream per device, since cuBLAS keeps a workspace for each stream that it sees."""
    return torch.cuda.Stream(device)


def capture_graph(
    function: Callable[[], None], device: torch.device, sibling: torch.cuda.CUDAGraph | None
) -> torch.cuda.CUDAGraph:
    """Record the kernels that `function` launches. Raise RuntimeError if it cannot be captured."""
    # The graph's pool holds a second copy of the activations, beside that of the eager steps.
    activation_bytes = torch.cuda.max_memory_allocated(device) - torch.cuda.memory_allocated(device)
    torch.cuda.empty_cache()
    if 3 * activation_bytes > torch.cuda.mem_get_info(device)[0]:
        raise RuntimeError("too little GPU memory is free for a second copy of the activations")
    graph = torch.cuda.CUDAGraph()
    capture = torch.cuda.graph(
        graph,
        pool=sibling.pool() if sibling else None,
        stream=get_capture_stream(device),
        capture_error_mode="thread_local",  # a DataLoader's thread may pin memory meanwhile
    )
    with warnings.catch_warnings(), pause_garbage_collection(), capture:
        warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
        # Raise before a synchronization reaches CUDA, where it would invalidate the stream.
        debug_mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode(debug_mode)
    return graph
