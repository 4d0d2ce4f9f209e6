"""Which errors are recorded as a failed trial, and which stop a sweep or search."""

import traceback
from pathlib import Path

import torch

from litmlp.callbacks.divergence import DivergenceError
from litmlp.config.parser_errors import UnknownSettingError
from litmlp.errors import LitmlpError, MonitorError
from litmlp.runs.trials.trial import PrunedError, SetUpError, TrialResult


def is_trial_failure(error: BaseException) -> bool:
    """Return False for an error of the command as a whole, the file system or the device."""
    if isinstance(error, SetUpError | UnknownSettingError | MonitorError | PrunedError):
        return False
    if isinstance(error, OSError | torch.AcceleratorError) or _is_streaming_error(error):
        return False
    return error.__cause__ is None or is_trial_failure(error.__cause__)


def create_failed_result(error: Exception) -> TrialResult:
    """Only a divergence is final. Any other error, such as out of memory, may be transient."""
    is_retryable = not isinstance(error, DivergenceError)
    return TrialResult(failure=format_error(error), is_retryable=is_retryable)


def format_error(error: Exception) -> str:
    """Return the message on one line, without the path of a checkpoint that will be deleted."""
    message = getattr(error, "for_the_command_line", f"{type(error).__name__}: {error}")
    if not isinstance(error, LitmlpError) and (frames := traceback.extract_tb(error.__traceback__)):
        message += f" (at {Path(frames[-1].filename).name}:{frames[-1].lineno})"
    return " ".join(message.partition(" The last good checkpoint")[0].split())


def _is_streaming_error(error: BaseException) -> bool:
    """Return whether a streamed table's cache or source files raised `error`."""
    modules = [
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return bool(modules) and str(modules[-1]).startswith("litmlp.data.streaming.")
