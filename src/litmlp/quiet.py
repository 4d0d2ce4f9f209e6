"""Everything that libraries print and a user cannot act on, silenced by its text."""

import logging
import re
import warnings
from collections.abc import Iterator

import pooch

from litmlp.shared_context import shared_context

MESSAGES = (
    "💡 Tip",
    "Seed set to",
    "GPU available",
    "TPU available",
    "LOCAL_RANK: ",
    "`Trainer.fit` stopped: `max_",
    "Restoring states from the checkpoint",
    "Restored all states from the checkpoint",
    "Loaded model weights from the checkpoint",
    "Loading `train_dataloader` to estimate",
    "Downloading data from",
    "Initializing distributed",
    "distributed_backend=",
    "SLURM auto-requeueing",
    "You are using a CUDA device",
    "The following callbacks returned in `LightningModule.configure_callbacks`",
)
WARNINGS = (
    "`isinstance(treespec, LeafSpec)` is deprecated",
    "LightningCLI's args parameter is intended",
    "GPU available but not used",
    "You are trying to `self.log()` but `Trainer(barebones=True)`",
    "The `srun` command is available",
    "Tight layout not applied",
    # Logging counts steps across epochs, so short epochs are still logged.
    "The number of training batches",
    # A run returns to its position in any loader.
    "You're resuming from a checkpoint that ended before the epoch ended",
    # Scoring last.ckpt needs none of the callbacks that trained it.
    "Be aware that when using `ckpt_path`, callbacks used to create the checkpoint",
    # The run's own checkpoints lie in the directory of the user's ModelCheckpoint.
    "Checkpoint directory",
    # An empty list of loaders is how a DataModule says that a split has no rows.
    "Total length of `list` across ranks is zero",
)
LOGGERS = (
    "lightning.fabric.utilities.seed",
    "lightning.fabric.utilities.distributed",
    "lightning.pytorch.accelerators.cuda",
    "lightning.pytorch.utilities.rank_zero",
    "lightning.fabric.utilities.rank_zero",
)


def _is_worth_printing(record: logging.LogRecord) -> bool:
    return not any(text in record.getMessage() for text in MESSAGES)


@shared_context
def without_noise() -> Iterator[None]:
    loggers = [*map(logging.getLogger, LOGGERS), pooch.get_logger()]
    for logger in loggers:
        logger.addFilter(_is_worth_printing)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="|".join(map(re.escape, WARNINGS)))
            # Lightning 2.6 calls jsonargparse by names that jsonargparse has since deprecated.
            warnings.filterwarnings("ignore", "", DeprecationWarning, "lightning.pytorch.cli")
            warnings.filterwarnings("ignore", r"\s*Unable to serialize instance cpu")
            yield
    finally:
        for logger in loggers:
            logger.removeFilter(_is_worth_printing)
