"""From a network's factory and the data's sizes to the module that trains."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import BaseFinetuning, StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from litmlp.callbacks.hooks import callbacks_of
from litmlp.config.classes import filling_in
from litmlp.data.loaders import TRANSFER_HOOKS
from litmlp.errors import LitmlpError
from litmlp.members import Members, join
from litmlp.models.memory import refuse_if_too_large
from litmlp.models.sizes import PASS_SIZES, NotBuilt, Sizes
from litmlp.networks import MLP
from litmlp.tasks import Task, task_for

if TYPE_CHECKING:
    from litmlp.models.module import LitMLP

Factory = Callable[[int, int], nn.Module]


def new_task(module: "LitMLP", sizes: Sizes) -> Task:
    chosen = module.loss, module.metrics, module.threshold, module.interval
    if sizes.folds == 1:
        return task_for(sizes.outcome, *chosen)
    return task_for(sizes.outcome, *chosen, "forward" if sizes.forward_folds else "folds")


def new_networks(module: "LitMLP", sizes: Sizes) -> list[nn.Module]:
    if module.member_count < 1:
        raise LitmlpError(f"--model.members must be at least 1, got {module.member_count}.")
    count = module.member_count * sizes.folds
    return [_new_network(module.network, module.task, sizes) for _ in range(count)]


def joined(networks: list[nn.Module], sizes: Sizes) -> tuple[nn.Module, Members]:
    net, members = join(networks, sizes.folds, sizes.forward_folds)
    members.needs_weights = sizes.weighted
    return net, members


def _new_network(factory: Factory, task: Task, sizes: Sizes) -> nn.Module:
    layout = sizes.layout
    if layout and not task.is_linear:  # the straight lines are then a feature like any other
        layout = replace(layout, offset=None)
    network = filling_in(factory, layout=layout)(sizes.num_features, task.outputs)
    # A closing sigmoid or softmax moves into the loss, which would otherwise apply it twice.
    if isinstance(network, nn.Sequential) and isinstance(network[-1], task.link):
        del network[-1]
    return network


def example_input(network: nn.Module, sizes: Sizes) -> Tensor | None:
    """For model summaries and TensorBoard's graph. Only flat inputs have a known shape."""
    is_flat = sizes.layout is not None or isinstance(network, MLP)
    return torch.zeros(2, sizes.num_features) if is_flat else None


def is_built(module: "LitMLP") -> bool:
    return not isinstance(module.net, NotBuilt)


def build_from_data(module: "LitMLP", trainer: Trainer) -> None:
    sizes = Sizes.of(trainer.datamodule)  # type: ignore[attr-defined]
    if trainer.state.fn == "fit":
        refuse_if_too_large(count_parameters(module, sizes), module.optimizer, trainer)
    module.build(sizes)
    if trainer.precision == "64-true":  # Lightning converts it only after callbacks have copied it
        module.net.double()


def build_if_needed(module: "LitMLP", trainer: Trainer) -> None:
    """Lightning calls `setup` for every stage, and for the callbacks before the module."""
    is_fitting, data = trainer.state.fn == "fit", trainer.datamodule  # type: ignore[attr-defined]
    if not is_built(module):
        for callback in callbacks_of(trainer) if is_fitting else ():
            if isinstance(callback, WeightAveraging | StochasticWeightAveraging | BaseFinetuning):
                name = type(callback).__name__
                raise LitmlpError(f"{name} needs the network before it has its sizes. {PASS_SIZES}")
        build_from_data(module, trainer)
    module.members.gathers_outputs = not _has_own_evaluation_steps(module)
    if is_fitting and (folds := getattr(data, "fold_count", 1)) != module.data_sizes.folds:
        raise LitmlpError(
            f"This LitMLP was built for {module.data_sizes.folds} folds, and the data has {folds}. "
            "Build it with sizes=Sizes.of(data)."
        )


def _has_own_evaluation_steps(module: "LitMLP") -> bool:
    """A subclass's step may log scores that are only right if it sees all rows."""
    from litmlp.models.module import LitMLP

    steps = "validation_step", "test_step", "on_validation_epoch_end", "on_test_epoch_end"
    return any(is_overridden(hook, module, LitMLP) for hook in (*steps, *TRANSFER_HOOKS))


def count_parameters(module: "LitMLP", sizes: Sizes) -> int:
    """How many all members would have, without allocating them. 0 if that cannot be known."""
    task = new_task(module, sizes)
    try:
        with torch.device("meta"):
            network = _new_network(module.network, task, sizes)
    except RuntimeError:  # building it needs real values
        return 0
    size = sum(parameter.numel() for parameter in network.parameters())
    return size * module.member_count * sizes.folds


def all_but_last(module: "LitMLP") -> nn.Module:
    _ = module.net.parameters()  # which says so if there is no network yet
    layers = [layer for layer in module.members.base_network.children() if list(layer.parameters())]
    return nn.ModuleList(layers[:-1])
