"""What happens around the training steps, one behaviour for each callback."""

from litmlp.callbacks.averaging import Averaging
from litmlp.callbacks.best import BestWeights, Patience
from litmlp.callbacks.calibration import Calibration
from litmlp.callbacks.compiling import Compile
from litmlp.callbacks.cuda_graph import CUDAGraph
from litmlp.callbacks.curves import CurveRecorder, Curves, LoggedCurves
from litmlp.callbacks.divergence import StopOnDivergence
from litmlp.callbacks.learning_rate import StepOnPlateau, WarmUp
from litmlp.callbacks.progress import Progress
from litmlp.callbacks.ranks import UnevenBatches
from litmlp.callbacks.schedule import Schedule, ValidateLastStep

__all__ = [
    "Averaging",
    "BestWeights",
    "CUDAGraph",
    "Calibration",
    "Compile",
    "CurveRecorder",
    "Curves",
    "LoggedCurves",
    "Patience",
    "Progress",
    "Schedule",
    "StepOnPlateau",
    "StopOnDivergence",
    "UnevenBatches",
    "ValidateLastStep",
    "WarmUp",
]
