"""Rows 5, 6 and 9: the default table model's error and time on the suite of real tables."""

import os
import sys
import timeit
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn import metrics
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks.measuring import Options, Result, litmlp, median_ratio, seconds
from benchmarks.peers import ask_peer
from litmlp import Classifier, LitmlpError, Regressor, load

MOST_ROWS = 5000


@dataclass(frozen=True)
class Case:
    """One table, whose split lies in train.csv and test.csv."""

    name: str
    target: str
    task: str
    flags: tuple[str, ...] = ()

    def fit_and_predict(self, *flags: str) -> None:
        data = "--data.path", "train.csv", "--data.target", self.target, "--data.task", self.task
        litmlp("fit", *data, "--data.test_size", 0, "--name", self.name, *self.flags, *flags)
        run = max(Path("lightning_logs", self.name).iterdir(), key=os.path.getmtime)
        litmlp("predict", "--ckpt_path", run, "--input", "test.csv", "--output", "out.csv")

    def through_the_estimator(self) -> None:
        training, test = (pd.read_csv(f"{name}.csv") for name in ("train", "test"))
        estimator = Regressor() if self.task == "regression" else Classifier()
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(training.drop(columns=self.target), training[self.target])
            estimator.predict(test.drop(columns=self.target))

    def error(self) -> float:
        actual, found = pd.read_csv("test.csv", dtype=str)[self.target], pd.read_csv("out.csv")
        if self.task == "regression":
            return metrics.root_mean_squared_error(actual.astype(float), found[self.target])
        probabilities = found.filter(like="probability_")
        classes = pd.Index(probabilities.columns).get_indexer("probability_" + actual.str.strip())
        if self.task == "binary":
            return 1 - metrics.roc_auc_score(classes, probabilities.iloc[:, 1])
        return metrics.log_loss(classes, probabilities, labels=range(probabilities.shape[1]))


def suite_folder(options: Options) -> Path:
    if options.data_dir is None or not (options.data_dir / "suite/index.csv").exists():
        raise LitmlpError("This row needs --data_dir DIR, with the tables in DIR/suite.")
    return options.data_dir / "suite"


def cases(options: Options, seed: int = 0) -> Iterator[Case]:
    folder = suite_folder(options)
    for entry in pd.read_csv(folder / "index.csv", keep_default_na=False).to_dict("records"):
        frame = pd.read_csv(folder / entry["file"]).drop(columns=entry["drop"].split())
        frame = frame.sample(min(len(frame), MOST_ROWS), random_state=seed)
        classes = None if entry["task"] == "regression" else frame[entry["target"]]
        parts = train_test_split(frame, test_size=0.25, random_state=seed, stratify=classes)
        for name, part in zip(("train", "test"), parts, strict=True):
            part.to_csv(f"{name}.csv", index=False)
        yield Case(entry["name"], entry["target"], entry["task"])


def errors(cases: Iterable[Case], *flags: str) -> pd.Series:
    found = {}
    for case in cases:
        case.fit_and_predict("--trainer.logger=false", *flags)
        found[case.name] = case.error()
    return pd.Series(found)


def summary(work: str, ratios: pd.Series, measured: str, at_most: float | None = None) -> Result:
    spread = f"median {ratios.median():.2f}x, worst {ratios.max():.2f}x on {ratios.idxmax()}"
    return Result(
        work, f"{measured} ({spread})", float(np.exp(np.log(ratios).mean())), at_most=at_most
    )


def accuracy(options: Options) -> Iterator[Result]:
    peers = pd.read_csv(suite_folder(options) / "peers.csv").pivot(
        index="table", columns="peer", values="error"
    )
    ours = errors(cases(options))
    for peer in [
        "realmlp_bagged",
        "catboost",
        *peers.columns.difference(["realmlp_bagged", "catboost"]),
    ]:
        target = 0.93 if peer in ("realmlp_bagged", "catboost") else None
        yield summary(
            f"{len(ours)} tables", (ours / peers[peer]).dropna(), f"error over `{peer}`'s", target
        )


def times_against(
    peer: str, cases: Iterable[Case], ours: dict[str, Callable[[Case], object]], repeats: int
) -> pd.DataFrame:
    """Seconds on one thread, with a row for each table. The peer's column comes first."""
    threads, times = torch.get_num_threads(), {}
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for case in cases:
            if not times:
                case.fit_and_predict("--trainer.max_steps=1")  # the first run pays for imports
            contenders = {peer: partial(ask_peer, f"{peer}_seconds", case.target, case.task)}
            contenders |= {
                name: partial(seconds, partial(work, case)) for name, work in ours.items()
            }
            rounds = [{name: timed() for name, timed in contenders.items()} for _ in range(repeats)]
            times[case.name] = pd.DataFrame(rounds).median()
            print(case.name, times[case.name].round(1).to_dict(), file=sys.stderr)
    torch.set_num_threads(threads)
    return pd.DataFrame(times).T


def time_against_realmlp(options: Options) -> Iterator[Result]:
    ours = {"the command line": Case.fit_and_predict, "the estimators": Case.through_the_estimator}
    table = times_against("realmlp", cases(options), ours, options.repeats)
    for name in ours:
        each = table["realmlp"] / table[name]
        measured = f"speed over one RealMLP's, in total (median {each.median():.1f}x, lowest {each.min():.1f}x)"
        yield Result(
            f"{len(table)} tables, through {name}",
            measured,
            table["realmlp"].sum() / table[name].sum(),
            at_least=8 if name == "the estimators" else None,
        )


def one_row(options: Options) -> Iterator[Result]:
    case = next(each for each in cases(options) if each.name == "telco_churn")
    case.fit_and_predict("--trainer.max_epochs=1")
    loaded = load(max(Path("lightning_logs", case.name).iterdir(), key=os.path.getmtime))
    row = pd.read_csv("test.csv", na_values=[" "]).drop(columns=case.target).head(1)
    ratio = median_ratio(
        partial(ask_peer, "skrub_row_seconds", case.target),
        lambda: min(timeit.repeat(partial(loaded.predict, row), number=10, repeat=5)) / 10,
        options.repeats,
    )
    yield Result(
        "one row of `telco_churn` from Python", "speed over skrub's pipeline", ratio, at_least=10
    )
