"""Exclusive claims on a directory, for file systems whose `flock` is local to a node or missing.

A claim is a file `.claim.<n>` that describes its owner. Creating it with O_EXCL succeeds for one
process only. The owner updates its modification time as a heartbeat, and deletes it on release.
A killed owner's file is never deleted, since two processes could race to replace it: it is
superseded by `.claim.<n + 1>`.

filelock's soft locks do not fit here. They cannot recognise a requeued job on another node, and
a lease expires only for a process that waits for its whole duration.
"""

import json
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil

HEARTBEAT_SECONDS = 1.0
# A heartbeat of at most this age shows that the owner is alive.
RECENT_SECONDS = 3.0
# An owner that cannot be inspected is considered dead after this long without a heartbeat.
EXPIRY_SECONDS = 60.0
SUPERSEDED = {"superseded": True}

Owner = dict[str, Any]


class ClaimedError(Exception):
    """A live process has the claim. The message names its PID and host."""


@contextmanager
def claim_directory(directory: Path) -> Iterator[None]:
    """Hold the claim on `directory`, or raise ClaimedError.

    Blocks for up to EXPIRY_SECONDS only if an owner on another node has missed its heartbeat.
    """
    owner = _describe_this_process(directory)
    path = _acquire_claim(directory, owner)
    released = threading.Event()
    heartbeat = threading.Thread(target=_send_heartbeats, args=(path, released), daemon=True)
    try:
        heartbeat.start()
        yield
    finally:
        released.set()
        with suppress(OSError):  # the directory may have been deleted
            if _read_owner(path) == owner:
                path.unlink()


def is_directory_claimed(directory: Path) -> bool:
    """Return whether a process has the claim. Never blocks or writes."""
    for path in directory.glob(".claim.*"):
        with suppress(OSError):
            is_alive = _is_owner_alive(_read_owner(path), _describe_this_process(directory))
            if is_alive is None:
                is_alive = time.time() - path.stat().st_mtime < EXPIRY_SECONDS
            if is_alive:
                return True
    return False


def _acquire_claim(directory: Path, owner: Owner) -> Path:
    while True:
        abandoned: list[Path] = []
        for generation in count():
            path = directory / f".claim.{generation}"
            if _create_claim_file(path, owner):
                for abandoned_path in abandoned:
                    with suppress(OSError):  # spares the next process the wait
                        abandoned_path.write_text(json.dumps(SUPERSEDED))
                return path
            try:
                _ensure_abandoned(path, owner)
            except FileNotFoundError:  # released in the meantime
                time.sleep(HEARTBEAT_SECONDS / 10)
                break
            abandoned.append(path)


def _create_claim_file(path: Path, owner: Owner) -> bool:
    """Return False if `path` exists."""
    try:
        file = path.open("x")
    except FileExistsError:
        return False
    try:
        with file:
            json.dump(owner, file)
    except BaseException:
        path.unlink()
        raise
    return True


def _ensure_abandoned(path: Path, contender: Owner) -> None:
    """Raise ClaimedError unless the owner of the claim file `path` is dead."""
    owner = _read_owner(path)
    is_alive = _is_owner_alive(owner, contender)
    if is_alive is None:
        is_alive = _wait_for_heartbeat(path)
    # A process that released the claim and exited is dead too, but `path` may have a new owner.
    latest_owner = _read_owner(path)
    if latest_owner != SUPERSEDED and (is_alive or latest_owner != owner):
        raise ClaimedError(f"PID {latest_owner.get('pid', '?')} on {latest_owner.get('host', '?')}")


def _is_owner_alive(owner: Owner, contender: Owner) -> bool | None:
    """Return None if only the heartbeat can tell."""
    if owner == SUPERSEDED:
        return False
    if not owner:
        return None
    is_same_job = contender["slurm_job"] and owner["slurm_job"] == contender["slurm_job"]
    if is_same_job and owner["slurm_restart_count"] < contender["slurm_restart_count"]:
        return False
    if any(owner[key] != contender[key] for key in ("host", "pid_namespace")):
        return None
    if _get_start_time(owner["pid"]) != owner["start_time"]:
        return False
    # A copy of a claimed directory has the claim file too, but receives no heartbeat.
    return True if owner["directory"] == contender["directory"] else None


def _wait_for_heartbeat(path: Path) -> bool:
    """Return True as soon as `path` has a recent heartbeat, and False once it has expired."""
    last_heartbeat = _read_heartbeat(path)
    age = time.time() - last_heartbeat
    if abs(age) < RECENT_SECONDS:
        return True
    # Even an expired file is observed briefly, since the owner's clock may be behind this node's.
    timeout = max(EXPIRY_SECONDS - max(age, 0), RECENT_SECONDS)
    if timeout > RECENT_SECONDS:
        logging.getLogger("litmlp").info(f"Waiting up to {timeout:.0f} s for {path} to expire.")
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 4)
        if _read_heartbeat(path) != last_heartbeat:
            return True
    return False


def _send_heartbeats(path: Path, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_SECONDS):
        with suppress(OSError):
            if _read_owner(path) == SUPERSEDED:
                logging.getLogger("litmlp").warning(
                    f"Another process claimed {path.parent} while this one was unresponsive for "
                    f"over {EXPIRY_SECONDS:.0f} s. Stop one of them."
                )
                return
            os.utime(path)


def _read_heartbeat(path: Path) -> float:
    with path.open() as file:  # opening revalidates NFS's attribute cache, unlike stat()
        return os.fstat(file.fileno()).st_mtime


def _read_owner(path: Path) -> Owner:
    """Return an empty dict if the owner has not finished writing `path`."""
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        return {}


def _describe_this_process(directory: Path) -> Owner:
    job_id = os.environ.get("SLURM_JOB_ID")
    return {
        "host": socket.gethostname(),
        # Containers on one host can have the same host name and different PIDs.
        "pid_namespace": Path("/proc/self/ns/pid").resolve().name,
        "pid": os.getpid(),
        "start_time": _get_start_time(os.getpid()),
        "slurm_job": job_id and f"{os.environ.get('SLURM_CLUSTER_NAME')}/{job_id}",
        "slurm_restart_count": int(os.environ.get("SLURM_RESTART_COUNT", 0)),
        "directory": str(directory.resolve()),
    }


def _get_start_time(pid: int) -> float | None:
    """Return the process's start time, which distinguishes reused PIDs, or None if it is dead."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # On Linux, create_time() follows adjustments of the clock, and boot_time() does too.
        return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 2)
    except psutil.Error:
        return None
