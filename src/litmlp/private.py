"""Every use of a private name of Lightning, torch or jsonargparse. Read it after an upgrade.

tests/test_private.py fails if one of the names has moved, or turns up in another file.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any, Protocol

import torch
from jsonargparse import _typehints
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from lightning.pytorch.trainer import call
from lightning.pytorch.trainer.states import RunningStage
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from torch import Tensor, nn
from torch.optim import Optimizer
from torchmetrics import Metric


class RunTrainer(Trainer):
    """Lightning's Trainer, without its signal handlers.

    Args:
        shards_evaluation: Whether the ranks divide an evaluation `DataLoader`, as in Lightning,
            which pads the shards with repeated rows. If not, every rank evaluates all rows.
    """

    def __init__(self, *, shards_evaluation: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shards_evaluation = shards_evaluation
        # Its SIGTERM handler hangs DDP, and its Slurm handler saves from within a signal.
        self._signal_connector.register_signal_handlers = _do_nothing  # type: ignore[method-assign]
        # This asks all ranks about that handler before each step, and makes a GPU wait.
        self.fit_loop.epoch_loop._broadcast_sigterm_tensor = _do_nothing  # type: ignore[method-assign]

    @property
    def distributed_sampler_kwargs(self) -> dict[str, Any] | None:
        kwargs = super().distributed_sampler_kwargs
        if kwargs is None or self.training or self.shards_evaluation:
            return kwargs
        return {"num_replicas": 1, "rank": 0}

    # A step reads these two properties 60 times, so they take a shorter route than Lightning's.

    @property
    def training(self) -> bool:
        return self.state.stage is RunningStage.TRAINING  # == would compare their names

    @training.setter
    def training(self, value: bool) -> None:
        Trainer.training.fset(self, value)  # type: ignore[attr-defined]

    @property
    def lightning_module(self) -> LightningModule:
        return self._accelerator_connector.strategy._lightning_module


def _do_nothing() -> None:
    pass


def trains_in_a_copy(trainer: Trainer) -> bool:
    """Under ddp_spawn and ddp_fork, of which only the weights come back to this process."""
    return isinstance(trainer.strategy.launcher, _MultiProcessingLauncher)


class FitLoopObserver(Protocol):
    """Points of the training loop at which Lightning has no hook."""

    def before_epoch(self) -> None: ...
    def before_iterator(self) -> None: ...
    def after_iterator(self) -> None: ...
    def after_batch(self) -> None: ...
    def after_epoch(self) -> None: ...


def observe_fit_loop(trainer: Trainer, observer: FitLoopObserver) -> None:
    """Wrap the methods of this Trainer's own loops."""
    fit_loop, epoch_loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
    _wrap_method(fit_loop, "on_advance_start", before=observer.before_epoch)
    _wrap_method(epoch_loop, "on_run_start", observer.before_iterator, observer.after_iterator)
    _wrap_method(epoch_loop, "on_advance_end", after=observer.after_batch)
    _wrap_method(fit_loop, "on_advance_end", after=observer.after_epoch)


def _wrap_method(
    owner: object,
    name: str,
    before: Callable[[], None] = _do_nothing,
    after: Callable[[], None] = _do_nothing,
) -> None:
    method = getattr(owner, name)

    def call_method(*arguments: Any) -> None:
        before()
        method(*arguments)
        after()

    setattr(owner, name, call_method)


def observe_logged_metrics(trainer: Trainer, observer: Callable[[Mapping[str, Any]], None]) -> None:
    """Pass `observer` what the loggers receive at the training step, also if there are none."""
    log_metrics = trainer._logger_connector.log_metrics

    def log_and_observe(metrics: dict[str, Any], step: int | None = None) -> None:
        if step is None:  # a validation's single batches are numbered apart
            observer(metrics)
        log_metrics(metrics, step)

    trainer._logger_connector.log_metrics = log_and_observe  # type: ignore[method-assign]


@contextmanager
def mute_logged_metrics(trainer: Trainer) -> Iterator[None]:
    """Keep `self.log`'s values from the loggers, which a module can still use directly."""
    connector: Any = trainer._logger_connector
    log_metrics, connector.log_metrics = connector.log_metrics, lambda *_, **__: None
    try:
        yield
    finally:
        connector.log_metrics = log_metrics


def move_to_step_boundary(checkpoint: dict[str, Any]) -> None:
    """Set the loop counters to the point between two steps that is next after the checkpoint's.

    Lightning resumes differently from each hook that a checkpoint can be saved in. From a boundary,
    it either continues the epoch or starts the next one.
    """
    loop = checkpoint["loops"]["fit_loop"]
    batches, epochs = loop["epoch_loop.batch_progress"], loop["epoch_progress"]
    is_mid_epoch = bool(batches["current"]["processed"]) and not batches["is_last_batch"]
    steps = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]["total"]
    if steps["completed"]:  # with automatic optimisation, this is the step that loggers get
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] = steps["completed"]
    for scope in "total", "current":
        batches[scope] = dict.fromkeys(batches[scope], batches[scope]["processed"])
        started = max(epochs[scope]["started"], epochs[scope]["processed"])
        ended = started - is_mid_epoch
        epochs[scope] = {
            "ready": started,
            "started": started,
            "processed": ended,
            "completed": ended,
        }


def finish_restart(trainer: Trainer) -> None:
    """Lightning would repeat part of the last step, and skip the epoch's `ReduceLROnPlateau`."""
    trainer.fit_loop._restarting = False
    trainer.fit_loop.epoch_loop.restarting = False


def call_epoch_start_hooks(trainer: Trainer, callbacks: Iterable[Callback]) -> None:
    """Call `on_train_epoch_start` of these callbacks and the module, such that they can log."""
    all_callbacks, trainer.callbacks = trainer.callbacks, list(callbacks)  # type: ignore[attr-defined]
    try:
        call._call_callback_hooks(trainer, "on_train_epoch_start")
    finally:
        trainer.callbacks = all_callbacks  # type: ignore[attr-defined]
    call._call_lightning_module_hook(trainer, "on_train_epoch_start")


class TrainingIterator:
    """Lightning's iterator over the training batches, which it creates before any hook runs."""

    def __init__(self, trainer: Trainer) -> None:
        self.loop: Any = trainer.fit_loop

    @property
    def loaders(self) -> list[Any]:
        return self.loop._combined_loader.flattened

    @property
    def batch_count(self) -> int:
        """The number of this epoch's batches that were trained on."""
        return self.loop.batch_idx + 1

    @property
    def reload_epoch(self) -> int:
        return self.loop._last_train_dl_reload_epoch

    @reload_epoch.setter
    def reload_epoch(self, epoch: int) -> None:
        self.loop._last_train_dl_reload_epoch = epoch

    def restart(self) -> None:
        iter(self.loop._data_fetcher)

    def skip_batch(self) -> None:
        fetcher = self.loop._data_fetcher
        fetcher.fetched = 0  # or it would count the trained batches twice, and end early
        next(fetcher, None)

    def count_trained_batches(self) -> None:
        self.loop._data_fetcher.fetched = self.batch_count


def get_logged_metrics(trainer: Trainer) -> dict[str, Metric]:
    """Return the torchmetrics objects that were passed to `self.log`, by their names in the logs."""
    epoch_loop = trainer.fit_loop.epoch_loop
    loops = epoch_loop, epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop
    return {
        name: result.value
        for loop in loops
        for result in loop._results.values()
        for on_step in (True, False)
        for name in loop._results._forked_name(result, on_step)
        if isinstance(result.value, Metric)
    }


def allow_clipping(optimizer: Optimizer) -> None:
    """A fused optimiser offers to undo mixed precision's loss scale itself, and Lightning then
    refuses to clip its gradients. Withdrawing the offer leaves that step to the scaler."""
    vars(optimizer).pop("_step_supports_amp_scaling", None)


def named_for(module: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights under the module's own names, which change where `torch.compile` wraps a part."""
    names = {name.replace("_orig_mod.", ""): name for name in module.state_dict()}
    return {names.get(name.replace("_orig_mod.", ""), name): w for name, w in weights.items()}


PARSER_LOCK = threading.RLock()


@contextmanager
def narrowing_classes(keep: Callable[[list[str]], list[str]]) -> Iterator[None]:
    """The parser looks a bare class name up among all imported classes. `keep` sifts their paths."""
    with PARSER_LOCK:
        find = _typehints.get_all_subclass_paths
        _typehints.get_all_subclass_paths = lambda *args, **kwargs: keep(find(*args, **kwargs))
        try:
            yield
        finally:
            _typehints.get_all_subclass_paths = find


def set_module_attribute(module: nn.Module, name: str, value: Any) -> None:
    """A `__setattr__` that skips nn.Module's checks for a name that Lightning sets in every hook."""
    if name == "_current_fx_name":
        module.__dict__[name] = value
    else:
        nn.Module.__setattr__(module, name, value)


STEP_HOOKS = (
    *("on_train_epoch_start", "on_train_batch_start", "on_before_zero_grad", "on_before_backward"),
    *("on_after_backward", "on_before_optimizer_step", "on_train_batch_end", "on_train_epoch_end"),
)
Patch = tuple[Any, str, Any]  # an object, an attribute, and its value during training


class SpeedPatches(Callback):
    """Trims Lightning's fixed cost for each step, which exceeds a small network's arithmetic.

    It sets attributes of the run's own objects during training, and changes no result.
    """

    def __init__(self) -> None:
        self._replaced: list[Patch] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for owner, name, value in [*_patches(trainer, pl_module)]:
            self._replaced.append((owner, name, vars(owner).get(name, ...)))
            setattr(owner, name, value)

    def on_train_end(self, *_: Any) -> None:
        while self._replaced:
            owner, name, value = self._replaced.pop()
            delattr(owner, name) if value is ... else setattr(owner, name, value)

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


def _patches(trainer: Trainer, module: LightningModule) -> Iterator[Patch]:
    def inherits(owner: object, name: str, base: type) -> bool:
        return name not in vars(owner) and getattr(type(owner), name) is getattr(base, name)

    # Lightning passes over a hook that is None, but profiles and calls an empty one.
    for owner in module, *trainer.callbacks:  # type: ignore[attr-defined]
        base = LightningModule if owner is module else Callback
        yield from ((owner, hook, None) for hook in STEP_HOOKS if inherits(owner, hook, base))

    # The default profiler makes a new generator around each hook.
    if type(profiler := trainer.profiler) is PassThroughProfiler:  # type: ignore[attr-defined]
        nothing = nullcontext()
        yield profiler, "profile", lambda _: nothing

    # For every batch, Lightning inspects `training_step` again, and asks who moves batches.
    if is_param_in_hook_signature(module.training_step, "batch_idx", min_args=2):
        yield trainer.fit_loop.epoch_loop, "_build_kwargs", _build_step_arguments
    selector: Any = trainer._data_connector._datahook_selector
    yield selector, "get_instance", cache(selector.get_instance)

    # Most of `self.log`'s time goes on moving its result to the device that it is already on.
    if module.device.type == "cpu" and not torch.cuda.is_initialized():
        epoch_loop = trainer.fit_loop.epoch_loop
        for results in epoch_loop._results, epoch_loop.val_loop._results:
            yield results, "update_metrics", partial(_update_unmoved_result, results)

    # Adam asks in every step whether a CUDA graph is being captured, which searches for a driver.
    for optimizer in trainer.optimizers if module.device.type == "cpu" else ():
        yield optimizer, "_accelerator_graph_capture_health_check", lambda: None

    # torch's own `zero_grad` spends longer on its profiler than on the gradients.
    if inherits(module, "optimizer_zero_grad", LightningModule) and all(
        inherits(optimizer, "zero_grad", Optimizer) for optimizer in trainer.optimizers
    ):
        yield module, "optimizer_zero_grad", _drop_gradients


def _update_unmoved_result(results: Any, key: str, *arguments: Any) -> None:
    result = results[key]
    vars(result).setdefault("to", lambda *_, **__: result)
    type(results).update_metrics(results, key, *arguments)


def _build_step_arguments(arguments: dict[str, Any], batch: Any, batch_idx: int) -> dict[str, Any]:
    arguments.update(batch=batch, batch_idx=batch_idx)
    return arguments


def _drop_gradients(epoch: int, batch_idx: int, optimizer: Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.grad = None
