"""A text column's n-grams as ONNX nodes, which compute what `NGrams.project` does."""

import unicodedata
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from litmlp.tables.ngrams import LONGEST_TEXT, SPACE, UNKNOWN, NGrams

START, END, PADDING = "\2", "\3", "\4\4"  # the tokenizer's marks; no character is the last


def digits_of(ngrams: NGrams) -> list[list[int]]:
    """Each n-gram's character codes."""
    found: list[list[int]] = []
    for key in ngrams.index:
        found.append([])
        while key:
            key, digit = divmod(key, ngrams.base)
            found[-1].insert(0, int(digit))
    return found


def made_up_texts(ngrams: NGrams, count: int, random: np.random.Generator) -> list[str]:
    characters = "  " + ngrams.alphabet
    pieces = ["".join(characters[digit] for digit in each) for each in digits_of(ngrams)[:2000]]
    texts = ("".join(random.choice(pieces, random.integers(1, 20))) for _ in range(count))
    return [unicodedata.normalize("NFC", text.title()) for text in texts]


def text_nodes(ngrams: NGrams, gaps: list[str], source: str, results: list[str]) -> list[NodeProto]:
    """From the strings `(batch,)` named `source` to a float64 `(batch,)` for each of `results`."""
    nodes: list[NodeProto] = []

    def node(operator: str, *inputs: str, domain: str = "", **attributes: Any) -> str:
        name = f"{results[0]}/{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], domain=domain, **attributes))
        return name

    def constant(value: Any) -> str:
        return node("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def look_up(strings: str, table: dict[str, int], default: int) -> str:
        entries = {"keys_strings": list(table), "values_int64s": list(table.values())}
        return node("LabelEncoder", strings, domain="ai.onnx.ml", default_int64=default, **entries)

    def double(values: str) -> str:
        return node("Cast", values, to=TensorProto.DOUBLE)

    columns = constant([1])
    characters = node(
        "Tokenizer",
        source,
        domain="com.microsoft",
        mark=1,
        mincharnum=1,
        pad_value=PADDING,
        tokenexp=r"\r\n|(?s:.)",
    )
    codes = look_up(characters, ngrams.codes | dict.fromkeys([START, END, "\r\n"], SPACE), UNKNOWN)
    # A batch of empty strings has no characters at all, and the counting needs some.
    codes = node(
        "Pad",
        node("Slice", codes, constant([0]), constant([LONGEST_TEXT]), columns),
        constant([0, 0, 0, 1]),
    )
    digits = digits_of(ngrams)
    order = sorted(range(len(digits)), key=lambda place: len(digits[place]))
    lengths = np.bincount([len(each) for each in digits])
    counts = node(
        "TfIdfVectorizer",
        codes,
        mode="TF",
        min_gram_length=1,
        max_gram_length=len(lengths) - 1,
        max_skip_count=0,
        pool_int64s=[digit for place in order for digit in digits[place]],
        ngram_counts=(lengths * np.arange(len(lengths))).cumsum()[:-1].tolist(),
        ngram_indexes=order,
    )
    is_text = node("Unsqueeze", double(look_up(source, dict.fromkeys(gaps, 0), 1)), columns)
    weighted = node("Log", node("Add", node("Mul", double(counts), is_text), constant(1.0)))
    weighted = node("Mul", weighted, constant(ngrams.table[:, 0]))
    length = node("Sqrt", node("ReduceSum", node("Mul", weighted, weighted), columns))
    projected = node("MatMul", weighted, double(constant(ngrams.table[:, 1:].astype(np.float32))))
    # Without a known n-gram, 0 / 0 makes the first output missing. The others are 0.
    floor = constant([0.0] + [1e-30] * (ngrams.outputs - 1))
    outputs = node("Div", projected, node("Max", length, floor))
    gathers = (
        helper.make_node("Gather", [outputs, constant(place)], [name], axis=1)
        for place, name in enumerate(results)
    )
    last = list(gathers)  # which adds its constants to the nodes first
    return nodes + last
