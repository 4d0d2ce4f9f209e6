"""Other ways to stream rows to Lightning. This runs in the peers' environment, and prints JSON."""

import json
import logging
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

import litdata
import numpy as np
import pytorch_lightning as lightning
import torch
from litdata.streaming import Cache
from pyarrow import dataset
from torch import Tensor, nn
from torchdata.stateful_dataloader import StatefulDataLoader

BATCH = 1024


class Module(lightning.LightningModule):
    """Row 7's network, with no validation, logs or checkpoints."""

    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1)
        )
        self.rows = 0

    def training_step(self, rows: Tensor) -> Tensor:
        self.rows += len(rows)
        return nn.functional.binary_cross_entropy_with_logits(self.net(rows[:, :-1]), rows[:, -1:])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


class ParquetBatches(torch.utils.data.IterableDataset):
    """Straight from the files, shuffled only within what Arrow reads at once."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def __iter__(self) -> Iterator[Tensor]:
        for part in dataset.dataset(self.folder).to_batches(use_threads=False):
            rows = torch.from_numpy(np.column_stack(part.columns).astype(np.float32))
            yield from rows[torch.randperm(len(rows))].split(BATCH)


def in_litdata(name: str, items: Iterable[Tensor], batch_size: int | None) -> Iterable[Tensor]:
    if not Path(name, "index.json").exists():
        Path(name).mkdir(exist_ok=True)
        cache = Cache(name, chunk_bytes="64MB")
        for number, item in enumerate(items):
            cache[number] = item
        cache.done()
        cache.merge()
    rows = litdata.StreamingDataset(name, shuffle=True)
    if batch_size is None:
        return litdata.StreamingDataLoader(rows, batch_size=1, collate_fn=lambda items: items[0])
    return litdata.StreamingDataLoader(rows, batch_size=batch_size)


def rows_per_second(kind: str, folder: str) -> float:
    batches = ParquetBatches(folder)
    if kind == "rows":
        loader = in_litdata(kind, (row for batch in batches for row in batch), BATCH)
    elif kind == "batches":
        loader = in_litdata(kind, batches, None)
    else:
        loader = StatefulDataLoader(batches, batch_size=None)
    module, trainer = Module(), lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
    started = time.perf_counter()
    trainer.fit(module, loader)
    return module.rows / (time.perf_counter() - started)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(json.dumps(rows_per_second(*sys.argv[1:])))
