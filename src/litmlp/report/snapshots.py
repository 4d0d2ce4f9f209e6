"""The network's graph, weight histograms and the decision boundary, in TensorBoard."""

import io
import math
import warnings
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from litmlp.callbacks.curves import layer_weights
from litmlp.callbacks.hooks import total_steps
from litmlp.members import band_tags, members_of
from litmlp.models import LitMLP
from litmlp.report.plots.boundary import Plane

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

SNAPSHOTS = 10  # as many images as TensorBoard keeps by default
HISTOGRAM_BINS = 30


def tensorboard_writer(trainer: Trainer) -> "SummaryWriter | None":
    loggers = (logger for logger in trainer.loggers if isinstance(logger, TensorBoardLogger))
    return next((logger.experiment for logger in loggers if trainer.is_global_zero), None)


class Snapshots(Callback):
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._writer = tensorboard_writer(trainer)
        self._plane = Plane.of(pl_module, trainer.datamodule)  # type: ignore[attr-defined]
        total = total_steps(trainer)
        self._interval = 1000 if math.isinf(total) else math.ceil(total / (SNAPSHOTS - 1))
        self._latest = trainer.global_step
        if not self._latest:
            self._take(pl_module, step=0)
            _log_graph(trainer, pl_module)
        if self._writer and isinstance(pl_module, LitMLP) and pl_module.members.count > 1:
            # Drawn under Custom Scalars, as a line within a band.
            charts = {}
            for name in "train/loss", "val/loss", f"val/{pl_module.task.headline}":
                low, median, high = band_tags(name)
                charts[name] = ["Margin", [median, low, high]]
            self._writer.add_custom_scalars({"members": charts})

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if (step := trainer.global_step) % self._interval == 0 and step != self._latest:
            self._take(pl_module, step)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step != self._latest:
            self._take(pl_module, trainer.global_step)

    def _take(self, module: LightningModule, step: int) -> None:
        self._latest, members = step, members_of(module)
        if self._writer is None or not members.any_finite():
            return
        for name, weight in layer_weights(module).items():
            values = members.each(weight).detach().cpu().double().numpy()
            self._writer.add_histogram(f"weights/{name}", values, step, bins=HISTOGRAM_BINS)
        if self._plane:
            self._writer.add_image(
                "boundary/training", self._plane.sketch(), step, dataformats="HWC"
            )


def _log_graph(trainer: Trainer, module: LightningModule) -> None:
    """A network that torch cannot trace trains all the same."""
    for logger in trainer.loggers if module.example_input_array is not None else ():
        with (
            suppress(Exception),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
        ):
            logger.log_graph(module)
