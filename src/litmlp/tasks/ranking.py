"""For two classes: how well the probabilities rank the rows."""

import numpy as np
import torch
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from torch import Tensor

TOP_PERCENTS = (5, 10, 20)
FEWEST_ROWS = 20


def ranking_scores(
    probability: Tensor, actual: Tensor, weights: Tensor, threshold: float, split: str
) -> dict[str, float]:
    chances, truth, weight = probability.numpy(), actual.numpy(), weights.double().numpy()
    if truth.min() == truth.max():
        return {}
    scores = {
        f"{split}/balanced_accuracy": balanced_accuracy_score(
            truth, chances > threshold, sample_weight=weight
        ),
        f"{split}/average_precision": average_precision_score(truth, chances, sample_weight=weight),
    }
    if split != "train" and len(truth) >= FEWEST_ROWS:
        # Tied rows share their hits, so that the order of the file cannot matter.
        tie = np.unique(-chances, return_inverse=True)[1]
        sizes, hits = (
            np.r_[0, np.bincount(tie, each).cumsum()] for each in (weight, weight * truth)
        )
        for percent in TOP_PERCENTS:
            taken = np.ceil(len(truth) * percent / 100) * weight.mean()
            found = np.interp(taken, sizes, hits)
            shares = {
                "precision": found / taken,
                "recall": found / hits[-1],
                "lift": found / taken * sizes[-1] / hits[-1],
            }
            scores |= {f"top/{split}/{name}_{percent}": value for name, value in shares.items()}
    return {name: float(value) for name, value in scores.items()} | {"threshold": threshold}


def count_ranked_pairs(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the weight of the correctly ranked positive-negative pairs, and that of all of them.

    `logits` are `(..., rows)`, and the result is `(2, ...)`. The ratio of the two is the AUROC.
    """
    logits, order = logits.contiguous().sort(dim=-1)
    positives = (weights * (targets > 0)).expand_as(logits).gather(-1, order)
    negatives = (weights * (targets == 0)).expand_as(logits).gather(-1, order)
    cumulative = torch.nn.functional.pad(negatives.cumsum(dim=-1), (1, 0))  # (..., rows + 1)
    below = cumulative.gather(-1, torch.searchsorted(logits, logits, side="left"))
    below_or_tied = cumulative.gather(-1, torch.searchsorted(logits, logits, side="right"))
    correct = (positives * (below + below_or_tied) / 2).sum(dim=-1)
    return torch.stack([correct, positives.sum(dim=-1) * negatives.sum(dim=-1)])


def weighted_auroc(logits: Tensor, actual: Tensor, weights: Tensor) -> Tensor:
    """How often a positive row ranks above a negative one, for each line of `weights`."""
    levels, level = logits.unique(return_inverse=True)
    positives, negatives = (
        weights.new_zeros(len(weights), len(levels)).index_add_(1, level, weights * chosen)
        for chosen in (actual > 0, actual == 0)
    )
    below = negatives.cumsum(dim=1) - negatives / 2  # a tie counts half
    return (positives * below).sum(dim=1) / (positives.sum(dim=1) * negatives.sum(dim=1))
