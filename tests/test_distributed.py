"""Ranks that fail, idle or read different clocks. Real processes over gloo, on loopback."""

import atexit
import json
import os
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
from lightning import Callback
from lightning.pytorch.strategies import DDPStrategy
from support import ROOT, finish, launch, wait_for
from torch import distributed

from litmlp.errors import LitmlpError

TWO_RANKS = f"--config {ROOT}/configs/trainer/ddp.yaml --trainer.accelerator cpu"
IRIS = "fit --recipe softmax_regression --data.batch_size 16 --trainer.logger false"


def add_callback(name, **arguments):
    config = {"class_path": f"test_distributed.{name}", "init_args": arguments}
    return f"--trainer.callbacks+={json.dumps(config)}"


class FailLikeNccl(Callback):
    """One rank raises. As under NCCL, the other and Lightning's exit handler never return."""

    def __init__(self, rank: int, is_user_error: bool):
        self.rank = rank
        self.error_class = LitmlpError if is_user_error else ZeroDivisionError

    def on_train_batch_start(self, trainer, *_):
        Path(f"pid{trainer.global_rank}").write_text(str(os.getpid()))
        distributed.barrier()
        atexit.register(threading.Event().wait)
        if trainer.global_rank == self.rank:
            raise self.error_class("the injected failure")
        threading.Event().wait()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rank", "is_user_error", "status"), [(0, True, 2), (1, False, -signal.SIGKILL)]
)
def test_error_on_one_rank_ends_job(rank, is_user_error, status):
    callback = add_callback("FailLikeNccl", rank=rank, is_user_error=is_user_error)
    process = launch(f"{IRIS} {TWO_RANKS}", callback)
    try:
        process.wait(timeout=180)
        wait_for(lambda: not is_running(int(Path("pid1").read_text())), seconds=20)
    finally:
        outcome = finish(process, status)
    assert "the injected failure" in outcome.err


class SkewedClock(Callback):
    """Each batch takes 0.3 s on rank 1's clock and no time on rank 0's. Records validations."""

    def setup(self, trainer, *_, **__):
        self.now = 0.0
        patch = pytest.MonkeyPatch()
        for module in "litmlp.runs.distributed", "lightning.pytorch.loops.training_epoch_loop":
            patch.setattr(f"{module}.time", self)

    def monotonic(self):
        return self.now

    def on_train_batch_start(self, trainer, *_):
        self.now += 0.3 * trainer.global_rank

    def on_validation_start(self, trainer, _):
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            with Path(f"validations{trainer.global_rank}").open("a") as file:
                print(trainer.global_step, file=file)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected_steps"),
    [
        ("", [4, 8, 12, 16]),
        ("--model probes.OwnModule --trainer.check_val_every_n_epoch 3", [5, 11, 16]),
    ],
)
def test_timed_validation_on_two_ranks(flags, expected_steps):
    limits = "--trainer.max_epochs 8 --trainer.limit_train_batches 2"
    interval = "--trainer.val_check_interval 00:00:00:01"
    finish(launch(f"{IRIS} {TWO_RANKS} {limits} {interval} {flags}", add_callback("SkewedClock")))
    steps = [list(map(int, Path(f"validations{rank}").read_text().split())) for rank in (0, 1)]
    assert steps[0] == steps[1]
    # Whether the last step is validated too is independent of the timer.
    assert sorted({*steps[0], 16}) == expected_steps


def test_malformed_validation_interval_is_refused(refused):
    assert "DD:HH:MM:SS" in refused(f"{IRIS} {TWO_RANKS} --trainer.val_check_interval 00:01")


class ShortTimeout(DDPStrategy):
    def setup_distributed(self):
        super().setup_distributed()
        distributed.barrier()
        distributed.group.WORLD.set_timeout(timedelta(seconds=2))  # in place of 30 minutes


class SlowPrediction(Callback):
    def on_predict_batch_start(self, trainer, *_):
        time.sleep(4)


@pytest.mark.slow
def test_idle_rank_outlasts_process_group_timeout(cli):
    run = cli(f"{IRIS} --trainer.max_steps 1").run
    predict = f"predict --ckpt_path {run.path} --output predictions.csv --trainer.devices 2"
    strategy = '--trainer.strategy={"class_path": "test_distributed.ShortTimeout"}'
    finish(launch(predict, strategy, add_callback("SlowPrediction")))
    assert Path("predictions.csv").exists()
