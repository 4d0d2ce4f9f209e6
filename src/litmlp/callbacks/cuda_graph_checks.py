"""Checks that decide whether a training step can be replayed from a CUDA graph.

A replay runs the captured kernels and no Python. It equals the eager step only if that Python code
has no side effects (`find_unsupported_feature`, `trace_python_modules`) and its inputs are unchanged
since the capture (`StateSnapshot`).
"""

import gc
import operator
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from types import FrameType
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from litmlp.callbacks.curves import Curves
from litmlp.callbacks.hooks import callbacks_of
from litmlp.members import members_of
from litmlp.members.settings import ShareGradients

PACKAGE_NAME = __name__.partition(".")[0]
# Code in these packages launches the same kernels in every step.
TRUSTED_PACKAGES = (
    *(PACKAGE_NAME, "torch", "lightning", "lightning_utilities", "typing_extensions"),
    *("torchmetrics.metric", "torchmetrics.utilities"),  # `self.log`, which a replay calls again
)
STEP_HOOKS = (
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
)
# `ShareGradients` only assigns tensor views. `Curves` acts only on logging steps, which run eagerly.
CAPTURABLE_CALLBACKS = (ShareGradients, Curves)


def find_unsupported_feature(trainer: Trainer, trusted_modules: Sequence[str]) -> str | None:
    """Return a description of the first feature that prevents a capture, or None."""
    module = trainer.lightning_module
    if not isinstance(trainer.strategy, SingleDeviceStrategy):
        return f"{type(trainer.strategy).__name__} is not a single-device strategy"
    if not module.automatic_optimization:
        return "the module uses manual optimization"
    # 16-mixed skips steps on the host, and the fused kernels read a learning-rate tensor as float32.
    if trainer.precision not in ("32-true", "bf16-mixed"):
        return f"precision is {trainer.precision}, not 32-true or bf16-mixed"
    if torch.is_anomaly_enabled():
        return "anomaly detection is enabled"
    if not is_capturable(trainer.optimizers[0]):
        return f"optimizer {type(trainer.optimizers[0]).__name__} is neither fused nor capturable"
    for callback in callbacks_of(trainer):
        is_builtin = is_in_packages(type(callback).__module__, [PACKAGE_NAME])
        if is_builtin and isinstance(callback, CAPTURABLE_CALLBACKS):
            continue
        for hook_name in STEP_HOOKS:
            if overrides_hook(callback, hook_name):
                return f"{type(callback).__name__}.{hook_name} runs inside the step"
    for layer in module.modules():
        if is_wrapped(layer):
            return f"{type(layer).__name__} is compiled, or has a method replaced on the instance"
        is_trusted = is_in_packages(
            type(layer).__module__, ("torch.nn", PACKAGE_NAME, *trusted_modules)
        )
        if layer is not module and not is_trusted:
            return f"{type(layer).__module__} defines a layer and is not in trusted_modules"
    return None


def is_capturable(optimizer: Optimizer) -> bool:
    """Return whether `optimizer` keeps its state on the device and takes `lr` as a tensor."""
    has_fused_kernel = type(optimizer) in (SGD, Adam, AdamW)
    return all(
        isinstance(group.get("lr"), int | float)
        and (group.get("capturable") or (has_fused_kernel and group["fused"]))
        for group in optimizer.param_groups
    )


def overrides_hook(callback: Callback, hook_name: str) -> bool:
    hook = getattr(callback, hook_name)  # Lightning skips a hook that is None
    return hook is not None and getattr(hook, "__func__", None) is not getattr(Callback, hook_name)


def is_wrapped(layer: nn.Module) -> bool:
    """Return whether `forward` is replaced or wrapped on the instance, as by `torch.compile`."""
    attributes = vars(layer)
    return "forward" in attributes or any(
        hasattr(value, "__wrapped__") for value in attributes.values()
    )


def is_in_packages(module_name: str, packages: Sequence[str]) -> bool:
    return any(f"{module_name}.".startswith(f"{package}.") for package in packages)


def is_trusted_module(module_name: str, trusted_modules: Sequence[str]) -> bool:
    """Return whether a replay may skip the code of the Python module `module_name`."""
    package = module_name.partition(".")[0]
    if package in sys.stdlib_module_names or package.startswith("namedtuple_"):
        return package != "random"
    return is_in_packages(module_name, (*TRUSTED_PACKAGES, *trusted_modules))


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Keep the finalizers of unrelated objects from running inside the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def trace_python_modules() -> Iterator[set[str]]:
    """Collect the name of every Python module whose functions are called inside the block.

    This finds user code however it enters the step: an overridden method, a loss function, or a
    hook on a layer, a tensor or the optimizer.
    """
    module_names: set[str] = set()

    def record_call(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            module_names.add(frame.f_globals.get("__name__", "<unknown>"))

    # Without multithreading, backward hooks run in this thread, which is the one being traced.
    with pause_garbage_collection(), torch.autograd.set_multithreading_enabled(False):
        sys.setprofile(record_call)
        try:
            yield module_names
        finally:
            sys.setprofile(None)


class StateSnapshot:
    """The Python state that a capture turns into constants, and the addresses of its tensors.

    Callbacks may change it between steps: freeze a layer, set a dropout rate or a weight decay,
    replace a parameter. `is_current` runs before every replay, so it compares by identity.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._module: LightningModule = trainer.lightning_module
        self._optimizer = trainer.optimizers[0]
        self._tensors = [*self._module.parameters(), *self._module.buffers()]
        owners = (self._module, members_of(self._module), getattr(self._module, "task", None))
        self._owner_attributes = [getattr(owner, "__dict__", {}) for owner in owners]
        # A loss that is a `torch.nn` layer is an attribute of these, and not a submodule.
        values = chain.from_iterable(mapping.values() for mapping in self._owner_attributes)
        losses = [value for value in values if isinstance(value, nn.Module)]
        _, *layers = self._module.modules()
        attributes = [vars(layer) for layer in (*layers, *losses)]
        # A layer's parameters, buffers, children and hooks are dictionaries among its attributes.
        nested = [v for mapping in attributes for v in mapping.values() if isinstance(v, dict)]
        states = [self._optimizer.state, *self._optimizer.state.values()]
        self._live_views = [mapping.values() for mapping in (*attributes, *nested, *states)]
        self._objects = self._collect_objects()
        self._values = self._collect_values()

    def is_current(self) -> bool:
        objects = self._collect_objects()
        return (
            len(objects) == len(self._objects)
            and all(map(operator.is_, objects, self._objects))
            and self._collect_values() == self._values
        )

    def _collect_objects(self) -> list[object]:
        objects = [*chain.from_iterable(self._live_views), *self._module.children()]
        objects += [
            value
            for attributes in self._owner_attributes
            for name, value in attributes.items()
            if name[0] != "_" and not isinstance(value, Tensor)
        ]
        optimizer = self._trainer.optimizers[0]
        objects += [optimizer.state]
        for group in optimizer.param_groups:
            objects += [value for name, value in group.items() if name != "lr"]
            objects += group["params"]
        return objects

    def _collect_values(self) -> list[Any]:
        return [
            [(tensor.data_ptr(), tensor.requires_grad) for tensor in self._tensors],
            self._trainer.gradient_clip_val,
            self._trainer.gradient_clip_algorithm,
            torch.is_anomaly_enabled(),
            torch.backends.cuda.matmul.fp32_precision,
        ]
