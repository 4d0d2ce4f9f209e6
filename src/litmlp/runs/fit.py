"""`litmlp.fit`: the one way to assemble a run, train it and score it."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from lightning import LightningDataModule, LightningModule

from litmlp.data.splits import Split
from litmlp.errors import LitmlpError
from litmlp.report.result import Result
from litmlp.report.terminal import print_fit
from litmlp.runs import resume as resuming
from litmlp.runs.assembly import assemble
from litmlp.runs.checkpoints import fit_until_stopped
from litmlp.runs.process import borrowed_process
from litmlp.runs.results import collect_result, save_result, stored_result
from litmlp.runs.trainer import training_trainer
from litmlp.runs.training import attempt


def fit(
    model: LightningModule | None = None,
    data: LightningDataModule | None = None,
    *,
    recipe: str | None = None,
    name: str | None = None,
    resume: bool | str = False,
    seed_everything: int | bool | None = None,
    ckpt_path: str | Path | None = None,
    monitor: str | None = None,
    metric_mode: Literal["min", "max"] | None = None,
    keep_weights: Literal["best", "last"] | None = None,
    flags: str | Sequence[str] = (),
    splits: Sequence[Split] = ("train", "val", "test"),
    save: bool = True,
    verbose: bool = True,
    **trainer: Any,
) -> Result:
    """Train, score the best weights, and write a run folder, as `litmlp fit` does.

    Args:
        model: By default the recipe's, the default table model for a `Table`, or `LitMLP()`.
        data: By default, the recipe's.
        recipe: A shipped config, such as `circles`.
        name: The run's folder under `lightning_logs`.
        resume: Go on with that name's newest run, or start it.
        seed_everything: By default the recipe's, or 0. False leaves the random state alone.
        ckpt_path: A `last.ckpt` to go on from, in a new run folder.
        monitor: The validation metric that selects the weights.
        metric_mode: Whether to minimise or maximise it. By default, as the metric declares.
        keep_weights: With `last`, the run still validates, and ends with its last weights.
        flags: Settings as on the command line, such as `"--lr 0.1 --config my.yaml"`.
        splits: The rows to score once training has ended.
        save: Whether to write a run folder.
        verbose: Whether to print the progress and the report.
        trainer: Arguments of Lightning's `Trainer`, such as `max_epochs=50`.
    """
    words = shlex.split(flags) if isinstance(flags, str) else flags
    with borrowed_process(verbose=verbose):
        own = {"name": name, "resume": resume or None, "seed_everything": seed_everything}
        own |= {"monitor": monitor, "metric_mode": metric_mode, "keep_weights": keep_weights}
        run = assemble(model, data, recipe, words, ckpt_path, own, trainer, save=save)
        if run.config.settings["metric_mode"] and not run.config.settings["monitor"]:
            raise LitmlpError("--metric_mode is the direction of --monitor. Add --monitor NAME.")
        model, data = run.config.model, run.config.data
        lightning_trainer = training_trainer(run, verbose=verbose)
        # Only rank 0 takes the folder. The others write nothing.
        folder = run.folder if lightning_trainer.is_global_zero else None
        with folder.claim() if folder else nullcontext():
            if resuming.is_finished(run, lightning_trainer):
                return stored_result(run)
            with attempt(run, lightning_trainer):
                start = run.start.path if run.start else None
                fit_until_stopped(lightning_trainer, model, data, start)
                result = collect_result(run, lightning_trainer, splits)
                if folder:
                    save_result(result, folder, lightning_trainer)
            print_fit(result)
    return result
