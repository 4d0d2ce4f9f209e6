"""Where a command runs: which device, how many processes and threads, and in what precision."""

import os
from datetime import timedelta
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import Precision
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
)

from litmlp.data import Table, TabularDataModule
from litmlp.data.datasets.download import Downloaded
from litmlp.data.datasets.synthetic import Generated
from litmlp.errors import LitmlpError
from litmlp.models import LitMLP, Sizes
from litmlp.models.building import count_parameters
from litmlp.runs.distributed import NEVER, ExtendCollectiveTimeout, SynchronizedValidationTimer
from litmlp.runs.launchers import (
    BoundGPUAccelerator,
    ProcessLayout,
    detect_process_layout,
    is_launched_by_torchrun,
    validate_gpu_for_each_task,
    validate_gpus_are_usable,
)

# In parameters times rows. Below the first, a CPU has finished a step before a GPU has launched
# its kernels. Below the second, mixed precision's conversions cost more than they save.
GPU_PAYS_FROM = 40_000_000
MIXED_PRECISION_PAYS_FROM = 30_000_000_000
# Scoring is one pass, so it counts as this few rows against the cost of starting CUDA.
SCORING_ROWS = 40
# Below this, starting a second thread costs more than it saves.
THREADS_PAY_FROM = 2_000_000
BUILT_IN_HOOKS = {
    hook
    for data_class in (TabularDataModule, Table, Downloaded, Generated)
    for hook in (data_class.prepare_data, data_class.setup)
}


def place(
    options: dict[str, Any], model: LightningModule, data: Any, *, fits: bool, auto_precision: bool
) -> dict[str, Any]:
    """Return the Trainer's arguments, with the devices and the precision resolved."""
    options = dict(options)
    environments = [p for p in options["plugins"] if isinstance(p, ClusterEnvironment)]
    starts_own_processes = any(isinstance(e, LightningEnvironment) for e in environments)
    layout = None if starts_own_processes else detect_process_layout()
    # With devices=1, each launched process would train a separate run.
    if layout and options["devices"] in (1, "auto", layout.processes_per_node):
        options["devices"], options["num_nodes"] = layout
    if "SLURM_JOB_ID" in os.environ and not (environments or is_launched_by_torchrun()):
        options["plugins"] = [*options["plugins"], _create_slurm_environment(layout)]

    has_gpu = options["accelerator"] != "cpu" and torch.cuda.is_available()
    if options["accelerator"] in ("auto", "gpu", "cuda") and not has_gpu:
        validate_gpus_are_usable()
    if options["devices"] == "auto" and "ddp" in str(options["strategy"]) and not has_gpu:
        options["devices"] = 2
    is_single_process = options["devices"] == options["num_nodes"] == 1
    if options["accelerator"] == "auto":
        work = _measure_work(model, data, fits) if has_gpu and is_single_process else None
        is_small = work is not None and work < GPU_PAYS_FROM
        options["accelerator"] = "cuda" if has_gpu and not is_small else "cpu"

    uses_cuda = has_gpu and options["accelerator"] in ("gpu", "cuda")
    if uses_cuda and layout and _has_bound_gpus(layout, options["devices"]):
        validate_gpu_for_each_task(layout.processes_per_node)
        options["accelerator"] = BoundGPUAccelerator()
    if fits and options["precision"] is None and not _has_precision_plugin(options):
        may_mix = auto_precision and uses_cuda and torch.cuda.is_bf16_supported(False)
        work = _measure_work(model, data, fits) if may_mix else None
        is_large = work is not None and work >= MIXED_PRECISION_PAYS_FROM
        options["precision"] = "bf16-mixed" if is_large else "32-true"
    return options if is_single_process else _add_distributed_callbacks(options, fits)


def _create_slurm_environment(layout: ProcessLayout | None) -> ClusterEnvironment:
    """Lightning detects srun by the job's name, which is wrong within `sbatch` and `salloc`."""
    if layout is None:
        return LightningEnvironment()
    # SLURMEnvironment requires this variable. It is unset after `srun -n`, or describes the job.
    os.environ["SLURM_NTASKS_PER_NODE"] = str(layout.processes_per_node)
    return SLURMEnvironment(auto_requeue=False)


def _has_bound_gpus(layout: ProcessLayout, devices: Any) -> bool:
    """Return whether this Slurm task sees fewer GPUs than its node has tasks."""
    is_one_device_per_task = devices == layout.processes_per_node and not is_launched_by_torchrun()
    return is_one_device_per_task and torch.cuda.device_count() < layout.processes_per_node


def _has_precision_plugin(options: dict[str, Any]) -> bool:
    """Lightning rejects `precision` together with a plugin, also one that a strategy holds."""
    strategy_plugin = getattr(options["strategy"], "precision_plugin", Precision())
    has_plugin = any(isinstance(plugin, Precision) for plugin in options["plugins"])
    return has_plugin or type(strategy_plugin) is not Precision


def _add_distributed_callbacks(options: dict[str, Any], fits: bool) -> dict[str, Any]:
    if not fits:
        return options | {"callbacks": [ExtendCollectiveTimeout(), *options["callbacks"]]}
    interval = options["val_check_interval"]
    if isinstance(interval, str | timedelta | dict) and not options["fast_dev_run"]:
        timer = SynchronizedValidationTimer(interval, options["check_val_every_n_epoch"])
        return options | {"callbacks": [timer, *options["callbacks"]], "val_check_interval": NEVER}
    return options


def _measure_work(model: LightningModule, data: Any, fits: bool) -> int | None:
    """Return the parameter count times the rows in a step, or None if it is unknown.

    This reads the data before the Trainer exists. A user's own `prepare_data` or `setup` has to
    run first, on the ranks that Lightning chooses, so such a DataModule is not read.
    """
    if not (isinstance(model, LitMLP) and isinstance(data, TabularDataModule)):
        return None
    if not {type(data).prepare_data, type(data).setup} <= BUILT_IN_HOOKS:
        return None
    data.prepare_data()
    sizes = Sizes.of(data)
    try:
        parameter_count = count_parameters(model, sizes)
    except LitmlpError:  # raised again when the network is built; here it would stop a whole sweep
        return None
    return parameter_count * (data.rows_per_step if fits else SCORING_ROWS) or None


class OneThreadIfSmall(Callback):
    """Leaves a thread count that was set through OMP_NUM_THREADS alone."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        if "OMP_NUM_THREADS" in os.environ or not isinstance(data, TabularDataModule):
            return
        if sum(p.numel() for p in pl_module.parameters()) * data.rows_per_step < THREADS_PAY_FROM:
            torch.set_num_threads(1)
