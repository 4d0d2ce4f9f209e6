"""What the peers are timed on. This runs in their environment, and prints its answer as JSON."""

import json
import sys
import time
import timeit
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

LEVEL = 0.9
QUIET = {"thread_count": 1, "verbose": False, "allow_writing_files": False}


def tables() -> list[pd.DataFrame]:
    return [pd.read_csv(f"{name}.csv", na_values=[" "]) for name in ("train", "test")]


def seconds_after_imports(work: Callable[..., object], **briefly: int) -> float:
    work(**briefly)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def realmlp_seconds(target: str, task: str) -> float:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    training, test = tables()

    def fit_and_predict(**options: int) -> None:
        options |= {"n_threads": 1, "random_state": 0}
        if task == "regression":
            model = RealMLP_TD_Regressor(device="cpu", **options)
        else:
            model = RealMLP_TD_Classifier(
                device="cpu", val_metric_name="cross_entropy", use_ls=False, **options
            )
        targets, features = training[target], training.drop(columns=target)
        # RealMLP takes no gaps in numbers.
        fills = features.median(numeric_only=True).to_dict()
        texts = {name: "category" for name in features if name not in fills}
        model.fit(features.fillna(fills).astype(texts), targets)
        model.predict(test[features.columns].fillna(fills).astype(texts))

    return seconds_after_imports(fit_and_predict, n_epochs=1)


def for_catboost(target: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series, dict[str, list[str]]]:
    """Dates in parts, strings as categories, and phrases also as lower-cased text."""
    import skrub

    training, test = tables()
    dates = skrub.DatetimeEncoder(add_weekday=True, add_day_of_year=True)
    prepare = skrub.TableVectorizer(
        datetime=dates, low_cardinality="passthrough", high_cardinality="passthrough"
    )
    known = prepare.fit_transform(training.drop(columns=target))
    both = pd.concat([known, prepare.transform(test.drop(columns=target))], ignore_index=True)
    strings = list(both.select_dtypes(exclude="number"))
    both[strings] = both[strings].astype(object).fillna("").astype(str)
    phrases = [
        name
        for name in strings
        if both[name].nunique() > 100 and both[name].str.contains(" ").mean() > 0.2
    ]
    both = both.assign(**{f"{name} (text)": both[name].str.lower() for name in phrases})
    kinds = {"cat_features": strings, "text_features": [f"{name} (text)" for name in phrases]}
    return both[: len(known)], both[len(known) :], training[target], kinds


def catboost_seconds(target: str, task: str) -> float:
    from catboost import CatBoostClassifier, CatBoostRegressor

    def fit_and_predict(**options: int) -> None:
        training, test, targets, kinds = for_catboost(target)
        model = (CatBoostRegressor if task == "regression" else CatBoostClassifier)(
            **QUIET, **options
        )
        model.fit(training, targets, **kinds).predict(test, thread_count=1)

    return seconds_after_imports(fit_and_predict, iterations=1)


def catboost_intervals(target: str) -> list[list[float]]:
    """Quantile regression, conformalised on a fifth of the training rows. Gives the lows and highs."""
    from catboost import CatBoostRegressor

    training, test, targets, kinds = for_catboost(target)
    is_held = np.random.default_rng(0).permutation(len(training)) < len(training) / 5
    loss = f"MultiQuantile:alpha={(1 - LEVEL) / 2:.3g},{(1 + LEVEL) / 2:.3g}"
    model = CatBoostRegressor(loss_function=loss, **QUIET)
    model.fit(
        training[~is_held],
        targets[~is_held],
        cat_features=kinds["cat_features"],
        text_features=kinds["text_features"] or None,
    )
    (low, high), actual = model.predict(training[is_held]).T, targets[is_held]
    rank = int(np.ceil(LEVEL * (is_held.sum() + 1)))
    margin = np.sort(np.maximum(low - actual, actual - high))[rank - 1]
    return (model.predict(test) + np.array([-margin, margin])).T.tolist()


def skrub_row_seconds(target: str) -> float:
    import skrub

    training, test = tables()
    model = skrub.tabular_pipeline("classifier").fit(
        training.drop(columns=target), training[target]
    )
    row = test.drop(columns=target).head(1)
    return min(timeit.repeat(lambda: model.predict(row), number=10, repeat=5)) / 10


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
