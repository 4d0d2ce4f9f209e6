import contextlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import LITMLP, Run, finish, launch

from litmlp.cli.commands import fit
from litmlp.config.flags import as_flags

QUICK = "fit --recipe circles --trainer.max_epochs 5"


def files_of(run):
    return {path.name.partition(".out.")[0] for path in run.path.glob("[!.]*")}


def test_a_default_run_is_quiet_and_fills_its_folder():
    done = subprocess.run([*LITMLP, "fit", "--recipe", "circles"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert not re.search(r"\x1b|\r|Tip|arning", done.stdout)
    assert "step 1,000/1,000" in done.stdout
    folder = Path("lightning_logs/circles/version_0")
    assert f"litmlp test --ckpt_path {folder}" in done.stdout
    names = files_of(Run(folder))
    assert names == {
        "config.yaml",
        "run.json",
        "metrics.json",
        "metric_modes.json",
        "events",
        "checkpoints",
        "plots",
        "report.html",
    }
    (start,) = json.loads((folder / "run.json").read_text())["starts"]
    assert start["packages"]["torch"] == sys.modules["torch"].__version__


@pytest.mark.slow
def test_a_terminal_gets_one_bar_with_the_time_left():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    command = [*LITMLP, "fit", "--recipe", "xor"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    (bar,) = (line for line in screen.decode().split("\n") if "━" in line)
    assert re.search(r"\d:\d\d:\d\d left", bar)


def test_top_level_help_imports_no_torch():
    code = "from litmlp.cli.main import *; main(['--help']); assert 'torch' not in sys.modules"
    assert "circles" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_help_is_short_and_its_settings_exist(cli, capsys):
    assert len(cli("fit --help").out.splitlines()) < 55
    settings = {}
    for data in "--data.path table.csv", "--recipe titanic":
        with pytest.raises(SystemExit, match="0"):
            cli(f"fit {data} --print_config")
        settings |= as_flags(yaml.safe_load(capsys.readouterr().out))
    assert set(re.findall(r"--(\w+\.[\w.]+)", fit.__doc__)) <= set(settings)
    assert settings["trainer.devices"] == 1
    with pytest.raises(SystemExit, match="0"):
        cli("fit --help_all")
    assert "--trainer.accumulate_grad_batches" in capsys.readouterr().out
    assert not Path("lightning_logs").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fti", "Did you mean fit?"),
        ("fit --recipe circels", "Did you mean circles?"),
        ("fit --config nowhere.yaml", "no config file nowhere.yaml"),
        ("fit --config broken.yaml", "line 2"),
        ("fit --config misspelt.yaml", "Did you mean --trainer.max_epochs?"),
        (f"{QUICK} --trainer.max_epoch 3", "Did you mean --trainer.max_epochs?"),
        (f"{QUICK} --model.network.hiden [3]", "Did you mean --model.network.hidden?"),
        (f"{QUICK} --data.batchsize 3", "Did you mean --data.batch_size?"),
        (f"{QUICK} --data.batch_size many", "--data.batch_size: Expected an int"),
        (f"{QUICK} --data.batch_size 0", "at least 1"),
        (f"{QUICK} --data.test_size 1.5", "below 1"),
        (f"{QUICK} --data.positive 7", "not a label"),
        (f"{QUICK} --model.optimizer Adamm", "Did you mean Adam?"),
        (f"{QUICK} --model.loss PoisonNLLLoss", "Did you mean PoissonNLLLoss?"),
        ("fit --data Wormhole", "no class Wormhole. Give its full import path."),
        ("fit --data Cirles", "Did you mean Circles?"),
        (f"{QUICK} --model.warmup -2", "at least 0"),
        (f"{QUICK} --trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor x", "val/auroc"),
        (f"{QUICK} --model.network nowhere.Network", "cannot import nowhere"),
        (f"{QUICK} --model.network.activation rellu", "Did you mean relu?"),
        (f"{QUICK} --lr -1", "Invalid learning rate"),
        (f"{QUICK} --lr", "needs a value"),
        (f"{QUICK} --trainer.accelerator abacus", "invalid accelerator"),
        (f"{QUICK} --trainer.devices 2 --trainer.strategy ddp_spawn", "--trainer.strategy ddp,"),
        (f"{QUICK} --trainer.max_epochs 0", "Raise --trainer.max_epochs"),
        (f"{QUICK} --name ../outside", "plain folder name"),
        (f"{QUICK} --trainer.default_root_dir broken.yaml", "Cannot write to"),
        ("fit --recipe single_point --model.network.norm batch", "two or more rows"),
    ],
)
def test_bad_input_gets_one_line(refused, command, message):
    Path("broken.yaml").write_text("trainer: [1\nmodel: 2")
    Path("misspelt.yaml").write_text("trainer: {max_epoch: 3}")
    assert message in refused(command)


def test_a_missing_column_is_named(refused, made_up_data, passengers):
    passengers.rename(columns={"Survived": "Survivd"}).to_csv("data/titanic_train.csv", index=False)
    error = refused("fit --recipe titanic --data.data_dir data")
    assert "no column Survived. Did you mean Survivd?" in error


def test_no_command_touches_an_earlier_run(cli):
    run = cli(QUICK).run

    def contents():
        return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}

    before, longer = contents(), ("--trainer.max_epochs", 9)
    for command in "validate", "test", "predict", "fit":
        cli(f"{command} --ckpt_path {run.path} --config {run.path}/config.yaml", *longer)
    assert contents() == before


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        ("--trainer.logger false", {"checkpoints"}),
        ("--trainer.enable_checkpointing false", {"events", "plots"}),
        ("--trainer.barebones true", set()),
    ],
)
def test_trainer_switches_drop_our_matching_files(cli, flags, files):
    run = cli(f"{QUICK} {flags}", logs=True).run
    always = {"config.yaml", "run.json", "metrics.json", "metric_modes.json", "report.html"}
    assert files_of(run) == files | always


def test_the_bar_can_be_turned_off_and_a_dry_run_writes_nothing(cli):
    assert "accuracy" in cli(f"{QUICK} --trainer.fast_dev_run true", logs=True).out
    assert list(Path().iterdir()) == []
    assert "step 5/5" not in cli(f"{QUICK} --trainer.enable_progress_bar false").out


def test_lightnings_flags_and_classes_reach_the_trainer(cli):
    """test_lightning.py checks each one's effect. These are the ways of spelling them."""
    run = cli(
        f"{QUICK} --data.batch_size 200 --trainer.limit_train_batches 0.5 "
        "--trainer.callbacks+=ModelCheckpoint --trainer.callbacks.dirpath kept "
        "--trainer.callbacks+=LearningRateMonitor --trainer.precision 64-true "
        "--trainer.logger CSVLogger --trainer.logger.save_dir csv",
        logs=True,
    ).run
    assert [path.name for path in Path("kept").iterdir()] == ["epoch=4-step=10.ckpt"]
    assert "lr-Adam" in next(Path("csv").rglob("metrics.csv")).read_text()
    assert run.weights()["net.0.weight"].element_size() == 8


def test_an_optimiser_with_a_closure_trains_on_all_rows(cli):
    flags = "--model.optimizer LBFGS --lr 0.5 --data.test_size 0 --data.val_size 0"
    metrics = cli(f"{QUICK} {flags} --model.optimizer.line_search_fn strong_wolfe").run.metrics
    assert metrics["train/loss"] < 0.01
    assert not {"val/loss", "test/loss"} & set(metrics)


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "status"), [("site-packages", 0), ("project", 2)])
def test_a_bare_class_name_is_ours_unless_the_user_has_one_too(folder, status):
    Path(folder).mkdir()
    Path(folder, "other.py").write_text(
        "import torch\nclass MLP(torch.nn.Module): ...\nclass AdamW(torch.optim.Optimizer): ..."
    )
    code = f"import sys; sys.path += [{folder!r}]; import other; from litmlp.cli.main import run; run()"
    fit = "fit --recipe xor --print_config --model.network MLP --model.optimizer AdamW"
    out, err = finish(launch(fit, program=[sys.executable, "-c", code]), status)
    assert "other.MLP" in err if status else "litmlp.networks.MLP" in out and "optim.AdamW" in out
