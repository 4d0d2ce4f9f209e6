"""All the arithmetic between parsed cells and a network's input."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

GAP = -1
SOFT_LIMIT = 3.0
# A line continues for this many times its number's training range, so that a typo stays in bounds.
REACH = 1.5


@dataclass(frozen=True)
class Layout:
    """What a network may want to know of its input, if it takes a `layout` argument.

    Args:
        continuous: How many of the first features are numbers with more than two values.
        embedded: The last features stand for categories with very many labels, and these are
            their counts. Label `i` has the number `i + 1`, and any other has 0.
        rows: How many rows the encoding was fitted to.
        bases: Each of those numbers comes as its digits in this base, each divided by the base,
            which even bfloat16 holds exactly. By default the base is the count: one feature.
        offset: The feature that is the straight-line part of the answer, if there is one.
    """

    continuous: int = 0
    embedded: tuple[int, ...] = ()
    rows: int = 10_000
    bases: tuple[int, ...] = ()
    offset: int | None = None

    @property
    def place_values(self) -> list[tuple[int, list[int]]]:
        """For each embedded category: its base, and what each digit is worth, the highest first."""
        found = []
        for size, base in zip(self.embedded, self.bases or self.embedded, strict=True):
            values = [1]
            while values[0] * base < size:
                values.insert(0, values[0] * base)
            found.append((base, values))
        return found


class Encoding(nn.Module):
    """Fills gaps, scales numbers and encodes categories, in float64. Columns go by position.

    Args:
        fill: For each number, the value that takes a gap's place.
        shift: For each number, what is subtracted.
        scale: For each number, what it is then divided by.
        group_fills: `(column, by, keys, means)`: gaps in `column` take `means[i]` where column
            `by` holds `keys[i]`, before `fill` applies.
        one_hot: For each category, how many of its commonest labels get a feature.
        robust: Whether numbers are bent to stay within ±3. Without it, a missing category counts
            as the commonest.
        ranked: Numbers that also give their rank, which runs through `ranks` at `knots`.
        contrasts: `(features, 1 + ranked)`: the offsets and weights of further features, which are
            weighted sums of the ranked numbers once they are scaled.
        marked_numbers: Numbers that also give a feature which is 1 at a gap.
        marked_categories: Likewise.
        embedded: `(category, labels, base)` for those that also give their label's number.
        exact: `(number, values)` for numbers whose values are also labels. In `embedded`, they
            count as further categories.
        rows: For the `layout`.
        low: For each number, the lowest value that it is let take. Likewise `high`.
        seasons: Numbers that are a day of the year, and also give its sine and cosine.
        lines: `(number, slope, low, high)` for each straight line that continues beyond that
            range. Their sum is one feature.
        clocks: The numbers that only ever rise with time.
    """

    fill: Tensor
    shift: Tensor
    scale: Tensor
    knots: Tensor
    ranks: Tensor
    contrasts: Tensor
    low: Tensor
    high: Tensor
    line_values: Tensor
    exact_values: Tensor

    def __init__(
        self,
        *,
        fill: Sequence[float],
        shift: Sequence[float],
        scale: Sequence[float],
        group_fills: Sequence[tuple[int, int, Sequence[float], Sequence[float]]] = (),
        one_hot: Sequence[int] = (),
        robust: bool = False,
        ranked: Sequence[int] = (),
        knots: Sequence[Sequence[float]] = (),
        ranks: Sequence[Sequence[float]] = (),
        contrasts: Sequence[Sequence[float]] = (),
        marked_numbers: Sequence[int] = (),
        marked_categories: Sequence[int] = (),
        embedded: Sequence[tuple[int, int, int]] = (),
        exact: Sequence[tuple[int, Sequence[float]]] = (),
        rows: int = Layout.rows,
        low: Sequence[float] = (),
        high: Sequence[float] = (),
        seasons: Sequence[int] = (),
        lines: Sequence[tuple[int, float, float, float]] = (),
        clocks: Sequence[int] = (),
    ) -> None:
        super().__init__()
        tables = {"fill": fill, "shift": shift, "scale": scale, "knots": knots, "ranks": ranks}
        tables |= {"low": low, "high": high, "line_values": [*zip(*lines, strict=True)][1:]}
        self.exact = [(index, len(values)) for index, values in exact]
        tables["exact_values"] = [value for _, values in exact for value in values]
        # Transposed once: before 1.26, ONNX Runtime has no product with a transpose in float64.
        for name, values in (tables | {"contrasts": [*zip(*contrasts, strict=True)]}).items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))
        self.group_fills, self.robust = group_fills, robust
        self.one_hot, self.embedded, self.ranked = one_hot, embedded, list(ranked)
        self.marked_numbers, self.marked_categories = marked_numbers, marked_categories
        # Those that have a rank come first, for networks that treat continuous numbers specially.
        self.order = [*self.ranked, *sorted(set(range(len(fill))) - set(ranked))]
        sizes, bases = (tuple(each[part] for each in embedded) for part in (1, 2))
        self.seasons, self.lines, self.clocks = list(seasons), lines, list(clocks)
        offset = len(fill) + len(ranked) + len(contrasts) if lines else None
        self.layout = Layout(len(ranked), sizes, rows, bases, offset)
        self._places = self.layout.place_values

    def forward(self, numbers: Tensor, codes: Tensor, high: Tensor | None = None) -> Tensor:
        """`(rows, numbers)` with NaN gaps and `(rows, categories)` to `(rows, features)`.

        Args:
            high: `(numbers,)`, in place of the fitted upper limits.
        """
        fill = self.fill.expand_as(numbers)
        positions = torch.arange(numbers.shape[1], device=numbers.device)
        for column, by, keys, means in self.group_fills:
            for key, mean in zip(keys, means, strict=True):
                fill = fill.masked_fill((numbers[:, [by]] == key) & (positions == column), mean)
        filled = unlimited = torch.where(numbers.isnan(), fill, numbers)
        if len(self.low):
            filled = filled.clamp(self.low, self.high if high is None else high)
        scaled = (filled - self.shift) / self.scale
        if self.robust:
            scaled = (scaled * (1 + (scaled / SOFT_LIMIT) ** 2).rsqrt())[:, self.order]
        else:
            codes = codes.masked_fill(codes == GAP, 0)
        features = [scaled, self._rank(filled[:, self.ranked])] if self.ranked else [scaled]
        if len(self.contrasts):
            offsets, weights = self.contrasts[0], self.contrasts[1:]
            features.append(offsets + scaled[:, : len(self.ranked)] @ weights)
        if self.lines:
            features.append(self._sum_of_lines(unlimited))
        if self.seasons:
            # In float32, for which alone ONNX Runtime has a cosine. A missing day gives zeros.
            days = numbers[:, self.seasons]
            angles = (days * (2 * math.pi / 365.25)).float()
            features += [wave.masked_fill(days.isnan(), 0) for wave in (angles.sin(), angles.cos())]
        features += [numbers[:, [index]].isnan() for index in self.marked_numbers]
        for index, size in enumerate(self.one_hot):
            features.append(codes[:, [index]] == torch.arange(size, device=codes.device))
        features += [codes[:, [index]] == GAP for index in self.marked_categories]
        if self.exact:
            codes = torch.cat([codes, *self._codes_of_values(numbers)], dim=1)
        for (index, size, base), (_, values) in zip(self.embedded, self._places, strict=True):
            code = codes[:, [index]]
            rest = torch.where((code >= 0) & (code < size), code + 1, 0)
            for value in values:
                features.append((rest // value).double() / base)
                rest = rest % value
        return torch.cat([feature.double() for feature in features], dim=1)

    def _codes_of_values(self, numbers: Tensor) -> Iterator[Tensor]:
        tables = self.exact_values.split([size for _, size in self.exact])
        for (index, size), values in zip(self.exact, tables, strict=True):
            # In float32, so that a value still matches after a program has rounded it to that.
            is_equal = numbers[:, [index]].float() == values.float()
            places = torch.arange(1, size + 1, device=numbers.device)
            yield (is_equal * places).amax(dim=1, keepdim=True) - 1

    def _sum_of_lines(self, numbers: Tensor) -> Tensor:
        places, (slope, low, high) = [line[0] for line in self.lines], self.line_values
        reach = REACH * (high - low)
        values = numbers[:, places].clamp(low - reach, high + reach)
        return (slope * (values - self.fill[places])).sum(dim=1, keepdim=True)

    def _rank(self, numbers: Tensor) -> Tensor:
        """A broken line, as a sum of ramps: ONNX has no search in a sorted list."""
        slopes = self.ranks.diff() / self.knots.diff().clamp(min=1e-30)  # repeated knots rise by 0
        rank = self.ranks[:, 0].expand_as(numbers)
        for low, high, slope in zip(self.knots.T, self.knots.T[1:], slopes.T, strict=False):
            rank = rank.addcmul(numbers.clamp(low, high) - low, slope)
        return rank

    def names(self, numbers: Sequence[str], categories: dict[str, list[str]]) -> list[str]:
        """One for each feature, given the columns' names and labels."""
        columns = [*categories, *(numbers[index] for index, _ in self.exact)]
        labels = list(categories.values())
        return [
            *(numbers[index] for index in self.order),
            *(f"{numbers[index]} (rank)" for index in self.ranked),
            *(f"contrast {number}" for number in range(1, self.contrasts.shape[-1] + 1)),
            *["straight lines"] * bool(self.lines),
            *(
                f"{numbers[index]} ({wave})"
                for wave in ("sine", "cosine")
                for index in self.seasons
            ),
            *(f"{numbers[index]} (missing)" for index in self.marked_numbers),
            *(
                f"{columns[i]}={label}"
                for i, size in enumerate(self.one_hot)
                for label in labels[i][:size]
            ),
            *(f"{columns[index]} (missing)" for index in self.marked_categories),
            *(
                f"{columns[index]} (label number, {value}s)"
                for (index, *_), (_, values) in zip(self.embedded, self._places, strict=True)
                for value in values
            ),
        ]
