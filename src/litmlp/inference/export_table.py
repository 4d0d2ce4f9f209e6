"""The inputs of an ONNX file for a table: one for each column, as numbers or strings."""

import numpy as np
import onnx
import pandas as pd
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from litmlp.data.preparation import Preparation
from litmlp.inference.export_text import made_up_texts, text_nodes
from litmlp.tables import Schema
from litmlp.tables.columns import Category, Text
from litmlp.tables.labels import UNSEEN, Vocabulary

CHECKED_ROWS = 256
RESPELT_LABELS = 1000
MOST_LISTED = 30


class TableInputs(nn.Module):
    """Each argument is `(batch,)`: the numbers, then the codes. `rows` are made up, to check with."""

    def __init__(self, preparation: Preparation) -> None:
        super().__init__()
        self.schema, self.encoding = preparation.schema, preparation.encoding
        self.rows = _made_up_rows(preparation)
        self.parsed = _parsed(self.schema, self.rows)

    def forward(self, *columns: Tensor) -> Tensor:
        count, empty = len(self.encoding.fill), columns[0][:, None][:, :0]
        numbers = torch.stack(columns[:count], dim=1) if count else empty.double()
        codes = torch.stack(columns[count:], dim=1) if columns[count:] else empty.long()
        return self.encoding(numbers, codes)

    def describe(self) -> str:
        kinds = {
            "float64, NaN if missing": _number_inputs(self.schema),
            "strings": _string_inputs(self.schema),
        }
        return "\n".join(
            f"Inputs as {kind}: {', '.join(names[:MOST_LISTED])}{', ...' * (len(names) > MOST_LISTED)}"
            for kind, names in kinds.items()
            if names
        )

    def graph(
        self, traced: list[onnx.ValueInfoProto]
    ) -> tuple[list[onnx.ValueInfoProto], list[onnx.NodeProto]]:
        """The file's inputs, and the nodes that lead from them to the traced ones."""
        schema = self.schema
        names = zip([*schema.numbers, *schema.categories], traced, strict=True)
        inner = {name: each.name for name, each in names}
        inputs = [column(name, TensorProto.DOUBLE) for name in _number_inputs(schema)]
        nodes = [helper.make_node("Identity", [each.name], [inner[each.name]]) for each in inputs]
        inputs += [column(name, TensorProto.STRING) for name in _string_inputs(schema)]
        for name, vocabulary in schema.categories.items():
            spellings = _spellings(vocabulary)
            codes = vocabulary.look_up(pd.Series(spellings)).tolist()
            table = {"keys_strings": spellings, "values_int64s": codes, "default_int64": UNSEEN}
            nodes.append(mapping(name, inner[name], table))
        for text in schema.texts:
            spellings = _spellings(Vocabulary([], gaps=text.vocabulary.gaps))
            texts, places = text.texts(pd.Series(spellings))
            gaps = [each for each, place in zip(spellings, places, strict=True) if not texts[place]]
            nodes += text_nodes(
                text.ngrams, gaps, text.name, [inner[name] for name in text.numbers]
            )
        return inputs, nodes


def column(name: str, kind: int, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


def mapping(source: str, result: str, table: dict) -> onnx.NodeProto:
    return helper.make_node("LabelEncoder", [source], [result], domain="ai.onnx.ml", **table)


def _number_inputs(schema: Schema) -> list[str]:
    return [name for each in schema.used if not isinstance(each, Text) for name in each.numbers]


def _string_inputs(schema: Schema) -> list[str]:
    return [each.name for each in schema.used if isinstance(each, Category)]


def _made_up_rows(preparation: Preparation) -> dict[str, np.ndarray]:
    """Rows around the training rows' centre, with gaps and unseen labels. No real ones are needed."""
    random = np.random.default_rng(0)
    schema, statistics, rows = preparation.schema, preparation.statistics, {}
    for name in _number_inputs(schema):
        place = schema.numbers.index(name)
        values = random.normal(statistics.fill[place], statistics.scale[place] / 2, CHECKED_ROWS)
        rows[name] = np.where(random.random(CHECKED_ROWS) < 0.1, np.nan, values)
    for found in (each for each in schema.used if isinstance(each, Category)):
        choices = [*_spellings(found.vocabulary), "a label that training never saw"]
        if isinstance(found, Text):
            choices += made_up_texts(found.ngrams, min(len(choices), 1000), random)
        rows[found.name] = random.choice(np.array(choices, dtype=object), CHECKED_ROWS)
    return rows


def _spellings(vocabulary: Vocabulary) -> list[str]:
    """ONNX can only look strings up, so it is given the other ways to write each label too."""
    common = [*vocabulary.labels[:RESPELT_LABELS], *vocabulary.gaps, "NaN", "NaT", ""]
    cases = str, str.lower, str.upper, str.title, str.capitalize
    respelt = [case(label) for label in common for case in cases]
    padded = [form.format(each) for each in respelt for form in ("{}", " {}", "{} ")]
    return list(dict.fromkeys([*vocabulary.labels, *vocabulary.merged, *padded]))


def _parsed(schema: Schema, rows: dict[str, np.ndarray]) -> tuple[Tensor, ...]:
    numbers = dict(rows)
    for found in schema.texts:
        numbers.update(zip(found.numbers, found.parse(pd.Series(rows[found.name]))[0], strict=True))
    codes = (each.look_up(pd.Series(rows[name])) for name, each in schema.categories.items())
    return tuple(map(torch.tensor, [*(numbers[name] for name in schema.numbers), *codes]))
