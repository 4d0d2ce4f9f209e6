"""Row 8, and the sizes from which a GPU and mixed precision pay."""

import math
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning import Callback, LightningDataModule, Trainer

from benchmarks.large import PLAIN_MLP, ROWS, epoch_speed_up, table
from benchmarks.measuring import Options, Result, median_ratio, seconds
from benchmarks.members import MEASURED, stacking_gain
from benchmarks.recipes import recipe
from litmlp import fit
from litmlp.callbacks import CUDAGraph
from litmlp.data import Table, Titanic
from litmlp.runs import placement

NOT_MEASURED = "on a GPU | not measured: there is no GPU here | | |"
# Each is a layer's width and a batch's rows, by rising parameters times rows.
SIZES = [
    (8, 32),
    (32, 128),
    (64, 256),
    (128, 256),
    (128, 1024),
    (256, 1024),
    (512, 1024),
    (512, 4096),
]
LARGE_SIZES = [(256, 1024), (512, 1024), (512, 4096), (1024, 4096), (2048, 4096), (4096, 4096)]
CLEARLY_FASTER = 1.1


def on_a_gpu(options: Options, device: str = "cuda") -> Iterator[Result | str]:
    if device == "cuda" and not torch.cuda.is_available():
        yield NOT_MEASURED
        return
    titanic = replace(recipe("titanic", options, device), epochs=200)
    gain = stacking_gain(titanic, 1024, options.repeats, device)
    yield Result("`titanic`, 1,024 members", MEASURED, gain, at_least=200)
    work = f"an epoch of {ROWS:,} rows"
    yield Result(work, "speed over a plain loop's", epoch_speed_up(options, device), at_least=3)

    data = Table(path=str(table(ROWS)), target="y")
    gain = median_ratio(
        partial(measure_step_seconds, data, accelerator="cpu"),
        partial(measure_step_seconds, data, accelerator=device, use_graph=True),
        options.repeats,
    )
    measured = "a step's speed with a CUDA graph over the CPU's"
    yield Result("the default model on those rows", measured, gain, at_least=5)
    yield from compare_graph_with_eager(options, device)


def compare_graph_with_eager(options: Options, device: str = "cuda") -> Iterator[Result]:
    """Yield the speed-up of a step, and that of a whole `fit` with its validations and report."""
    table_data = Table(path=str(table(ROWS)), target="y")
    titanic_data = Titanic(data_dir=options.data_dir, batch_size=64)
    titanic_options = {"recipe": "titanic", "flags": "--model.members 64", "max_epochs": -1}
    for name, data, fit_options, fit_length, target in (
        ("the default model on those rows", table_data, {}, {}, 5),
        ("`titanic`, 64 members", titanic_data, titanic_options, {"max_epochs": 1000}, 2.5),
    ):
        fit_options = fit_options | {"accelerator": device}
        gain = median_ratio(
            partial(measure_step_seconds, data, **fit_options),
            partial(measure_step_seconds, data, use_graph=True, **fit_options),
            options.repeats,
        )
        yield Result(name, "a step's speed with a CUDA graph over without", gain, at_least=target)
        run_fit = partial(fit, data=data, verbose=False, **fit_options | fit_length)
        gain = median_ratio(
            partial(seconds, run_fit),
            partial(seconds, partial(run_fit, callbacks=[CUDAGraph()])),
            options.repeats,
        )
        yield Result(name, "a whole fit's speed with a CUDA graph over without", gain)


def thresholds(options: Options, device: str = "cuda") -> Iterator[str]:
    if device == "cuda" and not torch.cuda.is_available():
        yield NOT_MEASURED
        return
    gpu = {"accelerator": device, "use_graph": True}
    for name, sizes, usual, other in (
        ("GPU_PAYS_FROM", SIZES, {"accelerator": "cpu"}, gpu),
        ("MIXED_PRECISION_PAYS_FROM", LARGE_SIZES, gpu, gpu | {"precision": "bf16-mixed"}),
    ):
        gains = dict(speed_up(*size, usual, other, options) for size in sizes)
        print(f"{name}, the gain by parameters times rows: {gains}", file=sys.stderr)
        yield f"`{name}` | {pays_from(gains)} | | now {getattr(placement, name):.0e} |"


def pays_from(gains: dict[int, float]) -> str:
    """Half-way, by ratio, between the largest size without a gain and the next."""
    without = [work for work, gain in gains.items() if gain < CLEARLY_FASTER]
    if not without:
        return f"below {min(gains):.0e}"
    if not (larger := [work for work in gains if work > max(without)]):
        return f"above {max(gains):.0e}"
    return f"{math.sqrt(max(without) * min(larger)):.0e}"


def speed_up(
    width: int, rows: int, usual: dict[str, Any], other: dict[str, Any], options: Options
) -> tuple[int, float]:
    data = Table(path=str(table(20_000)), target="y", folds=1, scaling="standard", batch_size=rows)
    model = PLAIN_MLP[PLAIN_MLP.index("--model") :]
    flags = f"{model} --model.network.hidden [{width},{width}]"
    gain = median_ratio(
        lambda: measure_step_seconds(data, flags, **usual),
        lambda: measure_step_seconds(data, flags, **other),
        options.repeats,
    )
    return rows * (width * (width + data.num_features + 3) + 1), gain


class StepTimer(Callback):
    """Times steps for about a second, once the first have warmed the device up."""

    WARMUP_STEPS = 50
    SYNC_INTERVAL = 50

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        steps = trainer.global_step - self.WARMUP_STEPS
        if steps < 0 or steps % self.SYNC_INTERVAL or trainer.should_stop:
            return
        float(next(trainer.lightning_module.parameters()).detach().sum())  # waits for a GPU
        if not steps:
            self.started = time.perf_counter()
        elif (elapsed := time.perf_counter() - self.started) > 1:
            self.seconds, trainer.should_stop = elapsed / steps, True


def measure_step_seconds(
    data: LightningDataModule, flags: str = "", *, use_graph: bool = False, **options: Any
) -> float:
    """Return the mean time of a step between two validations."""
    timer = StepTimer()
    graph = CUDAGraph()
    callbacks = [timer, graph] if use_graph else [timer]
    quiet = {"save": False, "verbose": False, "splits": ()}
    fit(data=data, flags=flags, callbacks=callbacks, max_steps=10**6, **quiet, **options)
    if graph.fallback_reason and options["accelerator"] == "cuda":
        raise RuntimeError(f"The step was not captured: {graph.fallback_reason}.")
    print(f"{options}, graph={use_graph}: {timer.seconds * 1e3:.3f} ms per step", file=sys.stderr)
    return timer.seconds
