"""A search space: flags of `fit`, each with its choices or its range."""

from collections.abc import Callable
from functools import partial
from typing import Any

from optuna import Trial
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from litmlp.errors import LitmlpError
from litmlp.runs.trials.trial import as_typed

# For each flag, a function of the trial and the flag's name that draws its value.
Space = dict[str, Callable[[Trial, str], Any]]


def parse_space(entries: dict[str, Any]) -> Space:
    space = {}
    for flag, entry in entries.items():
        try:
            space[flag] = _drawer(entry)
        except (TypeError, ValueError) as error:
            raise LitmlpError(
                f"In the search space, {flag} must be a list of choices, or a range with low, high "
                f"and perhaps log or step. Got {entry}: {error}"
            ) from error
    return space


def draw(trial: Trial, space: Space) -> dict[str, Any]:
    return {flag: drawer(trial, flag) for flag, drawer in space.items()}


def _drawer(entry: Any) -> Callable[[Trial, str], Any]:
    """Each distribution is built only to have Optuna check it before any trial runs."""
    if isinstance(entry, list):
        # As they would be typed after the flag, which also lets a choice be a list.
        choices = [*map(as_typed, entry)]
        return partial(Trial.suggest_categorical, choices=CategoricalDistribution(choices).choices)
    numbers = {key: value for key, value in dict(entry).items() if key != "log"}
    if all(isinstance(value, int) for value in numbers.values()):
        IntDistribution(**entry)
        return partial(Trial.suggest_int, **entry)
    entry = entry | {key: float(value) for key, value in numbers.items()}  # YAML reads 1e-3 as text
    FloatDistribution(**entry)
    return partial(Trial.suggest_float, **entry)
