"""Scoring trained weights on each split, beside a baseline."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.utilities.model_helpers import is_overridden

from litmlp.callbacks.hooks import callbacks_of
from litmlp.data import Table, TabularDataModule
from litmlp.data.batches import Batches
from litmlp.data.splits import Split
from litmlp.data.table import is_streamed
from litmlp.members import members_of
from litmlp.models import LitMLP
from litmlp.private import mute_logged_metrics
from litmlp.report.baselines import affordable_seconds, baseline_scores
from litmlp.report.ensemble import ensemble_scores
from litmlp.report.intervals import Bootstrap
from litmlp.report.pooling import PooledScores
from litmlp.report.result import Result
from litmlp.tasks import Evaluation

MOST_TRAINING_ROWS = 100_000  # of more, the training scores are those of an even sample
LOGITS_IN_A_PART, FEWEST_ROWS_IN_A_PART = 2_000_000, 10_000


def score(
    trainer: Trainer,
    model: LightningModule,
    data: Any,
    splits: Sequence[Split],
    ckpt_path: Path | None = None,
    *,
    baselines: bool = False,
) -> Result:
    """Of the model as it is or, given a checkpoint, with its weights."""
    result = Result({}, model, data, {})
    for split in splits:
        sample = data.in_order(split) if split == "test" and is_streamed(data) else None
        scores, evaluation = _scores_of(trainer, model, data, split, ckpt_path, sample)
        if sample:
            scores = _of_all_test_rows(trainer, model, data, evaluation)
        result.scores |= scores
        if evaluation is None:
            continue
        result.evaluations[split] = evaluation
        if (
            split != "train"
            and isinstance(data, TabularDataModule)
            and not data.tests_on_training_rows
        ):
            seconds = 0.0
            if baselines and split == "test" and isinstance(data, Table):
                weights = sum(each.numel() for each in model.parameters())
                seconds = affordable_seconds(trainer.global_step, weights, data.rows_per_step)
            result.scores |= _how_sure(evaluation, scores, data, split, seconds)

    if result.held_out:
        constant = _constant_answer(result.evaluations[result.held_out])
        result.scores |= {name: result.scores.pop(name, value) for name, value in constant.items()}
    return result


def _scores_of(
    trainer: Trainer,
    model: LightningModule,
    data: Any,
    split: Split,
    ckpt_path: Path | None,
    batches: Batches | list[Any] | None = None,
) -> tuple[dict[str, float], Evaluation | None]:
    """`batches` take the place of the data's own test rows."""
    instead = patch.object(data, "test_dataloader", lambda: batches) if batches else nullcontext()
    with instead, _collecting(trainer, logs=ckpt_path is not None) as evaluations:
        logged = _evaluate(trainer, model, data, split, ckpt_path)
    values = (pair for each in logged for pair in each.items() if math.isfinite(pair[1]))
    scores = {
        name.replace("test/", "train/", 1) if split == "train" else name: value
        for name, value in values
    }
    for evaluation in evaluations:
        scores |= evaluation.final_scores(split)
        if split != "train" or not (len(data.rows["val"]) or len(data.rows["test"])):
            scores |= ensemble_scores(evaluation, model, data, split)
    return scores, evaluations[-1] if evaluations else None


def _of_all_test_rows(
    trainer: Trainer, model: LightningModule, data: Table, sample: Evaluation | None
) -> dict[str, float]:
    """Of a streamed table. Its sample's evaluation is the one that is kept, for plots."""
    logits = members_of(model).count * (sample.logits.shape[1] if sample else 1)  # for each row
    pooled, rows = PooledScores(), max(FEWEST_ROWS_IN_A_PART, LOGITS_IN_A_PART // max(logits, 4))
    for part in data.test_parts(rows):
        scores, evaluation = _scores_of(trainer, model, data, "test", None, part)
        pooled.add(
            scores | (_constant_answer(evaluation) if evaluation else {}), part.rows, evaluation
        )
    return pooled.scores()


def _constant_answer(evaluation: Evaluation) -> dict[str, float]:
    if not all(part.prior for part in evaluation.task.outcome.parts):
        return {}
    scores = evaluation.task.baseline_scores(evaluation.targets, evaluation.weights)
    return {f"baseline/{name}": float(value) for name, value in scores.items()}


def _how_sure(
    evaluation: Evaluation,
    reported: dict[str, float],
    data: TabularDataModule,
    split: Split,
    seconds: float,
) -> dict[str, float]:
    """Intervals, the scores of rows that were seen before and of new ones, and the rivals'."""
    task, rows = evaluation.task, data.rows[split][evaluation.rows.numpy()]
    scores: dict[str, float] = {}
    bootstrap = Bootstrap(data.independent_units(rows))
    each_leading = (prefix + part.leading for prefix, part in task.parts.items())
    for name in {"loss", task.headline, *each_leading} & evaluation.scores.keys():
        centre = reported.get(f"{split}/{name}", math.nan)
        interval = bootstrap.interval(centre, bootstrap.resampled(evaluation, name))
        scores |= {f"interval/{split}/{name}_{end}": value for end, value in interval.items()}
    if split == "test" and data.overlap:
        is_seen = np.any(list(data.overlap.values()), axis=0)[evaluation.rows.numpy()]
        for part, chosen in ("seen", is_seen), ("unseen", ~is_seen):
            found = evaluation.of_rows(chosen).scores if chosen.any() else {}
            scores |= {f"{part}/{name}": float(value) for name, value in found.items()}
            scores[f"{part}/rows"] = int(chosen.sum())
    if seconds and len(rows) == len(data.rows["test"]):
        scores |= baseline_scores(evaluation, data, bootstrap, seconds)
    return {name: scores[name] for name in sorted(scores) if math.isfinite(scores[name])}


def _evaluate(
    trainer: Trainer, model: LightningModule, data: Any, split: Split, ckpt_path: Path | None
) -> list[Mapping[str, float]]:
    if split == "train":
        if not (isinstance(model, LitMLP) and isinstance(data, TabularDataModule)):
            return []
        every = 1 + len(data.rows["train"]) // MOST_TRAINING_ROWS
        return trainer.test(model, data.in_order("train", every), verbose=False)
    step, run = (
        ("test_step", trainer.test) if split == "test" else ("validation_step", trainer.validate)
    )
    if not (is_overridden(f"{split}_dataloader", data or model) and is_overridden(step, model)):
        return []
    return run(model, datamodule=data, ckpt_path=ckpt_path, weights_only=True, verbose=False)


class Collect(Callback):
    def __init__(self) -> None:
        self.evaluations: list[Evaluation] = []

    def on_evaluation(self, trainer: Trainer, evaluation: Evaluation) -> None:
        self.evaluations.append(evaluation)


@contextmanager
def _collecting(trainer: Any, *, logs: bool) -> Iterator[list[Evaluation]]:
    """After training, scores go to no logger, where they would be a jump at the curves' end."""
    before, collect = (trainer.barebones, trainer.callbacks), Collect()
    # Lightning's averaging would swap its own weights in again.
    kept = (each for each in callbacks_of(trainer) if not isinstance(each, WeightAveraging))
    trainer.callbacks = [*kept, collect]
    trainer.barebones = False  # or the scores would be dropped
    try:
        with nullcontext() if logs else mute_logged_metrics(trainer):
            yield collect.evaluations
    finally:
        trainer.barebones, trainer.callbacks = before
