"""How lively each hidden layer of an MLP is, before and after training."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from litmlp.data import TabularDataModule
from litmlp.members import StackedMembers
from litmlp.models import LitMLP
from litmlp.networks import MLP
from litmlp.networks.insides import look_inside

MOST_ROWS, MOST_MEMBERS = 1000, 16
Activity = dict[str, list[float]]  # for each measure, its value in each hidden layer


def activity_of(module: LightningModule, data: Any) -> Activity:
    """`spread` is a unit's mean deviation over training rows. A `dead` one answers 0 to all of them."""
    is_mlp = isinstance(module, LitMLP) and isinstance(module.members.network, MLP)
    if not (is_mlp and isinstance(module, LitMLP) and isinstance(data, TabularDataModule)):
        return {}
    members, features = module.members, data.tensors("train")[0]
    features = features[:: 1 + len(features) // MOST_ROWS].to(next(module.parameters()))
    places = (
        members.delivered.nonzero().flatten().tolist()
        if isinstance(members, StackedMembers)
        else [None]
    )
    each = (look_inside(members.network, features, place).hidden for place in places[:MOST_MEMBERS])
    layers = [torch.cat(layer, dim=1).float().cpu() for layer in zip(*each, strict=True)]
    if not layers or len(features) < 2:
        return {}
    return {
        "spread": [float(layer.std(dim=0).mean()) for layer in layers],
        "dead": [float((layer == 0).all(dim=0).float().mean()) for layer in layers],
    }


class FirstActivity(Callback):
    def __init__(self) -> None:
        self.activity: Activity = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.global_step:
            self.activity = activity_of(pl_module, trainer.datamodule)  # type: ignore[attr-defined]

    def state_dict(self) -> dict[str, Any]:
        return {"activity": self.activity}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.activity = state_dict["activity"]
