"""Scores over more test rows than fit in memory, from those of even parts of them."""

import numpy as np
import pandas as pd
import torch

from litmlp.tasks import Evaluation
from litmlp.tasks.classification import Classification

LOGIT_STEPS = 4096  # two classes' logits that are closer than 1 over this count as tied
# Where a class is rare, these are far from their mean over the parts.
FROM_COUNTS = ("precision", "recall", "f1")


class PooledScores:
    """A score is the parts' weighted mean. For those that depend on counts of classes, rows that
    were predicted alike are kept as one, with the sum of their weights."""

    def __init__(self) -> None:
        self._parts: list[dict[str, float]] = []
        self._weights: list[float] = []
        self._merged: Evaluation | None = None

    def add(self, scores: dict[str, float], rows: int, evaluation: Evaluation | None) -> None:
        self._parts.append(scores)
        self._weights.append(float(evaluation.weights.double().sum()) if evaluation else rows)
        if evaluation and isinstance(evaluation.task, Classification):
            self._merged = _merged([*filter(None, [self._merged]), evaluation])

    def scores(self) -> dict[str, float]:
        parts = pd.DataFrame(self._parts)
        scores = {name: self._pooled(name, parts) for name in parts.columns}
        if len(parts) > 1 and (merged := self._merged):
            names = (*FROM_COUNTS, "auroc") if merged.task.outputs == 1 else FROM_COUNTS
            found = merged.task.metrics(merged.logits, merged.targets, merged.weights)
            scores |= {f"test/{name}": float(found[name]) for name in names if name in found}
            scores |= merged.final_scores("test")
        undefined = self._undefined(parts)
        return {name: score for name, score in scores.items() if name not in undefined}

    def _undefined(self, parts: pd.DataFrame) -> set[str]:
        """A part with weight but no loss has a NaN or infinite answer, and so has the whole."""
        if "test/loss" not in parts:
            return set()
        broken = parts[parts["test/loss"].isna() & (np.array(self._weights) > 0)]
        return set(parts.columns[broken.isna().any()])

    def _pooled(self, name: str, parts: pd.DataFrame) -> float:
        values = parts[name]
        if values.nunique(dropna=False) == 1:  # such as the threshold, which must not be rounded
            return float(values[0])
        if name.endswith("rmse"):
            return self._mean(values**2) ** 0.5
        # A few large values, which some parts lack, can be most of the target's variance.
        if name.endswith("/r2") and (rmse := name.removesuffix("r2") + "rmse") in parts:
            squared = parts[rmse] ** 2
            return 1 - self._mean(squared) / self._mean((squared / (1 - values)).fillna(0))
        return self._mean(values)

    def _mean(self, values: pd.Series) -> float:
        """Over the parts that have a value."""
        return float(np.average(values.dropna(), weights=np.array(self._weights)[values.notna()]))


def _merged(evaluations: list[Evaluation]) -> Evaluation:
    task = evaluations[0].task
    logits, targets, weights = (
        torch.cat([getattr(each, name) for each in evaluations])
        for name in ("logits", "targets", "weights")
    )
    keys = targets.flatten().long() + task.choose(task.decode(logits)) * len(task.outcome.labels)
    if task.outputs == 1:
        keys = keys + 4 * (LOGIT_STEPS * logits.flatten().clamp(-40, 40)).round().long()
    codes = pd.factorize(keys.numpy())[0]
    firsts = torch.from_numpy(np.flatnonzero(~pd.Index(codes).duplicated()))
    totals = torch.from_numpy(np.bincount(codes, weights.numpy()))
    return Evaluation(task, logits[firsts], targets[firsts], totals, torch.arange(len(firsts)))
