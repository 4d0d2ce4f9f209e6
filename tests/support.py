"""What several test files share."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import lightning
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from litmlp.tables import Notes, ReadOptions
from litmlp.tables.frames import as_table

ROOT = Path(__file__).parent.parent
LITMLP = [sys.executable, "-m", "litmlp"]


class Run(NamedTuple):
    path: Path

    @property
    def metrics(self):
        return json.loads((self.path / "metrics.json").read_text())

    def checkpoint(self, name="best"):
        return torch.load(self.path / f"checkpoints/{name}.ckpt", weights_only=True)

    def weights(self, name="best"):
        return self.checkpoint(name)["state_dict"]

    @property
    def history(self):
        return self.checkpoint("last")["callbacks"]["Curves"]["history"]


class Outcome(NamedTuple):
    out: str
    err: str

    @property
    def run(self):
        return Run(Path(re.findall(r"\S*lightning_logs/\S+?/version_\d+", self.out + self.err)[-1]))


def launch(command, *more, program=LITMLP):
    """Starts a command in a process group of its own."""
    return subprocess.Popen(
        [*program, *shlex.split(command), *map(str, more)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, *statuses, timeout=180):
    try:
        outcome = Outcome(*process.communicate(timeout=timeout))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode in (statuses or [0]), outcome
    return outcome


def logged(run, tag):
    """Every `(step, value)` in the run's event files, repeats included."""
    events = (
        e
        for file in sorted(run.path.glob("events.*"))
        for e in LegacyEventFileLoader(str(file)).Load()
    )
    return sorted((e.step, v.simple_value) for e in events for v in e.summary.value if v.tag == tag)


def bare_trainer(**options):
    defaults = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return lightning.Trainer(**defaults | options)


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def mostly_slow(cases, quick=1):
    """Parameters of which only the first few run without --slow."""
    marks = ([] if number < quick else pytest.mark.slow for number in range(len(cases)))
    return [pytest.param(case, marks=mark) for case, mark in zip(cases, marks, strict=True)]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def as_cells(columns):
    """Columns as a reader would give them."""
    return as_table(pd.DataFrame(columns), ReadOptions(), Notes())
