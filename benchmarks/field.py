"""Rows 10 and 11: the default table model's error and time on whole tables, with text and in time order."""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.measuring import Options, Result
from benchmarks.tables import Case, suite_folder, summary, times_against


def cases(options: Options, seed: int = 0, trait: str | None = None) -> Iterator[Case]:
    """In time order, seed n leaves out the last n tenths."""
    folder = suite_folder(options).with_name("field")
    for entry in pd.read_csv(folder / "index.csv", keep_default_na=False).to_dict("records"):
        if trait not in (None, entry["trait"]):
            continue
        target, time = entry["target"], entry["time"]
        frame = pd.read_csv(folder / entry["file"], na_values=["?", entry["missing"]])
        frame = frame.drop(columns=[*filter(None, entry["drop"].split("|"))]).dropna(subset=target)
        if time:
            frame = frame.sort_values(time, kind="stable").head(len(frame) * (10 - seed) // 10)
            is_late = frame[time] >= frame[time].iloc[len(frame) * 3 // 4]
            parts = frame[~is_late], frame[is_late]
        else:
            classes = None if entry["task"] == "regression" else frame[target]
            parts = train_test_split(frame, test_size=0.25, random_state=seed, stratify=classes)
        for name, part in zip(("train", "test"), parts, strict=True):
            part.to_csv(f"{name}.csv", index=False)
        yield Case(entry["name"], target, entry["task"], ("--data.time", time) if time else ())


def accuracy(options: Options) -> Iterator[Result]:
    peers = pd.read_csv(suite_folder(options).with_name("field") / "peers.csv")
    best, ratios = peers.groupby("table")["error"].min(), {}
    for case in cases(options):
        case.fit_and_predict("--trainer.logger=false")
        ratios[case.name] = case.error() / best[case.name]
        print(f"{case.name}: {ratios[case.name]:.3f}x", file=sys.stderr)
    measured = "error over the better of CatBoost's and skrub's"
    yield summary(f"{len(ratios)} whole tables", pd.Series(ratios), measured, at_most=0.87)


def time_against_catboost(options: Options) -> Iterator[Result]:
    table = times_against(
        "catboost", cases(options), {"litmlp": Case.fit_and_predict}, options.repeats
    )
    each = table["catboost"] / table["litmlp"]
    measured = f"speed over CatBoost's (median {each.median():.1f}x, lowest {each.min():.2f}x on {each.idxmin()})"
    yield Result(
        f"{len(each)} whole tables, through the command line",
        measured,
        np.exp(np.log(each).mean()),
        at_least=2,
    )
