"""The probability above which a row counts as positive."""

import re

import torch
from sklearn.metrics import precision_recall_curve
from torch import Tensor

from litmlp.errors import LitmlpError

MOST_POINTS = 1000


def operating_points(probability: Tensor, actual: Tensor, weights: Tensor) -> Tensor:
    """Rows of threshold, precision and recall, by rising threshold. A checkpoint keeps them."""
    curve = precision_recall_curve(
        actual.numpy(), probability.numpy(), sample_weight=weights.double().numpy()
    )
    precision, recall, cuts = (torch.tensor(each.copy()) for each in curve)
    between = (cuts + torch.cat([cuts.new_zeros(1), cuts[:-1]])) / 2  # just below each cut
    points = torch.stack([between, precision[:-1], recall[:-1]], dim=1).nan_to_num()
    # Only where recall is about to drop: any other point has the same recall at less precision.
    points = points[recall[:-1] != recall[1:]]
    spread = torch.linspace(0, len(points) - 1, min(len(points), MOST_POINTS)).long()
    return points[torch.cat([spread, _f1(points).argmax()[None]]).unique()]


def check_rule(rule: float | str) -> None:
    wanted = _wanted_recall(rule)
    if not (rule == "f1" or 0 < (wanted or 0) <= 1 or (isinstance(rule, float) and 0 < rule < 1)):
        raise LitmlpError(
            f"--threshold must be between 0 and 1, f1, or like recall:0.8, got {rule}."
        )


def resolve(rule: float | str, points: Tensor | None) -> float:
    """A rule is 0.5 until training has ended and there are points to apply it to."""
    if not isinstance(rule, str):
        return rule
    if points is None:
        return 0.5
    if wanted := _wanted_recall(rule):
        return float(points[points[:, 2] >= wanted - 1e-7][-1, 0])
    return float(points[_f1(points).argmax(), 0])


def _wanted_recall(rule: float | str) -> float | None:
    found = re.fullmatch(r"recall:(\d*\.?\d+)", str(rule))
    return float(found[1]) if found else None


def _f1(points: Tensor) -> Tensor:
    _, precision, recall = points.T
    return (2 * precision * recall / (precision + recall)).nan_to_num()
