"""What a run leaves behind when it does not finish."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lightning import Trainer

from litmlp.console import console
from litmlp.errors import MonitorError, Stopped
from litmlp.report import hints
from litmlp.runs.assembly import Run
from litmlp.runs.folder import versions
from litmlp.runs.library_errors import as_user_errors
from litmlp.runs.logger import forget_events_after


@contextmanager
def attempt(run: Run, trainer: Trainer) -> Iterator[None]:
    """A stopped run says how to go on, a failed one is marked, and one that never began is removed."""
    folder = run.folder if trainer.is_global_zero else None
    first_step = run.start.step if run.start else 0
    was_empty = folder is not None and folder.is_empty()
    if folder and not was_empty:
        forget_events_after(folder, first_step)
    try:
        with as_user_errors():
            yield
    except Stopped as stop:
        assert run.folder is not None
        is_newest = run.folder.path in versions(run.folder.parent)[-1:]
        console.print(
            f"{stop}\nTo go on: {hints.resume_command(run.folder.path, is_newest=is_newest)}"
        )
        raise
    except BaseException as error:
        never_began = trainer.global_step <= first_step or isinstance(error, MonitorError)
        if folder and was_empty and never_began:
            folder.discard()
        elif folder and isinstance(error, Exception) and not folder.metrics.exists():
            with suppress(OSError):  # the error may be that the disk is full
                folder.mark_failed(error)
        raise
