"""TensorBoard's event files in a run folder, and a run's closing entries in any logger."""

import io
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger

from litmlp.config.flags import as_flags
from litmlp.config.yaml_text import dump_config
from litmlp.console import number
from litmlp.files import write_atomically
from litmlp.report.headline import headline
from litmlp.report.result import Result
from litmlp.report.score_tables import main_scores
from litmlp.runs.folder import RunFolder

MOST_CURVES = 10
CLOSING_TAGS = ("_hparams_/", "best/", "test", "plots/", "report/")
MLFLOW_FORBIDDEN = re.compile(r"[^a-zA-Z0-9_/. -]")


class RunLogger(TensorBoardLogger):
    first_step = 1

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(
            folder.parent, name="", log_graph=True, default_hp_metric=False, flush_secs=3
        )
        self.folder = folder

    @property
    def version(self) -> str:
        return self.folder.path.name

    @property
    def log_dir(self) -> str:
        return str(self.folder.path)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Lightning numbers steps from 0, and adds the epoch to what it numbers. A run's other
        # files count the steps that were taken.
        step = step + 1 if step is not None and "epoch" in metrics else step
        super().log_metrics(metrics, step)

    def save(self) -> None:
        """Lightning would wait for the disk after every value. The writer flushes by the clock."""


class DiscardingLogger(DummyLogger):
    """Accepts any call and records nothing, for a user's code that expects a logger."""

    first_step = 0  # `Curves` reads this, and `DummyLogger` would return a function

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory

    @property
    def log_dir(self) -> str:
        """An existing directory, for a module that saves files beside its logs."""
        self.directory.mkdir(parents=True, exist_ok=True)
        return str(self.directory)

    @property
    def save_dir(self) -> str:
        return str(self.directory)


def get_hyperparameters(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in as_flags(config).items() if value is not None}


def log_run_start(folder: RunFolder, config: Mapping[str, Any], loggers: list[Logger]) -> None:
    """Name the run, and log its hyperparameters. TensorBoard gets them with the final scores."""
    for logger in loggers:
        if isinstance(logger, MLFlowLogger):
            escape_mlflow_names(logger)
            if (tag := "mlflow.runName") not in (logger.tags or {}):  # it would make one up
                name = f"{folder.parent.name}/{folder.path.name}"
                logger.experiment.set_tag(logger.run_id, tag, name)
        if not isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(get_hyperparameters(config))


def escape_mlflow_names(logger: MLFlowLogger) -> None:
    """Write other characters as code points. Lightning deletes them, which makes names collide."""

    def escape_names(values: Any) -> dict[str, Any]:
        return {
            MLFLOW_FORBIDDEN.sub(lambda match: f"_u{ord(match[0]):04x}", name): value
            for name, value in (values if isinstance(values, Mapping) else vars(values)).items()
        }

    log_metrics, log_hyperparams = logger.log_metrics, logger.log_hyperparams
    vars(logger).update(
        log_metrics=lambda metrics, step=None: log_metrics(escape_names(metrics), step),
        log_hyperparams=lambda params: log_hyperparams(escape_names(params)),
    )


def log_result(result: Result, loggers: list[Logger], checkpoints: Any) -> None:
    """`checkpoints` is the callback that wrote them, if any, for loggers that upload models."""
    # Under names of their own, or the best weights' scores would be a jump at the curves' end.
    metrics = {
        key if key.startswith("test") else f"best/{key}": value
        for key, value in main_scores(result.scores).items()
    }
    for logger in loggers:
        if isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(get_hyperparameters(result.settings), metrics, result.steps)
            _log_text_and_curves(result, logger.experiment)
        else:
            logger.log_metrics(metrics, result.steps)
        if checkpoints:
            logger.after_save_checkpoint(checkpoints)
        if isinstance(logger, MLFlowLogger):
            logger.experiment.log_artifacts(logger.run_id, f"{result.folder}/plots", "plots")
        logger.finalize("success")


def _log_text_and_curves(result: Result, writer: Any) -> None:
    scores = "\n".join(f"{name}: {number(value)}" for name, value in result.scores.items())
    summary = "\n".join(line for line in headline(result) if isinstance(line, str))
    settings = dump_config(result.settings)
    for name, text in ("scores", f"{summary}\n\n{scores}"), ("config", settings):
        # Indented, Markdown shows the user's words as they are.
        writer.add_text(f"report/{name}", textwrap.indent(text.strip("\n"), "    "), result.steps)
    whole = result.evaluations[result.held_out].parts if result.held_out else {}
    for prefix, part in [*whole.items()][:MOST_CURVES]:
        labels, chances = part.task.outcome.labels, part.task.decode(part.logits)
        for place in [1] if len(labels) == 2 else range(len(labels))[:MOST_CURVES]:
            is_it = part.targets.flatten() == place
            tag = f"report/{prefix}{labels[place]}"
            writer.add_pr_curve(
                tag, is_it, chances[:, place], result.steps, weights=part.weights.numpy()
            )


def forget_events_after(folder: RunFolder, step: int) -> None:
    """A resumed run logs again what followed its checkpoint, and writes its closing report anew."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.summary.writer.record_writer import RecordWriter

    for file in folder.path.glob("events.out.tfevents.*"):
        kept = io.BytesIO()
        for event in LegacyEventFileLoader(str(file)).Load():
            closing = CLOSING_TAGS if event.step == step else "_hparams_/"
            is_closing = any(value.tag.startswith(closing) for value in event.summary.value)
            if (event.step <= step > 0 and not is_closing) or event.file_version:
                RecordWriter(kept).write(event.SerializeToString())
        write_atomically(file, kept.getvalue())
