"""Stores what the installed litmlp writes, as the example of a new format: `write.py DIRECTORY`.

Run it with the commit that released the format. It adds only the examples that DIRECTORY lacks,
so a stored example is never written again: a later change that fails tests/test_formats.py needs
a migration. All the data is made up.
"""

import os
import shlex
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import own_module
import pandas as pd

import litmlp
from litmlp.cli.main import main
from litmlp.models import LitMLP

# Checkpoints name their data by its absolute path, so that path should say nothing of the machine.
SCRATCH = Path("/tmp/litmlp-example")
SMALL = "--model.network.hidden [8] --data.folds 3 --trainer.max_epochs 30"
RUNS = {
    "shop": f"--data.path shop.csv --data.target returned {SMALL} --threshold f1",
    "prices": f"--data.path shop.csv --data.target price --data.time day {SMALL} --data.folds 1",
    "awkward": f"--data.path awkward.csv --data.target region {SMALL}",
    "workbook": f"--data.path workbook.xlsx --data.target y {SMALL}",
    "counts": (
        f"--data.path counts.csv --data.target [visits,calls] --data.weight share {SMALL} "
        "--data.time day --model.loss poisson --interval 0.9"
    ),
    "circles": "--recipe circles --data.samples 100 --trainer.max_epochs 60",
}
# Each is stored twice: finished, and stopped by a signal.
RESUMABLE_RUNS = {
    "streamed": (
        f"--data.path shop.csv --data.target returned {SMALL} --data.stream_above 0 "
        "--data.cache_dir cache --data.batch_size 64 --trainer.max_epochs 10 --model.patience null"
    ),
    "ensemble": f"{RUNS['circles']} --model.members 3 --model.averaging 0.2",
    "own_module": (
        "--model own_module.Classifier --data own_module.NoisyLabels --trainer.max_epochs 10"
    ),
}
SWEEP = f"sweep {RUNS['circles']} --vary model.network.hidden [[4],[8]] --seeds 2 --name grid"
SEARCH = f"search {RUNS['circles']} --space space.yaml --name tuning"
ROWS = 300


def write_tables():
    random = np.random.RandomState(0)
    discount, weight = random.randint(60, size=ROWS), random.gamma(3, 1, ROWS).round(2)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.randint(500, size=ROWS), "D")
    is_returned = discount / 20 + random.normal(size=ROWS) > 2
    shop = {
        "buyer_id": random.randint(1000, 1120, ROWS),
        "day": days.strftime("%d/%m/%Y"),
        "discount": [f"{each}%" for each in discount],
        "weight": np.where(random.rand(ROWS) < 0.1, "NA", weight),
        "maker": [f"m{each}" for each in random.randint(45, size=ROWS)],
        "colour": random.choice(["Red", "red", "blue", "green", ""], ROWS),
        "gift": random.choice(["yes", "no"], ROWS),
        "price": [f"${each:,.2f}" for each in 400 * weight + random.normal(0, 50, ROWS) + 200],
        "returned": np.where(np.arange(ROWS) % 70 == 3, "", np.where(is_returned, "yes", "no")),
    }
    pd.DataFrame(shop).to_csv("shop.csv", index=False)
    # Columns that are open to more than one reading. A run keeps the one that it was trained with.
    awkward = {
        "NO": random.randint(200, size=ROWS),
        "age": random.choice(["18-24", "25-34", "35-44"], ROWS),
        "lap": [f"{each // 60}:{each % 60:02}" for each in random.randint(3600, size=ROWS)],
        "mass": [f"{each}kg" for each in weight.round(0)],
        "gene": random.choice(["AA", "Aa", "aa", "B", "NA"], ROWS),
        "size": weight,
        "region": np.select([weight < 2, weight < 4], ["EU", "NA"], "APAC"),
    }
    pd.DataFrame(awkward).to_csv("awkward.csv", index=False)
    counts = {"visits": random.poisson(5 * weight), "calls": random.poisson(1 + discount / 3)}
    counts["note"] = [
        f"order {n} was {'sent back' if r else 'kept'}" for n, r in enumerate(is_returned)
    ]
    counts |= {"day": days, "weight": weight, "share": random.randint(1, 4, ROWS)}
    pd.DataFrame(counts).to_csv("counts.csv", index=False)
    sheet = pd.DataFrame({"x": weight, "day": days, "share": discount / 100, "y": is_returned * 1})
    sheet = sheet.head(90).assign(site=np.repeat(["north", "south", "west"], 30))
    with pd.ExcelWriter("workbook.xlsx") as book:
        sheet.to_excel(book, index=False)
        for (cell,) in book.sheets["Sheet1"]["C2:C91"]:
            cell.number_format = "0%"
        book.sheets["Sheet1"].merge_cells("E2:E31")


def write_long_table():
    """Longer than a streamed table's sample, and too long to store. It is the same to the byte."""
    Path("long").mkdir()
    for part in range(2):
        numbers = range(part * 110_000, (part + 1) * 110_000)
        rows = ((n * 7919 % 10_007, n * n % 9973, n % 5) for n in numbers)
        lines = (f"{a},{b},k{kind},{int(a + 900 * kind > b + 2000)}\n" for a, b, kind in rows)
        Path(f"long/{part}.csv").write_text("a,b,kind,y\n" + "".join(lines))


def stream_long_table():
    write_long_table()
    flags = "--data.stream_above 0 --data.cache_dir cache --data.folds 1 --model.network.hidden [8]"
    run(
        f"fit --data.path long --data.target y {flags} --trainer.max_steps 30 --trainer.logger false"
    )
    for folder in "long", "cache":
        shutil.rmtree(folder)


def run(command, status=0):
    assert main(shlex.split(command)) == status


def run_until_signal(command, module_class=LitMLP, start_index=0):
    """Send SIGTERM during step 15 of the training with that index, of those that `command` starts."""
    training_step, start_count = module_class.training_step, 0

    def signal_and_step(self, batch, batch_idx):
        nonlocal start_count
        start_count += self.trainer.global_step == 0
        if self.trainer.global_step == 14 and start_count == start_index + 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return training_step(self, batch, batch_idx)

    with patch.object(module_class, "training_step", signal_and_step):
        run(command, 128 + signal.SIGTERM)


def write_stopped_runs():
    run_until_signal(f"fit {RUNS['shop']} --name stopped")
    for name, flags in RESUMABLE_RUNS.items():
        module_class = own_module.Classifier if name == "own_module" else LitMLP
        run(f"fit {flags} --name {name} --trainer.logger false")
        run_until_signal(f"fit {flags} --name {name}_stopped --trainer.logger false", module_class)
    shutil.rmtree("cache")
    for file in Path("lightning_logs/stopped").rglob("events.*"):
        file.rename(file.with_name("events.out.tfevents.0.example"))


def write_tuning_runs():
    run_until_signal(SWEEP, start_index=1)
    Path("space.yaml").write_text("lr: {low: 0.001, high: 0.1, log: true}\n")
    run(f"{SEARCH} --trials 3")


def copy_missing_examples(target):
    runs = [*SCRATCH.glob("lightning_logs/*")]
    files = (path for path in SCRATCH.rglob("*") if "lightning_logs" not in path.parts)
    for source in [*runs, *filter(Path.is_file, files)]:
        destination = target / source.relative_to(SCRATCH)
        if destination.exists():
            continue
        destination.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, destination, ignore=shutil.ignore_patterns(".lock"))
        else:
            shutil.copy(source, destination)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    SCRATCH.mkdir()
    os.chdir(SCRATCH)
    write_tables()
    Path("answers").mkdir()
    for name, flags in RUNS.items():
        run(f"fit {flags} --name {name} --trainer.logger false")
        run(f"predict --ckpt_path lightning_logs/{name}/version_0 --output answers/{name}.csv")
    table = pd.read_csv("shop.csv")
    table.head(40).to_csv("new.csv", index=False)
    table = table.dropna(subset="returned")
    estimator = litmlp.Classifier(hidden=[8], folds=3, max_epochs=30)
    estimator.fit(table.drop(columns="returned"), table["returned"]).save("estimator.ckpt")
    for name, path in ("estimator", "estimator.ckpt"), ("shop", "lightning_logs/shop/version_0"):
        run(f"predict --ckpt_path {path} --input new.csv --output answers/{name}_new.csv")
    stream_long_table()
    write_stopped_runs()
    write_tuning_runs()
    copy_missing_examples(target)
    shutil.rmtree(SCRATCH)
