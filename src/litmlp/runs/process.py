"""Settings of the whole process that a command changes, and puts back when it ends."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from litmlp.console import console
from litmlp.errors import ColumnsLeftOutWarning
from litmlp.memory import allocations_fail_past_the_limit
from litmlp.quiet import without_noise
from litmlp.runs.library_errors import as_user_errors
from litmlp.shared_context import shared_context


class Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage())


@shared_context
def _configure_process() -> Iterator[None]:
    log = logging.getLogger("litmlp")
    printer, level, thread_count = Printer(), log.level, torch.get_num_threads()
    log.addHandler(printer)
    log.setLevel(logging.INFO)
    # Not with a GPU, whose driver reserves far more address space than it uses.
    limit = nullcontext() if torch.cuda.is_available() else allocations_fail_past_the_limit()
    try:
        with without_noise(), limit:
            yield
    finally:
        torch.set_num_threads(thread_count)
        log.removeHandler(printer)
        log.setLevel(level)


@contextmanager
def borrowed_process(*, verbose: bool = True) -> Iterator[None]:
    was_quiet, thread_count = console.quiet, torch.get_num_threads()
    on_interrupt = signal.getsignal(signal.SIGINT)
    console.quiet = was_quiet or not verbose
    try:
        with _configure_process(), as_user_errors():
            if verbose:  # then the report lists them
                warnings.simplefilter("ignore", ColumnsLeftOutWarning)
            try:
                yield
            finally:
                torch.set_num_threads(thread_count)
    except SystemExit as ending:
        # Lightning answers Ctrl-C by ignoring the next one and exiting, which a notebook must not.
        if isinstance(ending.__context__, KeyboardInterrupt):
            raise ending.__context__ from None
        raise
    finally:
        if on_interrupt and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
        console.quiet = was_quiet
