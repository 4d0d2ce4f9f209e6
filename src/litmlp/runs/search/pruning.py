"""Ending a trial early once it lags behind the others."""

import math

import optuna
from lightning import Callback, LightningModule, Trainer

from litmlp.callbacks.hooks import is_fitting, total_steps
from litmlp.runs.trials.trial import PrunedError

# Trials are compared at these stages of their progress, since their lengths can differ.
STAGES = 20


class Pruning(Callback):
    def __init__(self, trial: optuna.Trial, metric: str) -> None:
        self._trial, self._metric = trial, metric
        self._stage = 0

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Some metrics, such as val/width, exist only once training has ended.
        value = float(trainer.callback_metrics.get(self._metric, math.nan))
        if not is_fitting(trainer) or not math.isfinite(value):
            return
        stage = int(STAGES * trainer.global_step / total_steps(trainer))
        if self._stage < stage < STAGES:
            self._stage = stage
            self._trial.report(value, stage)
            if self._trial.should_prune():
                raise PrunedError
