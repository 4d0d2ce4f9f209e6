"""The three timed recipes, each as litmlp's command and as a problem for the baselines."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import yaml
from torch import nn, optim

from benchmarks.baselines import Problem
from benchmarks.measuring import Options, litmlp
from litmlp.config.recipes import recipe_path
from litmlp.data import XOR, Circles, Titanic

# The shipped lengths, but circles is too short to time. It validates every 25 steps either way.
EPOCHS = {"xor_mse": 30_000, "circles": 5_000, "titanic": 1_000}
TIMED = tuple(EPOCHS)


def sequential(sizes: list[int], activation: type[nn.Module], *ending: nn.Module) -> nn.Sequential:
    layers = [nn.Linear(sizes[0], sizes[1])]
    for inputs, outputs in pairwise(sizes[1:]):
        layers += [activation(), nn.Linear(inputs, outputs)]
    return nn.Sequential(*layers, *ending)


@dataclass(frozen=True)
class Recipe:
    flags: list[object]
    epochs: int
    problem: Problem

    def fit(self, epochs: int, *flags: object) -> None:
        litmlp("fit", *self.flags, "--trainer.max_epochs", epochs, *flags)


def recipe(name: str, options: Options, accelerator: str = "cpu") -> Recipe:
    config = yaml.safe_load(recipe_path(name).read_text())
    flags: list[object] = ["--recipe", name, "--trainer.accelerator", accelerator]
    settings = config["data"].get("init_args", {})
    loss: nn.Module = nn.BCEWithLogitsLoss()
    if name == "xor_mse":
        data, loss = XOR(), nn.MSELoss()
        network = partial(sequential, [2, 2, 1], nn.Sigmoid, nn.Sigmoid())
        optimizer = partial(optim.SGD, lr=0.1)
    elif name == "circles":
        data = Circles(**settings)
        network = partial(sequential, [2, 10, 10, 1], nn.ReLU)
        optimizer = partial(optim.Adam, lr=0.01)
    else:
        data = Titanic(data_dir=options.data_dir, **settings)
        network = partial(sequential, [10, 64, 32, 1], nn.Sigmoid)
        optimizer = partial(optim.SGD, lr=0.05)
        flags += ["--data.data_dir", data.folder]
    rows = data.tensors("train"), data.tensors("val")
    problem = Problem(*rows, network, loss, optimizer, data.batch_size)
    timed = Recipe(flags, EPOCHS[name], problem)
    timed.fit(1)  # the first run pays for imports and caches
    return timed
