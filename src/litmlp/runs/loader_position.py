"""Recording the position of the training loader, and returning to it in a resumed run.

Lightning starts a resumed loader from its first batch, in another order. Here a loader continues
in one of three ways:

- litmlp's own loaders compute their order from the seed, the epoch and the batch index;
- a loader with `state_dict` gets its state back;
- any other is replayed: it starts from the random state of the epoch's start, and the batches that
  were already trained on are skipped.
"""

import copy
import math
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from litmlp.callbacks.hooks import callbacks_of
from litmlp.checkpoint import is_plain_data
from litmlp.console import console
from litmlp.data.batches import ShuffledBatches
from litmlp.private import TrainingIterator, call_epoch_start_hooks
from litmlp.runs.random_state import RandomState, get_random_state, set_random_state

# Without a limit, a job could spend each allocation on replaying the earlier ones.
REPLAY_TIMEOUT_SECONDS = 120


@dataclass
class LoaderPosition:
    """One rank's position. A checkpoint stores the fields by name.

    Args:
        state: The loader's `state_dict`, if it has one.
        hook_random_state: The global random state before the module's `on_train_epoch_start`.
        epoch_random_state: The same before the epoch's iterator was created.
        fetch_random_state: The same before the prefetched batch was read, if there is one.
        generator_states: Those of the loaders' own generators, before the iterator was created.
        reload_epoch: The epoch in which `train_dataloader` was last called.
    """

    state: Any = None
    hook_random_state: RandomState = field(default_factory=dict)
    epoch_random_state: RandomState = field(default_factory=dict)
    fetch_random_state: RandomState = field(default_factory=dict)
    generator_states: list[Tensor] = field(default_factory=list)
    reload_epoch: int | None = None


class LoaderTracker:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.iterator = TrainingIterator(trainer)
        self.device = trainer.strategy.root_device
        # Lightning reads a loader without a length one batch ahead.
        self.is_prefetched = math.isinf(trainer.num_training_batches)
        self.is_indexed = any(isinstance(item, ShuffledBatches) for item in self.iterator.loaders)
        self.is_stateful = _has_usable_state(trainer.train_dataloader)
        self._has_epoch_start_hook = is_overridden("on_train_epoch_start", trainer.lightning_module)
        self._epoch_start = LoaderPosition()
        # The loader's state and the random state before each of the last two reads.
        self._before_reads: deque[tuple[Any, RandomState]] = deque(maxlen=2)

    # Recording.

    def record_before_hooks(self) -> None:
        if self._has_epoch_start_hook:
            self._epoch_start.hook_random_state = get_random_state(self.device)

    def record_epoch_start(self) -> None:
        if not self.is_indexed:
            self._epoch_start.epoch_random_state = get_random_state(self.device)
            self._epoch_start.generator_states = self._get_generator_states()

    def record_before_read(self) -> None:
        if self.is_prefetched:
            self._before_reads.append((self._get_loader_state(), get_random_state(self.device)))

    def get_position(self) -> LoaderPosition:
        if self.trainer.is_last_batch or not self.iterator.batch_count:
            position = LoaderPosition(generator_states=self._get_generator_states())
            position.state = self._get_loader_state() if self.iterator.batch_count else None
        else:
            position = copy.copy(self._epoch_start)
            if self.is_prefetched:
                position.state, position.fetch_random_state = self._before_reads[0]
            else:
                position.state = self._get_loader_state()
        position.reload_epoch = self.iterator.reload_epoch
        return position

    def _get_loader_state(self) -> Any:
        loader: Any = self.trainer.train_dataloader
        return copy.deepcopy(loader.state_dict()) if self.is_stateful else None

    def _get_generators(self) -> list[torch.Generator]:
        loaders = self.iterator.loaders
        owners = [*loaders, *(getattr(loader, "sampler", None) for loader in loaders)]
        generators = (getattr(owner, "generator", None) for owner in owners)
        return [generator for generator in generators if isinstance(generator, torch.Generator)]

    def _get_generator_states(self) -> list[Tensor]:
        return [generator.get_state() for generator in self._get_generators()]

    # Restoring.

    def restore(self, position: LoaderPosition) -> None:
        """Position the iterator of the first resumed epoch. In mid-epoch it draws random numbers."""
        for generator, state in zip(
            self._get_generators(), position.generator_states, strict=False
        ):
            generator.set_state(state)
        if self.iterator.batch_count:
            self._epoch_start = position
            self._restore_mid_epoch(position)
        elif self.trainer.current_epoch:
            self._restore_epoch_start(position)

    def repeat_epoch_start_hooks(self, position: LoaderPosition) -> None:
        """Recreate what `on_train_epoch_start` sets up, which Lightning skips in mid-epoch.

        Its effects on anything that a checkpoint stores have already happened, and are undone.
        """
        trainer = self.trainer
        schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
        owners: list[Any] = [trainer.lightning_module, *trainer.optimizers, *schedulers]
        owners = owners if self._has_epoch_start_hook else []
        states = [copy.deepcopy(owner.state_dict()) for owner in owners]
        set_random_state(position.hook_random_state, self.device)
        stateless = (callback for callback in callbacks_of(trainer) if not callback.state_dict())
        call_epoch_start_hooks(trainer, stateless)
        for owner, state in zip(owners, states, strict=True):
            owner.load_state_dict(state)

    def _restore_epoch_start(self, position: LoaderPosition) -> None:
        loader: Any = self.trainer.train_dataloader
        if position.state is not None:
            with torch.random.fork_rng(devices=[]):
                loader.load_state_dict(position.state)
                if not self.is_prefetched:  # Lightning counts batches, and never exhausts a loader
                    deque(loader, maxlen=0)
        elif self.is_prefetched and hasattr(loader, "state_dict"):
            return  # it keeps its own position, so a new iterator would lose the prefetched batch
        self.record_epoch_start()
        self.iterator.restart()

    def _restore_mid_epoch(self, position: LoaderPosition) -> None:
        if position.state is not None:
            self.trainer.train_dataloader.load_state_dict(position.state)  # type: ignore[union-attr]
            set_random_state(position.fetch_random_state, self.device)
            self.iterator.restart()
        elif position.epoch_random_state:
            set_random_state(position.epoch_random_state, self.device)
            # Lightning creates the first epoch's iterator before any hook, from the seed alone.
            if self.trainer.current_epoch:
                self.iterator.restart()
            self._skip_trained_batches(position)
        self.iterator.count_trained_batches()

    def _skip_trained_batches(self, position: LoaderPosition) -> None:
        batch_count = self.iterator.batch_count
        deadline = time.monotonic() + REPLAY_TIMEOUT_SECONDS
        for index in range(batch_count):
            if index == batch_count - 1:
                set_random_state(position.fetch_random_state, self.device)
            if time.monotonic() > deadline:
                console.print(
                    f"Note:     only {index:,} of the {batch_count:,} trained batches were skipped "
                    f"within {REPLAY_TIMEOUT_SECONDS} s, so the others may be repeated. To avoid "
                    "that, give the loader state_dict and load_state_dict."
                )
                return
            self.iterator.skip_batch()


def _has_usable_state(loader: Any) -> bool:
    if not (hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")):
        return False
    if isinstance(getattr(loader, "sampler", None), DistributedSamplerWrapper):
        reason = "Lightning has wrapped the loader's sampler, in place of a distributed one"
    elif not is_plain_data(loader.state_dict()):
        reason = "the loader's state_dict holds more than tensors and plain values"
    else:
        return True
    console.print(f"Note:     {reason}, so a resumed run replays its epoch instead of loading it.")
    return False
