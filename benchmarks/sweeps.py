"""Row 13: a sweep against its runs in turn, and a stacked search against one trial at a time."""

import itertools
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.baselines import plain_loop, stock_lightning
from benchmarks.measuring import Options, Result, litmlp, median_ratio, seconds, seconds_per_epoch
from benchmarks.recipes import recipe
from benchmarks.tables import cases

RATES, SEEDS, TRIALS = np.geomspace(0.003, 0.3, 8).round(4).tolist(), 8, 32
SPACE = """
model.optimizer.lr: {low: 1.0e-3, high: 1.0, log: true}
model.optimizer.weight_decay: {low: 1.0e-6, high: 1.0e-2, log: true}
"""
NAMES = map("timed{}".format, itertools.count())  # or a command would find its earlier work


def sweep_per_step(options: Options) -> Iterator[Result]:
    titanic = recipe("titanic", options)

    def sweep(epochs: int) -> None:
        grid = "--vary", "lr", RATES, "--seeds", SEEDS, "--name", next(NAMES)
        litmlp("sweep", *titanic.flags, *grid, "--trainer.max_epochs", epochs)

    sweep(1)
    for name, baseline, target in (
        ("plain loops'", plain_loop, 12),
        ("stock Lightning's", stock_lightning, 50),
    ):
        baseline(titanic.problem, 1)
        ratio = (
            len(RATES)
            * SEEDS
            * median_ratio(
                partial(seconds_per_epoch, partial(baseline, titanic.problem), titanic.epochs // 6),
                partial(seconds_per_epoch, sweep, titanic.epochs),
                options.repeats,
            )
        )
        yield Result(
            "`titanic`, 8 rates x 8 seeds", f"speed over {name} in turn", ratio, at_least=target
        )


def search(options: Options) -> Iterator[Result]:
    flags, best = recipe("titanic", options).flags, {}
    Path("space.yaml").write_text(SPACE)

    def timed(at_once: int) -> float:
        name = next(NAMES)
        with patch("litmlp.runs.search.study.MOST_AT_ONCE", at_once):
            taken = seconds(
                partial(
                    litmlp,
                    "search",
                    *flags,
                    "--space",
                    "space.yaml",
                    "--trials",
                    TRIALS,
                    "--name",
                    name,
                )
            )
        best[at_once] = json.loads(Path("lightning_logs", name, "search/metrics.json").read_text())[
            "val/loss"
        ]
        return taken

    work = f"`search` over {TRIALS} optimiser settings of `titanic`"
    ratio = median_ratio(partial(timed, 1), partial(timed, TRIALS), options.repeats)
    yield Result(work, "speed over one trial at a time, with pruning", ratio, at_least=5)
    yield Result(work, "best validation loss over theirs", best[TRIALS] / best[1])


def table_sweep(options: Options) -> Iterator[Result]:
    case = next(each for each in cases(options) if each.name == "concrete")
    data = "--data.path", "train.csv", "--data.target", case.target
    rates, seeds = [0.002, 0.004, 0.008], 4

    def in_turn() -> None:
        for rate, seed in itertools.product(rates, range(seeds)):
            litmlp("fit", *data, "--lr", rate, "--seed_everything", seed)

    def sweep() -> None:
        litmlp("sweep", *data, "--vary", "lr", rates, "--seeds", seeds, "--name", next(NAMES))

    ratio = median_ratio(partial(seconds, in_turn), partial(seconds, sweep), options.repeats)
    yield Result(
        "the default model on `concrete`, 3 rates x 4 seeds", "speed over `fit`s in turn", ratio
    )
