"""The user's project, when the command line was started through `litmlp.run_cli`."""

import os
from contextvars import ContextVar

PROJECT_PACKAGE: ContextVar[str | None] = ContextVar("project_package", default=None)


def get_program_argv() -> list[str]:
    """Return the words with which the user starts the command line."""
    if package := PROJECT_PACKAGE.get():
        return ["python", "-m", package]
    return [os.environ.get("LITMLP_COMMAND", "litmlp")]
