"""The entry point. It imports little, so that help and typing errors are answered at once."""

import argparse
import atexit
import errno
import gc
import inspect
import os
import re
import shlex
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from litmlp import __version__
from litmlp.cli.commands import COMMANDS
from litmlp.config.arguments import Flags
from litmlp.config.recipes import recipe_names, recipe_path
from litmlp.errors import LitmlpError, Stopped, suggest
from litmlp.memory import reserve_no_more_than_is_used
from litmlp.project import PROJECT_PACKAGE, get_program_argv
from litmlp.runs.sweep.grid import Grid, varied_by

EVERY_COMMAND = """
  --print_config                  print the whole config instead of running
  --help_all                      list every flag, the Trainer's too"""
PROJECT_FLAGS = "--model.NAME, --data.NAME       any argument of your module or DataModule"
LITMLP_ONLY_FLAG = re.compile(
    r"--(model\.|data\.|recipe NAME  |(threshold|interval|baselines|input|keep|no_probabilities) )"
)


def run() -> None:
    # Importing torch creates millions of objects that live until exit. Kept from the garbage
    # collector, they neither slow the start nor have to be walked again at the end.
    gc.disable()
    atexit.register(_mute_shutdown)  # first, so that it runs after every other handler
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def _mute_shutdown() -> None:
    """Triton, which torch's CUDA build imports, would list its uncollected objects as leaks."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        _dispatch(*arguments)
    except LitmlpError as error:
        if os.environ.get("LITMLP_DEBUG"):
            raise
        return _fail(error.for_the_command_line)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return _fail("The disk is full. Free some space; a run then goes on with --resume.")
        if error.filename is None:
            raise
        return _fail(
            f"Cannot use {error.filename}: {error.strerror}. Fix that, or use another path."
        )
    except Stopped as stop:
        return 128 + stop.signal
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _fail(message: str) -> int:
    print("error:", " ".join(message.split()), file=sys.stderr)
    return 2


def _dispatch(name: str = "--help", *arguments: str) -> None:
    if name in ("-h", "--help"):
        print(_overview())
    elif name == "--version":
        print(f"litmlp {__version__}")
    elif name not in COMMANDS:
        raise LitmlpError(f"There is no command {name}. {suggest(name, COMMANDS)}")
    elif "-h" in arguments or "--help" in arguments:
        print(_help(COMMANDS[name]))
    elif "flags" not in (options := _parse(COMMANDS[name], arguments)):
        COMMANDS[name](**options)
    else:
        reserve_no_more_than_is_used()
        from litmlp.cli.process import as_a_program

        with as_a_program():
            COMMANDS[name](**options)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise LitmlpError(f"{message}. See `{self.prog} --help`.")


def _names(text: str) -> list[str]:
    """`a`, `a,b` or `[a, b]`."""
    return [name.strip(" '\"") for name in text.removeprefix("[").removesuffix("]").split(",")]


def _paths(text: str) -> list[Path]:
    is_list = text.startswith("[") and text.endswith("]")
    return [Path(each).expanduser() for each in (_names(text) if is_list else [text])]


class Joined(argparse.Action):
    """Several words, as a shell makes of a glob."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, [path for paths in values for path in paths])


READERS: dict[object, dict[str, Any]] = {
    bool: {"action": "store_true"},
    int: {"type": int},
    Path: {"type": lambda text: Path(text).expanduser()},
    Path | None: {"type": lambda text: Path(text).expanduser()},
    list[Path] | None: {"type": _paths, "nargs": "+", "action": Joined},
    Sequence[str]: {"type": _names},
    Sequence[tuple[str, str]]: {"nargs": 2, "action": "append", "default": []},
}


def _parse(command: Callable[..., None], arguments: Sequence[str]) -> dict[str, Any]:
    """The command's own parameters. If it has `flags`, all other arguments go there."""
    parameters = dict(inspect.signature(command).parameters)
    takes_flags = parameters.pop("flags", None)
    parser = Parser(
        prog=f"{_get_program_name()} {command.__name__}", add_help=False, allow_abbrev=False
    )
    for name, parameter in parameters.items():
        flag = "--trainer.default_root_dir" if name == "default_root_dir" else f"--{name}"
        reader = READERS.get(parameter.annotation, {})
        if parameter.default is parameter.empty:
            parser.add_argument(name, metavar=name.upper(), **reader)
        else:
            parser.add_argument(flag, dest=name, **{"default": parameter.default} | reader)
    if not takes_flags:
        return vars(parser.parse_args(arguments))
    own, others = parser.parse_known_args(arguments)
    flags = Flags(others)
    # A broken file, a misspelt recipe or too large a grid is reported before the slow imports.
    flags.configs()
    if own.recipe is not None:
        recipe_path(own.recipe)
    if "vary" in own:
        Grid(varied_by(own.vary, own.space), own.seeds)
    return vars(own) | {"flags": flags}


def _get_program_name() -> str:
    return shlex.join(get_program_argv())


def _overview() -> str:
    summaries = {name: str(command.__doc__).splitlines()[0] for name, command in COMMANDS.items()}
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in summaries.items())
    program = _get_program_name()
    recipes = textwrap.indent(textwrap.fill(", ".join(recipe_names()), 76), "  ")
    return (
        f"usage: {program} COMMAND [flags]\n\nCommands:\n{commands}\n\nRecipes:\n{recipes}\n\n"
        f"Start with `{program} fit --recipe circles`. `{program} COMMAND --help` gives the flags."
    )


def _get_project_flags(flags: str) -> str:
    """Replace the help of the flags that only LitMLP and litmlp's tables have."""
    lines = (line for line in flags.splitlines() if not LITMLP_ONLY_FLAG.match(line))
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip()
    return f"{text}\n{PROJECT_FLAGS}" if text != flags.rstrip() else flags


def _help(command: Callable[..., None]) -> str:
    summary, _, flags = inspect.cleandoc(str(command.__doc__)).partition("\n")
    if PROJECT_PACKAGE.get() and command.__name__ != "new":
        flags = _get_project_flags(flags)
    usage = f"{_get_program_name()} {command.__name__} [flags]"
    ending = "\n" + EVERY_COMMAND if "flags" in inspect.signature(command).parameters else ""
    return f"usage: {usage}\n\n{summary}\n{textwrap.indent(flags, '  ')}{ending}"
