"""Commands for the user to run next, spelt as they would type them."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from litmlp.config.trust import find_untrusted_names
from litmlp.project import get_program_argv


def short(path: Path) -> str:
    here, absolute = Path.cwd(), path.absolute()
    return str(absolute.relative_to(here) if absolute.is_relative_to(here) else absolute)


def command(*words: str) -> str:
    return shlex.join([*get_program_argv(), *words])


def command_on_run(name: str, folder: Path, settings: dict[str, Any]) -> str:
    is_foreign = find_untrusted_names({key: settings.get(key) for key in ("model", "data")})
    config = ["--config", short(folder / "config.yaml")] if is_foreign else []
    return command(name, "--ckpt_path", short(folder), *config)


def resume_command(folder: Path, *, is_newest: bool) -> str:
    config = ["--config", short(folder / "config.yaml")]
    return command("fit", *config, *(["--resume"] if is_newest else ["--ckpt_path", short(folder)]))


def tensorboard_command(folder: Path) -> str:
    beside_python = Path(sys.executable).with_name("tensorboard")
    use_path = beside_python.exists() and shutil.which("tensorboard") != str(beside_python)
    program = short(beside_python) if use_path else "tensorboard"
    return shlex.join([program, "--logdir", short(folder.parents[1])])
