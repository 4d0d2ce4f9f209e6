"""Context managers that change the whole process, and may be entered by several threads at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

ContextFactory = Callable[[], AbstractContextManager[None]]


def shared_context(generator: Callable[[], Iterator[None]]) -> ContextFactory:
    """Like `contextmanager`, but the first caller enters it, and the last one to leave exits it."""
    lock, stack, user_count = threading.Lock(), ExitStack(), 0

    @contextmanager
    def enter() -> Iterator[None]:
        nonlocal user_count
        with lock:
            if not user_count:
                stack.enter_context(contextmanager(generator)())
            user_count += 1
        try:
            yield
        finally:
            with lock:
                user_count -= 1
                if not user_count:
                    stack.close()

    return enter
