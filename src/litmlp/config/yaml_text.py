"""Keeping names and paths intact where the parser reads text as YAML."""

import json
import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import yaml
from jsonargparse import get_loader, set_dumper, set_loader

PARSER_MODE = "litmlp"
NUMBER = re.compile(r"[-+.\d][-+.\d_eE]*")
# The flags of a table whose lists and keys hold names or labels.
NAME_FLAG = re.compile(r"--data\.(init_args\.)?(target|drop|kinds)\+?")
# An item of a list, or a key of a mapping, that has no quotes.
UNQUOTED_NAME = re.compile(
    r"""("(?:\\.|[^"\\])*"|'(?:''|[^'])*')|(?<=[\[{,])\s*([^\s"',\]}][^,\]}]*)"""
)


def _load_yaml(text: str) -> Any:
    """Read `text` as the parser does by default, except that `#id` is a name, not a comment."""
    value = get_loader("yaml")(text)
    return text if value is None and text.startswith("#") else value


set_loader(PARSER_MODE, _load_yaml, exceptions=(yaml.YAMLError,))


class ConfigDumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quote text such as `1e3`, which PyYAML would leave bare and the parser read as a number."""
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, "'" if NUMBER.fullmatch(text) else None
        )


ConfigDumper.add_representer(str, ConfigDumper.represent_text)


def dump_config(config: dict[str, Any]) -> str:
    return yaml.dump(config, Dumper=ConfigDumper, sort_keys=False, allow_unicode=True)


set_dumper(PARSER_MODE, dump_config)


def dump_inline(config: dict[str, Any]) -> str:
    """Return one line of YAML with every value quoted. JSON differs on emoji and infinity."""
    return yaml.safe_dump(
        config, default_flow_style=True, default_style='"', width=math.inf, sort_keys=False
    ).strip()


def quote_column_names(argv: Sequence[str]) -> list[str]:
    """Quote the names in a value such as `[no, #id]`, which YAML reads as False and a comment."""
    quoted = []
    for previous, word in pairwise(["", *argv]):
        flag, equals, value = word.partition("=")
        if NAME_FLAG.fullmatch(previous):
            quoted.append(_quote_names(previous, word))
        else:
            quoted.append(
                flag + equals + _quote_names(flag, value) if NAME_FLAG.fullmatch(flag) else word
            )
    return quoted


def _quote_names(flag: str, value: str) -> str:
    def quote(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        name, separator, kind = match[2].strip(), "", ""
        if value.startswith("{") and ":" in name:
            name, separator, kind = name.rpartition(":")
        is_index = re.fullmatch(r"0|-?[1-9]\d*", name) and not separator
        return (
            (name if is_index else json.dumps(name.strip(), ensure_ascii=False)) + separator + kind
        )

    if value[:1] + value[-1:] in ("[]", "{}"):
        return UNQUOTED_NAME.sub(quote, value)
    is_mapping_like = "kinds" not in flag and ": " in value
    return json.dumps([value], ensure_ascii=False) if is_mapping_like else value
