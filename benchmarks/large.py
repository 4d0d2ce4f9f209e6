"""Rows 7 to 9: a million rows, a GPU, and predicting."""

import os
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from torch import nn

import litmlp as package
from benchmarks.baselines import Problem, plain_loop
from benchmarks.measuring import (
    Options,
    Result,
    cost,
    litmlp,
    median_ratio,
    seconds,
    seconds_per_epoch,
)
from benchmarks.recipes import sequential
from litmlp.data import Table
from litmlp.tables import write_table

ROWS, COLUMNS = 1_000_000, 30
PLAIN_MLP = (
    "--data.target y --data.folds 1 --data.scaling standard --data.batch_size 1024 "
    "--data.test_size 0 --data.val_size 0.02 --model.network MLP --model.network.hidden [64,32] "
    "--model.optimizer Adam --model.optimizer.weight_decay 0 --model.scheduler null"
)


def made_up_rows(rows: int, seed: int = 0) -> pd.DataFrame:
    values = np.random.default_rng(seed).normal(size=(rows, COLUMNS)).round(4)
    is_positive = values[:, 0] * values[:, 1] + values[:, 2] > 0
    return pd.DataFrame(values).add_prefix("x").assign(y=is_positive.astype(int))


def table(rows: int) -> Path:
    if not (path := Path(f"rows{rows}.csv")).exists():
        write_table(made_up_rows(rows), path)
    return path


def epoch_speed_up(options: Options, device: str) -> float:
    data = Table(
        path=str(table(ROWS)), target="y", folds=1, scaling="standard", test_size=0, val_size=0.02
    )
    network = partial(sequential, [COLUMNS, 64, 32, 1], nn.ReLU)
    problem = Problem(
        data.tensors("train"),
        data.tensors("val"),
        network,
        nn.BCEWithLogitsLoss(),
        torch.optim.Adam,
        1024,
    )
    flags = "--data.path", table(ROWS), *PLAIN_MLP.split(), "--trainer.accelerator", device
    return median_ratio(
        lambda: seconds(partial(plain_loop, problem, 1, device)),
        lambda: seconds_per_epoch(lambda n: litmlp("fit", *flags, "--trainer.max_epochs", n), 6),
        options.repeats,
    )


def growth(work: str, options: Options, *command: object) -> Iterator[Result]:
    """`command` ends with the flag that takes the file."""
    files = [table(rows) for rows in (1000, ROWS // 10, ROWS)]
    rounds = [[cost(*command, file)[:2] for file in files] for _ in range(options.repeats)]
    start_up, small, large = np.median(rounds, axis=0)
    ratios = (large - start_up) / (small - start_up)
    for what, ratio in zip(("time", "memory"), ratios, strict=True):
        yield Result(work, f"{what} above start-up, over that for 100,000 rows", ratio, at_most=11)


def a_million_rows(options: Options) -> Iterator[Result]:
    yield Result(
        "an epoch of 1,000,000 rows",
        "speed over a plain loop's",
        epoch_speed_up(options, "cpu"),
        at_least=5,
    )
    fit = f"fit {PLAIN_MLP} --trainer.max_epochs 1 --trainer.accelerator cpu --data.path"
    yield from growth("from that file to one epoch", options, *fit.split())


def default_model_growth(options: Options) -> Iterator[Result]:
    fit = "fit --name grown --data.target y --trainer.accelerator cpu --data.path"
    yield from growth("from 1,000,000 rows to the default model", options, *fit.split())
    predict = "predict --ckpt_path lightning_logs/grown/version_0 --output out.csv --input"
    yield from growth("its `predict` on 1,000,000 rows", options, *predict.split())


def predicting(options: Options) -> Iterator[Result]:
    import onnxruntime

    for name, flags in (
        ("row 7's network", PLAIN_MLP.split()),
        ("the default model", ["--data.target", "y"]),
    ):
        litmlp(
            "fit", "--data.path", table(5000), *flags, "--trainer.max_epochs", 2, "--name", "served"
        )
        run = max(Path("lightning_logs/served").iterdir(), key=os.path.getmtime)
        loaded, sample = package.load(run), pd.read_csv(table(5000))
        ours = partial(
            litmlp, "predict", "--ckpt_path", run, "--input", table(ROWS), "--output", "out.csv"
        )
        ratio = median_ratio(
            partial(seconds, usual_prediction(loaded, sample)),
            partial(seconds, ours),
            options.repeats,
        )
        yield Result(
            f"`predict` on 1,000,000 rows, {name}",
            "speed over pandas, scikit-learn and torch",
            ratio,
            at_least=2,
        )

        litmlp("export", "--ckpt_path", run, "--output", "model.onnx")
        session, row = onnxruntime.InferenceSession("model.onnx"), sample.head(1).drop(columns="y")
        calls = (
            partial(loaded.predict, row),
            partial(session.run, None, {k: v.to_numpy() for k, v in row.items()}),
        )
        ratio = median_ratio(
            *(partial(timeit.timeit, call, number=100) for call in calls), options.repeats
        )
        yield Result(
            f"one row through ONNX, {name}",
            "speed over `litmlp.load(...).predict`'s",
            ratio,
            at_least=10,
        )


def usual_prediction(loaded: package.Predictor, sample: pd.DataFrame) -> Callable[[], None]:
    columns = loaded.data.preparation.schema.numbers
    steps = [
        StandardScaler(),
        *[QuantileTransformer(n_quantiles=17)] * loaded.data.preparation.statistics.robust,
    ]
    transformer = make_column_transformer(*((step, columns) for step in steps)).fit(sample)

    @torch.no_grad()
    def predict() -> None:
        features = torch.from_numpy(transformer.transform(pd.read_csv(table(ROWS)))).float()
        chance = (
            torch.cat([loaded.model(part) for part in features.split(4096)]).sigmoid().numpy()[:, 0]
        )
        answers = {
            "y": (chance > 0.5).astype(int),
            "probability_0": 1 - chance,
            "probability_1": chance,
        }
        pd.DataFrame(answers).to_csv("usual.csv", index_label="row")

    return predict
