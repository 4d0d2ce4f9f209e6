"""What the command line may do to its process, and a call from Python may not."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from torch import distributed

from litmlp.errors import LitmlpError, Stopped
from litmlp.runs.distributed import extend_collective_timeout, has_other_ranks
from litmlp.runs.process import borrowed_process


@contextmanager
def as_a_program() -> Iterator[None]:
    if not gc.isenabled():  # it was off for the imports
        gc.freeze()
        gc.enable()
    if str(Path.cwd()) not in sys.path:  # for a class_path in a file of the user's
        sys.path.append(str(Path.cwd()))
    threading.excepthook = _report_thread_failure
    # A DataLoader's workers would otherwise each import torch and Lightning again, in every epoch.
    multiprocessing.set_forkserver_preload([__name__])
    try:
        with borrowed_process():
            yield
    except BaseException as error:
        if isinstance(error, Stopped) and error.is_collective:
            _leave_process_group()
        elif has_other_ranks():
            # Exit handlers run in reverse order, and after the error has been printed.
            atexit.register(_abort_job, _get_exit_status(error))
        raise
    _leave_process_group()


def _leave_process_group() -> None:
    """Left until exit, gloo's threads can abort a process that has succeeded."""
    if has_other_ranks():
        extend_collective_timeout()  # rank 0 may still be writing the report
        distributed.barrier()
        distributed.destroy_process_group()


def _get_exit_status(error: BaseException) -> int:
    if isinstance(error, Stopped):
        return 128 + error.signal
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code:
        return error.code
    return 2 if isinstance(error, LitmlpError | OSError) else 1


def _abort_job(exit_status: int) -> None:
    """Exit before Lightning's exit handler, whose `destroy_process_group` waits for all ranks.

    Under NCCL the other ranks are blocked in a collective, and do not notice this one's exit.
    srun, torchrun or rank 0 then kills them. If this is rank 0, it kills those that it started.
    """
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, ValueError):
            stream.flush()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.environ().get("LOCAL_RANK") not in (None, os.environ.get("LOCAL_RANK")):
                child.kill()
    os._exit(exit_status)


def _report_thread_failure(failure: threading.ExceptHookArgs) -> None:
    # TensorBoard's writer raises a full disk again in our thread, where it becomes one line.
    if not (issubclass(failure.exc_type, OSError) and "Writer" in type(failure.thread).__name__):
        threading.__excepthook__(failure)
