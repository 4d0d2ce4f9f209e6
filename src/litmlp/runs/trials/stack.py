"""Several trials as the members of one LitMLP, and each of them as a model of its own again."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from litmlp.callbacks import BestWeights
from litmlp.callbacks.calibration import evaluate
from litmlp.callbacks.hooks import find_callback, is_fitting, may_stop, total_steps
from litmlp.data.splits import Split
from litmlp.members import StackedMembers
from litmlp.models import LitMLP, Sizes, building
from litmlp.runs.trials.trial import Trial
from litmlp.tasks import Evaluation


def build_stack(model: LitMLP, sizes: Sizes, trials: Sequence[Trial], seed: int) -> None:
    """Each trial gets the weights that `fit` would start from under its seed."""
    model.build(sizes)
    networks = []
    for trial in trials:
        torch.manual_seed(seed + trial.number)
        networks += building.new_networks(model, sizes)
    model.net, model.members = building.joined(networks, sizes)
    assert isinstance(model.members, StackedMembers)
    model.members.ensembles = len(trials)
    # A cell's seeds follow each other, and share one parameter group.
    seeds = len({trial.number for trial in trials})
    model.member_settings = [trial.optimizer_settings for trial in trials[::seeds]]
    model.member_count *= len(trials)


class EachTrial(Callback):
    """Keeps each trial's curve, and ends it where its own patience would have.

    A trial that has ended is carried along, but its best weights no longer change.
    """

    def __init__(self, trials: int, patience: float | None) -> None:
        self.trials, self.patience = trials, patience
        self.ends = torch.zeros(trials, dtype=torch.long)  # the step of each one's last validation
        self.is_open = torch.ones(trials, dtype=torch.bool)
        self.living = torch.tensor(True)  # (trials, members of each), as of those steps
        self.curves: dict[str, dict[int, Tensor]] = {}  # by metric and step: (trials,)
        self._has_news = False

    def on_evaluation(self, trainer: Trainer, evaluation: Evaluation) -> None:
        if not is_fitting(trainer) or evaluation.members is None:
            return
        members = evaluation.members
        counted = members.counted.view(self.trials, -1)
        living = members.living.view(self.trials, -1)
        for name, scores in members.scores.items():
            means = scores.view(self.trials, -1).where(counted, 0).sum(dim=1) / counted.sum(dim=1)
            self.curves.setdefault(f"val/{name}", {})[trainer.global_step] = means
        self.ends = self.ends.masked_fill(self.is_open, trainer.global_step)
        self.living = living.where(self.is_open[:, None], self.living)
        self._has_news = self.patience is not None and may_stop(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """Only by now has `BestWeights` seen the latest validation."""
        if not (self._has_news and self.patience and (best := find_callback(trainer, BestWeights))):
            return
        self._has_news = False
        if best.step.dim():
            waited = self.ends - best.step.view(self.trials, -1).median(dim=1).values
            self.is_open &= (waited < self.patience * total_steps(trainer)) & self.living.any(dim=1)
            best.loss.view(self.trials, -1)[~self.is_open] = -torch.inf
            trainer.should_stop |= not self.is_open.any()

    def get_curves(self, trial_index: int) -> dict[str, list[tuple[int, float]]]:
        """Return the trial's finite `(step, value)` pairs by metric, up to its last validation."""
        last_step = int(self.ends[trial_index])
        curves = {}
        for name, values_by_step in self.curves.items():
            values = torch.stack(list(values_by_step.values()))[:, trial_index].tolist()
            points = zip(values_by_step, values, strict=True)
            curves[name] = [(step, x) for step, x in points if step <= last_step and isfinite(x)]
        return curves

    def state_dict(self) -> dict[str, Any]:
        return {
            name: vars(self)[name] for name in ("ends", "is_open", "living", "curves", "_has_news")
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


def take_out(stack: LitMLP, place: int, living: Tensor, alone: LitMLP) -> bool:
    """Give `alone` the weights of the stack's trial at that place. False if it has diverged."""
    count = alone.members.count
    own = slice(place * count, (place + 1) * count) if count > 1 else place
    weights = stack.members.network.state_dict()
    alone.members.network.load_state_dict({name: each[own] for name, each in weights.items()})
    if isinstance(alone.members, StackedMembers):
        alone.members.stack.alive.copy_(living)
    return bool(living.any()) and alone.members.any_finite()


def scores_of(
    model: LitMLP, trainer: Trainer, data: Any, splits: Sequence[Split]
) -> dict[str, float]:
    """As `trainer.validate` and `test` would give them, which take many times as long to start."""
    scores: dict[str, float] = {}
    for split in splits:
        name = f"{split}_dataloader"
        if split == "test":
            data.setup("test")
        if not is_overridden(name, data) or (batches := getattr(data, name)()) == []:
            continue
        limits = trainer.num_val_batches if split == "val" else None
        evaluation = evaluate(trainer, model, batches, limits)
        if split == "val":
            model.task.calibrate(evaluation.fit_calibration())
        scores |= {f"{split}/{name}": float(value) for name, value in evaluation.scores.items()}
        scores |= evaluation.final_scores(split)
    return scores
