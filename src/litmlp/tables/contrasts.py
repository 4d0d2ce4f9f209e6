"""Small differences between correlated numbers, magnified into features of their own.

A length and a width that rise together differ by little, yet that little is the shape. Gradient
descent finds such directions last. They are the principal components that vary least.
"""

import numpy as np

MOST_CONTRASTS = 24
ROWS_PER_NUMBER = 10  # with fewer, the correlations are mostly chance
# Of standardised numbers. Below the first is a copied column; uncorrelated ones have 1.
LEAST_VARIANCE, MOST_VARIANCE = 1e-4, 0.5
NOISE_VARIANCE = 0.02  # keeps rounding errors from being magnified
SPREAD = 0.4  # a contrast starts quieter than a column, and the network can turn it up


def fit_contrasts(numbers: np.ndarray) -> list[list[float]]:
    """For `(rows, numbers)` without gaps: each contrast's offset, then its weights."""
    rows, count = numbers.shape
    if count < 2 or rows < ROWS_PER_NUMBER * count:
        return []
    mean, deviation = numbers.mean(axis=0), numbers.std(axis=0)
    varies = np.ptp(numbers, axis=0) > 0
    inverse = varies / np.where(varies, deviation, 1)
    standard = (numbers - mean) * inverse
    variances, directions = np.linalg.eigh(standard.T @ standard / rows)  # by rising variance
    kept = np.flatnonzero((variances > LEAST_VARIANCE) & (variances < MOST_VARIANCE))[
        -MOST_CONTRASTS:
    ]
    weights = directions.T[kept] * SPREAD / np.sqrt(variances[kept, None] + NOISE_VARIANCE)
    # A direction's sign is arbitrary, and every rank must choose the same one.
    weights *= np.sign(weights @ np.sqrt(1 + np.arange(count)))[:, None] * inverse
    return np.column_stack([-weights @ mean, weights]).tolist()
