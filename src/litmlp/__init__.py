"""A PyTorch Lightning project template for multilayer perceptrons.

The names below are imported on first use, so that `import litmlp` does not wait for torch.
"""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from litmlp.cli.project import run_cli
    from litmlp.errors import LitmlpError
    from litmlp.estimators import Classifier, Regressor
    from litmlp.inference.predictor import Predictor, load
    from litmlp.report.result import Result
    from litmlp.runs.fit import fit
    from litmlp.runs.sweep.running import sweep

__version__ = "0.3.0"
__all__ = [
    "Classifier",
    "LitmlpError",
    "Predictor",
    "Regressor",
    "Result",
    "fit",
    "load",
    "run_cli",
    "sweep",
]

_HOMES = {
    "Classifier": "estimators",
    "Regressor": "estimators",
    "LitmlpError": "errors",
    "Predictor": "inference.predictor",
    "load": "inference.predictor",
    "Result": "report.result",
    "fit": "runs.fit",
    "run_cli": "cli.project",
    "sweep": "runs.sweep.running",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # In a notebook, importing Lightning would ask for widgets, which our progress bar needs none of.
    warnings.filterwarnings("ignore", "IProgress not found")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
