"""The LightningModule."""

from litmlp.models.module import LitMLP
from litmlp.models.sizes import Sizes

__all__ = ["LitMLP", "Sizes"]
