"""A run's Trainer: the user's arguments, with our logger and callbacks where they leave room."""

import warnings
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, LambdaCallback, ProgressBar
from lightning.pytorch.plugins import CheckpointIO

from litmlp.callbacks import (
    BestWeights,
    Curves,
    LoggedCurves,
    Progress,
    Schedule,
    ValidateLastStep,
)
from litmlp.callbacks.gradients import LocalAllReduce
from litmlp.checkpoint import AtomicCheckpointIO
from litmlp.config.parser import Config, as_list
from litmlp.console import console
from litmlp.errors import LitmlpError
from litmlp.models import LitMLP
from litmlp.models.building import build_from_data, is_built
from litmlp.private import RunTrainer, SpeedPatches, named_for, trains_in_a_copy
from litmlp.report.activity import FirstActivity
from litmlp.report.film import Film
from litmlp.report.introduction import Introduction
from litmlp.report.snapshots import Snapshots
from litmlp.runs.assembly import Run
from litmlp.runs.checkpoints import Checkpoints
from litmlp.runs.logger import DiscardingLogger, RunLogger
from litmlp.runs.own_module_scores import OwnModuleScorer
from litmlp.runs.placement import OneThreadIfSmall, place
from litmlp.runs.record import Record
from litmlp.runs.selection import SetCheckpointDirectory


class PassSizes(Callback):
    """Builds the network as soon as the data is set up, before any other callback can need it."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if isinstance(pl_module, LitMLP) and not is_built(pl_module):
            build_from_data(pl_module, trainer)


def training_trainer(run: Run, *, verbose: bool) -> Trainer:
    """Without a folder, nothing is written. A user's own module gets no callback that alters it."""
    options = _placed(run.config, fits=True, resumed=run.start.settings if run.start else None)
    folder, settings = run.folder, run.config.settings

    def is_on(flag: str) -> bool:
        return options[flag] is not False and not options["barebones"]

    is_litmlp = isinstance(run.config.model, LitMLP)
    interval, every = options["val_check_interval"], options["check_val_every_n_epoch"]
    schedules_validation = interval is None and every is None and not options["fast_dev_run"]
    curves = Curves() if is_litmlp else LoggedCurves()
    ours: list[Callback] = [curves]
    if is_litmlp:
        has_no_length = options["max_epochs"] is None and options["max_steps"] == -1
        schedule = Schedule(
            length=has_no_length and not options["fast_dev_run"],
            validation=schedules_validation,
            logging=options["log_every_n_steps"] is None and not options["barebones"],
        )
        ours = [SpeedPatches(), PassSizes(), OneThreadIfSmall(), schedule, curves, LocalAllReduce()]
    else:
        ours.append(OwnModuleScorer())
        if schedules_validation:  # Lightning rejects these two values, so they ask for the schedule
            ours += [Schedule(validation=True), ValidateLastStep()]
    if run.origin:
        weights = run.origin.content["state_dict"]
        load = lambda _, module: module.load_state_dict(named_for(module, weights))  # noqa: E731
        ours.append(LambdaCallback(on_fit_start=load))
    if verbose or folder:
        ours.append(Introduction())
    if folder:
        ours.append(Record(folder, settings))
    if folder and is_on("logger") and is_litmlp:
        ours += [Snapshots(), Film(), FirstActivity()]
    if verbose and is_on("enable_progress_bar") and not _has_bar(options):
        ours.append(Progress(curves))
    options["callbacks"] = ours + options["callbacks"]
    if not any(isinstance(callback, BestWeights) for callback in options["callbacks"]):
        best = BestWeights(settings["monitor"], settings["metric_mode"], settings["keep_weights"])
        options["callbacks"].append(best)
    if folder and is_on("enable_checkpointing"):
        options["callbacks"] += [SetCheckpointDirectory(folder), Checkpoints(folder, settings)]

    if not folder:
        options["enable_checkpointing"] = any(
            isinstance(c, Checkpoint) for c in options["callbacks"]
        )
    if not _has_bar(options):
        options["enable_progress_bar"] = False
    if options["logger"] in (None, True):
        options["logger"] = RunLogger(folder) if folder and is_on("logger") else False
    if isinstance(interval, float) and every is None:  # a share of each epoch
        options["check_val_every_n_epoch"] = 1
    # Under Slurm, Lightning would resume from any hpc_ckpt_* file that lies in this folder.
    options["default_root_dir"] = run.runs_of_this_name
    return _trainer(options | {"enable_autolog_hparams": False}, run.config.model)


def scoring_trainer(config: Config) -> Trainer:
    """For validate, test and predict, which write nothing into a run folder."""
    options = _placed(config, fits=False)
    options["callbacks"] = [PassSizes(), *options["callbacks"]]
    options["val_check_interval"] = None  # a fraction is valid only with training's other settings
    options["enable_progress_bar"] = _has_bar(options)
    if options["logger"] is None:  # a user's module or callback may expect one
        options["logger"] = DiscardingLogger(Run(config).runs_of_this_name / "evaluation")
    if not isinstance(config.model, LitMLP):  # as in `fit`, its steps may enable gradients
        options["inference_mode"] = False
    return _trainer(options, config.model)


def _placed(config: Config, *, fits: bool, resumed: dict[str, Any] | None = None) -> dict[str, Any]:
    """`resumed` is the config of the checkpoint that training resumes from."""
    options = config.trainer | {
        key: as_list(config.trainer[key]) for key in ("callbacks", "plugins")
    }
    if not any(isinstance(plugin, CheckpointIO) for plugin in options["plugins"]):
        options["plugins"].append(AtomicCheckpointIO(unpickles=config.unpickles))
    if resumed and options["precision"] is None:
        options["precision"] = resumed.get("trainer", {}).get("precision")
    auto_precision = config.settings["auto_precision"] and not resumed
    options = place(options, config.model, config.data, fits=fits, auto_precision=auto_precision)
    if fits:  # config.yaml and the checkpoints record the precision that is used
        config.settings["trainer"]["precision"] = options["precision"]
    return options


def _has_bar(options: dict[str, Any]) -> bool:
    return any(isinstance(each, ProgressBar) for each in options["callbacks"])


def _trainer(options: dict[str, Any], model: LightningModule) -> Trainer:
    is_litmlp = isinstance(model, LitMLP)
    trainer = RunTrainer(shards_evaluation=not is_litmlp, **options)
    if is_litmlp:  # `Schedule` chooses its length, and every rank scores all rows
        warnings.filterwarnings("ignore", "`max_epochs` was not set|It is recommended to use `self")
    if trains_in_a_copy(trainer):
        raise LitmlpError(
            "A run cannot be reported from spawned or forked processes. Use --trainer.strategy ddp, "
            "from a script or the command line."
        )
    console.quiet = console.quiet or not trainer.is_global_zero
    return trainer
