"""Run directories and the streaming cache on file systems whose `flock` is local to a node."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from litmlp.data.streaming.cache import Cache
from litmlp.files import open_atomically
from litmlp.runs import claims
from litmlp.runs.folder import FolderInUseError, RunFolder


@pytest.fixture(autouse=True)
def node_local_flock(monkeypatch):
    """Every lock succeeds, as it does between the nodes of GPFS."""
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr(claims, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(claims, "RECENT_SECONDS", 0.3)


@pytest.fixture
def run():
    return RunFolder(Path("runs"), Path("runs/version_0"))


def move_to_node(monkeypatch, host):
    monkeypatch.setattr("socket.gethostname", lambda: host)


def abandon_claim(run, age_seconds=0):
    """Leave the files of an owner that was killed `age_seconds` ago while it was saving."""
    with run.claim():
        (path,) = (p for p in run.path.glob(".claim.*") if "pid" in p.read_text())
        content = path.read_text()
    path.write_text(content)
    os.utime(path, (time.time() - age_seconds,) * 2)
    (run.path / ".last.ckpt.1234.partial").touch()


@pytest.mark.parametrize("host", ["first", "second"])
def test_live_claim_excludes_others_and_keeps_partial_files(run, monkeypatch, host):
    move_to_node(monkeypatch, "first")
    with run.claim(), open_atomically(run.path / "last.ckpt") as file:
        move_to_node(monkeypatch, host)
        assert run.is_claimed()
        with pytest.raises(FolderInUseError, match=f"PID {os.getpid()} on first"), run.claim():
            pass
        file.write(b"weights")
    assert not run.is_claimed()
    assert [path.name for path in run.path.iterdir()] == ["last.ckpt"]


def test_owner_whose_clock_is_behind_keeps_claim(run, monkeypatch):
    monkeypatch.setattr(claims, "RECENT_SECONDS", 30)
    with run.claim():
        move_to_node(monkeypatch, "second")
        monkeypatch.setattr("time.time", lambda clock=time.time: clock() + 3600)
        with pytest.raises(FolderInUseError), run.claim():
            pass


def test_requeued_job_takes_over_own_claim_on_another_node(run, monkeypatch):
    monkeypatch.setattr(claims, "RECENT_SECONDS", 3600)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    abandon_claim(run)
    move_to_node(monkeypatch, "second")
    with pytest.raises(FolderInUseError), run.claim():  # another task of the same start
        pass
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    with pytest.raises(FolderInUseError), run.claim():
        pass
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with run.claim():
        assert not list(run.path.glob(".*.partial"))
    monkeypatch.delenv("SLURM_JOB_ID")
    assert not run.is_claimed()


@pytest.mark.parametrize("age_seconds", [claims.EXPIRY_SECONDS - 0.5, 86400])
def test_claim_of_dead_node_expires(run, monkeypatch, age_seconds):
    abandon_claim(run, age_seconds)
    move_to_node(monkeypatch, "second")
    with run.claim():
        assert not list(run.path.glob(".*.partial"))


def test_empty_claim_file_expires(run):
    abandon_claim(run)
    (run.path / ".claim.0").write_text("")
    os.utime(run.path / ".claim.0", (0, 0))
    with run.claim():
        assert run.is_claimed()


def test_copy_of_claimed_directory_expires(run, monkeypatch):
    with run.claim():
        shutil.copytree(run.path, "runs/copy")
        os.utime("runs/copy/.claim.0", (0, 0))
        assert not RunFolder(run.parent, Path("runs/copy")).is_claimed()


def test_reused_pid_does_not_keep_claim(run):
    abandon_claim(run)
    path = run.path / ".claim.0"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"start_time": 0.01}))
    assert not run.is_claimed()


@pytest.mark.slow
def test_killed_process_loses_claim_immediately(run, monkeypatch):
    monkeypatch.setattr(claims, "RECENT_SECONDS", 3600)
    code = "from litmlp.runs.claims import *\nwith claim_directory(Path('.')): print(); input()"
    run.path.mkdir(parents=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code], cwd=run.path, **pipes) as process:
        process.stdout.readline()
        assert run.is_claimed()
        process.kill()
    with run.claim():
        pass


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_one_of_many_contenders_wins(run, monkeypatch, is_abandoned):
    if is_abandoned:
        abandon_claim(run, age_seconds=86400)
        move_to_node(monkeypatch, "second")
    barrier = threading.Barrier(8, timeout=120)

    def try_claim(_):
        with ExitStack() as stack:
            barrier.wait()
            has_won = False
            with suppress(FolderInUseError):
                stack.enter_context(run.claim())
                has_won = True
            barrier.wait()
            return has_won

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(try_claim, range(8))) == 1


@pytest.mark.slow
def test_sweep_skips_part_that_another_node_has_claimed(cli, monkeypatch):
    sweep = "sweep --recipe xor --trainer.max_epochs 2 --seeds 2"
    cli(sweep)
    (result_path,) = Path().glob("lightning_logs/xor/sweep_*/parts/0.json")
    result_path.unlink()
    monkeypatch.setattr(claims, "RECENT_SECONDS", 3600)
    with RunFolder(result_path.parent, result_path.with_suffix("")).claim():
        move_to_node(monkeypatch, "second")
        cli(sweep)
        assert not result_path.exists()
    cli(sweep)
    assert result_path.exists()


def test_two_nodes_write_same_cache_chunk():
    barrier = threading.Barrier(2, timeout=60)
    first_is_writing = threading.Event()

    def write_chunk(job, path):
        with open_atomically(path) as file:
            file.write(b"rows")
            first_is_writing.set()
            barrier.wait()
        return {"job": job}

    cache = Cache(Path("cache"), "key", ".rows")
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(cache.results, [5], write_chunk, "")
        assert first_is_writing.wait(60)
        second = pool.submit(cache.results, [5], write_chunk, "")
        assert first.result() == second.result() == [{"job": 5, "bytes": 4}]
    assert cache.file(0).read_bytes() == b"rows"


def test_cache_removes_only_old_partial_files():
    cache = Cache(Path("cache"), "key", ".rows")
    cache.folder.mkdir(parents=True)
    (cache.folder / ".0.rows.new.partial").touch()
    (cache.folder / ".0.rows.old.partial").touch()
    os.utime(cache.folder / ".0.rows.old.partial", (0, 0))
    cache.results([5], lambda job, path: {}, "")
    assert [path.name for path in cache.folder.glob(".*.partial")] == [".0.rows.new.partial"]
