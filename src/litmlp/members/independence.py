"""Members must train exactly as each would alone. What would couple them is refused."""

from typing import Any, NoReturn

from lightning import Callback, LightningModule, Trainer
from torch import optim
from torch.optim.lr_scheduler import ReduceLROnPlateau

from litmlp.errors import LitmlpError
from litmlp.members import StackedMembers, members_of
from litmlp.members.stacked import COUPLED_STEP_MESSAGE

# Each element's update depends only on that element's own value and gradients.
ELEMENTWISE_OPTIMIZERS = (
    *(optim.SGD, optim.ASGD, optim.Adadelta, optim.Adagrad, optim.RMSprop, optim.Rprop),
    *(optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam),
)
COUPLING_OPTIMIZERS = (optim.LBFGS, optim.Adafactor, optim.Muon)


def validate_elementwise(optimizer_class: type, *, is_declared: bool) -> None:
    """Raise unless the optimiser is known or declared to update each element independently."""
    name = optimizer_class.__name__
    attribute = getattr(optimizer_class, "elementwise", None)
    if attribute is False or issubclass(optimizer_class, COUPLING_OPTIMIZERS):
        _raise_coupling_error(name, "--model.optimizer SGD, Adam or AdamW")
    if not (attribute or is_declared or issubclass(optimizer_class, ELEMENTWISE_OPTIMIZERS)):
        raise LitmlpError(
            f"{name} is not known to be elementwise, so one member could change how the others "
            "train. If it updates each element independently, set --model.elementwise_optimizer "
            "true, or `elementwise = True` on the class. Otherwise, train without members and folds."
        )


def _raise_coupling_error(cause: str, remedy: str) -> NoReturn:
    raise LitmlpError(
        f"{cause} would let one member change how the others train. "
        f"Use {remedy}, or train without members and folds."
    )


class KeepIndependent(Callback):
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if members_of(pl_module).count == 1:
            return
        is_declared = getattr(pl_module, "elementwise_optimizer", False)
        for optimizer in trainer.optimizers:
            validate_elementwise(type(optimizer), is_declared=is_declared)
        schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
        if any(isinstance(scheduler, ReduceLROnPlateau) for scheduler in schedulers):
            remedy = "a --model.scheduler that follows only the step"
            _raise_coupling_error("ReduceLROnPlateau", remedy)
        if trainer.precision == "16-mixed":
            _raise_coupling_error("The loss scale of 16-mixed", "--trainer.precision bf16-mixed")


class ValidateCustomStep(Callback):
    """Requires a subclass's `training_step` to compute a separate loss for each member."""

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if isinstance(members := members_of(pl_module), StackedMembers):
            members.is_in_custom_step = True
            members.has_member_losses = False

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if isinstance(members := members_of(pl_module), StackedMembers):
            members.is_in_custom_step = False
            if not members.has_member_losses:
                raise LitmlpError(COUPLED_STEP_MESSAGE)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if isinstance(members := members_of(pl_module), StackedMembers):
            members.is_in_custom_step = False

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.on_train_batch_end(trainer, pl_module)
