"""Errors that the user can fix, and warnings. The command line prints an error as one line."""

import re
import signal
from collections.abc import Iterable
from difflib import get_close_matches

FLAG = re.compile(r"--(?:(?:data|model|trainer)\.(?:\w+\.)*(\w+)|(lr|threshold|interval)\b)")


class LitmlpError(ValueError):
    """Bad input. The message names the cause and the remedy, with settings spelt as flags."""

    def __str__(self) -> str:
        return in_python_terms(self.for_the_command_line)

    @property
    def for_the_command_line(self) -> str:
        return super().__str__()


class MonitorError(LitmlpError):
    """A monitored metric is not logged or has no known mode, so the run can never finish."""


class Stopped(BaseException):
    """A signal asked the run to stop, and it has saved what it can.

    Like KeyboardInterrupt, it passes through `except Exception`.

    Args:
        is_collective: Whether all ranks raise it together.
    """

    def __init__(self, number: int, step: int, *, is_collective: bool = True) -> None:
        self.is_collective = is_collective
        self.signal = signal.Signals(number)
        super().__init__(f"Stopped by {self.signal.name}, and saved after step {step:,}.")


class DataWarning(UserWarning):
    """Some rows are unlike those that the model was trained on."""


class ColumnsLeftOutWarning(DataWarning):
    """Some columns of a table do not reach the model."""


def in_python_terms(message: str) -> str:
    """The flag --data.day_first is the argument `day_first`."""
    return FLAG.sub(lambda flag: f"`{flag[1] or flag[2]}`", message)


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """Offer the choice nearest to a misspelt word or, if none is near, say what there is."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    for nearest in get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest]}?"
    return otherwise or f"Choose from: {', '.join(by_lower_case.values())}."
