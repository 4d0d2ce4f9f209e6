"""The default network for tables.

It draws on RealMLP (Holzmüller et al., 2024) and on the periodic embeddings of Gorishniy et al.
(2022). docs/performance.md shows what each part is worth.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from litmlp.errors import LitmlpError
from litmlp.networks.encoding import Layout

# Adam moves every parameter by about the learning rate in a step. So a parameter that is stored
# small and multiplied by a gain learns that much faster, and one optimiser suits all parts.
WEIGHT_GAIN = 10.0  # over the square root of a layer's inputs
SCALE_GAIN = 80.0
# Wider than is usual, so that the units bend within the data from the first step.
FIRST_SPREAD, LATER_SPREAD = 2.0, 1.4
PERIODIC_OUTPUTS = 2
EMBEDDING_WIDTH = 8
DEFAULT_FREQUENCY_SCALE = 0.3
DEFAULT_SPARSITY = 2.0
MANY_OUTPUTS, MANY_ROWS = 8, 50_000


class TabularMLP(nn.Module):
    """`(batch, inputs)` to `(batch, outputs)`. Also takes a stack's leading dimension as it is.

    Args:
        inputs: The number of features, which comes from the data.
        outputs: The number of outputs, which comes from the task.
        hidden: The hidden layers' sizes. By default three of 64, or of 96 where there are many
            outputs or very many rows.
        frequencies: How many learnt waves each continuous number goes through. 0 turns them off.
        frequency_scale: The deviation of their initial frequencies.
        input_scale: Whether each input has a learnt scale, which quickly mutes useless ones.
        sparsity: How hard those scales are pulled to zero. The pull grows with the inputs for
            each row of the table, so it matters only on wide ones.
        dropout: The share of the inputs that is dropped in training. By default, none.
        layout: Which inputs are continuous and which stand for labels. It comes from the data.
    """

    takes_stacked_weights = True

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        hidden: Sequence[int] | None = None,
        frequencies: int = 6,
        frequency_scale: float = DEFAULT_FREQUENCY_SCALE,
        input_scale: bool = True,
        sparsity: float = DEFAULT_SPARSITY,
        dropout: float | None = None,
        layout: Layout | None = None,
    ) -> None:
        if dropout is not None and not 0 <= dropout <= 1:
            raise LitmlpError(f"--model.network.dropout must be from 0 to 1, got {dropout}.")
        super().__init__()
        # Stored configs can hold these, so only a new training run rejects them.
        self.ineffective_arguments: dict[str, str] = {}  # for each one, the reason
        if not frequencies and frequency_scale != DEFAULT_FREQUENCY_SCALE:
            self.ineffective_arguments["frequency_scale"] = "frequencies is 0"
        if not input_scale and sparsity not in (0, DEFAULT_SPARSITY):
            self.ineffective_arguments["sparsity"] = "input_scale is false"
        layout = layout or Layout()
        if hidden is None:
            hidden = [96 if outputs >= MANY_OUTPUTS or layout.rows >= MANY_ROWS else 64] * 3
        self.periodic = (
            Periodic(layout.continuous, frequencies, frequency_scale)
            if frequencies and layout.continuous
            else None
        )
        self.embeddings = nn.ParameterList(
            torch.zeros(size + 1, EMBEDDING_WIDTH) for size in layout.embedded
        )
        self.place_values, self.offset = layout.place_values, layout.offset
        width = inputs + EMBEDDING_WIDTH * len(self.embeddings)
        width += PERIODIC_OUTPUTS * layout.continuous * (self.periodic is not None)
        self.scale = nn.Parameter(torch.zeros(width)) if input_scale else None
        # The more inputs there are for each row, the easier it is to fit the noise.
        crowding = min(width / layout.rows, 1)
        self.pull = sparsity * crowding / layout.rows
        self.dropout = dropout
        sizes, spreads = [width, *hidden], [FIRST_SPREAD, *[LATER_SPREAD] * len(hidden)]
        self.layers = nn.ModuleList(map(ScaledLinear, sizes, sizes[1:], spreads))
        self.last = ScaledLinear(sizes[-1], outputs, spread=0)

    def penalty(self) -> Tensor | float:
        return 0.0 if self.scale is None else self.pull * (1 + SCALE_GAIN * self.scale).abs().sum()

    def forward(self, features: Tensor) -> Tensor:
        if self.offset is None:
            return self._bends(features)
        # The straight lines go past the layers, which could not continue them, to the first output.
        is_offset = torch.arange(features.shape[-1], device=features.device) == self.offset
        logits = self._bends(features.masked_fill(is_offset, 0))
        return logits + functional.pad(features[..., self.offset, None], (0, logits.shape[-1] - 1))

    def _bends(self, features: Tensor) -> Tensor:
        # (..., inputs, batch): rows go last, which multiplies faster.
        columns = features.mT.contiguous()
        parts = [columns] if self.periodic is None else [columns, self.periodic(columns)]
        for table, label in zip(self.embeddings, self.label_numbers(features), strict=True):
            rows = table.gather(-2, label.expand(*label.shape[:-1], EMBEDDING_WIDTH))
            parts.append(WEIGHT_GAIN * (rows * (label > 0)).mT)
        hidden = torch.cat(parts, dim=-2)
        # The scales go onto the first layer's weights, which are fewer than a batch's inputs.
        scale = None if self.scale is None else 1 + SCALE_GAIN * self.scale
        if self.training and self.dropout:
            hidden = _dropout(hidden, self.dropout)
        for layer in self.layers:
            hidden, scale = functional.silu(layer(hidden, scale)), None
        return self.last(hidden, scale).mT

    def label_numbers(self, features: Tensor) -> Iterator[Tensor]:
        """`(..., batch, 1)` for each embedded category, from the digits that end the features."""
        place = features.shape[-1] - sum(len(values) for _, values in self.place_values)
        for base, values in self.place_values:
            digits = (features[..., place : place + len(values)].float() * base).round().long()
            place += len(values)
            yield functools.reduce(lambda high, low: high * base + low, digits.split(1, dim=-1))


def _dropout(columns: Tensor, share: float) -> Tensor:
    """Drawing a mask for each member would cost as much as a layer. Each gets a shifted one."""
    *stacked, inputs, batch = columns.shape
    drawn = functional.dropout(columns.new_ones(inputs, batch + math.prod(stacked) - 1), share)
    masks = drawn.unfold(1, batch, 1).movedim(1, 0)  # (members, inputs, batch)
    return columns * masks.reshape(columns.shape)


class ScaledLinear(nn.Module):
    """`(..., inputs, batch)` to `(..., outputs, batch)`. Its pace is the same at any width."""

    def __init__(self, inputs: int, outputs: int, spread: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(spread * torch.randn(outputs, inputs) / WEIGHT_GAIN)
        self.bias = nn.Parameter(min(spread, 1) * torch.randn(outputs))
        self.gain = WEIGHT_GAIN / math.sqrt(inputs)

    def forward(self, columns: Tensor, scale: Tensor | None = None) -> Tensor:
        weight = self.weight * (self.gain if scale is None else self.gain * scale[..., None, :])
        multiply_add = torch.addmm if self.weight.dim() == 2 else torch.baddbmm
        return multiply_add(self.bias[..., None], weight, columns)


class Periodic(nn.Module):
    """Each continuous number, through waves of its own, to a few features: smooth, learnt bins."""

    def __init__(self, numbers: int, frequencies: int, scale: float) -> None:
        super().__init__()
        self.numbers = numbers
        # The last waves are up to 16 times as short, and as much quieter, for fine detail.
        shortness = 2 ** torch.linspace(-6, 4, frequencies).relu()
        self.frequency = nn.Parameter(scale * shortness * torch.randn(numbers, frequencies))
        self.phase = nn.Parameter(math.pi * (2 * torch.rand(numbers, frequencies) - 1))
        mixture = torch.randn(numbers, PERIODIC_OUTPUTS, frequencies) / shortness
        self.mixture = nn.Parameter(mixture.flatten(1))

    def forward(self, columns: Tensor) -> Tensor:
        values = columns[..., : self.numbers, :]
        # frequency * value + phase, as a matrix product, whose backward pass is much cheaper.
        lines = torch.stack([2 * math.pi * self.frequency, self.phase], dim=-1)
        points = torch.stack([values, torch.ones_like(values)], dim=-2)  # (..., numbers, 2, batch)
        waves = (lines @ points).sin()  # (..., numbers, frequencies, batch)
        mixture = self.mixture.unflatten(-1, (PERIODIC_OUTPUTS, -1)) / math.sqrt(waves.shape[-2])
        return (mixture @ waves).flatten(-3, -2)  # (..., numbers * outputs, batch)
