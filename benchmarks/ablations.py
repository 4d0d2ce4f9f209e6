"""What each part of the default table model is worth: its error without that part."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import field, tables
from benchmarks.measuring import Options, Result

Change = str | tuple[str, float]  # flags, or a constant with the value that turns its part off

SUITE: dict[str, Change] = {
    "no periodic embeddings": "--model.network.frequencies 0",
    "no learnt input scale": "--model.network.input_scale false",
    "no pull on that scale": "--model.network.sparsity 0",
    "no contrasts": ("litmlp.tables.contrasts.MOST_VARIANCE", 0),
    "no exact values": ("litmlp.tables.spikes.MOST_VALUES", 0),
    "standard scaling": "--data.scaling standard",
    "no weight averaging": "--model.averaging 0",
    "4 folds": "--data.folds 4",
}
FIELD: dict[str, dict[str, Change]] = {
    "text": {
        "one text component": ("litmlp.tables.ngrams.MOST_COMPONENTS", 1),
        "no text scores": ("litmlp.data.text_scores.MOST_ROWS", 10),
    },
    "time": {"every trend held": ("litmlp.data.extrapolation.MOST_NUMBERS", 0)},
}


def without_each(
    changes: dict[str, Change], cases: Callable[[int], Iterable[tables.Case]], seeds: list[int]
) -> Iterator[Result]:
    def measure(*flags: str) -> tuple[pd.Series, float]:
        started = time.process_time()
        logs = sum(np.log(tables.errors(cases(seed), *flags)) for seed in seeds)
        return np.exp(logs / len(seeds)), time.process_time() - started

    whole, whole_time = measure()
    for name, change in changes.items():
        with nullcontext() if isinstance(change, str) else patch(*change):
            found, taken = measure(*change.split() if isinstance(change, str) else ())
        work = f"{name}, in {taken / whole_time:.1f}x the time"
        yield tables.summary(work, found / whole, "error over the default's")


def on_the_suite(options: Options) -> Iterator[Result]:
    yield from without_each(SUITE, partial(tables.cases, options), [5, 6])


def on_whole_tables(options: Options) -> Iterator[Result]:
    for trait, changes in FIELD.items():
        yield from without_each(changes, partial(field.cases, options, trait=trait), [1, 2])


def wide_cases(seed: int) -> Iterator[tables.Case]:
    """Made up, since the suite has no wide table: 300 columns on 600 rows, of which 5 or 50 matter."""
    random = np.random.default_rng(seed)
    for useful in 5, 50:
        x = random.normal(size=(2600, 300))
        y = np.tanh(x[:, :useful]).sum(axis=1) / np.sqrt(useful) + 0.3 * random.normal(size=len(x))
        frame = pd.DataFrame(x.round(3)).add_prefix("x").assign(y=y)
        frame[:600].to_csv("train.csv", index=False)
        frame[600:].to_csv("test.csv", index=False)
        yield tables.Case(f"{useful} useful", "y", "regression")


def on_wide_tables(options: Options) -> Iterator[Result]:
    names = "no learnt input scale", "no pull on that scale"
    yield from without_each({name: SUITE[name] for name in names}, wide_cases, [1, 2])
