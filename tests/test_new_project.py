"""`litmlp new`, and the project that it writes."""

import json
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch.cli import LightningCLI
from probes import probe
from slurm_cluster import run_slurm, submit_job, wait_for_job
from support import ROOT, Run, assert_identical, finish, launch, wait_for

from litmlp.cli import new_project
from litmlp.cli.new_project import derive_package_name, normalize_source_url, parse_direct_url
from litmlp.errors import LitmlpError
from litmlp.project import PROJECT_PACKAGE

TEMPLATE = ROOT / "template"
SOURCE_FILES = sorted(TEMPLATE.glob("src/**/*.py"))
README = (TEMPLATE / "README.md").read_text()


def get_litmlp_requirement(directory):
    project = tomllib.loads(Path(directory, "pyproject.toml").read_text())["project"]
    (requirement,) = (item for item in project["dependencies"] if item.startswith("litmlp"))
    return requirement


def run_process(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture
def template_package():
    """Make in-process commands behave as `python -m template_project` does."""
    shutil.copytree(TEMPLATE / "configs", "configs")
    token = PROJECT_PACKAGE.set("template_project")
    yield
    PROJECT_PACKAGE.reset(token)


@pytest.fixture
def downloaded_data(public_data):
    Path("data").mkdir()
    shutil.copy(public_data / "titanic_train.csv", "data/titanic.csv")
    shutil.copy(public_data / "diabetes.csv.gz", "data")


def test_template_has_at_most_400_lines_and_only_cli_imports_litmlp():
    assert sum(len(path.read_text().splitlines()) for path in SOURCE_FILES) <= 400
    assert [path.name for path in SOURCE_FILES if "litmlp" in path.read_text()] == ["cli.py"]


def test_new_project_has_the_template_files_under_its_own_name(cli):
    assert "python -m my_project fit" in cli("new nested/My-Project").out
    project = Path("nested/My-Project")
    for name in "src/my_project/module.py", "lightning_logs/.gitkeep", "configs/trainer/ddp.yaml":
        assert (project / name).is_file()
    for path in filter(Path.is_file, project.rglob("*")):
        assert not path.is_symlink()
        assert not re.search("template.project", f"{path} {path.read_text()}")
    assert get_litmlp_requirement(project) == f"litmlp[search,export] @ {ROOT.resolve().as_uri()}"
    for path in (ROOT / "scripts/slurm").iterdir():
        copied_text = (project / "scripts/slurm" / path.name).read_text()
        assert (copied_text == path.read_text()) == (path.name != "project.sh")


def test_working_directory_is_filled_in_place(cli, monkeypatch):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    cli("new .")
    assert Path("src/here/cli.py").is_file()


@pytest.mark.parametrize(
    ("directory_name", "expected"),
    [
        ("2fast", "project_2fast"),
        ("torch", "torch_project"),
        ("litmlp", "litmlp_project"),
        ("scikit-learn", "scikit_learn_project"),
        ("json", "json_project"),
        ("test", "test_project"),
        ("class", "class_project"),
        ("_Café au.lait_", "cafe_au_lait"),
        ("研究", "project"),
    ],
)
def test_package_name_is_importable_and_shadows_nothing(directory_name, expected):
    assert derive_package_name(directory_name) == expected


def test_invalid_destination_or_source_changes_nothing(refused):
    Path("used").mkdir()
    Path("used/.notes").write_text("mine")
    assert "not an empty directory" in refused("new used")
    assert "not an empty directory" in refused("new used/.notes")
    assert "Not a directory" in refused("new used/.notes/project")
    assert "shorter" in refused("new", "a" * 80)
    assert "--source" in refused("new project --source litmlp")
    assert "DIRECTORY" in refused("new")
    assert sorted(map(str, Path().rglob("*"))) == ["used", "used/.notes"]


@pytest.mark.parametrize("directory", ["empty", "empty/new/project"])
def test_failed_write_is_undone(refused, monkeypatch, directory):
    Path("empty").mkdir()
    files = new_project.render_template("project", "file:///litmlp") | {
        Path("src/" + "x" * 300): ""
    }
    monkeypatch.setattr(new_project, "render_template", lambda *_: files)
    assert "too long" in refused("new", directory)
    assert list(Path().rglob("*")) == [Path("empty")]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:secret@example.com/litmlp.git", "git+https://example.com/litmlp.git@abc"),
        ("https://secret@example.com:8443/litmlp", "git+https://example.com:8443/litmlp@abc"),
        ("ssh://git:secret@example.com/litmlp.git", "git+ssh://git@example.com/litmlp.git@abc"),
    ],
)
def test_git_source_has_the_commit_and_no_credentials(url, expected):
    vcs_info = {"vcs": "git", "commit_id": "abc", "requested_revision": "main"}
    record = json.dumps({"url": url, "vcs_info": vcs_info, "subdirectory": "code"})
    assert normalize_source_url(parse_direct_url(record)) == f"{expected}#subdirectory=code"


def test_source_option_drops_a_query_token(cli):
    cli("new project --source https://example.com/litmlp.whl?token=secret")
    assert get_litmlp_requirement("project").endswith(" @ https://example.com/litmlp.whl")


def test_unknown_source_raises():
    with pytest.raises(LitmlpError, match="--source"):
        parse_direct_url(None)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a", "z" * new_project.MAX_NAME_LENGTH])
def test_new_does_not_import_torch_and_its_project_passes_ruff(name):
    code = "import sys; sys.modules['torch'] = None; from litmlp.cli.main import run; run()"
    run_process(sys.executable, "-c", code, "new", name)
    run_process(sys.executable, "-m", "ruff", "check", cwd=name)
    run_process(sys.executable, "-m", "ruff", "format", "--check", cwd=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "run_name", "min_accuracy"),
    [
        ("default", "circles", 0.99),
        ("xor", "xor", 1),
        ("diabetes", "diabetes", 0.74),
        ("titanic", "titanic", 0.77),
    ],
)
def test_config_reaches_its_accuracy(
    cli, template_package, request, config, run_name, min_accuracy
):
    if config in ("diabetes", "titanic"):
        request.getfixturevalue("downloaded_data")
    run = cli(f"fit --config configs/{config}.yaml").run
    assert run.path.parent.name == run_name
    assert run.metrics["test/accuracy"] >= min_accuracy


@pytest.mark.slow
def test_titanic_is_prepared_from_training_rows(
    cli, template_package, downloaded_data, public_data
):
    run = cli("fit --config configs/titanic.yaml --trainer.max_epochs 10 --data.val_size 0.002").run
    statistics = run.checkpoint()["CSVFile"]["statistics"]
    expected_ages = {1: 38.967, 2: 29.453, 3: 25.848}  # of the 623 rows, 2 of which now validate
    assert statistics["group_means"]["Age"] == pytest.approx(expected_ages, abs=0.2)

    cli(f"predict --ckpt_path {run.path} --data.predict_path {public_data}/titanic_test.csv")
    predictions = pd.read_csv("predictions.csv")
    assert predictions["probability"].between(0, 1).sum() == 418  # one row has no Fare


@pytest.mark.slow
def test_readme_commands_run(cli, template_package, downloaded_data):
    commands = re.findall(r"^python -m template_project (.*)", README, re.MULTILINE)
    assert len(commands) == 10
    for command in commands:
        if "ddp.yaml" not in command:  # it starts processes; see the test of the installed wheel
            trains = command.startswith(("fit", "sweep", "search"))
            shortened = ["--trainer.max_epochs=10"] if trains else []
            cli(command.replace("--trials 20", "--trials 2"), *shortened)
    assert len(pd.read_csv("predictions.csv")) == 200
    assert Path("model.onnx").exists()


@pytest.mark.slow
@pytest.mark.parametrize("config", ["default", "xor", "diabetes", "titanic"])
def test_stock_cli_trains_the_same_weights(cli, template_package, request, monkeypatch, config):
    if config in ("diabetes", "titanic"):
        request.getfixturevalue("downloaded_data")
    flags = f"--config configs/{config}.yaml --config configs/trainer/slurm.yaml "
    flags += "--trainer.max_epochs 4 --trainer.check_val_every_n_epoch 2"
    run = cli(f"fit {flags}").run

    Path("stock_cli.py").write_text(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1])
    spec = spec_from_file_location("stock_cli", "stock_cli.py")
    spec.loader.exec_module(stock_cli := module_from_spec(spec))
    monkeypatch.setattr(sys, "argv", ["stock_cli", "fit", *shlex.split(flags)])
    stock_cli.main()
    (path,) = Path().glob("lightning_logs/version_0/checkpoints/*.ckpt")
    assert_identical(torch.load(path)["state_dict"], run.weights())
    monkeypatch.setattr(
        sys, "argv", ["stock_cli", "test", *shlex.split(flags), f"--ckpt_path={path}"]
    )
    stock_cli.main()


@pytest.mark.slow
def test_stock_cli_accepts_every_overlay(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["stock_cli"])
    for overlay in TEMPLATE.glob("configs/trainer/*.yaml"):
        configs = [f"--config={path}" for path in (TEMPLATE / "configs/default.yaml", overlay)]
        LightningCLI(args=[*configs, "--trainer.accelerator=cpu"], run=False)


@pytest.fixture(scope="module")
def installed_project(tmp_path_factory):
    """A project from a wheel, whose .venv borrows every other package from this environment."""
    directory = tmp_path_factory.mktemp("installed")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run_process(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    (wheel,) = directory.glob("*.whl")
    venv.create(directory / "venv", symlinks=True)
    (site_packages,) = directory.glob("venv/lib/*/site-packages")
    python = directory / "venv/bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps"]
    run_process(*install, wheel, env=environment)
    project = directory / "My-Project"
    (site_packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run_process(directory / "venv/bin/litmlp", "new", project, env=environment)
    run_process(*install, "--editable", project, env=environment)
    (project / ".venv").symlink_to(directory / "venv")
    assert get_litmlp_requirement(project) == f"litmlp[search,export] @ {wheel.as_uri()}"
    return project


@pytest.mark.slow
def test_project_from_a_wheel_passes_its_tests_and_runs_ddp(installed_project, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    python = installed_project / ".venv/bin/python"
    assert " passed" in run_process(python, "-m", "pytest", cwd=installed_project)

    program = [python, "-m", "my_project"]
    configs = [
        f"--config={installed_project}/configs/{name}.yaml" for name in ("default", "trainer/ddp")
    ]
    outcome = finish(
        launch("fit", *configs, "--trainer.devices=2", "--trainer.max_epochs=2", program=program)
    )
    assert (outcome.run.path / "report.html").exists()
    assert "accuracy" in finish(launch("test --ckpt_path", outcome.run.path, program=program)).out


@pytest.mark.slow
def test_titanic_survives_a_requeue(cluster, installed_project, downloaded_data, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))  # for the probe
    fit = ["fit", "--config", installed_project / "configs/titanic.yaml"]
    fit += ["--trainer.max_epochs", 60, probe("WaitAt", batch=200)]
    wait_for_job(submit_job("one_gpu.sbatch", *fit, root=installed_project))

    monkeypatch.setenv("PROBE_ARMED", "1")
    job_id = submit_job("one_gpu.sbatch", *fit, root=installed_project)
    wait_for(Path("reached").exists)
    run_slurm("scancel", "--batch", "--signal=USR1", job_id)  # the time limit warning
    wait_for_job(job_id)

    uninterrupted, requeued = map(Run, sorted(Path("lightning_logs/titanic").iterdir()))
    assert len(json.loads((requeued.path / "run.json").read_text())["starts"]) == 2
    for name in "last", "best":
        assert_identical(requeued.weights(name), uninterrupted.weights(name))
    assert requeued.metrics == uninterrupted.metrics
