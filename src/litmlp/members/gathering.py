"""Under DDP, each rank evaluates its own share of the rows, and all of them score the whole."""

from itertools import chain, compress
from typing import Any

from torch import Tensor, distributed

Outputs = tuple[Tensor, ...]  # of one batch


class SharedOutputs(Outputs):
    """Those of a batch that no other rank has."""


def marked(outputs: Outputs, batch: Any) -> Outputs:
    return SharedOutputs(outputs) if getattr(batch, "is_share", False) else outputs


def from_all_ranks(outputs: list[Outputs]) -> list[Outputs]:
    """In the order of the rows, on the CPU. The ranks may have different numbers of batches."""
    on_host = [tuple(each.cpu() for each in batch) for batch in outputs]
    is_shared = [isinstance(batch, SharedOutputs) for batch in outputs]
    if not any(is_shared):
        return on_host
    # Cloned, since a slice would be sent with all of the tensor that it was cut from.
    own = [tuple(x.clone() for x in batch) for batch in compress(on_host, is_shared)]
    gathered: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(gathered, own)
    whole = (batch for batch, shared in zip(on_host, is_shared, strict=True) if not shared)
    return [*chain(*gathered), *whole]
