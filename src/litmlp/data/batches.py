"""Batches cut by index from tensors that stay in memory.

A `DataLoader` fetches and collates rows one by one, which costs more than a small network's step.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

Batch = tuple[Tensor, Tensor]

# Evaluation keeps no gradients, so its batches are as large as is comfortable for memory.
EVALUATION_ROWS = 4096


@dataclass
class NamedBatch:
    """Unpacks as `(features, targets)`, and carries the rest by name.

    Args:
        weights: How much each row counts. They average 1 over all rows.
        rows: In the validation of folds, each row's position, or `PADDING`.
        is_share: Whether the other ranks evaluate other rows.
    """

    features: Tensor
    targets: Tensor
    weights: Tensor | None = None
    rows: Tensor | None = None
    is_share: bool = False

    def __getitem__(self, index: int) -> Tensor:
        return (self.features, self.targets)[index]


def weights_of(batch: object) -> Tensor | None:
    return getattr(batch, "weights", None)


def cut(rows: int, size: int) -> list[tuple[int, int]]:
    """Where each batch starts and stops."""
    starts = list(range(0, rows, size))
    # BatchNorm cannot train on one row, so a lone last row joins the batch before it.
    if size > 1 and len(starts) > 1 and rows - starts[-1] == 1:
        starts.pop()
    return list(zip(starts, [*starts[1:], rows], strict=True))


class Batches:
    """`(features, targets)` in order, `size` rows at a time."""

    is_share = False

    def __init__(self, features: Tensor, targets: Tensor, size: int = EVALUATION_ROWS) -> None:
        self.features, self.targets = features, targets
        self.weights: Tensor | None = None
        self.rows = len(features)  # that each member sees in one pass
        self.bounds = cut(self.rows, size)

    def __len__(self) -> int:
        return len(self.bounds)

    def __iter__(self) -> Iterator[Batch | NamedBatch]:
        for start, stop in self.bounds:
            batch = self.between(start, stop)
            if self.is_share:
                batch = NamedBatch(*batch) if isinstance(batch, tuple) else batch
                batch.is_share = True
            yield batch

    def between(self, start: int, stop: int) -> Batch | NamedBatch:
        return self.batch(itemgetter(slice(start, stop)))

    def keep_share(self, rank: int, ranks: int) -> None:
        """Only this rank's stretch of the rows. A rank without a batch would hang the others."""
        if 1 < ranks <= self.rows:
            first, last = (self.rows * each // ranks for each in (rank, rank + 1))
            self.bounds = [(first + a, first + b) for a, b in cut(last - first, EVALUATION_ROWS)]
            self.is_share = True

    def move_to(self, device: torch.device) -> None:
        for name in "features", "targets", "weights":
            if (values := getattr(self, name)) is not None:
                setattr(self, name, values.to(device, non_blocking=device.type == "cuda"))

    def every(self, nth: int) -> "Batches":
        sample = Batches(self.features[::nth], self.targets[::nth])
        sample.weights = None if self.weights is None else self.weights[::nth]
        return sample

    def batch(self, pick: Callable[[Tensor], Tensor]) -> Batch | NamedBatch:
        pair = pick(self.features), pick(self.targets)
        return pair if self.weights is None else NamedBatch(*pair, pick(self.weights))


@dataclass(frozen=True)
class Order:
    """What a training batch depends on, besides the rows.

    Args:
        position: Gives the epoch, and how many of its batches a resumed run has behind it.
    """

    seed: int
    position: Callable[[], tuple[int, int]]
    rank: int = 0
    ranks: int = 1


class ShuffledBatches(Batches):
    """Training batches of `size` rows for each rank, which together are one process's batch."""

    def __init__(self, features: Tensor, targets: Tensor, size: int, order: Order) -> None:
        super().__init__(features, targets, size * order.ranks)
        self.order = order
        self.is_whole = len(self.bounds) == order.ranks == 1

    def __iter__(self) -> Iterator[Batch | NamedBatch]:
        if self.is_whole:  # order cannot matter within one batch
            yield self.batch(lambda values: values)
            return
        epoch, done = self.order.position()
        shuffled = self.shuffle(np.random.default_rng([self.order.seed, epoch]))
        numbers = torch.from_numpy(shuffled).to(self.features.device, non_blocking=True)
        for start, stop in self.bounds[done:]:
            rows = numbers[..., start:stop]
            yield self.take(rows if self.order.ranks == 1 else self._share(rows))

    def shuffle(self, random: np.random.Generator) -> np.ndarray:
        return random.permutation(self.rows)

    def take(self, rows: Tensor) -> Batch | NamedBatch:
        return self.batch(lambda values: values.index_select(0, rows))

    def _share(self, rows: Tensor) -> Tensor:
        share = rows[..., self.order.rank :: self.order.ranks]
        # Every rank must step, and BatchNorm needs two rows. A lone row is doubled, which keeps
        # its mean; a rank without any borrows one, at a weight of 0.
        lone = (share if share.numel() else rows)[..., :1]
        return share if share.shape[-1] > 1 else torch.cat([lone, lone], dim=-1)

    def weight(self, index: int) -> float:
        """This rank's rows in a batch, relative to an even share."""
        start, stop = self.bounds[index]
        mine = len(range(start + self.order.rank, stop, self.order.ranks))
        return mine * self.order.ranks / (stop - start)
