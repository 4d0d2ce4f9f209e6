"""What a network's hidden units answer, found by watching its linear layers."""

from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn
from torch.func import functional_call

from litmlp.networks.modes import evaluating
from litmlp.networks.tabular import ScaledLinear


class Insides(NamedTuple):
    logits: Tensor
    hidden: list[Tensor]  # (rows, units) for each hidden layer
    weights: list[Tensor]  # (outputs, inputs) for each linear layer


def look_inside(network: nn.Module, features: Tensor, member: int | None = None) -> Insides:
    """Of a stack's network, give the member. Only a chain of linear layers shows its units."""
    seen: list[tuple[Tensor, Tensor]] = []

    def note(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs = arguments[0].mT if isinstance(layer, ScaledLinear) else arguments[0]
        seen.append((inputs, layer.weight.detach()))  # type: ignore[operator]

    layers = (each for each in network.modules() if isinstance(each, nn.Linear | ScaledLinear))
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    state = {} if member is None else {k: each[member] for k, each in network.state_dict().items()}
    try:
        with evaluating(network):
            logits = functional_call(network, state, (features,), tie_weights=False)
    finally:
        for hook in hooks:
            hook.remove()
    weights = [weight for _, weight in seen]
    is_flat = all(inputs.dim() == 2 for inputs, _ in seen)
    if not (is_flat and all(len(first) == second.shape[1] for first, second in pairwise(weights))):
        return Insides(logits, [], [])
    return Insides(logits, [inputs for inputs, _ in seen[1:]], weights)
