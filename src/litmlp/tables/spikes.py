"""Numbers whose exact values matter, such as the prices of particular goods.

A network draws smooth curves, and misses a value whose rows are unlike those on either side of it.
"""

import numpy as np
import pandas as pd

FEWEST_ROWS, MOST_VALUES = 5, 255
FEWEST_VALUES = 32  # among fewer, a steep curve jumps too, and the network resolves them anyway
MOST_ROWS, MOST_CLASSES = 100_000, 5
# The values' mean targets must jump this many times as far as chance would have them, squared.
CLEARLY_SPIKY = 3.0


def spiky_values(values: np.ndarray, target: np.ndarray, *, classes: bool) -> list[float]:
    """The values that recur, if the target jumps between neighbouring ones. Otherwise none."""
    every = 1 + len(values) // MOST_ROWS
    codes, distinct = pd.factorize(values[::every])
    counts = np.bincount(codes[codes >= 0], minlength=1)
    kept = np.argsort(-counts, kind="stable")[: min(MOST_VALUES, (counts >= FEWEST_ROWS).sum())]
    if len(kept) < FEWEST_VALUES:
        return []
    kept, target = kept[np.argsort(distinct[kept])], target[::every]
    if classes:
        wanted = target[:, None] == pd.Series(target).value_counts().index[:MOST_CLASSES].to_numpy()
    else:
        wanted = pd.Series(target).rank().to_numpy()[:, None]
    means = pd.DataFrame(wanted).groupby(codes).mean().loc[kept].to_numpy()
    jumps = means[1:-1] - (means[:-2] + means[2:]) / 2
    chance = 1 / counts[kept[1:-1]] + (1 / counts[kept[:-2]] + 1 / counts[kept[2:]]) / 4
    ratios = (jumps**2).sum(axis=1) / (chance * wanted.var(axis=0).sum() + 1e-12)
    # Capped, so that one step in a smooth curve does not count for many spikes.
    is_spiky = np.minimum(ratios, 4 * CLEARLY_SPIKY).mean() > CLEARLY_SPIKY
    return distinct[kept].tolist() if is_spiky else []
