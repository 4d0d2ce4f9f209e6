"""Many networks of one shape as a single module, so that one pass trains them all."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.modules import activation

from litmlp.errors import LitmlpError
from litmlp.networks.mlp import Sine

# These treat every number alone, so they work on the whole stack as they are.
ELEMENTWISE = {nn.Dropout, nn.Identity, Sine} | {
    getattr(nn, name)
    for name in activation.__all__
    if name not in ("GLU", "PReLU", "MultiheadAttention") and "softm" not in name.lower()
}


class Stack(nn.Module):
    """`(members, batch, ...)` to `(members, batch, outputs)`.

    `network` is the first member, with a leading dimension added to each parameter and buffer.
    A network that sets `takes_stacked_weights` handles that dimension itself, without vmap.
    `alive` is 1 for each member that has not diverged: a float, since averaging callbacks do
    arithmetic on buffers.
    """

    alive: Tensor

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.size = len(members)
        self.network = members[0]
        self.register_buffer("alive", torch.ones(self.size))
        try:
            parameters, buffers = stack_module_state(list(members))
        except RuntimeError as error:
            raise _cannot_stack(error) from error
        for name, parameter in self.network.named_parameters():  # in place, to keep tied ones tied
            parameter.data = parameters[name].detach()
        for name, buffer in self.network.named_buffers():
            buffer.data = buffers[name]
        self._is_chain = _is_known_chain(self.network)

    @property
    def living(self) -> Tensor:
        return self.alive > 0.5

    def forward(self, features: Tensor) -> Tensor:
        if getattr(self.network, "takes_stacked_weights", False):
            return self.network(features)
        if not self._is_chain or features.dim() != 3:
            return map_members(self.network, features)
        # Rows go last: narrow layers then multiply two to three times faster.
        hidden = features.mT  # (members, width, batch)
        for layer in self.network:  # type: ignore[attr-defined]
            if type(layer) is nn.Linear:
                weight, bias = layer.weight, layer.bias
                hidden = (
                    weight @ hidden if bias is None else bias[..., None].baddbmm(weight, hidden)
                )
            elif type(layer) in ELEMENTWISE:
                hidden = layer(hidden)
            elif type(layer) is nn.BatchNorm1d and layer.training and layer.momentum is None:
                hidden = _with_cumulative_statistics(layer, hidden.mT).mT
            elif type(layer) is nn.SyncBatchNorm:  # from `Trainer(sync_batchnorm=True)`
                hidden = _normalize_as_one_layer(layer, hidden)
            else:
                hidden = map_members(layer, hidden.mT).mT
        return hidden.mT

    def some(self, members: list[int], features: Tensor) -> Tensor:
        """`(batch, ...)` to `(members, batch, outputs)`, in a form that torch can export."""
        if getattr(self.network, "takes_stacked_weights", False) or self._is_plain:
            return self(features.expand(self.size, *features.shape))[members]
        return call_members(self.network, members, features)

    @property
    def _is_plain(self) -> bool:
        layer_types = {type(layer) for layer in self.network.children()}
        return self._is_chain and layer_types <= {*ELEMENTWISE, nn.Linear}

    @torch.no_grad()
    def drop_diverged(self, losses: Tensor | None = None) -> None:
        """Leave out members whose weights, or whose `(members,)` losses, are not finite."""
        largest = [p.reshape(self.size, -1).abs().amax(dim=1) for p in self.parameters()]
        self.alive *= (
            torch.stack(largest if losses is None else [*largest, losses]).isfinite().all(0)
        )

    def clip_gradient_norms(self, limit: float) -> None:
        """`clip_grad_norm_` for each member alone. A joint norm would let one slow the others."""
        gradients = [p.grad for p in self.parameters() if p.grad is not None]
        norms = torch.stack([gradient.reshape(self.size, -1).norm(dim=1) for gradient in gradients])
        factors = (limit / (norms.norm(dim=0) + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient *= per_member(factors, gradient)


def per_member(values: Tensor, like: Tensor) -> Tensor:
    """`(members,)` values, shaped to multiply or mask a stacked tensor."""
    return values.view(-1, *[1] * (like.dim() - 1))


def _is_known_chain(network: nn.Module) -> bool:
    """Return whether `network` is a plain chain of row-wise layers. Others go through vmap."""
    known = ELEMENTWISE | {nn.Linear, nn.BatchNorm1d, nn.LayerNorm, nn.RMSNorm, nn.PReLU, nn.GLU}
    if not isinstance(network, nn.Sequential) or type(network).forward is not nn.Sequential.forward:
        return False
    # Where a hook computes the weight, as in spectral normalisation, the layer has to be called.
    weights = (layer.weight for layer in network if type(layer) is nn.Linear)
    return {*map(type, network)} <= known and all(isinstance(w, nn.Parameter) for w in weights)


def _normalize_as_one_layer(layer: nn.SyncBatchNorm, hidden: Tensor) -> Tensor:
    """Treat all members' channels as those of one layer, since vmap cannot run an all-gather."""
    state = {name: value.view(-1) for name, value in layer.state_dict(keep_vars=True).items()}
    if "num_batches_tracked" in state:  # the layer reads it as a scalar
        counts = state.pop("num_batches_tracked")
        state["num_batches_tracked"] = counts[0].clone()
        counts += layer.training
    rows = hidden.flatten(0, 1).T  # (batch, members * width)
    return functional_call(layer, state, (rows,)).T.reshape(hidden.shape)


def _with_cumulative_statistics(layer: nn.BatchNorm1d, features: Tensor) -> Tensor:
    """As after stochastic weight averaging. torch would read the batch count, which vmap forbids."""
    seen = layer.num_batches_tracked
    layer.momentum = 0.0 if seen is None else 1 / (int(seen[0]) + 1)
    try:
        return map_members(layer, features)
    finally:
        layer.momentum = None


def call_members(module: nn.Module, indices: Sequence[int], features: Tensor) -> Tensor:
    """Call a module with stacked state once for each member in `indices`, on the same rows."""
    state = module.state_dict(keep_vars=True)
    member_states = ({name: value[index] for name, value in state.items()} for index in indices)
    return torch.stack(
        [
            functional_call(module, member, (features,), tie_weights=False)
            for member in member_states
        ]
    )


def map_members(module: nn.Module, features: Tensor) -> Tensor:
    """Call a module with stacked state under vmap, on `(members, batch, ...)` features."""

    def one_member(state: dict[str, Tensor], rows: Tensor) -> Tensor:
        return functional_call(module, state, (rows,))

    state = dict(module.named_parameters()) | dict(module.named_buffers())
    try:
        return vmap(one_member, randomness="different")(state, features)
    except RuntimeError as error:
        if "memory" in str(error):
            raise
        raise _cannot_stack(error) from error


def _cannot_stack(error: RuntimeError) -> LitmlpError:
    return LitmlpError(
        "This network cannot be stacked. Train it without --model.members and --data.folds, "
        f"or avoid what torch objects to: {error}"
    )
