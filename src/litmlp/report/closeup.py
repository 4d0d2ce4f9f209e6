"""For problems small enough to follow by hand: every output and every weight."""

import numpy as np
from lightning import LightningModule

from litmlp.console import console, number, print_table
from litmlp.inference.predictor import Predictor
from litmlp.models import LitMLP
from litmlp.report.result import Result

MOST_PRINTED_PARAMETERS = 25


def print_examples(result: Result) -> None:
    data, before = result.data, result.outputs_before
    if before is None:
        return
    examples = data.examples()
    after = Predictor(result.model, data).decoded(data.preparation.schema.parse(examples))
    inputs = examples[data.preparation.schema.inputs].astype(str).agg(", ".join, axis="columns")
    targets = examples[data.outcome.name].astype(str)
    output = f"P({data.outcome.labels[-1]})" if data.outcome.labels else "output"
    place = -1 if data.outcome.labels else 0
    print_table(
        ["input", "target", f"{output} before", f"{output} after"],
        zip(
            inputs,
            targets,
            map(number, np.array(before)[:, place]),
            map(number, after[:, place]),
            strict=True,
        ),
    )


def print_weights(module: LightningModule) -> None:
    size = sum(parameter.numel() for parameter in module.parameters())
    if size > MOST_PRINTED_PARAMETERS or not isinstance(module, LitMLP) or module.members.count > 1:
        return
    console.print()
    layers = (part for part in module.modules() if list(part.parameters(recurse=False)))
    for position, layer in enumerate(layers, start=1):
        for name, parameter in layer.named_parameters(recurse=False):
            label = f"layer {position} {name:<7}"
            values = parameter.detach().cpu().double().numpy()
            text = np.array2string(values, formatter={"float": "{: .4f}".format}, prefix=label)
            console.print(label + text)
