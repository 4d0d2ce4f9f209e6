"""Batches for members that each hold out another fold. All are `(folds, rows, ...)`."""

import numpy as np
import torch
from torch import Tensor

from litmlp.data.batches import (
    EVALUATION_ROWS,
    Batch,
    Batches,
    NamedBatch,
    Order,
    ShuffledBatches,
    cut,
)

PADDING = -1


class FoldTrainingBatches(ShuffledBatches):
    """Folds with fewer training rows than the longest repeat a few, other ones in each epoch."""

    def __init__(
        self,
        features: Tensor,
        targets: Tensor,
        size: int,
        order: Order,
        training_rows: list[np.ndarray],
    ) -> None:
        super().__init__(features, targets, size, order)
        self.training_rows = training_rows
        self.rows = max(map(len, self.training_rows))
        self.bounds = cut(self.rows, size * order.ranks)
        self.is_whole = False

    def shuffle(self, random: np.random.Generator) -> np.ndarray:
        return np.stack([np.resize(random.permutation(r), self.rows) for r in self.training_rows])

    def take(self, rows: Tensor) -> Batch | NamedBatch:
        flat = rows.flatten()  # quicker than indexing in two dimensions
        return self.batch(lambda values: values.index_select(0, flat).unflatten(0, rows.shape))


class FoldValidationBatches(Batches):
    """Each fold's own rows. The shorter folds are padded."""

    def __init__(
        self, features: Tensor, targets: Tensor, fold_of_row: np.ndarray, folds: int
    ) -> None:
        super().__init__(features, targets)
        sizes = np.bincount(fold_of_row[fold_of_row >= 0], minlength=folds)
        order = np.full((len(sizes), sizes.max()), PADDING)
        for fold, size in enumerate(sizes):
            order[fold, :size] = np.flatnonzero(fold_of_row == fold)
        self.positions = torch.from_numpy(order).to(features.device)
        self.rows = int(sizes.max())
        self.bounds = cut(self.rows, EVALUATION_ROWS)

    def between(self, start: int, stop: int) -> NamedBatch:
        rows = self.positions[:, start:stop]
        weights = None if self.weights is None else self.weights[rows]
        return NamedBatch(self.features[rows], self.targets[rows], weights, rows)
