"""The shipped configs, by name."""

from pathlib import Path

from litmlp.errors import LitmlpError, suggest

PACKAGE = Path(__file__).parents[1]
# A wheel carries the repository's configs folder inside the package.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parents[1] / "configs"
TABLE = CONFIGS / "defaults" / "table.yaml"


def recipe_names() -> list[str]:
    return sorted(path.stem for path in CONFIGS.glob("*.yaml"))


def recipe_path(name: str) -> Path:
    if name not in recipe_names():
        raise LitmlpError(f"There is no recipe {name}. {suggest(name, recipe_names())}")
    return CONFIGS / f"{name}.yaml"
