"""Lightning's and torch's complaints about settings, as one line. Bugs keep their traceback."""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.fabric.utilities.spike import TrainingSpikeException
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from litmlp.config.parser_errors import findings
from litmlp.errors import LitmlpError, MonitorError

LIBRARIES = ("lightning.", "torch.", "jsonargparse.")
FRAMEWORK_PACKAGES = ("litmlp", "lightning", "lightning_utilities", "torch", "jsonargparse")
MISSING_MONITOR = re.compile(
    r"Early stopping conditioned on metric `(.+?)` which .* following: (.*)"
    r"|`ModelCheckpoint\(monitor='(.+?)'\)` could not find .* metrics: (\[.*?\])"
)


@contextmanager
def as_user_errors() -> Iterator[None]:
    try:
        yield
    except LitmlpError:
        raise
    except (MisconfigurationException, ValueError, RuntimeError, MemoryError) as error:
        if found := MISSING_MONITOR.match(str(error)):
            monitor, listed = filter(None, found.groups())
            names = (
                n for n in re.findall(r"[`']([^`', ]+)[`']", listed) if n not in ("epoch", "step")
            )
            raise MonitorError(
                f"A callback monitors {monitor}, which is not logged. Choose from: {', '.join(names)}."
            ) from error
        if (message := _problem(error)) is None:
            raise
        raise LitmlpError(message) from error


def _problem(error: Exception) -> str | None:
    text = str(error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in text:
        return (
            "Out of memory. Train on fewer rows, or lower --data.batch_size, --model.members "
            "or --model.network.hidden."
        )
    if re.search(r"Connection (closed|reset) by peer|Broken pipe", text):
        return "Another rank of this job has died. Start it again with --resume."
    if isinstance(error, TrainingSpikeException):
        return f"SpikeDetection stopped the run: {text}"
    if type(error).__name__ in ("BackendCompilerFailed", "InductorError"):
        return (
            f"torch.compile failed: {text.strip().splitlines()[0]}. Train without --model.compile."
        )
    if text.startswith("Error(s) in loading state_dict"):
        return (
            f"The checkpoint's weights do not fit this network: {text.splitlines()[1][:160]} "
            "Leave out the flags that change it."
        )
    if text.startswith("Expected more than 1 value per channel"):
        return (
            "Batch normalisation needs two or more rows in a batch. Use --model.network.norm layer."
        )
    modules = [frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, RuntimeError) or not modules[-1].startswith(LIBRARIES):
        return None
    packages = {module.partition(".")[0] for module in modules}
    if packages - {*FRAMEWORK_PACKAGES, *sys.stdlib_module_names}:  # it passed the user's own code
        return None
    return f"{findings(text).rstrip('.!')}. Change that setting."
