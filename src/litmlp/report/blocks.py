"""The pieces that a report is made of, which the terminal and the page both render."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from litmlp.console import console, print_table


@dataclass(frozen=True)
class TextTable:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: bool = False  # whether its cells are words, and not numbers


Block = str | TextTable


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, str):
            console.print(block)
        elif block.rows:
            print_table(block.header, block.rows, left=block.left)
