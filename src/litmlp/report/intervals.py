"""How sure a score is: 95% bootstrap intervals over rows, or over groups of rows."""

from functools import partial

import numpy as np
import torch

from litmlp.tasks import Evaluation

RESAMPLES = 1000
# From more, this many are drawn and the interval is narrowed by the square-root law.
MOST_DRAWN = 2000
MOST_ROWS = 20_000
WEIGHTS_AT_ONCE = 2_000_000  # a few large groups have far more rows than that


class Bootstrap:
    """Rows of one group are not independent, so they are drawn together."""

    def __init__(self, groups: np.ndarray) -> None:
        random, unit = np.random.default_rng(0), np.unique(groups, return_inverse=True)[1]
        units = int(unit.max()) + 1
        drawn = min(units, MOST_DRAWN, max(20, MOST_ROWS * units // len(unit)))
        place = np.full(units, -1)
        place[np.sort(random.permutation(units)[:drawn])] = np.arange(drawn)
        self.rows = np.flatnonzero(place[unit] >= 0)
        resamples = min(RESAMPLES, max(100, RESAMPLES * MOST_DRAWN // len(self.rows)))
        picks = (
            random.integers(drawn, size=(resamples, drawn)) + drawn * np.arange(resamples)[:, None]
        )
        counts = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        # (1 + resamples, drawn): how often each group counts. The first line is the sample itself.
        self.counts = torch.from_numpy(np.vstack([np.ones(drawn), counts]))
        self.group_of_row = torch.from_numpy(place[unit[self.rows]])
        self.narrowing = np.sqrt(drawn / units)

    def resampled(self, evaluation: Evaluation, name: str) -> np.ndarray:
        some = evaluation.of_rows(self.rows)
        score = partial(some.task.weighted_score, name, some.logits, some.targets)
        blocks = self.counts.split(max(1, WEIGHTS_AT_ONCE // len(self.rows)))
        weights = (counts.index_select(1, self.group_of_row) * some.weights for counts in blocks)
        return torch.cat([*map(score, weights)]).numpy()

    def interval(self, score: float, resampled: np.ndarray) -> dict[str, float]:
        """Empty if the score is not defined for the sample."""
        deviations = resampled[1:] - resampled[0]
        if not len(deviations := deviations[np.isfinite(deviations)]):
            return {}
        low, high = score + self.narrowing * np.quantile(deviations, [0.025, 0.975])
        return {"low": float(low), "high": float(high)}
