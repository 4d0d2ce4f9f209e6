"""The command line. No other file imports litmlp, and the README shows how to remove it."""

import litmlp


def main() -> None:
    litmlp.run_cli(__package__)
