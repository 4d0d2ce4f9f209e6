"""The stored results of a sweep's parts, in a directory that several processes share."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

from litmlp.files import write_atomically
from litmlp.runs.trials.checkpoints import read_published_checkpoint
from litmlp.runs.trials.trial import TrialResult


def read_part(part_directory: Path) -> list[TrialResult] | None:
    """Return the part's results, or None if they are missing or any of its files is damaged."""
    try:
        entries = json.loads(part_directory.with_suffix(".json").read_bytes())
        results = [TrialResult(**entry) for entry in entries]
    except (FileNotFoundError, ValueError, TypeError):
        return None
    checkpoints = (part_directory / result.checkpoint for result in results if result.checkpoint)
    return results if all(map(read_published_checkpoint, checkpoints)) else None


def write_part(part_directory: Path, results: list[TrialResult]) -> None:
    """Store the results, and delete the checkpoints that were kept for resuming."""
    content = json.dumps([asdict(result) for result in results], allow_nan=False)
    write_atomically(part_directory.with_suffix(".json"), content)
    for trial_directory in part_directory.glob("[!.]*/"):
        shutil.rmtree(trial_directory, ignore_errors=True)
