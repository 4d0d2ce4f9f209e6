"""Rows 1 to 3: one model's steps, and start-up."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.baselines import Problem, plain_loop, stock_lightning
from benchmarks.measuring import Options, Result, median_ratio, seconds, seconds_per_epoch
from benchmarks.recipes import TIMED, recipe


def speed_up(
    name: str,
    baseline: Callable[[Problem, int], None],
    options: Options,
    *flags: object,
    shorter: int = 1,
) -> float:
    """litmlp runs the whole recipe. A slow baseline, whose epochs are all alike, runs `shorter`."""
    timed = recipe(name, options)
    baseline(timed.problem, 1)
    return median_ratio(
        lambda: seconds_per_epoch(partial(baseline, timed.problem), timed.epochs // shorter),
        lambda: seconds_per_epoch(lambda epochs: timed.fit(epochs, *flags), timed.epochs),
        options.repeats,
    )


def against_stock_lightning(options: Options) -> Iterator[Result]:
    for name, target, shorter in zip(TIMED, (12, 12, 4.5), (60, 20, 6), strict=True):
        ratio = speed_up(name, stock_lightning, options, shorter=shorter)
        yield Result(f"`{name}`", "speed over stock Lightning's", ratio, at_least=target)


def against_a_plain_loop(options: Options) -> Iterator[Result]:
    for name in TIMED:
        ratio = speed_up(name, plain_loop, options)
        yield Result(f"`{name}`", "speed over a plain loop's", ratio)


def start_up(options: Options) -> Iterator[Result]:
    def python(*arguments: object) -> float:
        command = [sys.executable, *map(str, arguments)]
        return seconds(lambda: subprocess.run(command, check=True, capture_output=True))

    one_step = {
        f"one-step `fit` of `{name}`": [
            "fit",
            *recipe(name, options).flags,
            "--trainer.max_steps",
            1,
        ]
        for name in TIMED
    }
    for work, arguments in (one_step | {"`--help`": ["--help"]}).items():
        ours = partial(python, "-m", "litmlp", *arguments)
        ratio = median_ratio(ours, partial(python, "-c", "import lightning"), options.repeats)
        limit = 1.3 if work in one_step else 0.1
        yield Result(work, "time over `import lightning`'s", ratio, at_most=limit)
