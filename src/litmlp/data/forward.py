"""Splits in time order, where every score is about rows later than those that were trained on."""

import numpy as np

from litmlp.data.splits import check_share
from litmlp.errors import LitmlpError

NEVER_VALIDATED = -1
MOST_FORWARD_FOLDS = 3
VALIDATED_SHARE = 0.3


def latest(moments: np.ndarray, share: float, flag: str) -> np.ndarray:
    """Which rows are the latest share. Those of one moment stay together."""
    check_share(share, flag)
    count = int(np.ceil(share * len(moments)))
    is_late = moments >= np.sort(moments)[-count] if count else np.zeros(len(moments), dtype=bool)
    if is_late.all():
        is_late = moments > moments.min()
        if not is_late.any():
            raise LitmlpError(
                f"--data.time leaves no earlier rows for {flag}. Name a finer column."
            )
    return is_late


def forward_folds(moments: np.ndarray, folds: int) -> np.ndarray:
    """Fold k validates on its own stretch of time, and trains on all that is earlier.

    At most half of the folds do that. The others train on all rows, and are the delivered model.
    """
    count = min(MOST_FORWARD_FOLDS, max(1, folds // 2))
    shares = VALIDATED_SHARE * np.arange(count, 0, -1) / count
    stretch = sum(latest(moments, share, "validation").astype(int) for share in shares)
    return np.unique(stretch, return_inverse=True)[1] + NEVER_VALIDATED
