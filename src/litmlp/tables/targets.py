"""Several columns to predict at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from litmlp.errors import LitmlpError
from litmlp.tables.target import Target


@dataclass(frozen=True)
class Targets:
    """All numbers, or all of two classes. They are encoded as `(rows, targets)`, NaN if missing."""

    parts: Sequence[Target]

    def __post_init__(self) -> None:
        names = [part.name for part in self.parts]
        if len(set(names)) < len(names):
            raise LitmlpError(f"The targets must differ, got {names}. Name each of them once.")
        if len({part.task for part in self.parts}) > 1 or self.parts[0].task == "multiclass":
            raise mixed_targets({part.name: len(part.labels) for part in self.parts})

    @property
    def name(self) -> str:
        return ", ".join(part.name for part in self.parts)

    @property
    def labels(self) -> list[str]:
        """Only each part has its own."""
        return []


Outcome = Target | Targets


def outcome_from_dict(state: dict[str, Any]) -> Outcome:
    if "parts" in state:
        return Targets([Target.from_dict(part) for part in state["parts"]])
    return Target.from_dict(state)


def standardised(columns: np.ndarray) -> np.ndarray:
    """With a mean of 0, which is also what a missing value becomes, and a deviation of 1."""
    frame = pd.DataFrame(columns, dtype=float)
    return (
        ((frame - frame.mean()) / frame.std(ddof=0))
        .replace([np.inf, -np.inf], 0)
        .fillna(0)
        .to_numpy()
    )


def as_one_number(targets: np.ndarray) -> np.ndarray:
    """For quick checks that take one target: of several, their first principal component."""
    if targets.size == len(targets):
        return targets.ravel()
    columns = standardised(targets)
    return columns @ np.linalg.eigh(columns.T @ columns)[1][:, -1]


def mixed_targets(classes: dict[str, int]) -> LitmlpError:
    """`classes` has each target's count of them, or 0 for a number."""
    examples = {count: name for name, count in reversed(classes.items())}
    found = (f"{name} {f'has {n} classes' if n else 'is a number'}" for n, name in examples.items())
    return LitmlpError(
        f"Several targets must be all numbers or all of two classes, but {' and '.join(found)}. "
        "Train them apart or, if all hold numbers, add --data.task regression."
    )
