"""A `Result`'s scores as tables: by split, by target, by member and by rank."""

import re
from collections.abc import Iterator

from litmlp.console import counted, number
from litmlp.data.splits import SPLIT_NAMES
from litmlp.report.blocks import Block, TextTable
from litmlp.report.ensemble import STATISTICS
from litmlp.report.result import Result
from litmlp.tasks.ranking import TOP_PERCENTS

COLUMNS: dict[str, str] = {**SPLIT_NAMES, "baseline": "baseline"}  # type: ignore[dict-item]
# Entries of metrics.json that are shown apart from the table of scores.
DETAILS = ("members", "interval", "top", "threshold", "against", "seen", "unseen")
OF_A_THIRD = re.compile(r"(^|/)(coverage|width)_(narrow|wide)$")
THIRDS = {"": "all rows", "_narrow": "the narrowest third", "_wide": "the widest third"}


def main_scores(scores: dict[str, float]) -> dict[str, float]:
    """The model's own, without the baseline's and the details."""
    return {k: v for k, v in scores.items() if k.partition("/")[0] not in ("baseline", *DETAILS)}


def by_split(result: Result, *, of_each_target: bool = False) -> Iterator[Block]:
    rows: dict[str, dict[str, float]] = {}
    hides_targets = _has_several_targets(result) and not of_each_target
    for key, value in result.scores.items():
        split, _, name = key.partition("/")
        if split not in (*COLUMNS, *DETAILS):  # a LightningModule with names of its own
            yield f"{key}: {number(value)}"
        elif split in COLUMNS and not (OF_A_THIRD.search(name) or (hides_targets and "/" in name)):
            rows.setdefault(name, {})[split] = value
    splits = [split for split in COLUMNS if any(split in row for row in rows.values())]
    yield TextTable(
        ["ensemble" if "members/count" in result.scores else "", *map(COLUMNS.__getitem__, splits)],
        [[name, *(_cell(row.get(split)) for split in splits)] for name, row in rows.items()],
    )
    if "baseline" in splits and (held_out := result.held_out):
        answer = result.evaluations[held_out].task.baseline_answer
        yield f"The baseline always answers the {answer}, scored on the {COLUMNS[held_out]} rows."


def _cell(value: float | None) -> str:
    return "" if value is None else number(value)


def _has_several_targets(result: Result) -> bool:
    return any(len(each.task.parts) > 1 for each in result.evaluations.values())


def by_target(result: Result) -> Iterator[Block]:
    if not (_has_several_targets(result) and (split := result.held_out)):
        return
    rows, scores = [], result.scores
    for prefix, task in result.evaluations[split].task.parts.items():
        name = prefix + (task.leading if f"{split}/{prefix}{task.leading}" in scores else "loss")
        ends = (_cell(scores.get(f"interval/{split}/{name}_{end}")) for end in ("low", "high"))
        found = (_cell(scores.get(f"{each}/{name}")) for each in (split, "baseline"))
        rows.append([name, *found, " to ".join(filter(None, ends))])
    yield TextTable(["target", COLUMNS[split], "baseline", "95% interval of the score"], rows)


def coverage(result: Result) -> Iterator[Block]:
    if not (split := result.held_out):
        return
    scores = result.scores
    rows = [
        [
            prefix.replace("/", ", ") + title,
            f"{share:.1%}",
            number(scores[f"{split}/{prefix}width{third}"]),
        ]
        for prefix in result.evaluations[split].task.parts
        for third, title in THIRDS.items()
        if (share := scores.get(f"{split}/{prefix}coverage{third}")) is not None
    ]
    yield TextTable([f"intervals, {COLUMNS[split]}", "coverage", "mean width"], rows)


def by_member(result: Result, *, with_spread: bool = True) -> Iterator[Block]:
    scores = result.scores
    if "members/count" not in scores:
        return
    count, headline = (
        int(scores["members/count"]),
        next(iter(result.evaluations.values())).task.headline,
    )
    if "members/solved" in scores:
        solved = int(scores["members/solved"])
        yield f"\n{solved} of {count} members ({solved / count:.0%}) solved it."
    if diverged := int(scores["members/diverged"]):
        yield f"Left out: {counted(diverged, 'member')} that diverged. Try a smaller --lr."
    rows = [
        [
            f"{SPLIT_NAMES[split]} {name}",
            *(_cell(scores.get(f"members/{split}/{name}_{k}")) for k in STATISTICS),
        ]
        for split in reversed(SPLIT_NAMES)
        for name in dict.fromkeys([headline, "loss"])
        if with_spread and f"members/{split}/{name}_mean" in scores
    ]
    yield TextTable(
        [counted(count - diverged, "member"), "mean", "deviation", "lowest", "highest"], rows
    )


def _ranked_split(scores: dict[str, float]) -> str | None:
    return next((split for split in ("test", "val") if f"top/{split}/lift_5" in scores), None)


def threshold_advice(result: Result) -> Iterator[Block]:
    scores = result.scores
    if (split := _ranked_split(scores)) is None:
        return
    if scores["threshold"] != 0.5:
        yield f"A row counts as positive above a probability of {scores['threshold']:.3g}."
    elif scores[f"{split}/recall"] < 0.5:
        yield "At a threshold of 0.5 most positives are missed. Try --threshold f1, or recall:0.8."


def lift(result: Result) -> Iterator[Block]:
    if split := _ranked_split(result.scores):
        names = "precision", "recall", "lift"
        rows = [
            [f"top {p}%", *(number(result.scores[f"top/{split}/{name}_{p}"]) for name in names)]
            for p in TOP_PERCENTS
        ]
        yield TextTable([f"likeliest {COLUMNS[split]} rows", *names], rows)


def kept_weights(result: Result) -> str:
    metric = "validation loss" if result.monitor == "val/loss" else result.monitor
    match result.best_steps:
        case [] if not result.evaluations and result.settings.get("keep_weights") == "best":
            return "These are the last weights. To select them by validation, add --monitor NAME."
        case []:
            return "These are the last weights."
        case [step]:
            return f"These are the weights of step {step:,}, the best by {metric}."
        case [*_, step] if getattr(result.data, "forward_folds", 0):
            return f"The delivered members keep step {step:,}, the best by forward validation."
    return f"Each member keeps the weights that were best by its own {metric}."
