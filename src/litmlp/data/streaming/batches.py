"""Batches from the cache. Only a window of rows is in memory, and the next is read meanwhile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter

import numpy as np
import torch

from litmlp.data.batches import (
    EVALUATION_ROWS,
    Batch,
    Batches,
    NamedBatch,
    Order,
    ShuffledBatches,
    cut,
)
from litmlp.data.streaming.shards import Shards, mixed
from litmlp.threads import ahead

WINDOW_BYTES = 2**25
FEWEST_BLOCKS_IN_A_WINDOW = 128


@dataclass(frozen=True)
class Columns:
    """What the floats of a cached row are."""

    features: int
    are_classes: bool  # whether the target is one class's index
    mean_weight: float | None
    device: torch.device

    def batches(self, rows: np.ndarray) -> Batches:
        """Of `(rows, width)` or, with folds, `(folds, rows, width)`."""
        stop = rows.shape[-1] - (self.mean_weight is not None)
        features, targets = (
            torch.from_numpy(np.ascontiguousarray(rows[..., part]))
            for part in (slice(self.features), slice(self.features, stop))
        )
        found = Batches(features, targets[..., 0].long() if self.are_classes else targets)
        if self.mean_weight is not None:
            found.weights = torch.from_numpy(rows[..., stop] / self.mean_weight).to(features)
        return found


class StreamedBatches(ShuffledBatches):
    """An epoch is an order of the blocks, of which each rank reads its own stretch.

    That order, and the one within each window, follow from the seed and the epoch. So a resumed run
    reads on from its own window, and there is no state to save.

    Args:
        blocks: Those that are trained on: one array or, with folds, one for each.
    """

    def __init__(
        self,
        shards: Shards,
        blocks: Sequence[np.ndarray],
        columns: Columns,
        size: int,
        order: Order,
    ) -> None:
        self.shards, self.blocks, self.columns, self.order = shards, blocks, columns, order
        self.rows = max(int(shards.lengths[each].sum()) for each in blocks)
        self.bounds = cut(self.rows, size * order.ranks)
        rows = WINDOW_BYTES // len(blocks) // shards.row.itemsize
        self.strata = max(FEWEST_BLOCKS_IN_A_WINDOW, rows // shards.block_rows)
        self.window_steps = max(1, self.strata * shards.block_rows // size)

    def __iter__(self) -> Iterator[Batch | NamedBatch]:
        epoch, done = self.order.position()
        for window, first, ends in ahead(self._windows(epoch, done)):
            window.move_to(self.columns.device)
            for start, stop in pairwise(ends[max(0, done - first) :]):
                # As in `ShuffledBatches`, a lone row is doubled and a lacking one borrowed.
                is_short = stop - start < 2 and self.order.ranks > 1
                rows = [stop - 1] * 2 if is_short else slice(start, stop)
                yield window.batch(
                    itemgetter((slice(None), rows) if len(self.blocks) > 1 else rows)
                )

    def _windows(self, epoch: int, done: int) -> Iterator[tuple[Batches, int, list[int]]]:
        """Each with the number of its first batch, and the rows at which its batches meet."""
        seed, rank, ranks = self.order.seed, self.order.rank, self.order.ranks
        random = np.random.default_rng([seed, epoch])
        orders = [mixed(each, self.strata, random) for each in self.blocks]
        offset = sum(len(range(earlier, self.rows, ranks)) for earlier in range(rank))
        for first in range(done - done % self.window_steps, len(self), self.window_steps):
            bounds = self.bounds[first : first + self.window_steps]
            ends = [len(range(rank, end, ranks)) for end in (bounds[0][0], *(b for _, b in bounds))]
            count = max(ends[-1] - ends[0], 1)
            start, random = offset + ends[0], np.random.default_rng([seed, epoch, rank, first])
            rows = self.shards.read(orders, start, start + count)
            shuffled = np.stack([k * count + random.permutation(count) for k in range(len(orders))])
            rows = rows.take(shuffled if len(orders) > 1 else shuffled[0], axis=0)
            yield self.columns.batches(rows), first, [end - ends[0] for end in ends]


class StreamedEvaluation(Batches):
    """A stretch of those blocks' rows, in their order."""

    def __init__(self, shards: Shards, blocks: np.ndarray, columns: Columns, rows: range) -> None:
        self.shards, self.blocks, self.columns = shards, blocks, columns
        self.first, self.rows, self.bounds = rows.start, len(rows), cut(len(rows), EVALUATION_ROWS)

    def between(self, start: int, stop: int) -> Batch | NamedBatch:
        rows = self.shards.read([self.blocks], self.first + start, self.first + stop)
        return self.columns.batches(rows).batch(lambda values: values)
