"""A pretend CUDA or MPS device, so that its mistakes show on a machine without one.

Its tensors are CPU tensors whose memory is marked. It raises where the real device would: on mixed
devices, on `.numpy()` and, for MPS, on float64. It also notes each time that the host would wait
for the device. It says nothing of speed, kernels, NCCL or the device's random numbers.
"""

import traceback
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.loops import _TrainingEpochLoop
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
MEMORY = 80 * 10**9
READ_BY_THE_HOST = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
SIZED_BY_VALUES = {"nonzero", "unique", "masked_select", "bincount"}
TAKE_ANY_DEVICE = {"copy_", "expand_as", "view_as", "_has_compatible_shallow_copy_type", "__set__"}
HOLD_NO_VALUES = {"device", "_parse_to", "backward"}


def _memory(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_on_device(tensor):
    return getattr(_memory(tensor), "is_pretend", False)


def _tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class PretendDevice(TorchFunctionMode):
    """`waits` counts, for each line of litmlp, how often it waited within one of `steps` steps."""

    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.waits, self.steps, self.is_in_step, self.operations = Counter(), 0, False, 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__":
            return self._attribute(function, *arguments)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *arguments, **options)
        if name in TAKE_ANY_DEVICE | HOLD_NO_VALUES:
            return function(*arguments, **options)
        tensors = _tensors_in(arguments, options)
        if ends_on_device := any(map(is_on_device, tensors)):
            self._check(name, arguments, tensors)
        if options.get("device") is not None:
            ends_on_device = torch.device(options["device"]).type == self.device.type
            if ends_on_device:
                options["device"] = CPU
                self._wait(name, happens=name in ("tensor", "as_tensor"))
        result = function(*arguments, **options)
        return self._mark(result) if ends_on_device else result

    def _attribute(self, getter, tensor, *rest):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor, *rest)
        if not is_on_device(tensor):
            return value
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{self.device.type}"
        # The backward pass runs outside Python, so its results are marked when they are read.
        return self.device if name == "device" else self._mark(value) if name == "grad" else value

    def _move(self, name, tensor, *arguments, copy=False, **options):
        if name != "to":
            arguments = (name,)
        elif arguments and isinstance(like := arguments[0], Tensor):
            arguments = self.device if is_on_device(like) else like.device, like.dtype
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **options)
        ends_on_device = is_on_device(tensor) if device is None else device.type == self.device.type
        crosses = ends_on_device != is_on_device(tensor)
        self._wait("a blocking copy", happens=crosses and not non_blocking)
        moved = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        return self._mark(moved) if ends_on_device else moved

    def _check(self, name, arguments, tensors):
        self.operations += 1
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        self._wait(name, happens=name in READ_BY_THE_HOST | SIZED_BY_VALUES)
        if name in ("__getitem__", "__setitem__"):
            self._check_index(*arguments[:2])
        # A tensor without dimensions counts as a plain number.
        elif any(each.dim() and each.numel() and not is_on_device(each) for each in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")

    def _check_index(self, tensor, index):
        if not is_on_device(tensor) and any(map(is_on_device, _tensors_in(index))):
            raise RuntimeError("indices should be either on cpu or on the same device")
        for part in index if isinstance(index, tuple) else [index]:
            is_mask = isinstance(part, Tensor) and part.dtype == torch.bool
            is_copied = isinstance(part, list) or (
                isinstance(part, Tensor) and not is_on_device(part)
            )
            self._wait("indexing", happens=is_mask or is_copied)

    def _mark(self, result):
        for tensor in _tensors_in(result):
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS does not support float64")
            _memory(tensor).is_pretend = True
        return result

    def _wait(self, cause, *, happens):
        if happens and self.is_in_step:
            ours = [frame for frame in traceback.extract_stack() if "/src/" in frame.filename][-1]
            self.waits[f"{ours.filename}:{ours.lineno}, {cause}"] += 1


def _install_cuda(patch):
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "Pretend GPU",
        "get_device_capability": (7, 0),
        "get_device_properties": SimpleNamespace(total_memory=MEMORY, major=8),
        "mem_get_info": (MEMORY, MEMORY),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "get_rng_state_all": [],
    } | dict.fromkeys(["set_device", "set_rng_state", "set_rng_state_all", "empty_cache"])
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    # An optimiser of torch's CUDA build would ask the real driver for its stream.
    patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
    patch.setattr("lightning.pytorch.accelerators.cuda._clear_cuda_memory", lambda: None)
    patch.setattr(
        "lightning.pytorch.plugins.MixedPrecision.autocast_context_manager",
        lambda _: torch.autocast("cpu", torch.bfloat16, cache_enabled=False),
    )


def _install_mps(patch):
    patch.setattr(torch.cuda, "is_available", lambda: False)
    for package in "pytorch", "fabric":
        name = f"lightning.{package}.accelerators.mps.MPSAccelerator.is_available"
        patch.setattr(name, staticmethod(lambda: True))


@contextmanager
def pretend_device(kind):
    device, advance = PretendDevice(kind), _TrainingEpochLoop.advance

    def counted_step(*arguments):
        device.steps, device.is_in_step = device.steps + 1, True
        try:
            advance(*arguments)
        finally:
            device.is_in_step = False

    with pytest.MonkeyPatch.context() as patch:
        (_install_cuda if kind == "cuda" else _install_mps)(patch)
        patch.setattr(_TrainingEpochLoop, "advance", counted_step)
        with device:
            yield device
