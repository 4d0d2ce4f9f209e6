"""The network, in plain PyTorch."""

from collections.abc import Sequence

from torch import Tensor, nn


class MLP(nn.Module):
    """Map features `(batch, input_size)` to logits `(batch, output_size)`.

    Args:
        input_size: The number of features.
        hidden_sizes: The width of each hidden layer. An empty list gives a linear model.
        output_size: 1 for two classes, and otherwise the number of classes.
        activation: The class that follows each hidden layer, such as `torch.nn.Tanh`.
        dropout: The dropout probability after each activation.
    """

    def __init__(
        self,
        input_size: int,
        hidden_sizes: Sequence[int],
        output_size: int,
        activation: type[nn.Module] = nn.ReLU,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for hidden_size in hidden_sizes:
            self.layers.append(nn.Linear(input_size, hidden_size))
            self.layers.append(activation())
            self.layers.append(nn.Dropout(dropout))
            input_size = hidden_size
        self.layers.append(nn.Linear(input_size, output_size))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)
