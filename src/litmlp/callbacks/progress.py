"""One progress bar for the whole run, or plain lines where there is no terminal."""

import math
import sys
import time
from datetime import timedelta
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich import progress

from litmlp.callbacks.curves import CurveRecorder
from litmlp.callbacks.hooks import total_steps
from litmlp.console import console

BAR_WIDTH = 14
REDRAW_SECONDS = 0.2
FIRST_LINE_SECONDS = 2.0
LONGEST_SILENCE_SECONDS = 60.0


class Progress(ProgressBar):
    def __init__(self, curves: CurveRecorder) -> None:
        super().__init__()
        self.curves = curves
        self.enabled = True
        self._bar: progress.Progress | None = None
        self._is_in_notebook = "ipykernel" in sys.modules and not sys.stdout.isatty()

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def print(self, *values: Any, **options: Any) -> None:
        print(*values, **options)  # rich moves standard output above a live bar

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started, self._first_step = time.monotonic(), trainer.global_step
        self._total = total_steps(trainer)
        self._next_update = self._started + FIRST_LINE_SECONDS
        if self.enabled and console.is_terminal and not (console.quiet or self._is_in_notebook):
            # Drawn from the training thread: a drawing thread would fight it for the interpreter.
            self._bar = progress.Progress(
                progress.BarColumn(bar_width=BAR_WIDTH),
                progress.TextColumn("{task.description}", markup=False),
                console=console,
                auto_refresh=False,
            )
            total = self._total
            self._task = self._bar.add_task("", total=None if math.isinf(total) else total)
            self._bar.start()
        if self._bar or self._is_in_notebook:
            self._next_update = self._started

    def on_train_batch_end(self, *_: Any) -> None:
        now = time.monotonic()
        if now >= self._next_update:
            elapsed = now - self._started
            wait = min(elapsed, LONGEST_SILENCE_SECONDS)
            self._next_update = now + (
                REDRAW_SECONDS if self._bar or self._is_in_notebook else wait
            )
            self._show(self._time_left(elapsed))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(f"took {time.monotonic() - self._started:.1f} s")
        self._close()
        if self.enabled and self._is_in_notebook:
            console.print()

    def on_exception(self, *_: Any) -> None:
        self._close()

    def _time_left(self, elapsed: float) -> str:
        step, total = self.trainer.global_step, self._total
        if math.isinf(total) or step == self._first_step:
            return ""
        seconds = elapsed * (total - step) / (step - self._first_step)
        return f"{timedelta(seconds=math.ceil(seconds))} left"

    def _show(self, timing: str) -> None:
        step, total = self.trainer.global_step, self._total
        parts = [f"step {step:,}" + ("" if math.isinf(total) else f"/{total:,}"), timing]
        for name, label in self.curves.get_progress_labels().items():
            if (value := self.curves.latest(name)) is not None:
                parts.append(f"{label} {value:.4g}")
        line = "  ".join(filter(None, parts))
        if self._bar:
            self._bar.update(self._task, completed=step, description=line, refresh=True)
        elif self.enabled and self._is_in_notebook and not console.quiet:
            # A notebook redraws a line after a carriage return, and needs no widget for that.
            bar = "━" * int(BAR_WIDTH * step / total)
            print(f"\r{bar:<{BAR_WIDTH}} {line:<64}", end="", flush=True)
        elif self.enabled:
            console.print(line)

    def _close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
