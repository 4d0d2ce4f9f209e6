"""Row 14: a table that is too large for memory."""

import re
import shutil
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.large import PLAIN_MLP, made_up_rows
from benchmarks.measuring import Options, Result, cost, median_ratio
from benchmarks.peers import ask_peer
from litmlp.config.recipes import TABLE
from litmlp.data import Table
from litmlp.data.batches import ShuffledBatches

ROWS, ROWS_IN_A_FILE = 20_000_000, 500_000
CAP = 2 * 10**9
PEERS = {
    "rows": "litdata's `StreamingDataset` of rows",
    "batches": "litdata's, of batches that are fixed beforehand",
    "parquet": "a `StatefulDataLoader` over pyarrow's batches",
}


class HeldInMemory(Table):
    """The same prepared rows, as tensors."""

    def train_dataloader(self) -> ShuffledBatches:
        features, targets = map(torch.cat, zip(*super().train_dataloader(), strict=True))
        return ShuffledBatches(features, targets, self.rows_per_step, self.order)


def files(rows: int) -> Path:
    folder = Path(f"parquet{rows}")
    if not folder.exists():
        folder.mkdir()
        for number in range(rows // ROWS_IN_A_FILE):
            made_up_rows(ROWS_IN_A_FILE, seed=number).to_parquet(folder / f"{number:03}.parquet")
    return folder


def one_epoch(rows: int, *flags: object, ranks: int = 1, held: bool = False) -> tuple[float, float]:
    """The rows that it trained on in a second, and the peak memory of any rank."""
    data = ["--config", TABLE, "--data", f"{__name__}.HeldInMemory"] if held else []
    data += ["--data.path", files(rows), "--data.cache_dir", "cache", *PLAIN_MLP.split()]
    length = "--trainer.max_epochs 1 --model.patience null --trainer.accelerator cpu"
    run = cost(
        "fit", *data, *length.split(), *flags, ranks=ranks, cap=None if held else CAP, threads=1
    )
    return _rate(run.printed), run.peak


def default_model_rate(ranks: int) -> float:
    flags = "--data.target y --data.cache_dir cache --baselines false --model.patience null"
    flags += " --trainer.max_epochs 1 --trainer.val_check_interval 1.0 --trainer.accelerator cpu"
    run = cost(
        "fit", "--data.path", files(ROWS // 10), *flags.split(), ranks=ranks, cap=CAP, threads=1
    )
    return _rate(run.printed)


def peer_rate(kind: str) -> float:
    """On fewer rows, since its steps are all alike. Row by row, one file takes long enough."""
    folder = files(ROWS_IN_A_FILE if kind == "rows" else ROWS // 10)
    return ask_peer(kind, str(folder), script="peer_loaders")


def _rate(printed: str) -> float:
    trained = int(re.findall(r"([\d,]+) (?:training|rows in)", printed)[0].replace(",", ""))
    return trained / float(re.findall(r"took ([\d.]+) s", printed)[0])


def twenty_million_rows(options: Options) -> Iterator[Result]:
    # With an empty cache and test rows, so that the peaks are those of every step of a run.
    peaks = []
    for rows, ranks in (ROWS // 10, 1), (ROWS, 1), (ROWS, 2):
        peaks.append(one_epoch(rows, "--data.test_size", 0.2, ranks=ranks)[1])
        shutil.rmtree("cache")
    work = f"a run on {ROWS:,} rows"
    yield Result(
        work, "peak memory over that for a tenth of them", peaks[1] / peaks[0], at_most=1.3
    )
    yield Result(f"{work}, two ranks", "a rank's peak memory over 2 GB", peaks[2] / CAP, at_most=1)

    rounds = [
        {
            "ours": one_epoch(ROWS)[0],
            "held": one_epoch(ROWS, held=True)[0],
            "two": one_epoch(ROWS, ranks=2)[0],
            **{kind: peer_rate(kind) for kind in PEERS},
        }
        for _ in range(options.repeats)
    ]

    def ratio(top: str, bottom: str) -> float:
        return statistics.median(each[top] / each[bottom] for each in rounds)

    print(f"Rows in a second: {rounds}", file=sys.stderr)
    work = f"an epoch of {ROWS:,} rows"
    yield Result(work, "speed over the same rows' in memory", ratio("ours", "held"), at_least=0.8)
    yield Result(f"{work}, two ranks", "speed over one rank's", ratio("two", "ours"), at_least=1.5)
    yield Result(
        "the default model on a tenth of them, two ranks",
        "speed over one rank's",
        median_ratio(
            partial(default_model_rate, 2), partial(default_model_rate, 1), options.repeats
        ),
    )
    for kind, name in PEERS.items():
        yield Result(work, f"speed over {name}", ratio("ours", kind), 2 if kind == "rows" else None)
