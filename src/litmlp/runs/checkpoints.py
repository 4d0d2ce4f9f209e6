"""best.ckpt for use, and last.ckpt for resuming."""

import time
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from litmlp.callbacks import BestWeights
from litmlp.callbacks.divergence import DivergenceError
from litmlp.callbacks.hooks import find_callback
from litmlp.callbacks.ranks import from_each_rank
from litmlp.callbacks.signals import RankAgreement, SignalFlag
from litmlp.checkpoint import PLAIN_DATA_KEY, stamp
from litmlp.errors import Stopped
from litmlp.models import LitMLP
from litmlp.private import finish_restart, move_to_step_boundary, observe_fit_loop
from litmlp.report.snapshots import tensorboard_writer
from litmlp.runs.folder import RunFolder
from litmlp.runs.loader_position import LoaderPosition, LoaderTracker
from litmlp.runs.random_state import RandomState, get_random_state, set_random_state
from litmlp.runs.selection import find_selector, read_selected_checkpoint

RESUME_ONLY_KEYS = (
    *("optimizer_states", "lr_schedulers", "callbacks", "loops"),
    *("current_model_state", "averaging_state"),
)
SAVE_EVERY_SECONDS = 3.0
# A slow save is repeated less often, so that saving takes at most this fraction of the run.
SAVING_SHARE = 0.02
# How long a save waits for the epoch's end, where a module has no partial metrics to lose.
EPOCH_END_TIMEOUT_SECONDS = 5.0


class Checkpoints(Checkpoint):
    """Writes both files by the clock, on a signal and at the end.

    It saves only between two steps, when validation, logging, the schedulers and the hooks at an
    epoch's end have all run. No callback hook is that late, so it observes the loop itself.

    Args:
        settings: The run's config, which every checkpoint carries.
    """

    # Loggers read these when they upload checkpoints.
    save_top_k = 1
    best_model_score = current_score = None

    def __init__(self, folder: RunFolder, settings: dict[str, Any]) -> None:
        self.folder = folder
        self.settings = settings
        self._path_being_written: str | None = None
        self._is_finished = False
        self._is_resuming = False
        self._signal = SignalFlag()
        self._ranks = RankAgreement()
        self._next_save_time = 0.0
        self._copied_selection: tuple[str, Tensor | None] | None = None
        # The stored state. The lists have an entry for each rank.
        self._random_states: list[RandomState] = []
        self._positions: list[dict[str, Any]] = []
        self._callback_metrics: dict[str, Tensor] = {}

    @property
    def best_model_path(self) -> str:
        """Also where Lightning looks for `ckpt_path="best"`."""
        return str(self.folder.checkpoints / "best.ckpt")

    @property
    def last_model_path(self) -> str:
        return str(self.folder.checkpoints / "last.ckpt")

    # Lightning's hooks.

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == "fit":
            self._is_resuming = True
            move_to_step_boundary(checkpoint)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trainer = trainer
        self._saved_step = trainer.global_step
        self._signal.install()
        self._loader = loader = LoaderTracker(trainer)
        is_exact_mid_epoch = isinstance(pl_module, LitMLP) and (
            loader.is_indexed or loader.is_stateful
        )
        self._waits_for_epoch_end = not (is_exact_mid_epoch or loader.is_prefetched)
        observe_fit_loop(trainer, self)
        if not self._is_resuming:
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_finished = True
        self._save(trainer)
        self._signal.remove()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_finished = True
        if trainer.global_step:  # only now does the module have its final weights and calibration
            self._write_best(trainer)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._signal.remove()
        if isinstance(exception, DivergenceError):  # which all ranks raise together
            path = self.last_model_path
            if _get_best_weights(trainer):
                self._write_best(trainer)
                path = self.best_model_path
            exception.args = (f"{exception.args[0]} The last good checkpoint is {path}.",)

    # The hooks of `observe_fit_loop`.

    def before_epoch(self) -> None:
        if self._is_resuming:
            trainer, position = self._trainer, self._get_stored_position()
            trainer.callback_metrics.update(self._callback_metrics)
            if position.reload_epoch is not None:
                self._loader.iterator.reload_epoch = position.reload_epoch
            if trainer.is_last_batch or not self._loader.iterator.batch_count:
                finish_restart(trainer)
            else:
                self._loader.repeat_epoch_start_hooks(position)
            self._restore_random_state()
        self._loader.record_before_hooks()

    def before_iterator(self) -> None:
        self._loader.record_epoch_start()

    def after_iterator(self) -> None:
        if self._is_resuming:
            self._is_resuming = False
            finish_restart(self._trainer)
            self._loader.restore(self._get_stored_position())
            if self._loader.iterator.batch_count:
                self._restore_random_state()
            self._next_save_time = time.monotonic()
        self._loader.record_before_read()

    def after_batch(self) -> None:
        self._loader.record_before_read()
        if not self._trainer.is_last_batch:
            self._save_if_due(is_epoch_end=False)

    def after_epoch(self) -> None:
        self._save_if_due(is_epoch_end=True)

    def _get_stored_position(self) -> LoaderPosition:
        positions = self._positions
        return LoaderPosition(**positions[self._trainer.global_rank] if positions else {})

    def _restore_random_state(self) -> None:
        if self._random_states:
            state = self._random_states[self._trainer.global_rank]
            set_random_state(state, self._trainer.strategy.root_device)

    def create_pending_stop(self) -> Stopped | None:
        """Return the stop for a signal that was received, but that no save has answered."""
        if not self._signal.received:
            return None
        return Stopped(self._signal.received, self._saved_step, is_collective=False)

    # Saving.

    def _save_if_due(self, *, is_epoch_end: bool) -> None:
        trainer, signal, now = self._trainer, self._signal.received, time.monotonic()
        if signal:
            self._next_save_time = min(self._next_save_time, now)
        delay = EPOCH_END_TIMEOUT_SECONDS if self._waits_for_epoch_end and not is_epoch_end else 0
        is_due = now >= self._next_save_time + delay
        if trainer.world_size > 1:
            self._ranks.batches_left -= 1
            if self._ranks.batches_left > 0 and not (is_epoch_end and self._waits_for_epoch_end):
                return
            signal, is_due = self._ranks.agree(trainer, signal, is_due)
        if not is_due or (not is_epoch_end and _is_accumulating(trainer)):
            return
        loop = trainer.fit_loop if is_epoch_end else trainer.fit_loop.epoch_loop
        if loop.done:  # the end of training saves anyway
            return
        self._save(trainer)
        if signal:
            raise Stopped(signal, self._saved_step)

    def _save(self, trainer: Trainer) -> None:
        start_time, module = time.monotonic(), trainer.lightning_module
        if not isinstance(module, LitMLP) or module.members.any_finite():
            if writer := tensorboard_writer(trainer):
                writer.flush()  # or a kill could leave a gap in the curves
            random_state = get_random_state(trainer.strategy.root_device)
            states = from_each_rank((random_state, vars(self._loader.get_position())), trainer)
            self._random_states = [state for state, _ in states]
            self._positions = [position for _, position in states]
            self._callback_metrics = dict(trainer.callback_metrics)
            if trainer.global_step and not self._is_finished:
                self._write_best(trainer)
            self._write(trainer, self.last_model_path)
            self._saved_step = trainer.global_step
        now = time.monotonic()
        self._next_save_time = now + max(SAVE_EVERY_SECONDS, (now - start_time) / SAVING_SHARE)

    def _write_best(self, trainer: Trainer) -> None:
        selector = find_selector(trainer)
        if not (selector and selector.best_model_path):
            self._write(trainer, self.best_model_path)
            return
        selection = selector.best_model_path, selector.best_model_score
        is_same_file = Path(selection[0]).resolve() == Path(self.best_model_path).resolve()
        is_new = selection != self._copied_selection and not is_same_file
        if is_new and trainer.is_global_zero and (checkpoint := read_selected_checkpoint(trainer)):
            self._add_run_metadata(trainer, checkpoint, self.best_model_path)
            trainer.strategy.save_checkpoint(checkpoint, self.best_model_path)
            self._copied_selection = selection

    def _write(self, trainer: Trainer, path: str) -> None:
        self._path_being_written = path
        try:
            trainer.save_checkpoint(path, weights_only=False)
        finally:
            self._path_being_written = None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        path = self._path_being_written
        self._add_run_metadata(trainer, checkpoint, path)
        if path == self.last_model_path:
            # Each rank's `LoaderPosition` replaces Lightning's record of rank 0's loader.
            checkpoint["loops"]["fit_loop"]["state_dict"].pop("combined_loader", None)
        elif path == self.best_model_path and (weights := _get_best_weights(trainer)):
            checkpoint["state_dict"] = weights
            checkpoint["global_step"] = int(find_callback(trainer, BestWeights).step.max())  # type: ignore[union-attr]
            checkpoint.pop("calibration", None)  # it was fitted to the latest weights

    def _add_run_metadata(
        self, trainer: Trainer, checkpoint: dict[str, Any], path: str | None
    ) -> None:
        """`path` is None for a file that another callback writes."""
        stamp(checkpoint, self.settings, finished=self._is_finished, processes=trainer.world_size)
        if path and type(trainer.lightning_module) is not LitMLP:
            checkpoint[PLAIN_DATA_KEY] = True
        if path == self.best_model_path:
            for key in RESUME_ONLY_KEYS:
                checkpoint.pop(key, None)

    def state_dict(self) -> dict[str, Any]:
        if self._path_being_written is None:  # the state is that of an earlier step
            return {}
        return {
            "random": self._random_states,
            "loader": self._positions,
            "callback_metrics": self._callback_metrics,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._random_states = state_dict["random"]
        self._positions = state_dict["loader"]
        self._callback_metrics = state_dict["callback_metrics"]


def fit_until_stopped(
    trainer: Trainer, module: LightningModule, data: Any, ckpt_path: Path | None = None
) -> None:
    """Call `trainer.fit`, and raise `Stopped` if it fails after a signal.

    Ctrl-C and Slurm signal a loader's workers too, and the run then cannot reach its next save.
    """
    try:
        trainer.fit(module, datamodule=data, ckpt_path=ckpt_path, weights_only=True)
    except (RuntimeError, EOFError, ConnectionError, FileNotFoundError) as error:
        checkpoints = find_callback(trainer, Checkpoints)
        if checkpoints and (stop := checkpoints.create_pending_stop()):
            raise stop from error
        raise


def _get_best_weights(trainer: Trainer) -> dict[str, Tensor]:
    best = find_callback(trainer, BestWeights)
    return best.weights(trainer.lightning_module) if best else {}


def _is_accumulating(trainer: Trainer) -> bool:
    """A checkpoint holds no gradients, so it cannot be taken while they add up."""
    return (trainer.fit_loop.batch_idx + 1) % trainer.accumulate_grad_batches > 0
