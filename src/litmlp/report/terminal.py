"""A `Result` as text."""

from pathlib import Path

from litmlp.console import console
from litmlp.data import Table, TabularDataModule
from litmlp.report import closeup, hints, score_tables
from litmlp.report.blocks import print_blocks
from litmlp.report.headline import headline
from litmlp.report.page.rendering import PAGE
from litmlp.report.result import Result
from litmlp.report.table import print_data_notes


def print_fit(result: Result) -> None:
    if console.quiet:
        return
    closeup.print_examples(result)
    closeup.print_weights(result.model)
    print_scores(result)
    console.print(score_tables.kept_weights(result))
    _print_next_commands(result)


def print_checkpoint(path: Path, result: Result) -> None:
    console.print(f"{path}, after step {result.steps:,}")
    if isinstance(result.data, TabularDataModule):
        print_data_notes(result.data)
    print_scores(result)
    if isinstance(result.data, Table):  # after `fit`, the page has it
        print_blocks(score_tables.lift(result))


def print_scores(result: Result) -> None:
    if lines := [*headline(result)]:
        print_blocks(["", *lines])
    # The spread between folds says little, but that between initialisations was asked for.
    with_spread = getattr(result.model, "member_count", 1) > 1
    print_blocks(score_tables.by_member(result, with_spread=with_spread))
    for section in score_tables.by_target, score_tables.by_split, score_tables.coverage:
        print_blocks(section(result))
    print_blocks(score_tables.threshold_advice(result))


def _print_next_commands(result: Result) -> None:
    folder, data, commands = result.folder, result.data, []
    if folder is None:
        return
    if result.has_events:
        commands.append(hints.tensorboard_command(folder))
    is_table, can_score = isinstance(data, TabularDataModule), (folder / "checkpoints").exists()
    if can_score and (not is_table or len(data.rows["test"])):
        commands.append(hints.command_on_run("test", folder, result.settings))
    if can_score and is_table:
        predict = hints.command_on_run("predict", folder, result.settings)
        commands.append(f"{predict} --input NEW.csv --output predictions.csv")
    console.print(f"\nSaved in {hints.short(folder)}{'. Next:' if commands else ''}")
    for command in commands:
        console.print(f"  {command}")
    if isinstance(data, Table) and len(data.rows["test"]) and not data.test_path:
        config = hints.short(folder / "config.yaml")
        console.print("Before delivery, train on every labelled row:")
        console.print(f"  {hints.command('fit', '--config', config, '--data.test_size', '0')}")
    console.print(f"\nThe whole report is one page: {hints.short(folder / PAGE)}")
