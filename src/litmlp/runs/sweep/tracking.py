"""Reporting each configuration of a sweep as one run to a Lightning logger."""

import hashlib
import json
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch.loggers import (
    CSVLogger,
    Logger,
    MLFlowLogger,
    TensorBoardLogger,
    WandbLogger,
)
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from litmlp.config.classes import describe
from litmlp.config.parser import as_list
from litmlp.errors import LitmlpError
from litmlp.runs.folder import FolderInUseError, RunFolder
from litmlp.runs.logger import escape_mlflow_names
from litmlp.runs.trials.trial import TrialResult

LOCK_POLL_SECONDS = 0.2
RUN_ID_ARGUMENTS = ("version", "id", "run_id")


@dataclass(frozen=True)
class TrackedRun:
    """One configuration, averaged over the seeds that finished.

    Args:
        index: The configuration's index in the grid.
        label: The varied flags and their values.
        curves: For each step, in ascending order, the validation metrics.
        scores: Those of the selected weights, under the names that `fit` logs.
    """

    index: int
    label: str
    hyperparameters: dict[str, Any]
    curves: dict[int, dict[str, float]]
    scores: dict[str, float]
    last_step: int
    finished_seeds: int


def create_tracked_run(
    index: int, label: str, hyperparameters: Mapping[str, Any], results: Sequence[TrialResult]
) -> TrackedRun:
    finished = [result for result in results if not result.failure]
    curves: dict[int, dict[str, float]] = {}
    scores = {}
    if finished:
        for name in finished[0].curves:
            seed_curves = [dict(result.curves.get(name, [])) for result in finished]
            # Only the steps that all seeds reached, or the mean would jump where one stopped.
            for step in set(seed_curves[0]).intersection(*seed_curves):
                mean = sum(curve[step] for curve in seed_curves) / len(seed_curves)
                curves.setdefault(step, {})[name] = mean
        means = pd.DataFrame(result.scores for result in finished).mean(skipna=False).dropna()
        for key, mean in means.items():
            prefix = "best/" if key in finished[0].validation_metrics else ""
            scores[f"{prefix}{key}"] = float(mean)
    return TrackedRun(
        index,
        label,
        {name: value for name, value in hyperparameters.items() if value is not None},
        dict(sorted(curves.items())),
        scores,
        max(result.steps for result in results),
        len(finished),
    )


class LoggerReporter:
    """Reports each configuration once to the user's loggers, across starts and processes.

    Args:
        create_loggers: Returns loggers that have not started a run.
        logger_configs: Describes each of those loggers. A changed one is reported to anew.
    """

    def __init__(
        self, create_loggers: Callable[[], list[Logger]], logger_configs: list[dict[str, Any]]
    ) -> None:
        self.create_loggers = create_loggers
        self.logger_configs = logger_configs
        for config in logger_configs:
            _validate_logger_config(config)

    def report_runs(self, runs: Sequence[TrackedRun], sweep_directory: Path) -> None:
        """Log the runs that no process has logged yet."""
        directory = RunFolder(sweep_directory, sweep_directory / "reported")
        # The lock also keeps two processes from choosing the same version of a CSVLogger.
        while any(self._list_pending(run, directory.path) for run in runs):
            try:
                with directory.claim():
                    for run in runs:
                        self._report_run(run, directory.path)
            except FolderInUseError:
                time.sleep(LOCK_POLL_SECONDS)

    def _list_pending(self, run: TrackedRun, directory: Path) -> dict[int, Path]:
        """Return the missing marker file of each logger that has not received `run`."""
        markers = {}
        for logger_index, config in enumerate(self.logger_configs):
            digest = hashlib.sha256(json.dumps(config).encode()).hexdigest()[:8]
            # A retry that finishes more seeds is a new result.
            markers[logger_index] = directory / f"{digest}-{run.index}-{run.finished_seeds}"
        return {index: marker for index, marker in markers.items() if not marker.exists()}

    def _report_run(self, run: TrackedRun, directory: Path) -> None:
        markers = self._list_pending(run, directory)
        loggers = self.create_loggers() if markers else []
        for logger_index, marker in markers.items():
            arguments = self.logger_configs[logger_index].get("init_args", {})
            prefix = arguments.get("run_name") or arguments.get("name")
            _log_run(run, loggers[logger_index], prefix or run.hyperparameters["name"])
            marker.touch()


def create_reporter_from_objects(loggers: Any) -> LoggerReporter:
    """Return a reporter for the `logger` argument of `litmlp.sweep`."""
    templates = [logger for logger in as_list(loggers) if isinstance(logger, Logger)]
    configs = [describe(_copy_logger(logger)) for logger in templates]
    for config in configs:  # reading `version` from a logger chooses the next free one
        config["init_args"].pop("version", None)
    return LoggerReporter(lambda: [_copy_logger(logger) for logger in templates], configs)


def write_tensorboard_runs(runs: Sequence[TrackedRun], directory: Path) -> None:
    """Replace `directory` with one TensorBoard run for each configuration."""
    shutil.rmtree(directory, ignore_errors=True)
    for run in runs:
        hyperparameters = {
            name: value if isinstance(value, int | float | str) else str(value)
            for name, value in run.hyperparameters.items()
        }
        # Omit the experiment summary: TensorBoard would show only its columns, for all runs.
        _, session_start, session_end = hparams(hyperparameters, {})
        with SummaryWriter(str(directory / str(run.index))) as writer:
            assert writer.file_writer is not None
            writer.file_writer.add_summary(session_start)
            for step, metrics in [*run.curves.items(), (run.last_step, run.scores)]:
                for name, value in metrics.items():
                    writer.add_scalar(name, value, step)
            writer.file_writer.add_summary(session_end)


def _log_run(run: TrackedRun, logger: Logger, name_prefix: str) -> None:
    if isinstance(logger, CSVLogger | TensorBoardLogger) and Path(logger.log_dir).exists():
        raise LitmlpError(
            f"{logger.log_dir} exists, and each configuration needs a run of its own. "
            "Pass an unused logger without a `version`; the finished trials are kept."
        )
    if isinstance(logger, MLFlowLogger):
        escape_mlflow_names(logger)
    if isinstance(logger, TensorBoardLogger):
        logger.log_hyperparams(run.hyperparameters, run.scores, run.last_step)
    else:
        logger.log_hyperparams(run.hyperparameters)
    run_name = f"{name_prefix}: {run.label}"
    if isinstance(logger, MLFlowLogger):
        logger.experiment.set_tag(logger.run_id, "mlflow.runName", run_name)
    elif isinstance(logger, WandbLogger):
        logger.experiment.name = run_name
    for step, metrics in run.curves.items():
        logger.log_metrics(metrics, step)
    if run.scores and not isinstance(logger, TensorBoardLogger):
        logger.log_metrics(run.scores, run.last_step)
    logger.finalize("success" if run.finished_seeds else "failed")
    if isinstance(logger, WandbLogger):  # `finalize` leaves the run open for the next logger
        logger.experiment.finish(exit_code=0 if run.finished_seeds else 1)


def _validate_logger_config(config: dict[str, Any]) -> None:
    arguments = config.get("init_args", {}) | config.get("dict_kwargs", {})
    for name in RUN_ID_ARGUMENTS:
        if arguments.get(name) is not None:
            raise LitmlpError(
                f"--trainer.logger.{name} {arguments[name]} names one run, and a sweep creates a "
                "run for each configuration. Remove it."
            )
    active_run = getattr(sys.modules.get("wandb"), "run", None)
    if config["class_path"].endswith("WandbLogger") and active_run is not None:
        raise LitmlpError(
            "A W&B run is active in this process, and WandbLogger would add the sweep to it. "
            "Call wandb.finish() first."
        )


def _copy_logger(logger: Logger) -> Logger:
    """Return a shallow copy. `copy.copy` would start a run, in `WandbLogger.__getstate__`."""
    duplicate = object.__new__(type(logger))
    vars(duplicate).update(vars(logger))
    return duplicate
