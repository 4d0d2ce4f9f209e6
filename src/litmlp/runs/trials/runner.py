"""Training trials: several as one stack, or one alone."""

import copy
import math
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning import Callback, LightningDataModule, Trainer

from litmlp.callbacks import CurveRecorder
from litmlp.callbacks.hooks import find_callback
from litmlp.callbacks.monitor import collect_metric_modes
from litmlp.config.arguments import Flags
from litmlp.config.parser import Config, as_list
from litmlp.console import console
from litmlp.data.loaders import InMemoryDataModule
from litmlp.data.splits import Split
from litmlp.errors import LitmlpError, MonitorError
from litmlp.members.settings import check_settings
from litmlp.metric_modes import MetricMode, find_metric_mode
from litmlp.models import LitMLP, Sizes
from litmlp.models.building import count_parameters
from litmlp.report.score_tables import main_scores
from litmlp.report.scores import score
from litmlp.runs.assembly import Run, assemble
from litmlp.runs.own_module_scores import OwnModuleScorer
from litmlp.runs.process import borrowed_process
from litmlp.runs.trainer import scoring_trainer
from litmlp.runs.trials.checkpoints import publish_checkpoint, save_stacked_trial
from litmlp.runs.trials.failures import create_failed_result, format_error, is_trial_failure
from litmlp.runs.trials.shared_data import SharedData
from litmlp.runs.trials.stack import EachTrial, build_stack, scores_of, take_out
from litmlp.runs.trials.training import TrialCheckpoints, train_trial
from litmlp.runs.trials.trial import NO_VALIDATION, SetUpError, Trial, TrialResult

# A stack saves each step's fixed cost. Past these, on a CPU, its arithmetic is all that counts.
MOST_PARAMETERS, MOST_PARAMETERS_TIMES_ROWS = 600_000, 300_000_000
GPU_FACTOR = 50
DIVERGED = "The loss became NaN or infinite. Try a smaller --lr."


class Runner:
    """Assembles, trains and scores the trials of one sweep or search.

    Args:
        splits: The splits to score.
        data: Replaces the DataModule that the flags describe.
        trainer: Further arguments for each Trainer.
        metric: The value of --metric.
        metric_mode: The mode of `metric` if that is given, and otherwise of --monitor.
    """

    def __init__(
        self,
        recipe: str | None,
        flags: Flags,
        splits: Sequence[Split],
        data: LightningDataModule | None = None,
        trainer: dict[str, Any] | None = None,
        *,
        metric: str | None = None,
        metric_mode: MetricMode | None = None,
    ) -> None:
        self.recipe = recipe
        self.flags = flags.plus("--name_suffix=")  # the tasks of a Slurm array work together
        self.splits = splits
        self.data = data
        self.trainer = trainer or {}
        self.metric = metric
        self.metric_mode = metric_mode
        self._shared_data = SharedData()

    def assemble(
        self, values: dict[str, str], seed: int | None = None, *, with_logger: bool = False
    ) -> Run:
        """Return a new run for these flag values. Only `with_logger` creates the config's loggers."""
        run = self._create_run(values, seed, with_logger=with_logger)
        run.config.data = self._shared_data.get_datamodule(
            run, lambda: self._create_run(values, seed).config.data
        )
        return run

    def _create_run(
        self, values: dict[str, str], seed: int | None, *, with_logger: bool = False
    ) -> Run:
        argv = [f"--config={values['config']}"] if "config" in values else []
        # Classes first, since choosing one resets the settings under it.
        names = sorted(
            values.keys() - {"config", "recipe"}, key=lambda flag: (flag.count("."), flag)
        )
        argv += [*self.flags, *(f"--{name}={values[name]}" for name in names)]
        if not with_logger:  # the constructors of some loggers start a run on their server
            argv.append("--trainer.logger=false")
        trainer = dict(self.trainer)
        if "callbacks" in trainer:  # EarlyStopping and ModelCheckpoint remember their best value
            trainer["callbacks"] = copy.deepcopy(as_list(trainer["callbacks"]))
        recipe = values.get("recipe", self.recipe)
        run = assemble(
            None, self.data, recipe, Flags(argv), own={"seed_everything": seed}, trainer=trainer
        )
        monitor = run.config.settings["monitor"]
        if self.metric_mode and monitor and self.metric in (None, monitor):
            run.config.settings["metric_mode"] = self.metric_mode
        return run

    def stack_size(self, run: Run) -> int:
        """How many trials of this config go into one stack."""
        config, model = run.config, run.config.model
        if scoring_trainer(config).world_size > 1:
            raise LitmlpError(
                "A trial runs in one process. Start several copies: they share the work."
            )
        if isinstance(config.data, InMemoryDataModule) and not len(config.data.rows["val"]):
            raise SetUpError(NO_VALIDATION)
        # A subclass or a callback could do anything, such as stop all members when one is done.
        is_plain = type(model) is LitMLP and not any(model.member_settings) and not run.origin
        if not is_plain or config.trainer["callbacks"] or config.trainer["max_time"]:
            return 1
        # A top-level optimizer replaces the parameter groups that separate a stack's trials.
        if config.settings.get("optimizer"):
            return 1
        # A stack would score all of a streamed table's test rows at once.
        if getattr(config.data, "sampled_share", 1) < 1:
            return 1
        assert isinstance(model, LitMLP)
        try:
            sizes = _sizes(config.data)
            parameters = count_parameters(model, sizes) or math.inf
            if not _can_select_per_trial(model, sizes, config.settings):
                return 1
        except Exception as error:
            if not is_trial_failure(error):
                raise
            return 1  # each trial reports the error, if it recurs under a Trainer
        work = parameters * getattr(config.data, "rows_per_step", 256)
        has_gpu = config.trainer["accelerator"] != "cpu" and torch.cuda.is_available()
        room = min(MOST_PARAMETERS / parameters, MOST_PARAMETERS_TIMES_ROWS / work)
        return max(1, int(room * (GPU_FACTOR if has_gpu else 1)))

    def fits_a_stack(self, trial: Trial, run: Run) -> bool:
        """A setting that the optimiser refuses would fail the others too."""
        with suppress(LitmlpError):
            check_settings(run.config.model.optimizer, [trial.optimizer_settings])  # type: ignore[arg-type]
            return True
        return False

    def run_trials(
        self,
        trials: Sequence[Trial],
        directory: Path | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> list[TrialResult]:
        """Train trials of one `structure`, ordered by configuration and then by the same seeds.

        Args:
            directory: Receives checkpoints to resume from, and each configuration's first seed.
            callbacks: For a trial that runs alone.
        """
        if len(trials) > 1:
            try:
                results = self._run_stack(trials, directory)
            except Exception as error:
                if not is_trial_failure(error):
                    raise
                reason = format_error(error).partition(". ")[0]
                console.print(f"These trials run alone. As a stack: {reason}.")
            else:
                self._shared_data.verify_unchanged()
                return results
        return [
            self.run_alone(trial, directory and directory / str(index), callbacks, self.splits)
            for index, trial in enumerate(trials)
        ]

    def run_alone(
        self,
        trial: Trial,
        directory: Path | None,
        callbacks: Sequence[Callback],
        splits: Sequence[Split],
    ) -> TrialResult:
        """Train one trial under its own Trainer. An error of that trial becomes a failed result."""
        try:
            with borrowed_process(verbose=False):
                result = self._train_and_score(trial, directory, callbacks, splits)
        except MonitorError as error:
            raise self._explain_monitor_error(error, trial) from error
        except Exception as error:
            if not is_trial_failure(error):
                raise
            result = create_failed_result(error)
        self._shared_data.verify_unchanged()
        return result

    def _train_and_score(
        self,
        trial: Trial,
        directory: Path | None,
        callbacks: Sequence[Callback],
        splits: Sequence[Split],
    ) -> TrialResult:
        run = self.assemble(trial.values)
        seed = _seed(run.config)
        if trial.number:
            run = self.assemble(trial.values, seed + trial.number)
        with tempfile.TemporaryDirectory(prefix="litmlp-trial-") as temporary_directory:
            trainer, selected_step = train_trial(
                run,
                seed,
                directory or Path(temporary_directory),
                callbacks,
                is_resumable=directory is not None,
            )
            result = _score_trial(trainer, run.config, splits, selected_step)
        checkpoints = find_callback(trainer, TrialCheckpoints)
        if directory and checkpoints and not trial.number:
            result.checkpoint = publish_checkpoint(Path(checkpoints.best_model_path), directory)
        return result

    def _explain_monitor_error(self, error: MonitorError, trial: Trial) -> MonitorError:
        settings = self.assemble(trial.values).config.settings
        monitor, message = settings["monitor"], error.for_the_command_line
        has_mode = not monitor or settings["metric_mode"] or find_metric_mode(monitor)
        if not has_mode and self.metric not in (None, monitor):
            message += (
                f" On this command line, --metric_mode applies to --metric {self.metric}. "
                f"Set `metric_mode` in a --config file for --monitor {monitor}."
            )
        return MonitorError(message)

    def _run_stack(self, trials: Sequence[Trial], directory: Path | None) -> list[TrialResult]:
        stack_run = self.assemble(trials[0].values)
        single_config = self.assemble(trials[0].values).config
        stack, single_model = stack_run.config.model, single_config.model
        assert isinstance(stack, LitMLP) and isinstance(single_model, LitMLP)
        data = stack_run.config.data
        seed = _seed(stack_run.config)
        sizes = _sizes(data)
        build_stack(stack, sizes, trials, seed)
        single_model.build(sizes)
        single_config.data = data
        tracker = EachTrial(len(trials), stack.patience)
        stack.patience = None
        lightning.seed_everything(seed, workers=True, verbose=False)
        with borrowed_process(), tempfile.TemporaryDirectory(prefix="litmlp-trial-") as temporary:
            trainer, _ = train_trial(
                stack_run,
                seed,
                directory / "stack" if directory else Path(temporary),
                [tracker],
                is_resumable=directory is not None,
                shows_progress=True,
            )
            if not tracker.curves:
                raise LitmlpError(NO_VALIDATION)
            single_model.to(stack.dtype)
            results = []
            for index, trial in enumerate(trials):
                result = TrialResult(
                    curves=tracker.get_curves(index), steps=int(tracker.ends[index])
                )
                if not take_out(stack, index, tracker.living[index], single_model):
                    results.append(replace(result, failure=DIVERGED))
                    continue
                scores = main_scores(scores_of(single_model, trainer, data, self.splits))
                result.scores = _select_finite(scores)
                result.validation_metrics = [name for name in scores if name.startswith("val/")]
                if directory and not trial.number:
                    result.checkpoint = save_stacked_trial(
                        single_config, trial, result.steps, trainer, directory / str(index)
                    )
                results.append(result)
        return results


def _score_trial(
    trainer: Trainer, config: Config, splits: Sequence[Split], selected_step: int | None
) -> TrialResult:
    """Score the model's current weights. Whatever validation logs is a validation metric."""
    if scorer := find_callback(trainer, OwnModuleScorer):
        validation_scores, test_scores = scorer.compute_scores(trainer, splits, selected_step)
    else:
        scores = score(trainer, config.model, config.data, ["val"]).scores
        # `callback_metrics` adds NaN values, and `name` where `on_step=True` logged `name_epoch`.
        logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
        validation_scores = main_scores(logged | scores) if trainer.state.fn == "validate" else {}
        test_splits = [split for split in splits if split == "test"]
        test_scores = main_scores(score(trainer, config.model, config.data, test_splits).scores)
    scores = validation_scores | {
        name: value for name, value in test_scores.items() if name not in validation_scores
    }
    metric_modes = collect_metric_modes(trainer)

    curves_callback = find_callback(trainer, CurveRecorder)
    history = curves_callback.history if curves_callback else {}
    curves = {
        name: list(_select_finite(curve).items())
        for name in validation_scores
        if (curve := history.get(name) or history.get(f"{name}_epoch"))
    }
    return TrialResult(
        _select_finite(scores), list(validation_scores), curves, metric_modes, trainer.global_step
    )


def _can_select_per_trial(model: LitMLP, sizes: Sizes, settings: dict[str, Any]) -> bool:
    """Return whether each trial of a stack can end with the weights that `fit` would keep."""
    if settings["keep_weights"] == "last":
        return not model.patience  # a trial that stops early trains on with the rest of its stack
    if settings["monitor"] in (None, "val/loss"):
        return True
    model.build(sizes)
    return settings["monitor"] == f"val/{model.task.headline}"


def _select_finite[Key](values: Mapping[Key, float]) -> dict[Key, float]:
    return {key: value for key, value in values.items() if math.isfinite(value)}


def _seed(config: Config) -> int:
    return int(config.settings["seed_everything"])


def _sizes(data: Any) -> Sizes:
    if data is not None:
        data.prepare_data()
        data.setup("fit")
    return Sizes.of(data)
