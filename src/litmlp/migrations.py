"""Earlier formats, converted in memory as they are opened. No other file knows of them.

Format 1 kept neither the split nor the rules by which cells were read. Both are filled in here as
that release had them, also where today's would differ, since the weights were trained on them.
"""

import copy
import re
from functools import partial
from typing import Any

import numpy as np

from litmlp.tables.distinct import GAP_WORDS
from litmlp.tables.labels import group_codes
from litmlp.tables.names import column_name
from litmlp.tables.numbers import CURRENCY_CODE, plain_numbers
from litmlp.tables.target import type_of_labels
from litmlp.tables.units import unit_key

FORMAT_1_ID_NAME = re.compile(
    r"(?i:(^|[^a-z])(id|uuid|guid|key)s?$|^(no\.?|nr|#|index|row|id[_ ].*)$)|[a-z](Id|ID)$"
)


def migrate(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Changes the checkpoint in place, and returns it. The DataModule migrates its own state."""
    version = checkpoint.get("litmlp", {}).get("format")
    if version == 1:
        _migrate_format_1(checkpoint)
    if version in (1, 2):
        _migrate_format_2(checkpoint)
    return checkpoint


def _migrate_format_2(checkpoint: dict[str, Any]) -> None:
    """Format 2 selected the weights of every module by `val/loss`, if the module logged it."""
    config = checkpoint["litmlp"]["settings"]
    for key, value in {"monitor": None, "metric_mode": None, "keep_weights": "best"}.items():
        config.setdefault(key, value)
    if best := checkpoint.get("callbacks", {}).get("BestWeights"):
        best.update(monitor="val/loss", mode="min")
    if saved := checkpoint.get("callbacks", {}).get("Checkpoints"):
        saved.setdefault("callback_metrics", {})
        positions = saved.get("loader", [])
        saved["loader"] = [{"state": position and position["state"]} for position in positions]


def _migrate_format_1(checkpoint: dict[str, Any]) -> None:
    # An estimator's checkpoint left the layers to their default.
    network = checkpoint["litmlp"]["settings"].get("model", {}).get("init_args", {}).get("network")
    if isinstance(network, dict) and str(network.get("class_path")).endswith(".TabularMLP"):
        network.setdefault("init_args", {}).setdefault("hidden", [96, 96, 96])
    # Format 1 had the module and the checkpoint callback keep what other callbacks keep now.
    if (points := checkpoint.pop("operating_points", None)) is not None:
        checkpoint["calibration"] = {"operating_points": points}
    callbacks = checkpoint.get("callbacks", {})
    if "average" in checkpoint:
        callbacks["Averaging"] = {"average": checkpoint.pop("average")}
    best = callbacks.get("Checkpoints", {}).pop("best", None)
    if best and best["loss"].isfinite().any():
        callbacks["BestWeights"] = best


def current_data_state(state: dict[str, Any]) -> dict[str, Any]:
    """A DataModule's state. From format 1, its split is a function of the DataModule."""
    if "split" in state:
        return state
    old = state["preparation"]
    statistics, target = old["statistics"], old["target"]
    columns = [_column(each) for each in old["schema"]["columns"]]
    preparation = {
        "schema": {"columns": columns, "stated": {}, "seen": _ranges(columns, statistics)},
        "statistics": statistics | {"embedded": [(i, n, n) for i, n in statistics["embedded"]]},
        "target": target
        | {"spelling": _spelling(target["spelling"]), "label_type": _label_type(target["labels"])},
    }
    unfilled = {"checksum": None, "options": {"fill_merged": False}, "rows": None}
    state = state | {"preparation": preparation, "has_fitted_texts": False, "forward_folds": 0}
    return state | {"split": _split, "files": [unfilled] * 3}


def _label_type(labels: list[str]) -> str:
    return type_of_labels(labels) if labels else "str"


def _column(old: dict[str, Any]) -> dict[str, Any]:
    column = {"name": old["name"], "kind": old["kind"]}
    match old["kind"]:
        case "number":
            return column | {"spelling": _spelling(old["spelling"])}
        case "boolean":
            return column
        case "date" if old["parts"]:
            return column | {"day_first": old["day_first"], "parts": old["parts"]}
        case "category":
            return column | {"vocabulary": {"labels": old["labels"]}}
    return column | {"reason": "the run was trained without it"}


def _spelling(old: dict[str, Any]) -> dict[str, Any]:
    """Its `unit` held the currency too, and no other unit was converted."""
    sign = r"[A-Z]{0,2}[$\u00a2-\u00a5\u20a0-\u20c0]"
    parts = re.fullmatch(rf"({sign}|{CURRENCY_CODE}|Rs\.?)?(.*)", old["unit"])
    currency, unit = parts.groups("") if parts else ("", "")
    factors = {unit_key(unit): 1} if unit else {"%": 0.01}  # as a workbook holds a percentage
    return old | {"currency": currency, "unit": unit, "factors": factors}


def _ranges(columns: list[dict[str, Any]], statistics: dict[str, Any]) -> dict[str, Any]:
    """Only the numbers that have a rank still show their range."""
    widths = {"number": 1, "boolean": 1}
    sources = [
        c["name"] for c in columns for _ in range(widths.get(c["kind"], len(c.get("parts", []))))
    ]
    firsts = {sources.index(name): name for name in sources}
    ranked = zip(statistics["ranked"], statistics["knots"], strict=True)
    return {firsts[i]: (0.0, knots[0], knots[-1]) for i, knots in ranked if i in firsts}


def _split(data: Any) -> Any:
    """Today's splitter is still format 1's, once it is given the guesses that format 1 made."""
    # Not at the top, since the DataModules import this file.
    from litmlp.data.splits import Splitter
    from litmlp.data.stored import StoredSplit

    table, target = data.table, data.outcome
    old = copy.copy(data)
    old.stored_split, old.group_column, old.group_gaps = None, _group_column(data), GAP_WORDS
    classes = target.vocabulary.sorted_codes(table[target.name]) if target.labels else None
    old.splitter = Splitter(data.split_seed, classes, old.groups)
    old.split_in_time, old.deal_folds = (
        partial(_split_in_time, old),
        lambda: old.splitter.folds(old.rows["train"], old.folds),
    )
    old.without_test_groups = lambda rows, _: rows
    if getattr(data, "time", None) is not None:
        cells = old.main_rows[column_name(table, data.time)]
        # It took 11.2019 for a number.
        is_number = plain_numbers(cells) is not None and not re.search("(?i)date", str(cells.name))
        old.moments = plain_numbers(cells) if is_number else old.clock.read(old.main_rows)
    return StoredSplit(old.rows, old.fold_of_row, old.group_column, len(table))


def _split_in_time(data: Any, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Only the test rows were the latest. Validation was at random."""
    test = data.rows_by_file.get("test_path", rows[:0])
    if not data.test_path and (count := len(data.hold_out_test(rows)[1])):
        is_late = data.moments >= np.sort(data.moments)[-count]
        rows, test = rows[~is_late], rows[is_late]
    if data.val_path:
        return {"train": rows, "val": data.rows_by_file["val_path"], "test": test}
    return data.with_validation(rows, test)


def _group_column(data: Any) -> str | None:
    """Of the identifiers that several rows share, the one with the fewest values."""
    table = data.table
    if data.group is not None:
        return column_name(table, data.group)
    if not hasattr(data, "kinds"):
        return None
    stated = {column_name(table, name): kind for name, kind in (data.kinds or {}).items()}
    sizes = {}
    for name in table.columns.drop(data.target_column):
        if name not in stated and not FORMAT_1_ID_NAME.search(name):
            continue
        codes = group_codes(table[name], GAP_WORDS)
        is_dropped_id = (
            name in data.dropped_columns and codes.max() >= 19 and _is_whole(table[name])
        )
        is_id = name in data.preparation.schema.identifiers or is_dropped_id
        if stated.get(name, "identifier" * is_id) == "identifier":
            sizes[name] = codes.max() + 1 if codes.max() + 1 < (codes >= 0).sum() else None
    repeated = {name: size for name, size in sizes.items() if size is not None}
    return min(repeated, key=repeated.__getitem__, default=None)


def _is_whole(cells: Any) -> bool:
    numbers = plain_numbers(cells)
    return numbers is None or not np.nanmax(numbers % 1, initial=0)
