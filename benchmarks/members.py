"""Row 4: many members in one pass, against plain loops in turn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch import nn

from benchmarks.baselines import plain_loop
from benchmarks.measuring import Options, Result, median_ratio, seconds_per_epoch
from benchmarks.recipes import TIMED, Recipe, recipe, sequential

MEASURED = "speed over plain loops' in turn"


def stacking_gain(timed: Recipe, members: int, repeats: int, device: str = "cpu") -> float:
    """The loops are all alike, so one is timed and multiplied."""
    plain_loop(timed.problem, 1, device)
    return members * median_ratio(
        lambda: seconds_per_epoch(partial(plain_loop, timed.problem, device=device), timed.epochs),
        lambda: seconds_per_epoch(lambda n: timed.fit(n, "--model.members", members), timed.epochs),
        repeats,
    )


def against_plain_loops(options: Options) -> Iterator[Result]:
    for name, target in zip(TIMED, (15, 9, 14), strict=True):
        ratio = stacking_gain(recipe(name, options), 64, options.repeats)
        yield Result(f"`{name}`, 64 members", MEASURED, ratio, at_least=target)


def limits_of_stacking(options: Options) -> Iterator[Result]:
    titanic = recipe("titanic", options)
    for members, epochs in (2, 500), (8, 500), (1024, 40):
        ratio = stacking_gain(replace(titanic, epochs=epochs), members, options.repeats)
        yield Result(f"`titanic`, {members:,} members", MEASURED, ratio)
    for width, epochs in (256, 150), (1024, 15):
        network = partial(sequential, [10, width, width, 1], nn.Sigmoid)
        flags = [*titanic.flags, "--model.network.hidden", [width, width]]
        wide = Recipe(flags, epochs, replace(titanic.problem, network=network))
        ratio = stacking_gain(wide, 8, options.repeats)
        yield Result(f"`titanic`, 8 members, two layers of {width:,}", MEASURED, ratio)
