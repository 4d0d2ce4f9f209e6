"""The multilayer perceptron."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.modules import activation as torch_activations

from litmlp.errors import LitmlpError, suggest

Initialisation = Literal["default", "zeros", "normal", "xavier", "kaiming", "orthogonal", "siren"]

NOT_FOR_ROWS = {"MultiheadAttention", "Softmax2d"}
ACTIVATIONS = {name.lower(): name for name in torch_activations.__all__ if name not in NOT_FOR_ROWS}
NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, "rms": nn.RMSNorm}


class Sine(nn.Module):
    """Computes `sin(frequency * x)`, the activation of a SIREN (Sitzmann et al., 2020)."""

    def __init__(self, frequency: float = 30.0) -> None:
        super().__init__()
        if not (isinstance(frequency, int | float) and 0 < frequency < math.inf):
            raise LitmlpError(f"The sine's frequency must be a positive number, got {frequency!r}.")
        self.frequency = frequency

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.sin(self.frequency * inputs)

    def extra_repr(self) -> str:
        return f"frequency={self.frequency}"


class MLP(nn.Sequential):
    """`(batch, inputs)` to `(batch, outputs)`, through linear, norm, activation and dropout layers.

    Args:
        inputs: The number of features, which comes from the data.
        outputs: The number of outputs, which comes from the task.
        hidden: The hidden layers' sizes. With none, this is a linear model.
        activation: `none`, `sine`, or any of `torch.nn`'s activations by name, in any letter case.
        activation_args: The activation's own arguments, such as `{negative_slope: 0.2}`, or
            `{frequency: 30}` for `sine`.
        output_activation: An activation after the last layer.
        bias: Whether the linear layers have biases.
        dropout: The share of each hidden layer that is dropped in training.
        norm: The normalisation before each hidden activation.
        init: How weights start. `default` is `nn.Linear`'s own or, with `sine`, `siren`.
            `normal` is N(0, 1).
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        hidden: Sequence[int] = (64, 64),
        activation: str | None = "relu",
        activation_args: Mapping[str, float | str] | None = None,
        output_activation: str | None = None,
        bias: bool = True,
        dropout: float = 0.0,
        norm: Literal["none", "batch", "layer", "rms"] = "none",
        init: Initialisation = "default",
    ) -> None:
        if any(size < 1 for size in hidden):
            raise LitmlpError(f"Each hidden size must be at least 1, got {list(hidden)}.")
        if not 0 <= dropout < 1:
            raise LitmlpError(f"dropout must be at least 0 and below 1, got {dropout}.")
        super().__init__()
        hidden_activation = _activation(activation, activation_args or {}) if hidden else None
        sine = hidden_activation if isinstance(hidden_activation, Sine) else None
        if init == "siren" and sine is None:
            raise LitmlpError(
                "--model.network.init siren needs hidden layers with --model.network.activation "
                "sine. Set those, or choose another init."
            )
        # Stored configs can hold these, so only a new training run rejects them.
        self.ineffective_arguments: dict[str, str] = {}  # for each one, the reason
        if dropout and not hidden:
            self.ineffective_arguments["dropout"] = "there are no hidden layers"
        if norm != "none" and not hidden:
            self.ineffective_arguments["norm"] = "there are no hidden layers"
        if activation_args and hidden_activation is None:
            self.ineffective_arguments["activation_args"] = "there is no hidden activation"

        def add_layer(inputs: int, size: int, activation: nn.Module | None, norm: str) -> None:
            width = 2 * size if isinstance(activation, nn.GLU) else size  # GLU halves its input
            layer = nn.Linear(inputs, width, bias=bias)
            if sine is not None and init in ("default", "siren"):
                _initialise_siren(layer, sine.frequency, is_first=len(self) == 0)
            else:
                _initialise(layer, init)
            self.append(layer)
            if norm != "none":
                self.append(NORMS[norm](width))
            if activation is not None:
                self.append(activation)

        for size in hidden:
            # A new activation for each layer: PReLU has a weight of its own.
            add_layer(inputs, size, _activation(activation, activation_args or {}), norm)
            if dropout:
                self.append(nn.Dropout(dropout))
            inputs = size
        add_layer(inputs, outputs, _activation(output_activation, {}), "none")


def _activation(name: str | None, arguments: Mapping[str, float | str]) -> nn.Module | None:
    key = (name or "none").lower().replace("_", "")
    if key in ("none", "identity"):
        return None
    if key not in ACTIVATIONS and key != "sine":
        choices = ["none", "sine", *ACTIVATIONS]
        raise LitmlpError(f"There is no activation {name}. {suggest(key, choices)}")
    activation_class: type[nn.Module] = Sine if key == "sine" else getattr(nn, ACTIVATIONS[key])
    if key in ("softmax", "softmin", "logsoftmax"):
        arguments = {"dim": -1, **arguments}
    try:
        return activation_class(**arguments)
    except TypeError as error:
        raise LitmlpError(f"{error}. Set them with --model.network.activation_args.") from error


def _initialise_siren(layer: nn.Linear, frequency: float, *, is_first: bool) -> None:
    """Keep the variance of each later sine's argument near 1, at any depth and `frequency`."""
    fan_in = layer.in_features
    bound = 1 / fan_in if is_first else math.sqrt(6 / fan_in) / frequency
    nn.init.uniform_(layer.weight, -bound, bound)


def _initialise(layer: nn.Linear, init: Initialisation) -> nn.Linear:
    if init == "default":
        return layer
    {
        "zeros": nn.init.zeros_,
        "normal": nn.init.normal_,
        "xavier": nn.init.xavier_uniform_,
        "kaiming": nn.init.kaiming_normal_,
        "orthogonal": nn.init.orthogonal_,
    }[init](layer.weight)
    if layer.bias is not None:
        (nn.init.normal_ if init == "normal" else nn.init.zeros_)(layer.bias)
    return layer
