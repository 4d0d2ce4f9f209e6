"""Signals that ask a run to save and stop."""

import signal
import threading
import time
from typing import Any

import torch
from lightning import Trainer
from torch import distributed

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
AGREE_EVERY_SECONDS = 1.0
MOST_BATCHES_BETWEEN_AGREEMENTS = 50


class SignalFlag:
    """Handlers only set `received`. Saving or talking to other ranks within one could hang."""

    def __init__(self) -> None:
        self.received = 0
        self._previous: dict[int, Any] = {}

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in SIGNALS}

    def remove(self) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())

    def _note(self, number: int, _frame: object) -> None:
        if self.received == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.received = number


class RankAgreement:
    """If any rank has had a signal, or finds a save due, all of them act on it.

    Asking the others makes the host wait for its GPU, so they also agree on when to ask next.
    """

    def __init__(self) -> None:
        self.batches_left, self._interval, self._time = 1, 1, time.monotonic()

    def agree(self, trainer: Trainer, received: int, is_due: bool) -> tuple[int, bool]:
        now = time.monotonic()
        batches = self._interval - self.batches_left
        in_time = int(AGREE_EVERY_SECONDS * batches / max(now - self._time, 1e-9))
        wanted = max(1, min(in_time, 2 * self._interval, MOST_BATCHES_BETWEEN_AGREEMENTS))
        # One message finds the highest of each, and so the lowest of the negated interval.
        values = torch.tensor([received, is_due, -wanted], device=trainer.strategy.root_device)
        distributed.all_reduce(values, distributed.ReduceOp.MAX)
        received, is_due, shortest = values.tolist()
        # A save may have to wait for the end of an accumulated step.
        self.batches_left = self._interval = 1 if received or is_due else -shortest
        self._time = now
        return received, bool(is_due)
