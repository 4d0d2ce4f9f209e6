"""The one console that everything prints through."""

import threading
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table


class ThreadConsole(Console):
    """A console that each thread mutes for itself, since runs in several threads can overlap."""

    thread_state = threading.local()

    @property
    def quiet(self) -> bool:
        return getattr(self.thread_state, "quiet", False)

    @quiet.setter
    def quiet(self, value: bool) -> None:
        self.thread_state.quiet = value


# No markup or emoji codes: column names and labels are the user's text.
# In a notebook it prints plain text too, where rich would make a display of every line.
console = ThreadConsole(
    markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False
)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, left: bool = False
) -> None:
    columns = (
        Column(name, justify="left" if left else "right", overflow="fold") for name in header[1:]
    )
    table = Table(header[0], *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print()
    console.print(table)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.2e}"
