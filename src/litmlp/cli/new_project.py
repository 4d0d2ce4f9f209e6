"""The new command: copy the template, with its package renamed. Nothing here imports torch."""

import json
import keyword
import re
import shutil
import sys
import unicodedata
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from litmlp.errors import LitmlpError

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
CHECKOUT = PACKAGE_DIRECTORY.parents[1]
# A wheel carries the repository's template directory inside the package.
IS_CHECKOUT = not (PACKAGE_DIRECTORY / "template").is_dir()
TEMPLATE = (CHECKOUT if IS_CHECKOUT else PACKAGE_DIRECTORY) / "template"
# Only these are copied, since running the template in place leaves data, logs and caches there.
TEMPLATE_PATTERNS = (
    *("README.md", "pyproject.toml", ".gitignore", ".python-version", ".github/**/*.yml"),
    *("src/**/*.py", "tests/**/*.py", "configs/**/*.yaml", "scripts/slurm/*"),
    "lightning_logs/.gitkeep",
)
TEMPLATE_PACKAGE = "template_project"
TEMPLATE_SOURCE_URL = "file:///{root:parent:real}"
MAX_NAME_LENGTH = 56  # a longer name would make the template's imports exceed its line length
# Names that the new project needs, and that need not be importable here.
RESERVED_NAMES = {
    *("litmlp", "optuna", "onnx", "onnxruntime", "onnxscript", "sqlalchemy", "alembic", "google"),
    *("pytest", "ruff", "mypy", "pip", "hatchling", "tests", "src"),
}
SOURCE_REMEDY = "Pass --source with litmlp's git+https://...@COMMIT URL, its checkout or its wheel."


def create_project(directory: Path, source: str | None = None) -> tuple[str, str]:
    """Write the project, and return its package name and the URL of its litmlp dependency."""
    directory = directory.resolve()
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise LitmlpError(f"{directory} is not an empty directory. Choose a new or empty one.")
    package = derive_package_name(directory.name)
    source_url = normalize_source_url(source or find_source_url())
    _write_files(directory, render_template(package, source_url))
    return package, source_url


def derive_package_name(directory_name: str) -> str:
    """Return an importable name that shadows nothing: `My-Project` becomes `my_project`."""
    ascii_name = unicodedata.normalize("NFKD", directory_name).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[a-z0-9]+", ascii_name.lower())) or "project"
    if name[0].isdigit():
        name = f"project_{name}"
    while _is_name_taken(name):
        name = f"{name}_project"
    if len(name) > MAX_NAME_LENGTH:
        raise LitmlpError(
            f"The package name {name} has {len(name)} characters; the maximum is "
            f"{MAX_NAME_LENGTH}. Choose a shorter directory name."
        )
    return name


def _is_name_taken(name: str) -> bool:
    if keyword.iskeyword(name) or name in RESERVED_NAMES or name in sys.stdlib_module_names:
        return True
    spec = find_spec(name)  # without an origin, it is merely a directory on sys.path
    return bool(spec and spec.origin) or any(metadata.distributions(name=name))


def find_source_url() -> str:
    """Return the checkout that this code runs from, or else the URL that it was installed from."""
    if IS_CHECKOUT:
        return CHECKOUT.as_uri()
    installed = metadata.distributions(name="litmlp", path=[str(PACKAGE_DIRECTORY.parent)])
    records = (distribution.read_text("direct_url.json") for distribution in installed)
    return parse_direct_url(next(records, None))


def parse_direct_url(text: str | None) -> str:
    """Convert the content of a direct_url.json (PEP 610) to the URL of a requirement."""
    if not text:
        raise LitmlpError(f"This litmlp does not record where it came from. {SOURCE_REMEDY}")
    record = json.loads(text)
    url = record["url"]
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{url}#subdirectory={record['subdirectory']}" if "subdirectory" in record else url


def normalize_source_url(source: str) -> str:
    """Return a path as a file URL, and any other URL without its credentials."""
    if "://" not in source:
        source = Path(source).expanduser().resolve().as_uri()
    parts = urlsplit(source)
    if parts.scheme == "file":
        path = Path(url2pathname(parts.path))
        if not (path.is_file() or (path / "pyproject.toml").exists() or parts.fragment):
            raise LitmlpError(f"There is no litmlp to install at {path}. {SOURCE_REMEDY}")
    # An SSH user name, such as git, is part of the address. A query can hold a token.
    user = f"{parts.username}@" if parts.username and parts.scheme.endswith("ssh") else ""
    host = parts.netloc.rpartition("@")[2]
    fragment = f"#{parts.fragment}" if parts.fragment else ""
    return f"{parts.scheme}://{user}{host}{parts.path}{fragment}"


def render_template(package: str, source_url: str) -> dict[Path, str]:
    """Return the content of each file by its path within the project."""
    replacements = {
        TEMPLATE_PACKAGE: package,
        TEMPLATE_PACKAGE.replace("_", "-"): package.replace("_", "-"),
        TEMPLATE_SOURCE_URL: json.dumps(source_url)[1:-1],  # escaped for a TOML string
    }
    placeholder = re.compile("|".join(map(re.escape, replacements)))

    def substitute(text: str) -> str:
        return placeholder.sub(lambda match: replacements[match[0]], text)

    paths = (path for pattern in TEMPLATE_PATTERNS for path in TEMPLATE.glob(pattern))
    return {
        Path(substitute(str(path.relative_to(TEMPLATE)))): substitute(path.read_text("utf-8"))
        for path in paths
    }


def _write_files(directory: Path, files: dict[Path, str]) -> None:
    """Write in place, since `directory` can be a shell's working directory. Undo it on an error."""
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        for path, text in files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(text, "utf-8")
    except BaseException:
        for entry in {directory / path.parts[0] for path in files}:
            with suppress(OSError):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        for path in new_directories:
            with suppress(OSError):
                path.rmdir()
        raise
