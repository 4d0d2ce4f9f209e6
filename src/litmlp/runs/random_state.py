"""The states of the global random number generators, as data that a checkpoint can hold."""

import random
from typing import Any

import numpy as np
import torch

RandomState = dict[str, Any]


def get_random_state(device: torch.device) -> RandomState:
    algorithm, numpy_key, *numpy_rest = np.random.get_state()
    state = {
        "cpu": torch.get_rng_state(),
        "python": random.getstate(),
        "numpy": (algorithm, torch.from_numpy(np.asarray(numpy_key, np.int64)), *numpy_rest),
    }
    if device.type == "cuda":
        state["cuda"] = torch.cuda.get_rng_state(device)
    return state


def set_random_state(state: RandomState, device: torch.device) -> None:
    """Restore each generator that `state` covers."""
    if "cpu" in state:
        torch.set_rng_state(state["cpu"])
    if "python" in state:
        random.setstate(state["python"])
    if "numpy" in state:
        algorithm, numpy_key, *numpy_rest = state["numpy"]
        np.random.set_state((algorithm, numpy_key.numpy().astype(np.uint32), *numpy_rest))
    if "cuda" in state and device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"], device)
