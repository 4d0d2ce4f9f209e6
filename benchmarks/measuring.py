"""Timing contenders side by side."""

import contextlib
import gc
import io
import math
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from litmlp.cli.main import main


@dataclass(frozen=True)
class Options:
    data_dir: Path | None
    repeats: int


@dataclass(frozen=True)
class Result:
    work: str
    measured: str
    ratio: float
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        limits = {"≥": self.at_least, "≤": self.at_most}
        target = " and ".join(f"{sign} {x:g}x" for sign, x in limits.items() if x is not None)
        is_met = (self.at_least or 0) <= self.ratio <= (self.at_most or math.inf)
        verdict = target and ("met" if is_met else "missed")
        return f"{self.work} | {self.measured} | {self.ratio:.3g}x | {target} | {verdict}"


def seconds(work: Callable[[], object]) -> float:
    gc.collect()  # or one contender pays for the garbage of the one before
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def seconds_per_epoch(train: Callable[[int], object], epochs: int) -> float:
    """A long run less a one-epoch run, which takes start-up and the closing report out."""
    return (seconds(lambda: train(epochs)) - seconds(lambda: train(1))) / (epochs - 1)


def median_ratio(top: Callable[[], float], bottom: Callable[[], float], repeats: int) -> float:
    """The two take turns, so that a busy spell on the machine slows both."""
    return statistics.median(top() / bottom() for _ in range(repeats))


def litmlp(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if status := main([str(argument) for argument in arguments]):
            raise SystemExit(status)


class Cost(NamedTuple):
    seconds: float
    peak: int  # bytes, of the largest process
    printed: str


# Through a small process: a child's peak counts the size of the one that it was forked from.
MEASURE = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
subprocess.run(sys.argv[2:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def cost(
    *arguments: object, ranks: int = 1, cap: int | None = None, threads: int | None = None
) -> Cost:
    """Of one command. `cap` limits the bytes that each of its processes can allocate."""
    torchrun = f"-m torch.distributed.run --master_addr 127.0.0.1 --nproc_per_node {ranks}"
    program = [sys.executable, *(torchrun.split() if ranks > 1 else []), "-m", "litmlp"]
    command = [sys.executable, "-c", MEASURE, cap or resource.RLIM_INFINITY, *program, *arguments]
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    started = time.perf_counter()
    printed = subprocess.check_output([*map(str, command)], env=environment, text=True)
    return Cost(time.perf_counter() - started, int(printed.split()[-1]), printed)
