"""Reading ahead. It pays where both sides let go of the interpreter, as Arrow and torch do."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from litmlp.console import console


def ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Another thread makes the next item while this one is used."""
    with ThreadPoolExecutor(
        1, initializer=setattr, initargs=(console, "quiet", console.quiet)
    ) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
