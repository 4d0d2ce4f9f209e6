"""A linear model and scikit-learn's gradient boosting, on the network's own training and test rows."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from litmlp.data import TabularDataModule
from litmlp.report.intervals import Bootstrap
from litmlp.tasks import Evaluation, Task
from litmlp.tasks.amounts import Amounts

NAMES = {"linear": "a linear model", "boosting": "gradient boosting"}
# Their work is sized by estimate, not by the clock, so that a run repeats. All are in seconds.
SHARE_OF_THE_RUN, START_UP = 0.15, 4.0
STEP, WEIGHT_AND_ROW = 2e-3, 1.5e-10
TREE, TREE_AND_COLUMN, TREE_AND_CELL = 1e-3, 5e-5, 1e-8
MOST_ROUNDS, FEWEST_ROUNDS, FEWEST_ROWS = 100, 10, 500
MOST_LABELS, MOST_LINEAR_CELLS = 250, 2_000_000


class Rival(NamedTuple):
    model: Any
    inputs: Callable[[np.ndarray], np.ndarray]  # of these rows of the table
    train: np.ndarray


def affordable_seconds(steps: int, weights: int, batch: int) -> float:
    return SHARE_OF_THE_RUN * (START_UP + steps * (STEP + WEIGHT_AND_ROW * weights * batch))


def baseline_scores(
    test: Evaluation, data: TabularDataModule, bootstrap: Bootstrap, seconds: float
) -> dict[str, float]:
    """Entries of metrics.json: each one's leading score, and the network's difference from it."""
    task, name, scores = test.task.uncalibrated(), test.task.leading, dict[str, float]()
    train = np.random.RandomState(0).permutation(data.rows["train"])
    first = data.encoded_target[train[:FEWEST_ROWS]].reshape(len(train[:FEWEST_ROWS]), -1)
    all_vary = (np.fmin.reduce(first) < np.fmax.reduce(first)).all()
    if name not in test.scores or len(train) < 10 or not all_vary:
        return {}
    ours = bootstrap.resampled(test, name)
    for kind, build in ("linear", _linear), ("boosting", _boosting):
        rival = build(task, data, train, seconds)
        logits = _logits(rival, task, data).to(test.logits)
        theirs = replace(test, task=task, logits=logits, members=None)
        difference = float(test.scores[name] - theirs.scores[name])
        interval = bootstrap.interval(difference, ours - bootstrap.resampled(theirs, name))
        found = {name: float(theirs.scores[name]), "rows": len(rival.train)}
        found |= {"difference": difference} | {f"difference_{k}": v for k, v in interval.items()}
        scores |= {f"against/{kind}/{key}": value for key, value in found.items()}
    return scores


def _logits(rival: Rival, task: Task, data: TabularDataModule) -> Tensor:
    """For the test rows, from one model for each target."""
    inputs, test, logits = rival.inputs(rival.train), data.rows["test"], []
    targets = task.split(torch.from_numpy(data.encoded_target[rival.train]))
    for part, target in zip(task.parts.values(), targets, strict=True):
        known = ~target.flatten().isnan().numpy()
        weights = None if data.row_weights is None else data.row_weights[rival.train[known]]
        with warnings.catch_warnings(action="ignore"):  # such as that it has not quite converged
            rival.model.fit(
                inputs[known],
                _wanted(part, target[known]),
                sample_weight=None if weights is None else weights / weights.mean(),
            )
        blocks = map(rival.inputs, np.array_split(test, 1 + len(test) // 50_000))
        logits.append(torch.cat([_predicted(rival.model, part, block) for block in blocks]))
    return torch.cat(logits, dim=1)


def _wanted(task: Task, targets: Tensor) -> np.ndarray:
    """Classes or the scaled target. For amounts, multiples of their mean, as Poisson's loss needs."""
    if isinstance(task, Amounts):
        return task.in_units(task.for_loss(targets)).clamp(min=0).flatten().numpy() / task.mean
    return targets.flatten().numpy()


def _predicted(model: Any, task: Task, inputs: np.ndarray) -> Tensor:
    if labels := task.outcome.labels:
        probabilities = np.zeros((len(inputs), len(labels)))
        probabilities[:, model.classes_.astype(int)] = model.predict_proba(inputs)
        return task.encode(torch.from_numpy(probabilities).clamp(min=1e-6))
    values = torch.from_numpy(model.predict(inputs)[:, None])
    return task.encode(values * task.mean) if isinstance(task, Amounts) else values


def _linear(task: Task, data: TabularDataModule, train: np.ndarray, seconds: float) -> Rival:
    from sklearn import linear_model

    part, cells = next(iter(task.parts.values())), data.cells_of("train")
    count = max(FEWEST_ROWS, int(MOST_LINEAR_CELLS * seconds) // (data.num_features * task.outputs))
    if part.outcome.labels:
        model = linear_model.LogisticRegression(max_iter=50)
    elif isinstance(part, Amounts):
        model = linear_model.PoissonRegressor(alpha=1 / len(train[:count]), max_iter=50)
    else:
        model = linear_model.Ridge()
    encode = data.preparation.encode
    return Rival(model, lambda rows: encode(*cells, torch.float32, rows).numpy(), train[:count])


def _boosting(task: Task, data: TabularDataModule, train: np.ndarray, seconds: float) -> Rival:
    from sklearn import ensemble

    part, (numbers, codes) = next(iter(task.parts.values())), data.cells_of("train")

    def columns(rows: np.ndarray) -> np.ndarray:
        labels = np.where(codes[rows] < 0, np.nan, codes[rows].clip(max=MOST_LABELS))
        return np.hstack([numbers[rows], labels])

    # Boosting cannot bin a column that has no value, as a small sample's may not.
    is_filled = ~np.isnan(columns(train[:FEWEST_ROWS])).all(axis=0)

    def round_seconds(rows: int) -> float:
        return task.outputs * (TREE + is_filled.sum() * (TREE_AND_COLUMN + TREE_AND_CELL * rows))

    count = len(train)
    while count > 2 * FEWEST_ROWS and MOST_ROUNDS / 3 * round_seconds(count) > seconds:
        count = count * 3 // 4
    rounds = int(np.clip(0.75 * seconds / round_seconds(count), FEWEST_ROUNDS, MOST_ROUNDS))
    if part.outcome.labels:
        model = ensemble.HistGradientBoostingClassifier()
    else:
        loss = "absolute_error" if part.headline == "mae" else "squared_error"
        model = ensemble.HistGradientBoostingRegressor(
            loss="poisson" if isinstance(part, Amounts) else loss
        )
    model.set_params(
        max_iter=rounds,
        learning_rate=min(0.25, 10 / rounds),  # fewer rounds take longer strides
        l2_regularization=1.0,
        categorical_features=np.flatnonzero(is_filled) >= numbers.shape[1],
        early_stopping=False,
        random_state=0,
    )
    return Rival(model, lambda rows: columns(rows)[:, is_filled], train[:count])
