"""Which test rows training has seen before, as a copy or as the same person or thing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from litmlp.tables import find_columns
from litmlp.tables.copies import copy_groups
from litmlp.tables.labels import feature_gaps, group_codes
from litmlp.tables.schema import Cells

if TYPE_CHECKING:
    from litmlp.data.base import TabularDataModule


@dataclass(frozen=True)
class Sample:
    """Some rows of a table, and their cells in its column of recurring identifiers, if it has one."""

    cells: Cells
    identifiers: pd.Series | None


def sample_of(data: "TabularDataModule", rows: np.ndarray, tracked: str | None) -> Sample:
    frame = find_columns(data.table, [], [tracked]) if tracked else data.table
    identifiers = frame[tracked].iloc[rows] if tracked in frame else None
    return Sample((data.cells[0][rows], data.cells[1][rows]), identifiers)


def seen_before(trained: Sample, tested: Sample) -> dict[str, np.ndarray]:
    """For each way in which some test rows were seen, such as `are copies of training rows`: which."""
    count, found = len(trained.cells[0]), {}
    pairs = (zip(a.T, b.T, strict=True) for a, b in zip(trained.cells, tested.cells, strict=True))
    copies = copy_groups([np.concatenate(pair) for kind in pairs for pair in kind])
    if copies is not None:
        found["are copies of training rows"] = copies[count:] < count
    if trained.identifiers is not None and tested.identifiers is not None:
        both = pd.concat([trained.identifiers.astype(object), tested.identifiers.astype(object)])
        codes = group_codes(both, feature_gaps(both))
        is_known = np.isin(codes[count:], codes[:count]) & (codes[count:] >= 0)
        found[f"have a {trained.identifiers.name} that training saw"] = is_known
    return {way: rows for way, rows in found.items() if rows.any()}
