"""From sections of blocks to HTML. Jinja escapes all text, so a user's words stay text."""

import base64
import html
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from litmlp.files import write_atomically
from litmlp.report.blocks import TextTable

PAGE = "report.html"
MOST_BLOCKS, MOST_ROWS, LONGEST_CELL, LONGEST_TEXT = 60, 200, 120, 600
IMPORTANCE = re.compile("<!-- importance -->.*<!-- /importance -->", re.DOTALL)


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str

    @property
    def address(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png).decode()}"

    @property
    def is_wide(self) -> bool:
        return int.from_bytes(self.png[16:20]) > 900  # where a PNG's header has its width


@dataclass(frozen=True)
class Widget:
    """`kind` names a function of page.js, and a piece of the template."""

    kind: str
    data: Mapping[str, Any]


@dataclass(frozen=True)
class Command:
    text: str


@dataclass(frozen=True)
class Folded:
    title: str
    table: TextTable


Sections = Mapping[str, Iterable[Any]]  # for each heading: text, tables, and the kinds above


def render(title: str, subtitle: str, sections: Sections) -> str:
    filled = {heading: found for heading, blocks in sections.items() if (found := _shown(blocks))}
    return _template().render(title=title, subtitle=subtitle, sections=filled)


def replace_importance(page: Path, blocks: Iterable[Any]) -> None:
    section = _template().make_module({"sections": {}}).importance(_shown(blocks))  # type: ignore[attr-defined]
    write_atomically(page, IMPORTANCE.sub(lambda _: str(section), page.read_text("utf-8")))


def in_a_frame(page: str) -> str:
    """For a notebook, whose own styles and scripts must not meet the page's."""
    style = "width: 100%; height: 80vh; border: 0; background: white"
    return f'<iframe title="Report" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _shown(blocks: Iterable[Any]) -> list[Any]:
    kept = [each for each in blocks if (each.rows if isinstance(each, TextTable) else each)]
    more = [f"And {len(kept) - MOST_BLOCKS:,} more like these."] * (len(kept) > MOST_BLOCKS)
    return kept[:MOST_BLOCKS] + more


@cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {
        "kind": lambda block: type(block).__name__,
        "source": lambda name: Path(__file__).with_name(name).read_text("utf-8"),
        "limits": {"rows": MOST_ROWS, "cell": LONGEST_CELL, "text": LONGEST_TEXT},
    }
    return environment.get_template("page.html")
