"""Lightning's loaders for splits that are tensors in memory."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from lightning import LightningDataModule
from lightning.pytorch.trainer.states import TrainerStatus

from litmlp.data.batches import Batch, Batches, Order, ShuffledBatches
from litmlp.data.splits import Split
from litmlp.errors import LitmlpError

# A table stays on a GPU if it takes at most this share of the free memory.
DEVICE_SHARE = 0.4
TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
BATCH_HOOKS = ("val_dataloader", "test_dataloader", *TRANSFER_HOOKS)


class EpochCounter:
    """Counts the passes over a loader that is used without its DataModule."""

    def __init__(self) -> None:
        self.epoch = -1

    def start_epoch(self) -> tuple[int, int]:
        """Return the new epoch, and the number of its batches to skip."""
        self.epoch += 1
        return self.epoch, 0


class InMemoryDataModule(LightningDataModule):
    """A subclass gives `rows`, the row numbers of each split, and `tensors_on_host`."""

    rows: dict[Split, np.ndarray]
    row_weights: np.ndarray | None = None
    sampled_share = 1.0  # below 1 where the rows in memory only stand for a larger table

    def __init__(self, batch_size: int | Literal["auto"] | None) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.prepare_data_per_node = False  # a node that cannot see the download fetches its own

    @abstractmethod
    def tensors_on_host(self, split: Split, dtype: torch.dtype) -> Batch: ...

    @property
    def dtype(self) -> torch.dtype:
        is_double = self.trainer is not None and self.trainer.precision == "64-true"
        return torch.float64 if is_double else torch.float32

    @property
    def device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    @cached_property
    def _tensors(self) -> dict[tuple[Split, torch.dtype, torch.device], Batch]:
        return {}

    def is_like_training(self, split: Split) -> bool:
        """Whether the split can share the training rows' tensors."""
        return self.rows[split] is self.rows["train"]

    @torch.inference_mode(False)  # they are kept, and may be trained on after a test
    def tensors(self, split: Split) -> Batch:
        """Features and targets in the Trainer's precision and, if they fit, on its device."""
        device = self.device
        key = "train" if self.is_like_training(split) else split, self.dtype, device
        if key not in self._tensors:
            features, targets = self.tensors_on_host(split, self.dtype)
            if (
                device.type != "cuda"
                or features.nbytes < DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]
            ):
                features, targets = features.to(device), targets.to(device)
            self._tensors[key] = features, targets
        return self._tensors[key]

    def weighted(self, batches: Batches, split: Split) -> Batches:
        if self.row_weights is not None:
            weights = torch.from_numpy(self.row_weights[self.rows[split]])
            batches.weights = (weights / weights.mean()).to(batches.features)
        return batches

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if type(batch) is tuple and batch[0].device == device:
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def row_count(self, split: Split) -> int:
        return len(self.rows[split])

    @property
    def training_rows(self) -> int:
        return round(len(self.rows["train"]) / self.sampled_share)

    @property
    def rows_per_epoch(self) -> int:
        return self.training_rows

    @property
    def rows_per_step(self) -> int:
        rows = self.training_rows
        if self.batch_size == "auto":
            suitable = min(max(2 * math.sqrt(rows), 128), 2048)
            # Evened out, since a short last batch would be a noisy step in every epoch.
            return math.ceil(self.rows_per_epoch / max(1, round(self.rows_per_epoch / suitable)))
        if self.batch_size is not None and self.batch_size < 1:
            raise LitmlpError(f"--data.batch_size must be at least 1, got {self.batch_size}.")
        return min(self.batch_size or rows, rows)

    @property
    def suitable_steps(self) -> float:
        """Enough for the tabular MLP to converge. Large tables need fewer epochs than small ones."""
        rows = self.training_rows
        return max(600, min(26 * math.sqrt(rows), 105 * math.cbrt(rows)))

    @cached_property
    def shuffle_seed(self) -> int:
        """The seed of `seed_everything`, and the same in all ranks even without one."""
        seed = torch.initial_seed()
        return self.trainer.strategy.broadcast(seed) if self.trainer else seed

    @property
    def order(self) -> Order:
        trainer = self.trainer
        # No Trainer knows a loader in `trainer.fit(module, data.train_dataloader())` as ours.
        if trainer is None or trainer.state.status != TrainerStatus.RUNNING:
            return Order(self.shuffle_seed, EpochCounter().start_epoch)
        return Order(self.shuffle_seed, self._position, trainer.global_rank, trainer.world_size)

    def _position(self) -> tuple[int, int]:
        assert self.trainer is not None
        # To overfit on a few batches, every epoch must repeat the first one's.
        epoch = 0 if self.trainer.overfit_batches else self.trainer.current_epoch  # type: ignore[attr-defined]
        return epoch, self.trainer.fit_loop.batch_idx + 1

    def train_dataloader(self) -> Batches:
        batches = ShuffledBatches(*self.tensors("train"), self.rows_per_step, self.order)
        return self.weighted(batches, "train")

    def val_dataloader(self) -> Batches | list[Any]:
        return self.in_order("val")

    def test_dataloader(self) -> Batches | list[Any]:
        return self.in_order("test")

    def in_order(self, split: Split, every: int = 1) -> Batches | list[Any]:
        if not len(self.rows[split]):
            return []
        return self.own_share(self.weighted(Batches(*self.tensors(split)), split).every(every))

    def own_share(self, batches: Batches) -> Batches:
        """Under DDP, this rank's rows, unless the module would then score only those."""
        trainer = self.trainer
        members = getattr(trainer and trainer.lightning_module, "members", None)
        # A subclass that makes batches anew would lose the mark that they are a share.
        homes = (getattr(type(self), hook).__module__ for hook in BATCH_HOOKS)
        is_plain = all(home.startswith(("lightning.", "litmlp.")) for home in homes)
        if trainer and is_plain and getattr(members, "gathers_outputs", False):
            batches.keep_share(trainer.global_rank, trainer.world_size)
        return batches
