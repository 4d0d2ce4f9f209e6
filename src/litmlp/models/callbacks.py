"""The callbacks that a LitMLP brings to any Trainer, for what its arguments ask."""

from typing import TYPE_CHECKING

from lightning import Callback, Trainer
from lightning.pytorch import callbacks as lightning

from litmlp import callbacks
from litmlp.callbacks.hooks import callbacks_of, find_callback
from litmlp.errors import LitmlpError
from litmlp.members.independence import KeepIndependent
from litmlp.members.settings import ShareGradients

if TYPE_CHECKING:
    from litmlp.models.module import LitMLP

REFUSED = {
    lightning.LearningRateFinder: "Use `litmlp search` over --lr.",
    lightning.BatchSizeFinder: "Use --data.batch_size auto, or `litmlp search` over it.",
    lightning.ModelPruning: "Prune a loaded model with torch.nn.utils.prune.",
}


def callbacks_for(module: "LitMLP", trainer: Trainer) -> list[Callback]:
    """In the order in which they must act when training ends."""
    if trainer.state.fn != "fit":
        return []
    refuse_unsupported(trainer)
    # One of Lightning's averages takes the place of ours. SWA also needs its last epochs.
    swa = find_callback(trainer, lightning.StochasticWeightAveraging)
    is_averaged = swa or find_callback(trainer, lightning.WeightAveraging)
    best = (
        find_callback(trainer, callbacks.BestWeights) or callbacks.BestWeights()
    ).copy_arguments()
    wanted = [
        module.compiles and callbacks.Compile(),
        len(module.member_settings) > 1 and ShareGradients(),
        module.warmup and callbacks.WarmUp(module.warmup),
        module.scheduler and callbacks.StepOnPlateau(),
        module.averaging and not is_averaged and callbacks.Averaging(module.averaging),
        trainer.world_size > 1 and callbacks.UnevenBatches(),
        callbacks.ValidateLastStep(),
        callbacks.StopOnDivergence(),
        best,
        module.patience and not swa and callbacks.Patience(module.patience, best),
        callbacks.Calibration(),
        KeepIndependent(),
    ]
    return [callback for callback in wanted if isinstance(callback, Callback)]


def refuse_unsupported(trainer: Trainer) -> None:
    for callback in callbacks_of(trainer):
        for kind, remedy in REFUSED.items():
            if isinstance(callback, kind):
                raise LitmlpError(f"{kind.__name__} does not work with LitMLP. {remedy}")
