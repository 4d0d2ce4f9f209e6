"""Settings as they were typed. Some are looked up here, before the slow parser is imported."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import yaml

from litmlp.config.flags import flatten
from litmlp.errors import LitmlpError, suggest

ALIASES = {
    "--lr": "--model.optimizer.lr",
    "--threshold": "--model.threshold",
    "--interval": "--model.interval",
    "-c": "--config",
    "--help_all": "--help",
}
RESUME_VALUES = ("true", "false", "job")
LOOKED_UP = (
    *("--config", "--resume", "--name", "--name_suffix", "--init_from", "--weights_only"),
    *("--model", "--data", "--trainer.default_root_dir"),
)


class Flags(list[str]):
    """`--config` files and flags, in the user's order, with the aliases spelt out."""

    def __init__(self, words: Iterable[object] = ()) -> None:
        for word, following in pairwise([*_with_lists([*map(str, words)]), ""]):
            flag, equals, value = word.partition("=")
            flag = ALIASES.get(flag, flag)
            if word == "--resume" and following not in RESUME_VALUES:
                equals, value = "=", "true"
            self.extend([flag, value] if equals and flag in LOOKED_UP else [flag + equals + value])

    def plus(self, *words: object) -> "Flags":
        return Flags([*self, *words])

    def values_of(self, flag: str) -> list[str]:
        return [value for name, value in pairwise(self) if name == flag]

    def last(self, flag: str, default: str = "") -> str:
        return [default, *self.values_of(flag)][-1]

    def configs(self) -> list[dict[str, Any]]:
        return [read_config(Path(path)) for path in self.values_of("--config")]

    def _sections(self, key: str) -> list[dict[str, Any]]:
        return [
            section for config in self.configs() if isinstance(section := config.get(key), dict)
        ]

    def get_class_paths(self, key: str) -> list[str]:
        """Return the classes that files, and then flags, name for `model` or `data`."""
        in_files = (section.get("class_path") for section in self._sections(key))
        return [str(path) for path in (*in_files, *self.values_of(f"--{key}")) if path]

    def classes_of(self, key: str) -> list[str]:
        """The bare names of those classes."""
        return [path.rpartition(".")[2] for path in self.get_class_paths(key)]

    def get_config_ckpt_path(self) -> Path | None:
        """Return the `ckpt_path` of the last config that has one, as stock's config.yaml may."""
        paths = [config["ckpt_path"] for config in self.configs() if config.get("ckpt_path")]
        return Path(paths[-1]) if paths else None

    def allows_unpickling(self) -> bool:
        """Return whether the user, and not a checkpoint's stored config, set `weights_only` off."""
        values = [config.get("weights_only") for config in self.configs()]
        return self.last("--weights_only", str(False not in values)).lower() == "false"

    def get_leading_class_flags(self) -> list[str]:
        """Return flags that name each class in advance, if a config's arguments precede it."""
        flags = []
        for key in "model", "data":
            classes, sections = self.get_class_paths(key), self._sections(key)
            if classes and sections and "class_path" not in sections[0]:
                flags.append(f"--{key}={classes[-1]}")
        return flags

    def all_names(self) -> set[str]:
        """Every text that the user has typed, or has in a file that they named."""
        values = [value for config in self.configs() for _, value in flatten(config)]
        texts = (
            text for value in values for text in (value if isinstance(value, list) else [value])
        )
        return {*map(str, texts), *self, *re.findall(r"[\w.]+", " ".join(self))}

    def names_a_table(self) -> bool:
        """Whether the data is a file of the user's, which brings the default table model."""
        if set(self.classes_of("data")) - {"Table"}:
            return False
        is_typed = any(re.match(r"--data\.(init_args\.)?(path|target)\b", word) for word in self)
        return is_typed or any(
            "path" in data.get("init_args", data) for data in self._sections("data")
        )

    def only_prints(self) -> bool:
        return any(word.startswith("--print_config") or word.endswith("help") for word in self)


def _with_lists(words: list[str]) -> Iterator[str]:
    """A shell makes several words of a glob that has no quotes."""
    flag = ""
    for are_flags, group in groupby(words, lambda word: word.startswith("-")):
        run = [*group]
        is_list = not are_flags and len(run) > 1 and re.fullmatch(r"--data\.(\w+_)?path", flag)
        yield from [json.dumps(run, ensure_ascii=False)] if is_list else run
        flag = run[-1]


def read_config(path: Path) -> dict[str, Any]:
    if not path.is_file():
        nearby = map(str, path.parent.glob("*.yaml"))
        hint = suggest(str(path), nearby, "Give the path of a YAML file, or use --recipe NAME.")
        raise LitmlpError(f"There is no config file {path}. {hint}")
    try:
        with path.open("rb") as file:
            config = yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise LitmlpError(f"{path} is not valid YAML: {error}. Correct it there.") from error
    if not isinstance(config, dict):
        raise LitmlpError(f"{path} holds no settings. Start from the output of --print_config.")
    return config
