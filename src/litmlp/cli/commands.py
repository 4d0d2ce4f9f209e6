"""The commands. Each docstring is that command's `--help`.

A parameter is a flag of the command's own, and `flags` holds the settings for LightningCLI.
Each command imports what it needs, so that help does not wait for torch.
"""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import litmlp
from litmlp.config.arguments import Flags
from litmlp.console import console, counted
from litmlp.errors import LitmlpError
from litmlp.files import refuse_to_overwrite, write_atomically
from litmlp.runs.sweep.grid import Grid, varied_by
from litmlp.runs.trials.trial import parse_metric_mode


def fit(flags: Flags, recipe: str | None = None, ckpt_path: Path | None = None) -> None:
    """Train, test the best checkpoint, and write a run folder.

    --data.path FILE                CSV, TSV, xlsx or Parquet; or a folder, glob or list
    --data.target COLUMN            its column to predict, or several: '[a, b]'
    --data.task regression          or classification, if the guess is wrong
    --data.drop LIST                columns to leave out, such as '[a, b]'
    --data.weight COLUMN            how much each row counts
    --recipe NAME                   a shipped config
    --config FILE                   a config of your own; later files and flags win
    --name NAME                     the run's folder under lightning_logs
    --seed_everything N             initialisation and shuffling, never the split
    --resume                        go on with that name's newest run, or start it
    --init_from PATH                start from the weights of a checkpoint or run
    --ckpt_path PATH                go on from a last.ckpt, in a new run folder
    --monitor NAME                  the validation metric that selects the weights
    --metric_mode min|max           its direction, if nothing declares one
    --keep_weights last             validate, but end with the last weights

    --lr RATE                       the learning rate
    --model.optimizer CLASS         SGD, Adam, AdamW, or any other of torch's
    --model.scheduler CLASS         any of torch's, such as CosineAnnealingLR
    --model.warmup STEPS            before the scheduler; below 1, a share of the run
    --model.network.hidden LIST     the hidden sizes, such as '[64, 32]'
    --model.network.activation NAME none, relu, tanh, or any other of torch's
    --model.network.dropout SHARE
    --model.network.norm KIND       none, batch, layer or rms
    --threshold VALUE               for two classes: a probability, f1 or recall:0.8
    --model.loss NAME               mae, huber, poisson, tweedie, or one of torch's
    --data.log_target true          train on the target's logarithm
    --interval LEVEL                for a regression: intervals, such as 0.9
    --model.members N               train N initialisations in one pass
    --model.compile true            train under torch.compile

    --data.folds N                  cross-validate, all folds in one pass
    --data.group COLUMN             keep rows that share its value in one split and fold
    --data.time COLUMN              test and validate on the latest rows
    --baselines false               skip the linear model and gradient boosting
    --data.batch_size N
    --data.test_size SHARE
    --data.val_size SHARE           0 trains on all other rows and keeps the last weights
    --data.positive LABEL           the positive one of two classes
    --data.data_dir DIR             where downloads are kept, or already lie

    --trainer.max_epochs N
    --trainer.devices N             train in N processes; see also configs/trainer
    --trainer.default_root_dir DIR  where lightning_logs goes
    """
    litmlp.fit(recipe=recipe, ckpt_path=ckpt_path, flags=flags)


def validate(flags: Flags, recipe: str | None = None, ckpt_path: Path | None = None) -> None:
    """Score a checkpoint on its validation rows.

    --ckpt_path PATH                a checkpoint, or a run folder for its best one
    --data.path FILE                where your table lies now, if it has moved
    --data.data_dir DIR             likewise for a recipe's download
    --threshold VALUE               for two classes: a probability, f1 or recall:0.8
    """
    from litmlp.report.terminal import print_checkpoint
    from litmlp.runs.score import open_for, score_checkpoint

    checkpoint, config = open_for("validate", flags, recipe, ckpt_path)
    print_checkpoint(checkpoint.path, score_checkpoint(checkpoint, config, "val"))


def test(
    flags: Flags,
    recipe: str | None = None,
    ckpt_path: Path | None = None,
    input: list[Path] | None = None,
) -> None:
    """Score a checkpoint on its test rows.

    --ckpt_path PATH                a checkpoint, or a run folder for its best one
    --data.path FILE                where your table lies now, if it has moved
    --data.data_dir DIR             likewise for a recipe's download
    --threshold VALUE               for two classes: a probability, f1 or recall:0.8
    --input FILE                    score this labelled file instead
    """
    from litmlp.report.terminal import print_checkpoint
    from litmlp.runs.score import open_for, score_checkpoint

    checkpoint, config = open_for("test", flags, recipe, ckpt_path)
    print_checkpoint(checkpoint.path, score_checkpoint(checkpoint, config, "test", input))


def predict(
    flags: Flags,
    recipe: str | None = None,
    ckpt_path: Path | None = None,
    input: list[Path] | None = None,
    output: Path | None = None,
    keep: Sequence[str] = (),
    no_probabilities: bool = False,
) -> None:
    """Write a checkpoint's predictions for a file, or for its predict_dataloader.

    --ckpt_path PATH                a checkpoint, or a run folder for its best one
    --input FILE                    or a folder, glob or list; by default, the test rows
    --output FILE                   .csv, .parquet, .pt or a directory; default predictions.csv
    --keep LIST                     input columns to carry along, or all
    --threshold VALUE               for two classes: a probability, f1 or recall:0.8
    --interval LEVEL                another level than the one that fit was given
    --no_probabilities              write only the ids and the prediction
    """
    from litmlp.data import TabularDataModule
    from litmlp.report.table import print_notes
    from litmlp.runs.predict import write_predictions
    from litmlp.runs.predict_loaders import (
        has_prediction_writer,
        run_prediction_writers,
        write_loader_predictions,
    )
    from litmlp.runs.score import files_in_use, open_for

    checkpoint, config = open_for("predict", flags, recipe, ckpt_path)
    if has_prediction_writer(config) and not (input or output or keep):
        run_prediction_writers(checkpoint, config)
        return
    in_use = files_in_use(checkpoint, config, flags, input)
    output = _output(output, "predictions.csv", in_use)
    probabilities = not no_probabilities
    row_count: int | None
    if isinstance(config.data, TabularDataModule):
        row_count, new = write_predictions(
            checkpoint, config, input, output, in_use, keep=keep, probabilities=probabilities
        )
        print_notes(new.notes, new.checks())
    elif input or keep:
        raise LitmlpError(
            "--input and --keep need a model of a table. This one predicts its DataModule's "
            "predict_dataloader: choose the rows with that class's own --data flags."
        )
    else:
        row_count = write_loader_predictions(
            checkpoint, config, output, probabilities=probabilities
        )
    description = "the predictions" if row_count is None else counted(row_count, "prediction")
    console.print(f"Wrote {description} to {output}")


def export(
    flags: Flags,
    recipe: str | None = None,
    ckpt_path: Path | None = None,
    output: Path | None = None,
) -> None:
    """Write a checkpoint as one ONNX file, from its inputs to its predictions.

    --ckpt_path PATH                a checkpoint, or a run folder for its best one
    --output FILE                   by default, model.onnx
    --threshold VALUE               for two classes: a probability, f1 or recall:0.8
    --interval LEVEL                another level than the one that fit was given
    """
    from litmlp.inference.onnx_packages import require_onnx_packages

    require_onnx_packages()
    from litmlp.runs.export import export_checkpoint
    from litmlp.runs.score import files_in_use, open_for

    checkpoint, config = open_for("export", flags, recipe, ckpt_path)
    if output and output.suffix.lower() != ".onnx":
        raise LitmlpError(f"--output must end in .onnx, got {output}.")
    output = _output(output, "model.onnx", files_in_use(checkpoint, config, flags))
    content, inputs = export_checkpoint(checkpoint, config)
    write_atomically(output, content)
    console.print(f"Wrote {output}, and checked it against ONNX Runtime.")
    console.print(inputs)


def explain(
    flags: Flags,
    recipe: str | None = None,
    ckpt_path: Path | None = None,
    input: list[Path] | None = None,
    output: Path | None = None,
) -> None:
    """Show which columns a checkpoint relies on, and how.

    --ckpt_path PATH                a checkpoint, or a run folder for its best one
    --input FILE                    a labelled file; by default, the test rows
    --output DIR                    by default, explain in the run folder
    """
    from litmlp.inference.predictor import predictor_of
    from litmlp.runs.explain import explain_into
    from litmlp.runs.score import files_in_use, open_for

    checkpoint, config = open_for("explain", flags, recipe, ckpt_path)
    parent = checkpoint.path.parent
    run = parent.parent if parent.name == "checkpoints" else None
    folder = output or (run or Path()) / "explain"
    in_use = files_in_use(checkpoint, config, flags, input)
    explain_into(folder, predictor_of(checkpoint, config), input, in_use, None if output else run)


def runs(
    name: str = "**",
    sort: str | None = None,
    metric_mode: str | None = None,
    output: Path | None = None,
    default_root_dir: Path | None = None,
) -> None:
    """List runs, sweeps and searches, with their scores and differing settings.

    --name NAME                     only runs of this name; * is a wildcard
    --sort KEY                      a score such as val/loss, best first, or a setting
    --metric_mode MODE              min or max, if no run declares which is better
    --output FILE                   write every score and differing setting as CSV
    --trainer.default_root_dir DIR  where lightning_logs is
    """
    from litmlp.runs.listing import list_runs

    list_runs(default_root_dir or Path(), name, sort, parse_metric_mode(metric_mode), output)


def sweep(
    flags: Flags,
    recipe: str | None = None,
    vary: Sequence[tuple[str, str]] = (),
    space: Path | None = None,
    seeds: int = 5,
    metric: str | None = None,
    metric_mode: str | None = None,
) -> None:
    """Train a grid of settings under several seeds, and compare them.

    --recipe NAME, --config FILE    and any flag of fit: what every configuration starts from
    --vary FLAG LIST                such as --vary lr '[0.01, 0.1]'; repeat it for a grid
    --space FILE                    flags with their lists, as for search
    --seeds N                       for each configuration; 5 by default
    --metric NAME                   the validation metric that ranks them; by default the
                                    monitored one, or val/loss
    --metric_mode MODE              min or max: for --metric, or without it for --monitor
    --trainer.logger CLASS          receives one run for each configuration

    The same command goes on with a stopped sweep, and several copies of it share the work.
    """
    from litmlp.runs.sweep.running import Sweep
    from litmlp.runs.trials.runner import Runner

    grid = Grid(varied_by(vary, space), seeds)
    mode = parse_metric_mode(metric_mode)
    runner = Runner(recipe, flags, ("val", "test"), metric=metric, metric_mode=mode)
    if Sweep(grid, runner).run() is None:
        console.print("Other copies have the remaining parts, and the last one writes the report.")


def search(
    flags: Flags,
    recipe: str | None = None,
    space: Path | None = None,
    trials: int = 50,
    metric: str | None = None,
    metric_mode: str | None = None,
) -> None:
    """Try many settings, scored on validation, and write the best config.

    --recipe NAME, --config FILE    and any flag of fit: what every trial starts from
    --space FILE                    the flags to vary, such as configs/search/mlp.yaml
    --trials N                      how many in all, counting those of earlier starts; 50 by default
    --metric NAME                   the validation metric that ranks them; by default the
                                    monitored one, or val/loss
    --metric_mode MODE              min or max: for --metric, or without it for --monitor
    --name NAME                     searches of one name share their trials
    """
    from litmlp.runs.search.study import Search
    from litmlp.runs.trials.runner import Runner

    if space is None:
        raise LitmlpError("search needs --space FILE, such as configs/search/mlp.yaml.")
    mode = parse_metric_mode(metric_mode)
    Search(Runner(recipe, flags, ["val"], metric=metric, metric_mode=mode), space).run(trials)


def download(flags: Flags, recipe: str | None = None) -> None:
    """Fetch a config's data now, for machines without a network.

    --recipe NAME, --config FILE    whose data to fetch
    --data.data_dir DIR             where to keep it; by default, your cache
    """
    from litmlp.runs.assembly import assemble

    data = assemble(recipe=recipe, words=flags).config.data
    if data is not None:
        data.prepare_data()
    console.print(
        f"The data is in {data.folder}" if hasattr(data, "folder") else "The data is ready."
    )


def new(directory: Path, source: str | None = None) -> None:
    """Start a Lightning project of your own, from the template.

    DIRECTORY                       a new or empty directory, which names the package
    --source URL                    the git URL or path from which the project installs litmlp;
                                    by default, the one that this copy was installed from
    """
    from litmlp.cli.new_project import create_project

    package, source_url = create_project(directory, source)
    print(
        f"Created the package {package} in {directory}. It installs litmlp from {source_url}\n\n"
        f"  cd {shlex.quote(str(directory))}\n"
        "  pip install -e . --group dev\n"
        f"  python -m {package} fit --config configs/default.yaml"
    )


def _output(named: Path | None, default: str, in_use: list[Path]) -> Path:
    """Only a file that the user named may be overwritten, and never an input."""
    if named is None and Path(default).exists():
        raise LitmlpError(f"{default} exists. Name it, or another file, with --output.")
    refuse_to_overwrite([named or Path(default)], in_use)
    return named or Path(default)


COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command
    for command in (
        fit,
        validate,
        test,
        predict,
        export,
        explain,
        runs,
        sweep,
        search,
        download,
        new,
    )
}
