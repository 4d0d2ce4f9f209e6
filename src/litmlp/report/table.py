"""What was made of the user's table, said before training."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from litmlp.console import console, counted, number, print_table
from litmlp.data import Table, TabularDataModule
from litmlp.data.extrapolation import drifts
from litmlp.data.table import is_streamed
from litmlp.memory import gigabytes
from litmlp.report.target_checks import target_checks
from litmlp.tables import Notes, Target
from litmlp.tables.columns import LeftOut, merges
from litmlp.tables.distinct import GAP_WORDS
from litmlp.tables.files import name_of
from litmlp.tables.options import note_lines
from litmlp.tables.targets import as_one_number

MOST_LISTED = 40
MOST_CLASSES_LISTED = 8
CLEAR_DRIFT = 1.25


def print_notes(notes: Notes, checks: Sequence[str] = ()) -> None:
    """Whatever was left out or changed, counted, and the columns that are unlike training's."""
    print_lines(_labelled(note_lines(notes), checks))


def print_data_notes(data: TabularDataModule) -> None:
    """For the commands that score a checkpoint."""
    print_lines(_labelled([*note_lines(data.notes), *streaming_notes(data)], data.checks))


def print_lines(lines: Sequence[str]) -> None:
    for line in lines:
        label, _, text = line.partition(" ")
        console.print(f"{label:<10}{text}")


def _labelled(notes: Sequence[str], checks: Sequence[str]) -> list[str]:
    more = [f"and {len(notes) - MOST_LISTED} more like these"] * (len(notes) > MOST_LISTED)
    shown = [*notes[:MOST_LISTED], *more]
    return [*(f"Note: {line}" for line in shown), *(f"Check: {line}" for line in checks)]


def data_notes(data: object) -> list[str]:
    """What a user should know of the rows that a model is trained on."""
    if not isinstance(data, TabularDataModule):
        return []
    if not isinstance(data, Table):
        return _labelled(note_lines(data.notes), data.checks)
    notes = streaming_notes(data)
    if data.group_column:
        stay = "stay together in every split and fold"
        if data.group is None and (data.test_path or data.val_path):
            stay = f"of {name_of(data.path or '')} stay together"
        notes.append(f"rows with the same {data.group_column} {stay}")
    if data.copies is not None and data.time is None and data.sampled_share == 1:
        copies = int((data.copies != np.arange(len(data.copies))).sum())
        notes.append(
            f"{counted(copies, 'row')} duplicating an earlier one (kept, in the same split and fold)"
        )
    notes += _extrapolation_notes(data)
    checks = [*target_checks(data)]
    checks += _drift_checks(data) if data.time is None else []
    return _labelled([*_label_notes(data), *note_lines(data.notes)], []) + _labelled(notes, checks)


def streaming_notes(data: object) -> list[str]:
    if not (is_streamed(data) and data.stream):
        return []
    files, notes = len({piece.file for piece in data.stream.pieces}), []
    for shards in data.prepared.values():
        notes.append(
            f"streamed from {counted(files, 'file')}, through {gigabytes(shards.bytes)} of "
            f"prepared rows in {shards.cache.folder}, which may be deleted afterwards"
        )
    if min(map(data.stream.sampled_share, data.stream.headers)) < 1:
        notes.append(
            f"a sample of {len(data.table):,} rows gives the preparation, the training and "
            "validation scores, intervals, baselines, plots, explanations and out_of_fold.csv"
        )
    return notes


def print_table_report(data: Table) -> None:
    targets = data.outcome.parts
    for target in targets[:MOST_LISTED]:
        whose = f"{target.name}: " * (len(targets) > 1)
        console.print(f"{'Classes:' if target.labels else 'Target:':<10}{whose}{_summary(target)}")
    _print_columns(data)


def _summary(target: Target) -> str:
    if not target.labels:
        spread = f", deviation {number(target.scale)}" * (target.log_offset is None)
        return f"mean {number(target.prior[0])}{spread}"
    shares = sorted(zip(target.prior, target.labels, strict=True), reverse=True)
    listed = ", ".join(f"{label} {share:.1%}" for share, label in shares[:MOST_CLASSES_LISTED])
    rest = len(shares) - MOST_CLASSES_LISTED
    return listed + f" and {rest} rarer ones" * (rest > 0)


def column_rows(data: TabularDataModule) -> list[list[str]]:
    """Each column's name, kind, share of missing values, and a remark."""
    rows, schema = [], data.preparation.schema
    values = schema.values_by_column(data.cells)
    for column in schema.columns:
        missing = np.isnan(values[column.name]).mean() if column.name in values else 0
        share = f"{max(missing, 0.001):.1%}" if missing else ""
        rows.append([column.name, column.kind, share, column.remark])
    return rows


def _print_columns(data: Table) -> None:
    rows, columns, used = (
        column_rows(data),
        data.preparation.schema.columns,
        {*data.preparation.schema.inputs},
    )
    is_long = len(rows) > MOST_LISTED
    if is_long:  # then the ordinary ones only by their count
        kinds = pd.Series([column.kind for column in columns]).value_counts()
        console.print(f"Columns:  {', '.join(f'{n:,} {kind}' for kind, n in kinds.items())}")
        rows = [row for row in rows if row[0] in used and (row[2] or "counts as" in row[3])]
    if rows:
        print_table(["column", "kind", "missing", ""], rows[:MOST_LISTED], left=True)
        console.print()
    by_reason: dict[str, list[str]] = {}
    for column in columns:
        if is_long and isinstance(column, LeftOut):
            by_reason.setdefault(column.reason, []).append(column.name)
    for reason, names in by_reason.items():
        console.print(f"Note:     left out ({reason}): {', '.join(names)}")


def _label_notes(data: Table) -> Iterator[str]:
    targets = data.outcome.parts
    yield from (f"in {t.name}, {'; '.join(merges(t.merged))}" for t in targets if t.merged)
    vocabularies = data.preparation.schema.categories | {t.name: t.vocabulary for t in targets}
    for name, vocabulary in vocabularies.items():
        if words := [label for label in vocabulary.labels if label.lower() in GAP_WORDS]:
            yield (
                f"in {name}, '{words[0]}' is a label. If it means that there is none, "
                "add it to --data.missing."
            )


def _extrapolation_notes(data: Table) -> Iterator[str]:
    preparation = data.preparation
    if preparation.trend:
        yield f"the trend in {data.time} is {preparation.trend}, which predicted later rows best"
    statistics, names = preparation.statistics, preparation.schema.numbers
    if lines := [names[place] for place, *_ in statistics.lines if place not in statistics.clocks]:
        yield f"beyond the training range, {data.outcome.name} goes on in a line with {', '.join(lines)}"


def _drift_checks(data: Table) -> list[str]:
    rows, schema = data.rows["train"], data.preparation.schema
    target, classes = as_one_number(data.encoded_target[rows]), bool(data.outcome.labels)
    return [
        f"the target drifts with {name}: a simple model's error on the latest rows is "
        f"{ratio:.1f} times as large if it has seen only earlier ones. "
        f"To predict later rows, use --data.time {name}."
        for name, ratio in drifts(
            schema, data.cells_of("train"), rows, target, classes=classes
        ).items()
        if ratio > CLEAR_DRIFT
    ]
