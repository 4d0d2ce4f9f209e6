"""The spread between the members of an ensemble."""

from typing import Any

import numpy as np
from lightning import LightningModule
from torch import Tensor

from litmlp.data import TabularDataModule
from litmlp.data.splits import Split
from litmlp.networks.modes import evaluating
from litmlp.tasks import Evaluation

STATISTICS = ("mean", "std", "min", "max")


def ensemble_scores(
    evaluation: Evaluation, model: LightningModule, data: object, split: Split
) -> dict[str, float]:
    """Further entries of metrics.json."""
    if evaluation.members is None:
        return {}
    alive = evaluation.members.living
    scores = {"members/count": len(alive), "members/diverged": float((~alive).sum())}
    for name, values in evaluation.members.scores.items():
        living = values[evaluation.members.counted].double()
        found = living.mean(), living.std() if len(living) > 1 else 0, living.min(), living.max()
        scores |= {
            f"members/{split}/{name}_{k}": float(v) for k, v in zip(STATISTICS, found, strict=True)
        }
    if isinstance(data, TabularDataModule) and (solved := solved_members(model, data)) is not None:
        scores["members/solved"] = int(solved.sum())
    return scores


def solved_members(model: LightningModule, data: TabularDataModule) -> np.ndarray | None:
    """Which members get every example row right, such as the four corners of XOR."""
    examples = data.examples()
    if examples is None or not data.outcome.labels:
        return None
    probabilities, living = each_members_outputs(model, data.preparation.features(examples))
    actual = data.preparation.targets(examples).flatten()
    return (probabilities.argmax(axis=-1) == actual).all(axis=-1) & living


def each_members_outputs(model: Any, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Decoded outputs `(members, rows, ...)`, and which of the members are living."""
    with evaluating(model):
        logits = model.members.each_logits(features.to(next(model.parameters()))[None])
    return model.task.decode(logits.cpu()).numpy(), model.members.stack.living.cpu().numpy()
