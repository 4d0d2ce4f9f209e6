"""Installing: the scripts in a copy of the repository, and a wheel."""

import os
import runpy
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import torch
from support import ROOT

pytestmark = pytest.mark.slow
FIT = ["fit", "--recipe", "circles", "--trainer.max_epochs", "3"]


def run(*command, **environment):
    unset = ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX")
    environment = {
        key: value for key, value in os.environ.items() if key not in unset
    } | environment
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def copy():
    ignored = shutil.ignore_patterns(".*", "lightning_logs", "__pycache__")
    shutil.copytree(ROOT, "copy", ignore=ignored)
    shutil.copy(ROOT / ".python-version", "copy")
    return Path("copy").absolute()


def test_an_interrupted_set_up_recovers_and_is_then_skipped(copy):
    (copy / ".venv/bin").mkdir(parents=True)
    (copy / ".venv/bin/python").symlink_to(shutil.which("false"))
    assert "Setting up" in run(copy / "scripts/run", *FIT).stderr
    assert run(copy / "scripts/run", *FIT).stderr == ""
    assert Path("lightning_logs/circles/version_1/metrics.json").exists()
    shutil.rmtree(copy / ".venv")


def test_the_torch_of_a_virtual_environment_is_used(copy):
    run(sys.executable, copy / "scripts/setup", "--system-torch")
    found = run(copy / ".venv/bin/python", "-c", "import torch; print(torch.__file__)").stdout
    assert found.strip() == torch.__file__
    assert "accuracy" in run(copy / "scripts/run", *FIT).stdout


@pytest.mark.parametrize(
    ("version", "message"), [(None, "has no torch"), ("2.4.1", "2.11 or later")]
)
def test_a_missing_or_old_system_torch_is_refused(copy, version, message):
    venv.create("bare", symlinks=True)
    if version:
        (packages,) = Path("bare").glob("lib/*/site-packages")
        (packages / f"torch-{version}.dist-info").mkdir()
        (packages / f"torch-{version}.dist-info/METADATA").write_text(
            f"Name: torch\nVersion: {version}"
        )
    command = ["bare/bin/python", copy / "scripts/setup", "--system-torch"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert message in done.stderr
    assert not (copy / ".venv").exists()


def test_setup_restarts_with_pinned_python_or_names_it(copy):
    (copy / ".python-version").write_text("3.99\n")
    command = [sys.executable, copy / "scripts/setup"]
    for flags, remedy in ([], "Put python3.99 on PATH"), (["--system-torch"], "Load a torch"):
        done = subprocess.run([*command, *flags], capture_output=True, text=True)
        assert done.returncode
        assert remedy in done.stderr
    Path("python3.99").write_text('#!/bin/sh\necho "3.99 runs $1"\n')
    Path("python3.99").chmod(0o755)
    assert run(*command, PATH=str(Path.cwd())).stdout == f"3.99 runs {command[1]}\n"
    assert not (copy / ".venv").exists()


def test_system_torch_is_looked_up_before_python_version(copy):
    (copy / ".python-version").write_text("3.99\n")
    venv.create("bare", symlinks=True)
    command = ["bare/bin/python", copy / "scripts/setup", "--system-torch"]
    assert "has no torch" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize("is_pinned_python", [True, False])
def test_setup_omits_onnx_runtime_only_on_newer_python(copy, monkeypatch, capsys, is_pinned_python):
    minor = sys.version_info.minor if is_pinned_python else sys.version_info.minor - 1
    (copy / ".python-version").write_text(f"3.{minor}\n")
    Path(f"python3.{minor}").symlink_to(shutil.which("false"))  # like an unselected pyenv shim
    monkeypatch.setenv("PATH", str(Path.cwd()))
    setup = runpy.run_path(str(copy / "scripts/setup"))

    setup["restart_with_supported_python"]()
    requirements = setup["list_requirements"]("")

    names = {requirement.partition("==")[0] for requirement in requirements}
    assert {"torch", "pytest", "onnx"} <= names
    assert ("onnxruntime" in names) == requirements[-1].endswith("[dev]") == is_pinned_python
    assert ("`export` needs it" in capsys.readouterr().err) != is_pinned_python


def test_lowest_versions_script_starts_without_tomllib(copy):
    Path("old_python").mkdir()
    Path("old_python/tomllib.py").write_text("raise ImportError")
    (copy / ".venv/bin").mkdir(parents=True)
    (copy / ".venv/bin/python").write_text('#!/bin/sh\necho ".venv runs $*"\n')
    (copy / ".venv/bin/python").chmod(0o755)
    shutil.copy(copy / "requirements.txt", copy / ".venv/built-from.txt")
    script = copy / "scripts/test-lowest"
    output = run(sys.executable, script, "-x", PYTHONPATH="old_python").stdout
    assert output == f".venv runs {script} -x\n"


def test_an_activated_environment_is_used_instead(copy):
    run(copy / "scripts/run", *FIT, VIRTUAL_ENV=sys.prefix)
    assert not (copy / ".venv").exists()


def test_the_installed_package_has_its_recipes(copy):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "installed", copy)
    shutil.rmtree(copy)
    where = run(
        sys.executable, "-c", "import litmlp; print(litmlp.__file__)", PYTHONPATH="installed"
    )
    assert "installed" in where.stdout
    assert "accuracy" in run("installed/bin/litmlp", *FIT, PYTHONPATH="installed").stdout


def test_a_renamed_copy_passes_its_checks_and_trains_new_code(copy):
    environment = {"VIRTUAL_ENV": str(Path("environment").absolute())}
    Path("environment/bin").mkdir(parents=True)
    for program in "python", "a_longer_name":  # as if the copy had been installed there
        script = Path("environment/bin", program)
        script.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        script.chmod(0o755)
    run(copy / "scripts/rename", "a_longer_name", **environment)
    assert not [path for path in copy.rglob("*.py") if "litmlp" in path.read_text()]
    chosen = "extending.md or test_cli and not flags_work or test_checkpoints"
    assert " passed" in run(copy / "scripts/test", "--slow", "-k", chosen, **environment).stdout
