"""Refusing a network that cannot fit in memory, before it is built."""

import torch
from lightning import Trainer
from lightning.pytorch.cli import OptimizerCallable
from torch import optim

from litmlp.errors import LitmlpError
from litmlp.memory import gigabytes, host_memory
from litmlp.models.optimizers import get_optimizer_class

TWO_BUFFERS = (optim.Adam, optim.Adamax, optim.NAdam, optim.RAdam, optim.Adadelta, optim.Rprop)
ONE_BUFFER = (optim.RMSprop, optim.Adagrad, optim.ASGD, optim.Muon)


def refuse_if_too_large(parameters: int, optimizer: OptimizerCallable, trainer: Trainer) -> None:
    size = parameters * {"64-true": 8, "16-true": 2, "bf16-true": 2}.get(trainer.precision, 4)
    needed = size * (2 + count_state_buffers(optimizer))  # with weights and gradients
    device = trainer.strategy.root_device
    is_gpu = device.type == "cuda"
    limit = torch.cuda.get_device_properties(device).total_memory if is_gpu else host_memory()
    if needed > limit:
        raise LitmlpError(
            f"Weights, gradients and optimiser state need {gigabytes(needed)}, and {device} has "
            f"{gigabytes(limit)}. Lower --model.members, --data.folds or --model.network.hidden."
        )


def count_state_buffers(factory: OptimizerCallable) -> int:
    """Return a lower bound on the parameter-sized tensors that the optimiser keeps.

    The optimiser is not run to measure this: an outside one may need real gradients or a closure.
    """
    optimizer_class = get_optimizer_class(factory)
    arguments = getattr(factory, "keywords", {})
    if issubclass(optimizer_class, TWO_BUFFERS):
        return 3 if arguments.get("amsgrad") else 2
    if issubclass(optimizer_class, optim.SGD):
        return 1 if arguments.get("momentum") else 0
    return 1 if issubclass(optimizer_class, ONE_BUFFER) else 0
