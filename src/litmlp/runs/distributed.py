"""Callbacks that keep the ranks of a distributed job from deadlocking or timing out."""

import sys
import time
from datetime import timedelta
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import distributed

from litmlp.errors import LitmlpError

IDLE_RANK_TIMEOUT = timedelta(days=14)
NEVER = sys.maxsize  # as a number of batches between validations


def has_other_ranks() -> bool:
    return distributed.is_initialized() and distributed.get_world_size() > 1


def extend_collective_timeout() -> None:
    """Let an idle rank wait longer than the default of 30 minutes for a rank that is working."""
    if has_other_ranks():
        distributed.group.WORLD.set_timeout(IDLE_RANK_TIMEOUT)  # type: ignore[union-attr]


class ExtendCollectiveTimeout(Callback):
    """For commands such as `predict`, in which one rank may have far more input than another."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        extend_collective_timeout()


class SynchronizedValidationTimer(Callback):
    """Implements a time-based `val_check_interval` for several ranks.

    Lightning has each rank read its own clock, so they validate after different batches and
    deadlock. Here they vote after every batch. The Trainer needs `val_check_interval=NEVER`.

    Args:
        interval: "DD:HH:MM:SS", a timedelta, or the keyword arguments of one.
        every_n_epochs: The user's `check_val_every_n_epoch`.
    """

    def __init__(
        self, interval: str | timedelta | dict[str, int], every_n_epochs: int | None
    ) -> None:
        self.interval_seconds = _parse_interval(interval).total_seconds()
        self.every_n_epochs = every_n_epochs or 1
        self._deadline = 0.0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        trainer.check_val_every_n_epoch = None  # otherwise an interval must fit into one epoch

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._deadline = time.monotonic() + self.interval_seconds

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        is_validation_epoch = (trainer.current_epoch + 1) % self.every_n_epochs == 0
        is_due = is_validation_epoch and time.monotonic() >= self._deadline
        is_due = trainer.strategy.reduce_boolean_decision(is_due, all=False)
        trainer.val_check_batch = 1 if is_due else NEVER

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._deadline = time.monotonic() + self.interval_seconds


def _parse_interval(interval: str | timedelta | dict[str, int]) -> timedelta:
    if isinstance(interval, timedelta):
        return interval
    try:
        if isinstance(interval, dict):
            return timedelta(**interval)
        days, hours, minutes, seconds = map(int, interval.split(":"))
    except (TypeError, ValueError) as error:
        raise LitmlpError(
            f"--trainer.val_check_interval must be a number or DD:HH:MM:SS, got {interval!r}."
        ) from error
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
