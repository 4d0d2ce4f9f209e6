"""A CPU emulation of a CUDA graph, so that the `CUDAGraph` callback is tested without a GPU.

As with a real graph, a capture changes no tensor and fails on a synchronization, and a replay runs
the recorded operators on the recorded memory with the recorded scalars, and none of the Python.
"""

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def get_address(tensor):
    return tensor.untyped_storage().data_ptr()


def create_alias(tensor):
    """Return a tensor on the same memory, which `tensor.data = ...` and autograd do not affect."""
    alias = torch.empty(0, dtype=tensor.dtype)
    return alias.set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


class EmulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []
        self.backups = {}
        self.allocated_addresses = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if SYNCHRONIZING_TAGS & set(operator.tags):
            raise RuntimeError("called a synchronizing CUDA operation")
        inputs = {get_address(tensor): tensor for tensor in list_tensors((args, kwargs))}
        for address in inputs.keys() - self.allocated_addresses - self.backups.keys():
            storage = inputs[address].untyped_storage()
            self.backups[address] = (storage, storage.clone())
        arguments = tree_map_only(Tensor, create_alias, (args, kwargs))
        result = operator(*args, **kwargs)
        outputs = {
            index: create_alias(tensor)
            for index, tensor in enumerate(list_tensors(result))
            if get_address(tensor) not in inputs
        }
        self.allocated_addresses |= {get_address(tensor) for tensor in outputs.values()}
        if operator.namespace == "aten" and torch.Tag.inplace_view not in operator.tags:
            self.operations.append((operator, arguments, outputs))
        return result

    def replay(self):
        for operator, (args, kwargs), outputs in self.operations:
            results = list_tensors(operator(*args, **kwargs))
            for index, output in outputs.items():
                output.copy_(results[index])


def capture_emulated_graph(function, device, sibling):
    graph = EmulatedGraph()
    try:
        with torch.random.fork_rng(devices=[]), graph:
            function()
    finally:
        for storage, backup in graph.backups.values():
            storage.copy_(backup)
    return graph
