"""The entry point for a user's own project."""

from litmlp.cli.main import run
from litmlp.project import PROJECT_PACKAGE


def run_cli(package: str) -> None:
    """Run litmlp's command line on `sys.argv`, and exit with its status.

    Args:
        package: The project's package. A checkpoint may name its classes, Lightning's callbacks and
            torchmetrics' metrics without `--config`.
    """
    PROJECT_PACKAGE.set(package.partition(".")[0])
    run()
