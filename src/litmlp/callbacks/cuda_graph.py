"""Replay each training step from a CUDA graph: one launch instead of one per kernel."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from litmlp.callbacks.averaging import Averaging
from litmlp.callbacks.cuda_graph_capture import CapturedStep, get_batch_signature
from litmlp.callbacks.cuda_graph_checks import (
    StateSnapshot,
    find_unsupported_feature,
    is_trusted_module,
    overrides_hook,
    trace_python_modules,
)
from litmlp.callbacks.hooks import callbacks_of, find_callback
from litmlp.callbacks.schedule import is_logging_step, is_on_the_curves

DEVICE_TYPE = "cuda"
MAX_GRAPHS = 4  # batches of further shapes run eagerly
MAX_STATE_CHANGES = 20  # beyond this, repeated captures could cost more than the replays save


class CUDAGraph(Callback):
    """Runs forward, backward, clipping, the optimizer and weight averaging as one CUDA graph.

    Lightning's loop is unchanged: the callback only replaces `optimizer_step` on the module
    instance, for one step at a time. The first step of each batch shape runs eagerly and is traced,
    the second is captured, and later ones are replayed. Steps that write to the logger run eagerly.
    If the step cannot be captured safely, training continues eagerly.

    Args:
        trusted_modules: Names of your own Python modules or packages whose code may be captured.
            That code must launch the same kernels in every step and have no other side effect.

    Attributes:
        fallback_reason: Why the latest `fit` stopped using graphs, or None.
        capture_count: The number of graphs that it captured.
        replay_count: The number of steps that it replayed.
    """

    def __init__(self, trusted_modules: Sequence[str] = ()) -> None:
        self.trusted_modules = tuple(trusted_modules)
        self.fallback_reason: str | None = None
        self.capture_count = 0
        self.replay_count = 0
        self._state_change_count = 0
        self._next_hook_id = 0
        self._snapshot: StateSnapshot | None = None
        self._graphs: dict[Hashable, CapturedStep] = {}
        self._traced_keys: set[Hashable] = set()
        self._is_installed = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.fallback_reason = None
        self.capture_count = 0
        self.replay_count = 0
        self._state_change_count = 0
        if pl_module.device.type != DEVICE_TYPE:
            self.fallback_reason = f"the device is {pl_module.device.type}"
        elif reason := find_unsupported_feature(trainer, self.trusted_modules):
            self._fall_back(reason)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._uninstall(pl_module)  # still installed if the previous batch was skipped
        if self.fallback_reason:
            return
        if trainer.accumulate_grad_batches != 1:
            self._fall_back(f"accumulate_grad_batches is {trainer.accumulate_grad_batches}")
        elif "optimizer_step" in vars(pl_module):
            self._fall_back("optimizer_step is replaced on the module instance")
        elif not is_on_the_curves(trainer, trainer.global_step + 1):
            vars(pl_module)["optimizer_step"] = partial(self._run_step, pl_module, batch)
            self._is_installed = True

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._uninstall(pl_module)
        self._release_graphs()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.on_train_end(trainer, pl_module)

    def _run_step(
        self,
        module: LightningModule,
        batch: Any,
        epoch: int,
        batch_idx: int,
        optimizer: Optimizer,
        closure: Callable[[], Any],
    ) -> None:
        """Stand in for `LightningModule.optimizer_step`."""
        self._uninstall(module)
        trainer = module.trainer
        run_eagerly = partial(module.optimizer_step, epoch, batch_idx, optimizer, closure)
        signature = get_batch_signature(batch, module.device)
        if signature is None:
            self._fall_back(f"the batch is not a tuple of dense tensors on {module.device}")
        else:
            self._check_state(trainer)
        key = (signature, is_logging_step(trainer))
        if self.fallback_reason or (key not in self._graphs and len(self._graphs) >= MAX_GRAPHS):
            run_eagerly()
        elif key not in self._traced_keys:
            self._trace_step(trainer, key, run_eagerly)
        elif step := self._graphs.get(key) or self._capture_step(module, key, batch, run_eagerly):
            step.replay(batch, closure)
            self.replay_count += 1
        else:
            run_eagerly()

    def _check_state(self, trainer: Trainer) -> None:
        """Discard what was traced or captured under a state that has since changed."""
        if self._next_hook_id != RemovableHandle.next_id:  # a torch hook was registered somewhere
            self._next_hook_id = RemovableHandle.next_id
            self._traced_keys.clear()
        if self._snapshot and self._snapshot.is_current():
            return
        self._release_graphs()
        self._state_change_count += 1
        if self._state_change_count > MAX_STATE_CHANGES:
            self._fall_back("layer attributes or optimizer settings other than lr keep changing")
        else:
            self._snapshot = StateSnapshot(trainer)

    def _trace_step(self, trainer: Trainer, key: Hashable, run_eagerly: Callable[[], None]) -> None:
        """Run one eager step, which is also the warm-up, and check whose code it calls."""
        reason = find_unsupported_feature(trainer, self.trusted_modules)
        if reason or sys.getprofile():
            self._fall_back(reason or "a Python profiler is active")
            run_eagerly()
            return
        with trace_python_modules() as module_names:
            run_eagerly()
        untrusted = [n for n in module_names if not is_trusted_module(n, self.trusted_modules)]
        if untrusted:
            self._fall_back(f"the step calls {min(untrusted)}, which is not in trusted_modules")
        else:
            self._traced_keys.add(key)

    def _capture_step(
        self, module: LightningModule, key: Hashable, batch: Any, run_eagerly: Callable[[], None]
    ) -> CapturedStep | None:
        step = CapturedStep(module, batch, find_capturable_averaging(module.trainer))
        try:
            step.capture(run_eagerly, sibling=next(iter(self._graphs.values()), None))
        except Exception as error:  # no kernel has run; a real error recurs in the eager step
            self._fall_back("the capture failed: " + str(error).partition("\n")[0])
            return None
        self._graphs[key] = step
        self.capture_count += 1
        return step

    def _fall_back(self, reason: str) -> None:
        self.fallback_reason = reason
        self._release_graphs()
        rank_zero_info(f"Training without a CUDA graph: {reason}.")

    def _release_graphs(self) -> None:
        self._graphs.clear()
        self._traced_keys.clear()
        self._snapshot = None

    def _uninstall(self, module: LightningModule) -> None:
        if self._is_installed:
            del vars(module)["optimizer_step"]
            self._is_installed = False


def find_capturable_averaging(trainer: Trainer) -> Averaging | None:
    """Return the `Averaging` callback, unless user code could change the weights before it acts."""
    averaging = find_callback(trainer, Averaging)
    if type(averaging) is not Averaging:
        return None
    for callback in takewhile(lambda other: other is not averaging, callbacks_of(trainer)):
        if overrides_hook(callback, "on_train_batch_end"):
            hook_module = getattr(callback.on_train_batch_end, "__module__", "<unknown>")
            if not is_trusted_module(hook_module, ()):
                return None
    return averaging
