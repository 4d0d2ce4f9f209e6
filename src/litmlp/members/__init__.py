"""The members of an ensemble: networks of one shape that train in one pass."""

from collections.abc import Sequence

from torch import nn

from litmlp.members.single import Members
from litmlp.members.stacked import StackedMembers, band_tags
from litmlp.networks import Stack

__all__ = ["Members", "StackedMembers", "band_tags", "join", "members_of"]


def join(
    networks: Sequence[nn.Module], folds: int, forward_folds: int
) -> tuple[nn.Module, Members]:
    """The one module that runs all the networks, and the `Members` that knows its shapes."""
    if len(networks) == 1:  # a stack of one would only be slower than the network itself
        return networks[0], Members(networks[0])
    stack = Stack(networks)
    return stack, StackedMembers(stack, folds, forward_folds)


def members_of(module: nn.Module) -> Members:
    """A LightningModule that is no LitMLP counts as one member."""
    members = getattr(module, "members", None)
    return members if isinstance(members, Members) else Members(module)
