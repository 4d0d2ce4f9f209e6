"""After training: scoring the kept weights, and writing the results into the run folder."""

import json
import math
from collections.abc import Sequence

from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from litmlp.callbacks import BestWeights, CurveRecorder
from litmlp.callbacks.hooks import find_callback
from litmlp.callbacks.monitor import collect_metric_modes
from litmlp.checkpoint import Checkpoint
from litmlp.data.splits import Split
from litmlp.errors import LitmlpError
from litmlp.files import write_atomically, write_json
from litmlp.inference.tables import out_of_fold_table
from litmlp.metric_modes import MODES_FILE
from litmlp.models import LitMLP
from litmlp.models.saving import restore
from litmlp.report.activity import FirstActivity
from litmlp.report.film import Film
from litmlp.report.introduction import Introduction
from litmlp.report.page.rendering import PAGE
from litmlp.report.page.run import run_page
from litmlp.report.plots.gallery import run_figures, save_figures
from litmlp.report.result import Result
from litmlp.report.scores import score
from litmlp.report.snapshots import tensorboard_writer
from litmlp.runs.assembly import Run
from litmlp.runs.checkpoints import Checkpoints
from litmlp.runs.folder import RunFolder
from litmlp.runs.logger import log_result
from litmlp.runs.own_module_scores import OwnModuleScorer
from litmlp.runs.selection import find_selector, restore_selected_weights
from litmlp.tables import write_table


def collect_result(run: Run, trainer: Trainer, splits: Sequence[Split]) -> Result:
    # A run that was killed between its last step and its report has only the report left to do.
    is_own_start = run.start and run.folder and run.folder.checkpoints == run.start.path.parent
    if trainer.global_step == (run.start.step if run.start else 0) and not is_own_start:
        raise LitmlpError("There was no step left to train. Raise --trainer.max_epochs.")
    config, steps = run.config, trainer.global_step
    checkpoints = find_callback(trainer, Checkpoints)
    copy_path = checkpoints.best_model_path if checkpoints else None
    selected_step = restore_selected_weights(trainer, copy_path)
    if scorer := find_callback(trainer, OwnModuleScorer):
        validation, test = scorer.compute_scores(trainer, splits, selected_step)
        finite = {name: value for name, value in validation.items() if math.isfinite(value)}
        result = Result(finite | test, config.model, config.data, {})
    else:
        baselines = config.settings["baselines"]
        result = score(trainer, config.model, config.data, splits, baselines=baselines)
    result.settings, result.steps = run.config.settings, steps
    result.folder = run.folder.path if run.folder else None
    result.has_events = any(isinstance(each, TensorBoardLogger) for each in trainer.loggers)
    if curves := find_callback(trainer, CurveRecorder):
        result.history = curves.history
    result.metric_modes = collect_metric_modes(trainer)
    if (best := find_callback(trainer, BestWeights)) and best.weights(config.model):
        result.best_steps = best.step.flatten().tolist()
        result.monitor = best.monitor
    elif selected_step is not None and (selector := find_selector(trainer)):
        result.best_steps = [selected_step]
        result.monitor = selector.monitor
    if introduction := find_callback(trainer, Introduction):
        result.outputs_before = introduction.outputs_before
    if first := find_callback(trainer, FirstActivity):
        result.activity_before = first.activity
    if film := find_callback(trainer, Film):
        result.film = film.finished(config.model, config.data)
    return result


def save_result(result: Result, folder: RunFolder, trainer: Trainer) -> None:
    images = {}
    if trainer.loggers:
        writer = tensorboard_writer(trainer)
        images = save_figures(run_figures(result), folder.path / "plots", writer, result.steps)
        log_result(result, trainer.loggers, find_callback(trainer, Checkpoints))
    if "val" in result.evaluations and getattr(result.data, "has_folds", False):
        table = out_of_fold_table(result.data, result.evaluations["val"])
        write_table(table, folder.path / "out_of_fold.csv")
    write_atomically(folder.path / PAGE, run_page(result, images))
    write_json(folder.path / MODES_FILE, result.metric_modes)
    write_json(folder.metrics, result.scores)


def stored_result(run: Run) -> Result:
    """That of a run which had already finished, from its files."""
    assert run.folder is not None and run.start is not None
    model, data = run.config.model, run.config.data
    if isinstance(model, LitMLP):
        restore(model, data, Checkpoint.at(run.folder.path))
    elif model.state_dict():  # it has none yet if it builds itself in `setup`
        model.load_state_dict(Checkpoint.at(run.folder.path).content["state_dict"], strict=False)
    scores = json.loads(run.folder.metrics.read_text())
    history = run.start.content["callbacks"]["Curves"]["history"]
    return Result(scores, model, data, {}, run.folder.path, history, run.start.step)
