"""Setting up torch's optimisers and schedulers for Lightning."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import BaseFinetuning
from lightning.pytorch.cli import LRSchedulerCallable
from lightning.pytorch.utilities.types import LRSchedulerConfigType
from torch.nn import Parameter
from torch.optim import SGD, Adam, AdamW, Muon, Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau

from litmlp.callbacks.hooks import find_callback, total_steps
from litmlp.callbacks.learning_rate import NEVER, warmup_steps
from litmlp.config.classes import filling_in
from litmlp.errors import LitmlpError, suggest
from litmlp.members import members_of
from litmlp.members.independence import validate_elementwise
from litmlp.members.settings import Settings, check_settings, split_groups_by_member
from litmlp.models.muon import MuonWithAdamW
from litmlp.models.parameter_groups import (
    GroupRule,
    create_groups,
    get_options,
    get_parameter_names,
    scale_cycle_limits,
    scale_learning_rates,
)
from litmlp.private import allow_clipping


def create_optimizer(
    module: LightningModule,
    factory: Callable[..., Optimizer],
    member_settings: Settings,
    group_rules: Sequence[GroupRule],
) -> Optimizer:
    members = members_of(module)
    has_groups = bool(group_rules) or len(member_settings) > 1
    finetuning = find_callback(module.trainer, BaseFinetuning)
    if has_groups and finetuning:
        option = "parameter_groups" if group_rules else "member_settings"
        raise LitmlpError(f"A fine-tuning callback cannot thaw --model.{option}. Drop one.")
    if any(member_settings):
        check_settings(factory, member_settings)
    if len(member_settings) == 1 and member_settings[0]:
        factory = partial(factory, **member_settings[0])

    parameters: list[Any] = parameters_to_train(module)
    if has_groups:
        parameters = create_groups(get_parameter_names(module, members.base_network), group_rules)
    if len(member_settings) > 1:
        parameters = split_groups_by_member(module, parameters, member_settings)

    is_muon = issubclass(get_optimizer_class(factory), Muon)
    if is_muon and members.count > 1:
        validate_elementwise(Muon, is_declared=False)
    needs_adamw = is_muon and any(parameter.ndim != 2 for parameter in module.parameters())
    try:
        optimizer = MuonWithAdamW(parameters, factory) if needs_adamw else factory(parameters)
    except ValueError as error:
        raise LitmlpError(
            f"The optimiser cannot be created: {error}. Change --model.optimizer or its arguments."
        ) from error
    _validate_group_options(factory, optimizer, group_rules)
    scale_learning_rates(optimizer)
    fuse_where_possible(optimizer)
    return optimizer


def get_optimizer_class(factory: Callable[..., Optimizer]) -> type:
    """Return the class that `factory` builds, or `Optimizer` if it is an opaque function."""
    # The parser makes a partial of its own instantiator, with the class as the first argument.
    candidates = (factory.func, *factory.args) if isinstance(factory, partial) else (factory,)
    return next(filter(inspect.isclass, candidates), Optimizer)


def _validate_group_options(
    factory: Callable[..., Optimizer], optimizer: Optimizer, rules: Sequence[GroupRule]
) -> None:
    valid_keys = [*optimizer.defaults, "lr_scale"]
    for options in map(get_options, rules):
        if unknown_keys := [key for key in options if key not in valid_keys]:
            raise LitmlpError(
                f"--model.parameter_groups sets {unknown_keys[0]}, which the optimiser does not "
                f"have. {suggest(unknown_keys[0], valid_keys)}"
            )
        options.pop("lr_scale", None)
        if get_optimizer_class(factory) is not Optimizer:  # a function may take no options
            check_settings(factory, [options])


def fuse_where_possible(optimizer: Optimizer) -> None:
    """Use the fused kernel, one call for all parameters, unless the user chose for themselves."""
    if type(optimizer) not in (SGD, Adam, AdamW):
        return
    for group in optimizer.param_groups:
        undecided = group["fused"] is None and group["foreach"] is None
        supported = all(p.is_floating_point() and (p.is_cpu or p.is_cuda) for p in group["params"])
        # On a CPU, plain SGD is one addition for each parameter, and fusing it only adds set-up.
        is_plain = group.get("momentum") == 0 and len(optimizer.param_groups) == 1
        pays = not is_plain or group["params"][0].is_cuda
        if undecided and supported and pays and not group["differentiable"]:
            group["fused"] = True
    allow_clipping(optimizer)


def parameters_to_train(module: LightningModule) -> list[Parameter]:
    """A fine-tuning callback adds the frozen ones to the optimiser itself, when it thaws them."""
    thaws = find_callback(module.trainer, BaseFinetuning)
    return [parameter for parameter in module.parameters() if parameter.requires_grad or not thaws]


def schedule(
    build: LRSchedulerCallable,
    optimizer: Optimizer,
    interval: str | None,
    warmup: float,
    trainer: Trainer,
) -> LRSchedulerConfigType:
    """A scheduler that takes `total_steps` is given the run's length after the warm-up."""
    steps, waited = total_steps(trainer), warmup_steps(warmup, trainer)
    length = steps - waited
    if interval == "epoch" and math.isfinite(steps):
        per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        length = math.ceil(steps / per_epoch) - waited // per_epoch
    if math.isfinite(length) and not getattr(build, "keywords", {}).get("epochs"):
        build = filling_in(build, total_steps=max(int(length), 1))
    scheduler = build(optimizer)
    if isinstance(scheduler, OneCycleLR | CyclicLR):
        scale_cycle_limits(scheduler)
    if isinstance(scheduler, ReduceLROnPlateau):  # the StepOnPlateau callback steps it
        return {"scheduler": scheduler, "monitor": "val/loss", "frequency": NEVER}
    counts_steps = isinstance(scheduler, CyclicLR) or hasattr(scheduler, "total_steps")
    return {"scheduler": scheduler, "interval": interval or ("step" if counts_steps else "epoch")}
