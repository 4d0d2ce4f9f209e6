"""The parser's complaints, as one line that names the flag and the remedy."""

import re
import sys
from argparse import ArgumentError
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from lightning import Trainer

from litmlp.config.arguments import Flags
from litmlp.config.classes import argument_names, public_classes
from litmlp.errors import LitmlpError, suggest
from litmlp.tasks.losses import LossName

# Under each flag, the module whose classes may be given by their bare names.
HOMES = {
    "data": "litmlp.data",
    "model": "litmlp.models",
    "model.network": "litmlp.networks",
    "model.optimizer": "torch.optim",
    "model.scheduler": "torch.optim.lr_scheduler",
}
FULL_PATH = "Give its full import path."
OWN_FLAGS = (
    *("config", "print_config", "recipe", "ckpt_path", "name", "resume", "init_from", "baselines"),
    *(
        "seed_everything",
        "lr",
        "threshold",
        "interval",
        "input",
        "output",
        "keep",
        "space",
        "trials",
        "metric",
        "vary",
        "seeds",
        "monitor",
        "metric_mode",
        "keep_weights",
    ),
)
UNKNOWN_KEY = re.compile(
    r"unrecognized arguments: (\S+?)(?:=|\s|$)|(?:Option|option|key) '([^']+)' is not"
    r"|does not accept (?:option|nested key) '([^']+)'"
)
UNKNOWN_CLASS = re.compile(r"dot import path string: (\w+)|has no attribute '(\w+)'")
UNKNOWN_ATTRIBUTE = re.compile(r"module '([\w.]+)' has no attribute")
LIBRARIES = ("litmlp", "torch", "lightning")
UNKNOWN_MODULE = re.compile(r"No module named '([\w.]+)'")
# Lines of jsonargparse's report that give its working, not its finding.
WORKING = re.compile(
    r"Parser key|Does not validate|Subtypes|Errors|Given value|Problem |Expected a path"
)


class UnknownSettingError(LitmlpError):
    pass


@contextmanager
def as_one_line(flags: Flags, command: str) -> Iterator[None]:
    try:
        yield
    except ArgumentError as error:
        kind = UnknownSettingError if UNKNOWN_KEY.search(str(error)) else LitmlpError
        raise kind(_problem(str(error), flags, command)) from error


def _problem(text: str, flags: Flags, command: str) -> str:
    keys = re.findall(r'Parser key "([^"]+)"', text)
    see_help = f"See `litmlp {command} --help`."
    if text.endswith("expected one argument"):
        pairs = zip(flags, [*flags[1:], "-"], strict=True)
        bare = (a for a, b in pairs if a.startswith("--") and "=" not in a and b.startswith("-"))
        return f"{next(bare, 'A flag')} needs a value. {see_help}"
    if unknown := UNKNOWN_KEY.search(text):
        name = ".".join([*keys, _group(unknown).lstrip("-")]).replace("init_args.", "")
        flag = f"--{name}"
        if unknown[1] and not unknown[1].startswith("-"):
            return f"'{unknown[1]}' follows no flag. {see_help}"
        own_flags = _list_own_class_flags(flags, name.partition(".")[0])
        if own_flags and not keys[1:]:
            return f"There is no setting {flag}. {suggest(flag, own_flags)}"
        known = _known_flags()
        if flag in known:
            owner = (
                f"the chosen {keys[-1]}" if keys else "the chosen class" if "." in flag else command
            )
            return f"{flag} does not apply to {owner}. Drop it; --print_config lists what does."
        return f"There is no setting {flag}. {suggest(flag, sorted(known), see_help)}"
    flag = f"--{'.'.join(keys)}: " if keys else ""
    if unknown := UNKNOWN_MODULE.search(text):
        return f"{flag}cannot import {unknown[1]}. Run from its folder, or add that to PYTHONPATH."
    if unknown := UNKNOWN_CLASS.search(text):
        name = _group(unknown)
        if (module := UNKNOWN_ATTRIBUTE.search(text)) and not module[1].startswith(LIBRARIES):
            members = vars(sys.modules[module[1]]).items()
            classes = [key for key, item in members if getattr(item, "__module__", "") == module[1]]
            return f"{flag}{module[1]} has no class {name}. {suggest(name, classes)}"
        return f"{flag}there is no class {name}. {_class_hint(name, '.'.join(keys))}"
    return f"{flag}{findings(text).rstrip('.')}. {see_help}"


def _class_hint(name: str, key: str) -> str:
    """Only classes that this flag takes are suggested."""
    home = HOMES.get(key, "torch.nn" if key == "model.loss" else None)
    paths = (path.rpartition(".") for path in public_classes())
    names = [bare for module, _, bare in paths if module == home]
    if key == "model.loss":
        names = [*get_args(LossName), *(bare for bare in names if bare.endswith("Loss"))]
    return suggest(name, (bare for bare in names if bare != name), FULL_PATH)


def _group(match: re.Match[str]) -> str:
    return next(group for group in match.groups() if group)


def findings(report: str) -> str:
    lines = (line.strip(" -").rpartition("callable class: ")[2] for line in report.splitlines())
    kept = [line for line in lines if line and not WORKING.match(line) and "NoneType" not in line]
    text = re.sub(r"\.? Got value: (Namespace|NestedArg)\(.*", "", "; ".join(kept))
    text = re.sub(r"<class '([\w.]+)'>", r"\1", text).replace("collections.abc.Sequence", "list")
    return text.replace("a typing.Literal", "one of ").replace("Expected a int", "Expected an int")


def _list_own_class_flags(flags: Flags, section: str) -> list[str]:
    """Return the flags of the user's own class for `model` or `data`, if the parser imported one."""
    module_name, _, class_name = ["", *flags.get_class_paths(section)][-1].rpartition(".")
    own_class = getattr(sys.modules.get(module_name), class_name, None)
    if not isinstance(own_class, type) or module_name.startswith(LIBRARIES):
        return []
    return [f"--{section}.{name}" for name in argument_names(own_class)]


def _known_flags() -> set[str]:
    flags = {f"--{name}" for name in OWN_FLAGS}
    flags |= {f"--trainer.{name}" for name in argument_names(Trainer)}
    prefixes = {module: prefix for prefix, module in HOMES.items()}
    for path, cls in public_classes().items():
        if prefix := prefixes.get(path.rpartition(".")[0]):
            flags |= {f"--{prefix}.{name}" for name in argument_names(cls)}
    return flags
