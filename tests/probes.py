"""Classes of a user's own, which tests name on the command line."""

import json
import os
import signal
import time
from pathlib import Path
from unittest import mock

import torch
from lightning import Callback, LightningDataModule, LightningModule
from torch import distributed
from torch.utils.data import DataLoader, TensorDataset

from litmlp.data import Iris
from litmlp.models import LitMLP
from litmlp.tables import Target


def probe(name, /, **arguments):
    return "--trainer.callbacks+=" + json.dumps(
        {"class_path": f"probes.{name}", "init_args": arguments}
    )


class SignalAt(Callback):
    """Signals its own process during the given batch of the run, counted from 1."""

    def __init__(self, batch: int, name: str = "SIGINT", rank: int = 0):
        self.batch, self.name, self.rank = batch, name, rank

    def on_before_backward(self, trainer, *_):
        if trainer.fit_loop.total_batch_idx + 1 == self.batch and trainer.global_rank == self.rank:
            os.kill(os.getpid(), signal.Signals[self.name])


class SignalOnce(SignalAt):
    """Goes off only where PROBE_ARMED is set, so that one config serves every start of a run."""

    def on_before_backward(self, *arguments):
        if os.environ.get("PROBE_ARMED"):
            super().on_before_backward(*arguments)


class WaitAt(Callback):
    """In a Slurm job's first start, says that the batch was reached and then slows down."""

    def __init__(self, batch: int):
        self.batch = batch

    def on_before_backward(self, trainer, *_):
        is_first_start = os.environ.get("PROBE_ARMED") and not os.environ.get("SLURM_RESTART_COUNT")
        if is_first_start and trainer.global_step >= self.batch:
            Path("reached").touch()
            time.sleep(0.2)


class Loaders(LightningDataModule):
    """A user's own data: no table, and ordinary DataLoaders."""

    num_features, outcome = 4, Target("kind", ["a", "b", "c"])

    def loader(self, rows, **options):
        features = torch.randn(rows, 4, generator=torch.Generator().manual_seed(rows))
        return DataLoader(TensorDataset(features, features[:, :3].argmax(1)), 8, **options)

    def train_dataloader(self):
        return self.loader(32, shuffle=True)

    def val_dataloader(self):
        return self.loader(13)

    def test_dataloader(self):
        return self.loader(11)


class Counting:
    """Shuffles by its own count of epochs, and notes each batch that it makes."""

    def __init__(self, features, targets):
        self.features, self.targets, self.epoch, self.done = features, targets, 0, 0

    def __iter__(self):
        rank = distributed.get_rank() if distributed.is_initialized() else 0
        random = torch.Generator().manual_seed(self.epoch)
        for rows in torch.randperm(32, generator=random).split(8)[self.done :]:
            self.done += 1
            with Path("made").open("a") as file:
                file.write("x")
            yield self.features[rows] + rank, self.targets[rows]
        self.epoch, self.done = self.epoch + 1, 0

    def state_dict(self):
        return {"epoch": self.epoch, "done": self.done}

    def load_state_dict(self, state):
        vars(self).update(state)


class StatefulLoaders(Loaders):
    def __init__(self, library: bool = False):
        super().__init__()
        self.library = library

    def train_dataloader(self):
        rows = self.loader(32).dataset
        if not self.library:
            return Counting(*rows.tensors)
        from torchdata.stateful_dataloader import StatefulDataLoader
        from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

        if distributed.is_initialized():
            return StatefulDataLoader(rows, 4, sampler=StatefulDistributedSampler(rows))
        return StatefulDataLoader(rows, 8, shuffle=True)


class NoteRows(Callback):
    """Writes the targets of the rows that this rank trains on, and the number that it tests."""

    def on_train_batch_start(self, trainer, module, batch, index):
        weight = trainer.train_dataloader.weight(index) if trainer.world_size > 1 else 1
        rows = batch[1][..., 0].reshape(-1, batch[1].shape[-2])
        with Path(f"trained{trainer.global_rank}").open("a") as file:
            print(json.dumps([trainer.current_epoch, weight, rows.tolist()]), file=file)

    def on_test_batch_start(self, trainer, module, batch, *_):
        with Path(f"tested{trainer.global_rank}").open("a") as file:
            print(len(batch[1]), file=file)


class DamageAt(Callback):
    """Does something to files while a run is under way."""

    def __init__(self, step: int, pattern: str, how: str):
        self.step, self.pattern, self.how = step, pattern, how

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step and os.environ.get("PROBE_ARMED"):
            path = min(Path().glob(self.pattern))
            # In one system call, or the thread that reads ahead could see a state in between.
            if self.how == "vanished":
                path.unlink()
            else:
                os.truncate(path, 100 if self.how == "cut short" else path.stat().st_size + 1)


class Remade(Iris):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        features, targets = batch
        return 2 * features, targets


class OwnModule(LightningModule):
    def __init__(self, rate: float = 0.1):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, features):
        return self.layer(features)

    def training_step(self, batch, batch_idx):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", self.training_step(batch, batch_idx), sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.log("test/loss", self.training_step(batch, batch_idx), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate)


class PoisonAt(Callback):
    def __init__(self, step: int):
        self.step = step

    def on_train_batch_start(self, trainer, module, *_):
        if trainer.global_step == self.step:
            next(module.parameters()).data[0] = float("nan")


class Residual(torch.nn.Module):
    """A network of a user's own, which is no plain chain and has tied weights."""

    def __init__(self, inputs: int, outputs: int, dropout: float = 0.0):
        super().__init__()
        self.first, self.norm = torch.nn.Linear(inputs, 6), torch.nn.BatchNorm1d(6)
        self.inner, self.again = torch.nn.Linear(6, 6), torch.nn.Linear(6, 6)
        self.again.weight = self.inner.weight
        self.dropout, self.last = torch.nn.Dropout(dropout), torch.nn.Linear(6, outputs)

    def forward(self, features):
        hidden = self.norm(self.first(features).tanh())
        return self.last(self.dropout(hidden + self.again(self.inner(hidden).tanh())))


class Branching(torch.nn.Linear):
    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs)

    def forward(self, features):
        return super().forward(features if features.sum() > 0 else -features)


class ForbidWaiting(Callback):
    """Makes torch raise if the host waits for the GPU between two steps, across an epoch's end."""

    def on_train_batch_start(self, trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if 5 <= trainer.global_step < 30 else "default")


class CountVotes(Callback):
    """Counts the messages between ranks that Python sends. Each makes the host wait for a GPU."""

    def on_train_start(self, *_):
        self.spies = [
            mock.patch.object(distributed, name, wraps=getattr(distributed, name)).start()
            for name in ("all_reduce", "broadcast")
        ]

    def on_train_end(self, trainer, _):
        Path(f"votes{trainer.global_rank}").write_text(str(sum(s.call_count for s in self.spies)))


class SignalAlways(Callback):
    def on_before_backward(self, *_):
        if os.environ.get("PROBE_ARMED") and signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
            os.kill(os.getpid(), signal.SIGTERM)


class Subclass(LitMLP):
    pass


class EpochStartModule(OwnModule):
    """Its `on_train_epoch_start` draws a random attribute, and lowers the learning rate."""

    def on_train_epoch_start(self):
        self.scale = 1 + torch.rand(())
        self.optimizers().param_groups[0]["lr"] *= 0.9

    def training_step(self, batch, batch_idx):
        return self.scale * super().training_step(batch, batch_idx)

    def validation_step(self, batch, batch_idx):
        self.log("val/loss", super().training_step(batch, batch_idx))

    def test_step(self, batch, batch_idx):
        self.log("test/loss", super().training_step(batch, batch_idx))

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches > 0
        return super().configure_optimizers()


class LoadersWithWorkers(Loaders):
    def train_dataloader(self):
        return self.loader(800, shuffle=True, num_workers=1)


class SignalProcessGroup(SignalOnce):
    def on_before_backward(self, trainer, *_):
        if os.environ.get("PROBE_ARMED") and trainer.global_step + 1 == self.batch:
            os.killpg(0, signal.Signals[self.name])
