"""Work on a table's pieces that is kept on disk, and is shared by all processes that need it."""

import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from litmlp.errors import LitmlpError
from litmlp.files import remove_partial_files, write_json
from litmlp.memory import gigabytes

Facts = dict[str, Any]

VERSION = 1  # of the files' layout
PROGRESS_SECONDS = 10.0
# A more recently modified partial file may have a live writer on another node.
ABANDONED_AFTER_SECONDS = 3600.0
REMEDY = "Free some space there, or choose another folder with --data.cache_dir."


class Cache:
    """A folder that is named by `key`, which holds all that its content depends on.

    Job n leaves a file `n.parquet` or `n.rows` and then, as a mark that it is done, `n.json`.
    """

    def __init__(self, root: Path, key: object, suffix: str) -> None:
        text = json.dumps([VERSION, os.getuid(), suffix, key], default=str)
        # With a leading _, it is not taken for a part of a table in whose folder it lies.
        self.folder = root / f"_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        self.suffix = suffix

    def file(self, number: int) -> Path:
        return self.folder / f"{number}{self.suffix}"

    def is_complete(self, jobs: int) -> bool:
        return all(map(self._facts, range(jobs)))

    def results[Job](
        self,
        jobs: Sequence[Job],
        work: Callable[[Job, Path], Facts],
        what: str,
        *,
        start: float = 0.0,
        size: float = 0.0,
    ) -> list[Facts]:
        """What `work` returns for each job. It is called only if no process has done that one.

        Args:
            start: Where this process begins, as a share of the jobs.
            size: The bytes that all jobs will write.
        """
        found = [self._facts(number) for number in range(len(jobs))]
        first, next_report = int(start * len(jobs)), time.monotonic() + PROGRESS_SECONDS
        with self._as_one_line():
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)  # it holds the user's rows
            remove_partial_files(self.folder, min_age_seconds=ABANDONED_AFTER_SECONDS)
            self._check_room(size * found.count(None) / len(jobs))
            # First the jobs that nobody is working on, and then waiting for the others.
            for blocking in False, True:
                for number in *range(first, len(jobs)), *range(first):
                    if found[number] is None:
                        found[number] = self._run_job(number, jobs[number], work, blocking)
                    if time.monotonic() > next_report:
                        done = sum(1 for _ in self.folder.glob("*.json"))
                        logging.getLogger("litmlp").info(f"{what}: {done / len(jobs):.0%}")
                        next_report = time.monotonic() + PROGRESS_SECONDS
        return [facts for facts in found if facts]

    def _run_job[Job](
        self, index: int, job: Job, work: Callable[[Job, Path], Facts], blocking: bool
    ) -> Facts | None:
        """Return the job's metadata, or None if the job is locked and `blocking` is False.

        The lock only avoids duplicate work. Where it is local to a node, or missing, several
        processes may run one job, and each atomically writes the same content.
        """
        lock = FileLock(self.folder / f"{index}.lock", blocking=blocking, fallback_to_soft=False)
        with ExitStack() as stack:
            try:
                stack.enter_context(lock)
            except Timeout:
                return None
            except OSError:  # the file system has no locks
                pass
            if (metadata := self._facts(index)) is None:
                metadata = work(job, self.file(index)) | {"bytes": self._size(index)}
                write_json(self.folder / f"{index}.json", metadata)
                metadata = json.loads(json.dumps(metadata))  # as other processes will read it
            return metadata

    def _facts(self, number: int) -> Facts | None:
        """None too if a part of the cache was deleted or cut short."""
        mark = self.folder / f"{number}.json"
        facts = json.loads(mark.read_text()) if mark.exists() else None
        return facts if facts and facts["bytes"] == self._size(number) else None

    def _size(self, number: int) -> int:
        return file.stat().st_size if (file := self.file(number)).exists() else 0

    def _check_room(self, needed: float) -> None:
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise LitmlpError(
                f"The cache in {self.folder.parent} needs {gigabytes(needed)}, and its disk has "
                f"{gigabytes(free)} free. {REMEDY}"
            )

    @contextmanager
    def _as_one_line(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LitmlpError(
                f"Cannot write the cache in {self.folder.parent}: {error.strerror}. {REMEDY}"
            ) from error
