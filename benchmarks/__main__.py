"""Measure rows of docs/performance.md, and print them as a Markdown table."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    ablations,
    field,
    gpu,
    intervals,
    large,
    members,
    speed,
    streaming,
    sweeps,
    tables,
)
from benchmarks.measuring import Options
from litmlp.errors import LitmlpError
from litmlp.quiet import without_noise

ROWS = {
    "1": speed.against_stock_lightning,
    "2": speed.against_a_plain_loop,
    "3": speed.start_up,
    "4": members.against_plain_loops,
    "5": tables.accuracy,
    "6": tables.time_against_realmlp,
    "7": large.a_million_rows,
    "8": gpu.on_a_gpu,
    "8-thresholds": gpu.thresholds,
    "9": large.predicting,
    "9-row": tables.one_row,
    "10": field.accuracy,
    "11": field.time_against_catboost,
    "12": intervals.against_catboost,
    "13": sweeps.sweep_per_step,
    "13-search": sweeps.search,
    "13-table": sweeps.table_sweep,
    "14": streaming.twenty_million_rows,
    "stacking": members.limits_of_stacking,
    "ablations": ablations.on_the_suite,
    "ablations-wide": ablations.on_wide_tables,
    "ablations-whole": ablations.on_whole_tables,
    "growth": large.default_model_growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {list(ROWS)}; by default, all")
    parser.add_argument("--data_dir", type=Path, help="where the public data lies")
    parser.add_argument("--repeats", type=int, default=3, help="how many runs a median is of")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}; choose from {list(ROWS)}")
    options = Options(arguments.data_dir and arguments.data_dir.absolute(), arguments.repeats)
    print("| row | work | measured | ratio | target | |\n| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), without_noise():
        for row in arguments.rows or ROWS:
            for result in ROWS[row](options):
                print(f"| {row.partition('-')[0]} | {result} |", flush=True)


try:
    main()
except LitmlpError as error:
    sys.exit(f"error: {error}")
