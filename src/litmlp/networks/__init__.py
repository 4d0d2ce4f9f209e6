"""Plain `torch.nn` modules. Nothing here knows of Lightning or of tables."""

from litmlp.networks.encoding import Encoding, Layout
from litmlp.networks.mlp import MLP, Sine
from litmlp.networks.stack import Stack
from litmlp.networks.tabular import TabularMLP

__all__ = ["MLP", "Encoding", "Layout", "Sine", "Stack", "TabularMLP"]
