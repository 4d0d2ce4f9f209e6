"""The processes that torchrun or srun started, and the GPUs that Slurm gave them."""

import os
from typing import Any, NamedTuple

import psutil
import torch
from lightning.pytorch.accelerators import CUDAAccelerator

from litmlp.errors import LitmlpError


class ProcessLayout(NamedTuple):
    processes_per_node: int
    node_count: int


def is_launched_by_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def detect_process_layout() -> ProcessLayout | None:
    """Return None unless this process is one of those that torchrun, or a parallel srun, started."""
    if is_launched_by_torchrun():
        processes_per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        return ProcessLayout(
            processes_per_node, int(os.environ["WORLD_SIZE"]) // processes_per_node
        )
    task_count = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if task_count == 1 or not _runs_on_every_task():
        return None
    node_count = int(os.environ["SLURM_STEP_NUM_NODES"])
    if task_count % node_count:
        raise LitmlpError("Every node needs the same number of tasks. Use --ntasks-per-node.")
    return ProcessLayout(task_count // node_count, node_count)


def _runs_on_every_task() -> bool:
    """Return False for a command that an interactive shell or a batch script runs without srun.

    The environment cannot tell: steps and jobs that are started from `srun --pty bash` inherit
    its SLURM_PTY_PORT, and a batch script also inherits its SLURM_STEP_NUM_TASKS.
    """
    try:
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        if task.terminal():  # an interactive shell starts each command in a new process group
            return os.getpgrp() == task.pid
        step_daemon = task.parent()  # its title is "slurmstepd: [<job>.<step>]"
        return not (step_daemon and ".batch]" in " ".join(step_daemon.cmdline()))
    except (KeyError, psutil.Error):  # a container can hide the node's processes
        return "SLURM_PTY_PORT" not in os.environ


def validate_gpus_are_usable() -> None:
    """Call this if CUDA is unavailable. On the CPU, a job would block its GPUs unnoticed."""
    if not (os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")):
        return
    cause, remedy = "is built without CUDA", "a CUDA build of torch"
    if torch.version.cuda:
        cause = f"is built for CUDA {torch.version.cuda}, which this node's driver may not support"
        remedy = "a torch for the CUDA version that nvidia-smi shows"
    raise LitmlpError(
        f"This job holds a GPU that torch cannot use: torch {torch.__version__} {cause}. Install "
        f"{remedy}, or use the cluster's own with ./scripts/setup --system-torch. To run on the "
        "CPU anyway, pass --trainer.accelerator cpu."
    )


def validate_gpu_for_each_task(tasks_per_node: int) -> None:
    gpu_count = int(os.environ.get("SLURM_GPUS_ON_NODE", tasks_per_node))
    if gpu_count < tasks_per_node and "SLURM_GPUS_PER_TASK" not in os.environ:
        raise LitmlpError(
            f"This step has {tasks_per_node} tasks on each node, but SLURM_GPUS_ON_NODE is "
            f"{gpu_count}. Request --gpus-per-task=1, or lower --ntasks-per-node."
        )


class BoundGPUAccelerator(CUDAAccelerator):
    """For `--gpus-per-task` and `--gpu-bind`, where each task sees its own GPU as `cuda:0`.

    Lightning would look for the device whose index is the task's local rank.
    """

    @staticmethod
    def parse_devices(devices: Any) -> list[int]:
        return [0] * devices
