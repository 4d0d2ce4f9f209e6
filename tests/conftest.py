import gzip
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from slurm_cluster import run_slurm, start_cluster
from support import ROOT, Outcome, wait_for

from litmlp.cli.main import main


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long tests")
    parser.addoption("--gpu", action="store_true", help="let the tests see the CUDA GPUs")


def pytest_configure(config):
    # Most tests expect the CPU's last digits, or more processes than there may be GPUs.
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if "slow" in item.keywords])
        items[:] = [item for item in items if "slow" not in item.keywords]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent / "cache"))
    monkeypatch.delenv("LITMLP_COMMAND", raising=False)
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'src'}{os.pathsep}{ROOT / 'tests'}")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Plots and event files are slow, so they are opt-in."""

    def run(command, *more, status=0, logs=False):
        arguments = [*shlex.split(command), *map(str, more)]
        if arguments[0] == "fit" and not logs:
            arguments.insert(1, "--trainer.logger=false")
        capsys.readouterr()
        returned = main(arguments)
        outcome = Outcome(*capsys.readouterr())
        assert returned == status, outcome
        return outcome

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail with one line and leave no new run folder. Gives the line."""

    def run(command, *more):
        before = set(Path().glob("lightning_logs/*/*"))
        error = cli(command, *more, status=2).err
        assert error.startswith("error: ")
        assert error.count("\n") == 1
        assert set(Path().glob("lightning_logs/*/*")) == before
        return error

    return run


@pytest.fixture(scope="module")
def cluster():
    """A temporary Slurm cluster. Its helper functions are in slurm_cluster.py."""
    if os.geteuid() != 0 or not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"])):
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", f"{directory}/slurm.conf")
        patch.setenv("VIRTUAL_ENV", sys.prefix)
        patch.setenv("MASTER_ADDR", "127.0.0.1")
        with start_cluster(Path(directory)):
            yield
            run_slurm("scancel", "--user=root")
            wait_for(lambda: not run_slurm("squeue", "-h"))


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("LITMLP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set LITMLP_TEST_DATA to a folder with the Titanic and diabetes files")
    return Path(folder)


@pytest.fixture
def passengers():
    """Made-up passengers in the Titanic file's columns, with gaps where it has them."""
    random, count = np.random.RandomState(0), 120
    sex = random.choice(["male", "female"], count)
    return pd.DataFrame(
        {
            "PassengerId": [f"{number:03}" for number in range(count)],
            "Survived": ((sex == "female") ^ (random.rand(count) < 0.15)).astype(int),
            "Pclass": random.randint(1, 4, count),
            "Name": [f"Passenger, No. {number}" for number in range(count)],
            "Sex": sex,
            "Age": np.where(random.rand(count) < 0.2, np.nan, random.randint(2, 140, count) / 2),
            "SibSp": random.randint(0, 4, count),
            "Parch": random.randint(0, 3, count),
            "Ticket": "A/5",
            "Fare": random.exponential(30, count).round(2),
            "Cabin": None,
            "Embarked": random.choice(["S", "C", "Q", None], count, p=[0.6, 0.2, 0.15, 0.05]),
        }
    )


@pytest.fixture
def made_up_data(tmp_path, passengers):
    """A data folder whose files have the public ones' names and columns."""
    folder = tmp_path / "data"
    folder.mkdir()
    passengers.to_csv(folder / "titanic_train.csv", index=False)
    random = np.random.RandomState(0)
    patients = pd.DataFrame(random.uniform(-1, 1, (90, 8))).assign(label=[0, 1, 1] * 30)
    text = patients.to_csv(index=False, header=False)
    (folder / "diabetes.csv.gz").write_bytes(gzip.compress(text.encode()))
    return folder


@pytest.fixture
def customers():
    """A table with one column of each kind, saved as customers.csv. Spend and plan decide churn."""
    random, count = np.random.RandomState(0), 400
    spend, plan = (
        random.lognormal(7, 1, count).round(2),
        random.choice(["basic", "plus", "pro"], count),
    )
    days = pd.to_timedelta(random.randint(900, size=count), "D")
    frame = pd.DataFrame(
        {
            "customer_id": [f"{number:04}" for number in random.permutation(count)],
            "spend": spend,
            "age": np.where(random.rand(count) < 0.1, np.nan, random.randint(18, 80, count)),
            "plan": plan,
            "active": random.choice(["yes", "no"], count),
            "joined": (pd.Timestamp("2021-01-01") + days).strftime("%Y-%m-%d"),
            "comment": [f"called about order {number}, café" for number in range(count)],
            "country": "NZ",
            "Churn": np.where(
                np.log(spend) - 7 + (plan == "basic") + random.normal(0, 0.5, count) > 1,
                "Yes",
                "No",
            ),
        }
    )
    frame.to_csv("customers.csv", index=False)
    return frame
