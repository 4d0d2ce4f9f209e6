"""What is learnt about the columns before training: fills, scales and which inputs to make."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from litmlp.tables.labels import GAP

Scaling = Literal["none", "standard", "minmax", "robust"]

# Under `robust`:
KNOTS = 17  # a number's rank is interpolated between this many quantiles
ONE_HOT_LABELS = 32  # rarer labels are told apart by an embedding
FEWEST_ROWS_FOR_EMBEDDING = 3
LARGEST_EXACT_BASE = 255  # bfloat16 tells this many fractions from 0 to 1 apart
SAMPLED_ROWS = 100_000


@dataclass(frozen=True)
class Statistics:
    """The arguments of `networks.Encoding`, which says what each of them does."""

    fill: list[float]
    shift: list[float]
    scale: list[float]
    group_fills: list[tuple[int, int, list[float], list[float]]]
    one_hot: list[int]
    rows: int
    robust: bool = False
    ranked: list[int] = field(default_factory=list)
    knots: list[list[float]] = field(default_factory=list)
    ranks: list[list[float]] = field(default_factory=list)
    contrasts: list[list[float]] = field(default_factory=list)
    marked_numbers: list[int] = field(default_factory=list)
    marked_categories: list[int] = field(default_factory=list)
    embedded: list[tuple[int, int, int]] = field(default_factory=list)
    exact: list[tuple[int, list[float]]] = field(default_factory=list)
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    seasons: list[int] = field(default_factory=list)
    lines: list[tuple[int, float, float, float]] = field(default_factory=list)
    clocks: list[int] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        numbers: pd.DataFrame,
        codes: np.ndarray,
        scaling: Scaling,
        unscaled: Sequence[str],
        fill_by: Mapping[str, str],
        unranked: Collection[str] = (),
    ) -> Self:
        names, columns = list(numbers.columns), [column.to_numpy() for _, column in numbers.items()]
        group_fills = []
        for name, by in fill_by.items():
            means = numbers.groupby(by)[name].mean().dropna()
            group_fills.append(
                (names.index(name), names.index(by), means.index.tolist(), means.tolist())
            )
        robust = scaling == "robust"
        ranges = [
            shift_and_scale(column, "none" if name in unscaled and not robust else scaling)
            for name, column in zip(names, columns, strict=True)
        ]
        shift, scale = [each[0] for each in ranges], [each[1] for each in ranges]
        sizes = [int(column.max(initial=-1)) + 1 for column in codes.T]
        if not robust:
            fill = numbers.mean().fillna(0.0).tolist()
            return cls(fill, shift, scale, group_fills, sizes, rows=len(codes))

        curves = (
            names[i] not in unranked and _rank_curve(column) for i, column in enumerate(columns)
        )
        ranked = {i: curve for i, curve in enumerate(curves) if curve}
        common = [int((np.bincount(c[c >= 0]) >= FEWEST_ROWS_FOR_EMBEDDING).sum()) for c in codes.T]
        return cls(
            shift,  # as the fill, so that a gap becomes 0
            shift,
            scale,
            group_fills,
            one_hot=[min(size, ONE_HOT_LABELS) for size in sizes],
            robust=True,
            ranked=list(ranked),
            knots=[knots for knots, _ in ranked.values()],
            ranks=[ranks for _, ranks in ranked.values()],
            marked_numbers=[i for i, column in enumerate(columns) if np.isnan(column).any()],
            marked_categories=[i for i, column in enumerate(codes.T) if (column == GAP).any()],
            embedded=[
                (i, size, _base_for(size)) for i, size in enumerate(common) if size > ONE_HOT_LABELS
            ],
            rows=len(codes),
        )

    def with_exact_values(self, exact: list[tuple[int, list[float]]]) -> Self:
        places = enumerate(exact, start=len(self.one_hot))
        more = [(place, len(values), _base_for(len(values))) for place, (_, values) in places]
        return replace(self, exact=exact, embedded=self.embedded + more)


def _base_for(labels: int) -> int:
    """The smallest base in which a label's number has the fewest digits that are exact."""
    bases = (math.ceil(labels ** (1 / digits)) for digits in itertools.count(1))
    return next(base for base in bases if base <= LARGEST_EXACT_BASE)


def _known(column: np.ndarray) -> np.ndarray:
    known = column[~np.isnan(column)]
    return known[:: 1 + len(known) // SAMPLED_ROWS]


def shift_and_scale(column: np.ndarray, scaling: Scaling) -> tuple[float, float]:
    known = column[~np.isnan(column)]
    if scaling == "none" or not len(known):
        return 0.0, 1.0
    # Not by its deviation, which rounding leaves a hair above zero for a constant column.
    if known.min() == known.max():
        return float(known.min()), 1.0
    if scaling == "minmax":
        return float(known.min()), float(np.ptp(known))
    if scaling == "standard":
        return float(known.mean()), float(known.std())
    if np.isin(known, [known.min(), known.max()]).all():  # a flag: -1 or 1, so that 0 is neither
        return float(known.min() + known.max()) / 2, float(np.ptp(known)) / 2
    low, median, high = np.quantile(_known(column), [0.25, 0.5, 0.75])
    return float(median), float((high - low) / 1.35 or known.std())


def _rank_curve(column: np.ndarray) -> tuple[list[float], list[float]] | None:
    """Knots, and the standardised rank at each. None for two values or fewer."""
    known = np.sort(_known(column))
    values, counts = np.unique(known, return_counts=True)
    if len(values) <= 2:
        return None
    ranks = np.cumsum(counts) - counts / 2
    ranks = ranks - np.average(ranks, weights=counts)
    ranks /= np.sqrt(np.average(ranks**2, weights=counts))
    # Evenly by rank, and both sides of a value that many rows share, such as 0.
    even = np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], KNOTS - 3)).clip(
        max=len(ranks) - 1
    )
    chosen = np.sort(np.r_[even, (counts.argmax() + np.arange(-1, 2)).clip(0, len(ranks) - 1)])
    return values[chosen].tolist(), ranks[chosen].tolist()
