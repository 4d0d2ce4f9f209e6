"""Row 12: 90% intervals on the suite's regressions."""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.measuring import Options, Result
from benchmarks.peer_jobs import LEVEL
from benchmarks.peers import ask_peer
from benchmarks.tables import cases, summary


def interval_score(actual: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    """Winkler's: the width, plus a penalty for the distance by which a value lies outside."""
    outside = np.maximum(low - actual, 0) + np.maximum(actual - high, 0)
    return float(np.mean(high - low + 2 / (1 - LEVEL) * outside))


def against_catboost(options: Options) -> Iterator[Result]:
    found = {}
    for case in (each for each in cases(options) if each.task == "regression"):
        case.fit_and_predict("--trainer.logger=false")
        plain = case.error()
        case.fit_and_predict("--trainer.logger=false", f"--interval={LEVEL}")
        actual = pd.read_csv("test.csv")[case.target].to_numpy()
        low, high = (
            pd.read_csv("out.csv")[[f"{case.target}_low", f"{case.target}_high"]].to_numpy().T
        )
        theirs = np.array(ask_peer("catboost_intervals", case.target))
        found[case.name] = {
            "coverage": np.mean((low <= actual) & (actual <= high)),
            "score": interval_score(actual, low, high) / interval_score(actual, *theirs),
            "error": case.error() / plain,
        }
        print(
            case.name, {k: round(float(v), 3) for k, v in found[case.name].items()}, file=sys.stderr
        )
    table = pd.DataFrame(found).T
    work, coverage = f"{len(table)} regressions", table["coverage"]
    spread = f"mean coverage (from {coverage.min():.0%} to {coverage.max():.0%})"
    yield Result(work, spread, coverage.mean(), at_least=0.88, at_most=0.92)
    yield summary(work, table["score"], "interval score over CatBoost's", at_most=0.95)
    yield summary(work, table["error"], "RMSE over that without intervals")
