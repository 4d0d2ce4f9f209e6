"""A column that says how much each row counts."""

import numpy as np
import pandas as pd

from litmlp.errors import LitmlpError
from litmlp.tables.marks import usual_mark
from litmlp.tables.names import row_name
from litmlp.tables.numbers import Spelling
from litmlp.tables.options import Notes, Stated


def parse_weights(frame: pd.DataFrame, name: str, stated: Stated) -> np.ndarray:
    cells = frame[name]
    weights = Spelling.fit(cells, usual_mark(frame), stated.decimal).parse(cells)[0]
    if (is_wrong := ~(weights >= 0)).any():
        cell, row = cells[is_wrong].iloc[0], row_name(cells, int(is_wrong.argmax()))
        found = "missing" if pd.isna(cell) or not str(cell).strip() else f"'{cell}'"
        raise LitmlpError(
            f"The weight {name} is {found} in {row}, and must be a number of 0 or more. "
            "Correct or delete that row."
        )
    return weights


def have_weight(
    frame: pd.DataFrame, name: str, stated: Stated, notes: Notes, *, is_part: bool = False
) -> np.ndarray:
    """Which rows have a weight above 0. Only a part of a table may have none."""
    counts = parse_weights(frame, name, stated) > 0
    if not counts.any() and not is_part:
        raise LitmlpError(f"The weight {name} is zero in every row. Give some rows a positive one.")
    notes["row with a weight of 0 (left out)"] += int((~counts).sum())
    return counts
