"""`litmlp.sweep`: training the unfinished parts, in a directory that several processes share."""

import json
import shlex
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from lightning import LightningDataModule, LightningModule
from lightning.pytorch.loggers import Logger

from litmlp.config.arguments import Flags
from litmlp.config.classes import class_path
from litmlp.config.parser import as_list
from litmlp.config.yaml_text import dump_config
from litmlp.console import console, counted
from litmlp.errors import LitmlpError, Stopped
from litmlp.files import write_atomically, write_json, write_once
from litmlp.metric_modes import MODES_FILE, MetricMode
from litmlp.report.sweep import print_sweep, save_sweep
from litmlp.report.sweep_result import SweepResult, create_sweep_result, format_configuration
from litmlp.runs.folder import FolderInUseError, RunFolder
from litmlp.runs.process import borrowed_process
from litmlp.runs.sweep.grid import Grid
from litmlp.runs.sweep.parts import read_part, write_part
from litmlp.runs.sweep.plan import Part, create_plan, group_by_structure
from litmlp.runs.sweep.tracking import (
    LoggerReporter,
    TrackedRun,
    create_reporter_from_objects,
    create_tracked_run,
    write_tensorboard_runs,
)
from litmlp.runs.trials.checkpoints import read_published_checkpoint
from litmlp.runs.trials.objective import resolve_objective
from litmlp.runs.trials.runner import Runner
from litmlp.runs.trials.trial import TrialResult, parse_metric_mode

POLL_SECONDS = 1.0


def sweep(
    vary: Mapping[str, Sequence[Any]] | None = None,
    *,
    seeds: int = 5,
    metric: str | None = None,
    metric_mode: MetricMode | None = None,
    monitor: str | None = None,
    keep_weights: Literal["best", "last"] | None = None,
    recipe: str | None = None,
    model: type[LightningModule] | None = None,
    data: LightningDataModule | None = None,
    name: str | None = None,
    flags: str | Sequence[str] = (),
    verbose: bool = True,
    **trainer: Any,
) -> SweepResult:
    """Train every combination of some settings under several seeds, as `litmlp sweep` does.

    Args:
        vary: For each flag of `fit`, its values, such as `{"lr": [0.01, 0.1]}`.
        metric: The validation metric that ranks the configurations. By default, the monitored
            one, or `val/loss`.
        metric_mode: The direction of `metric`, or without that of `monitor`. By default, as
            the metric or a callback declares.
        model: A class, since each trial builds its own. The other arguments are those of `fit`.
    """
    if isinstance(model, LightningModule):
        raise LitmlpError(
            "Each trial builds its own model. Give the class, and its settings as flags."
        )
    argv = [f"--model={class_path(model)}"] if model else []
    argv += shlex.split(flags) if isinstance(flags, str) else flags
    options = {"name": name, "monitor": monitor, "keep_weights": keep_weights}
    argv += [f"--{key}={value}" for key, value in options.items() if value]
    reporter = create_reporter_from_objects(trainer.pop("logger")) if "logger" in trainer else None
    with borrowed_process(verbose=verbose):
        runner = Runner(
            recipe,
            Flags(argv),
            ("val", "test"),
            data,
            trainer,
            metric=metric,
            metric_mode=parse_metric_mode(metric_mode),
        )
        job = Sweep(Grid(vary or {}, seeds), runner, reporter)
        while (result := job.run()) is None:  # another process has the last parts
            time.sleep(POLL_SECONDS)
        return result


class Sweep:
    """
    Args:
        reporter: Replaces the loggers of the config.
    """

    def __init__(self, grid: Grid, runner: Runner, reporter: LoggerReporter | None = None) -> None:
        self.grid = grid
        self.runner = runner
        first_run = runner.assemble(grid.create_trial(0).values, with_logger=True)
        settings = first_run.config.settings
        logger_configs = [c for c in as_list(settings["trainer"]["logger"]) if isinstance(c, dict)]
        self.reporter = reporter or LoggerReporter(self._create_loggers, logger_configs)
        self.first_seed = int(settings["seed_everything"])
        trials = (grid.create_trial(indices[0]) for indices in group_by_structure(grid))
        self.objective = resolve_objective(runner, first_run, trials)
        self.plan = create_plan(grid, runner, self.objective.metric)
        self.directory = first_run.runs_of_this_name / f"sweep_{self.plan.digest}"
        self.parts = self._agree_on_parts()
        self._finished_parts: set[int] = set()
        self._results: dict[tuple[int, int], TrialResult] = {}  # by configuration and seed offset

    def run(self) -> SweepResult | None:
        """Train every unclaimed part. Return None while other processes still train some."""
        for part_index in self._list_unfinished_parts():
            if not self._load_part(part_index, accepts_retryable=False):
                self._run_part(part_index)
        # A part that another process finished in the meantime is not retried until the next start.
        for part_index in self._list_unfinished_parts():
            self._load_part(part_index, accepts_retryable=True)
        if self._list_unfinished_parts():
            return None

        if all(result.failure for result in self._results.values()):
            shutil.rmtree(self.directory, ignore_errors=True)
        metric = self.objective.metric
        results = {key: result.require_finite(metric) for key, result in self._results.items()}
        if all(failures := [result.failure for result in results.values()]):
            raise LitmlpError(f"Every trial failed. The last one said: {failures[-1]}")
        sweep_result = create_sweep_result(
            self.grid.configurations,
            results,
            self.first_seed,
            metric,
            self.objective.mode,
            self.directory,
        )
        tracked_runs = [self._create_tracked_run(i) for i in range(len(self.grid.configurations))]
        # Not a claim on the whole directory, which would delete other processes' partial files.
        report_lock = RunFolder(self.directory, self.directory / ".report")
        with suppress(FolderInUseError), report_lock.claim():
            self._save(sweep_result, tracked_runs)
        self.reporter.report_runs(tracked_runs, self.directory)
        print_sweep(sweep_result)
        return sweep_result

    def _agree_on_parts(self) -> list[Part]:
        """Return the first process's parts, since a GPU would give larger stacks than a CPU."""
        (self.directory / "parts").mkdir(parents=True, exist_ok=True)
        path = self.directory / "sweep.json"
        content = {"vary": self.grid.choices, "seeds": self.grid.seeds, "parts": self.plan.parts}
        write_once(path, json.dumps(content))
        try:
            parts = json.loads(path.read_bytes())["parts"]
        except ValueError as error:
            raise LitmlpError(
                f"{path} is damaged, and it says which trials each part holds. "
                f"Restore it, or delete {self.directory} to start the sweep again."
            ) from error
        return [[(index, seed_offset) for index, seed_offset in part] for part in parts]

    def _list_unfinished_parts(self) -> list[int]:
        return [index for index in range(len(self.parts)) if index not in self._finished_parts]

    def _get_part_directory(self, part_index: int) -> Path:
        return self.directory / "parts" / str(part_index)

    def _load_part(self, part_index: int, *, accepts_retryable: bool) -> bool:
        """Take over the part's stored results, and return whether it had usable ones."""
        results = read_part(self._get_part_directory(part_index))
        if results is None or (not accepts_retryable and any(r.is_retryable for r in results)):
            return False
        self._add_results(part_index, results)
        return True

    def _add_results(self, part_index: int, results: list[TrialResult]) -> None:
        for result in results:
            result.validate_metric(self.objective.metric)
        self._results.update(zip(self.parts[part_index], results, strict=True))
        self._finished_parts.add(part_index)

    def _run_part(self, part_index: int) -> None:
        part, directory = self.parts[part_index], self._get_part_directory(part_index)
        trials = [self.grid.create_trial(*key) for key in part]
        with suppress(FolderInUseError), RunFolder(directory.parent, directory).claim():
            if self._load_part(part_index, accepts_retryable=False):  # finished just now
                return
            trial_count = counted(len(trials), "trial")
            console.print(f"Part {part_index + 1} of {len(self.parts)}: {trial_count}")
            try:
                results = self.runner.run_trials(trials, directory)
            except Stopped as stop:
                console.print(f"{stop}\nTo go on, run the same command again.")
                raise
            except (OSError, LitmlpError):
                # Without working locks, another process can finish the part and delete its files.
                if self._load_part(part_index, accepts_retryable=False):
                    return
                raise
            if not self._load_part(part_index, accepts_retryable=False):
                write_part(directory, results)
                self._add_results(part_index, results)
        if self.reporter.logger_configs:
            self._report_finished(sorted({index for index, _ in part}))

    def _report_finished(self, configuration_indices: list[int]) -> None:
        """Report those configurations whose seeds have all finished, without waiting for the rest."""
        runs = [
            self._create_tracked_run(index)
            for index in configuration_indices
            if all((index, offset) in self._results for offset in range(self.grid.seeds))
        ]
        self.reporter.report_runs([run for run in runs if run.finished_seeds], self.directory)

    def _create_loggers(self) -> list[Logger]:
        run = self.runner.assemble(self.grid.create_trial(0).values, with_logger=True)
        return as_list(run.config.trainer["logger"])

    def _create_tracked_run(self, index: int) -> TrackedRun:
        hyperparameters = self.plan.hyperparameters[index] | {
            "trainer.logger": None,
            "sweep": self.directory.name,
            "seeds": self.grid.seeds,
        }
        results = [self._results[index, offset] for offset in range(self.grid.seeds)]
        label = format_configuration(self.grid.configurations[index])
        return create_tracked_run(index, label, hyperparameters, results)

    def _save(self, result: SweepResult, tracked_runs: list[TrackedRun]) -> None:
        self._save_best_checkpoint(result.best_index)
        values = self.grid.create_trial(result.best_index).values
        settings = self.runner.assemble(values, with_logger=True).config.settings
        write_atomically(self.directory / "best.yaml", dump_config(settings))
        write_tensorboard_runs(tracked_runs, self.directory / "cells")
        write_json(self.directory / MODES_FILE, self.objective.metric_modes)
        save_sweep(result, settings)

    def _save_best_checkpoint(self, configuration_index: int) -> None:
        key, best_path = (configuration_index, 0), self.directory / "best.ckpt"
        trial_result = self._results[key].require_finite(self.objective.metric)
        if trial_result.failure or not trial_result.checkpoint:
            best_path.unlink(missing_ok=True)
            return
        part_index = next(index for index, part in enumerate(self.parts) if key in part)
        path = self._get_part_directory(part_index) / trial_result.checkpoint
        if (content := read_published_checkpoint(path)) is None:
            raise LitmlpError(f"{path} is damaged. Run the same command again to retrain its part.")
        write_atomically(best_path, content)
