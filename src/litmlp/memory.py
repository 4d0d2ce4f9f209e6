"""How much memory there is, and failing cleanly when it runs out."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")


@cache
def host_memory() -> int:
    """Bytes that this process may use: the machine's, or its container's or Slurm job's limit."""
    limits = [psutil.virtual_memory().total, *_process_limits()]
    membership = Path("/proc/self/cgroup")
    if membership.exists():
        group = Path(membership.read_text().strip().rpartition(":/")[2])
        files = (CGROUPS / level / "memory.max" for level in (group, *group.parents))
        limits += [
            int(text) for f in files if f.exists() and (text := f.read_text().strip()).isdigit()
        ]
    return min(limit for limit in limits if limit > 0)


def _process_limits() -> list[int]:
    """Those of `ulimit -v` and `ulimit -d`."""
    found = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return [limit for limit in found if limit != resource.RLIM_INFINITY]


def reserve_no_more_than_is_used() -> None:
    """Arrow's allocator reserves a gigabyte at once, which such limits count. Call before importing it."""
    if _process_limits():
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


@contextmanager
def allocations_fail_past_the_limit() -> Iterator[None]:
    """Linux grants more memory than it has, then kills without a word. This makes it refuse."""
    if sys.platform != "linux":
        yield
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    # Generous, since libraries reserve address space that they never use.
    limit = psutil.Process().memory_info().data + host_memory() + psutil.swap_memory().free
    resource.setrlimit(resource.RLIMIT_DATA, (min(limit, soft) if soft > 0 else limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"
