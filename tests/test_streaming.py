"""Small tables that are forced to stream, against the same tables in memory and plain arithmetic."""

import errno
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from probes import probe
from sklearn import metrics
from support import assert_identical, bare_trainer, finish, launch

import litmlp
from litmlp.data import Table
from litmlp.data.streaming.cache import Cache
from litmlp.data.streaming.pieces import pieces_of
from litmlp.data.streaming.shards import Shards
from litmlp.errors import LitmlpError
from litmlp.models import LitMLP
from litmlp.tables import Notes
from litmlp.tables.files import find_files

ROWS = 3000
STREAM = "--data.path parts --data.stream_above 0 --data.cache_dir cache --baselines false"
FIT = f"fit {STREAM} --data.target y --data.drop [id,amount,day,shop]"
slow = pytest.mark.slow


@pytest.fixture
def small_limits(monkeypatch):
    """So that 3,000 rows have a true sample, and many pieces, blocks, windows and test parts."""
    for name, value in {
        "data.streaming.stream.SAMPLE_ROWS": 1000,
        "data.streaming.pieces.PIECE_BYTES": 20_000,
        "data.streaming.shards.BLOCK_BYTES": 200,
        "data.streaming.batches.WINDOW_BYTES": 1,
        "data.streaming.batches.FEWEST_BLOCKS_IN_A_WINDOW": 32,
        "report.scores.LOGITS_IN_A_PART": 1,
        "report.scores.FEWEST_ROWS_IN_A_PART": 200,
    }.items():
        monkeypatch.setattr(f"litmlp.{name}", value)


def save(frame, files=4):
    shutil.rmtree("parts", ignore_errors=True)
    Path("parts").mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        frame.iloc[rows].to_parquet(f"parts/{number}.parquet", index=False, row_group_size=200)


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, 3))
    signal = x[:, 0] * x[:, 1] + x[:, 2]
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(
        id=np.arange(ROWS),
        day=np.arange(ROWS) // 10,
        shop=np.arange(ROWS) // 60 + random.integers(10, size=ROWS),
        amount=signal + random.normal(0, 0.3, ROWS),
        y=(signal + random.normal(0, 0.3, ROWS) > 0).astype(int),
    )
    save(frame)
    return frame


def streamed(**settings):
    """With each row's number as its target, so that a batch shows which rows it has."""
    settings = {
        "target": "id",
        "task": "regression",
        "scaling": "none",
        "batch_size": 50,
    } | settings
    return Table(path="parts", stream_above=0, cache_dir="cache", **settings)


def numbers_in(batches):
    return torch.cat([batch[1][..., 0] for batch in batches], dim=-1).long().numpy()


def test_a_table_streams_above_a_size_and_the_run_says_so(cli, frame):
    megabytes = frame.size * 8 / 1e6
    for limit, streams in (2 * megabytes, False), (megabytes / 2, True):
        outcome = cli(f"{FIT} --trainer.max_steps 1 --data.stream_above {limit}")
        (start,) = json.loads((outcome.run.path / "run.json").read_text())["starts"]
        assert start["streamed"] == Path("cache").exists() == streams
    megabytes, folder = re.findall(r"([\d.]+) MB of prepared rows in (\S+),", outcome.out)[0]
    assert float(megabytes) == round(
        sum(x.stat().st_size for x in Path(folder).glob("*.rows")) / 1e6, 1
    )


@pytest.mark.parametrize("folds", [1, 3])
def test_each_row_is_in_one_split_and_is_trained_on_once_in_an_epoch(frame, small_limits, folds):
    data = streamed(folds=folds, val_size=0)
    trained, tested = numbers_in(data.train_dataloader()), numbers_in(data.test_dataloader())
    assert 900 < len(data.table) < 1100
    assert sorted([*np.unique(trained), *tested]) == list(range(ROWS))
    assert len(tested) == data.row_count("test") == pytest.approx(0.2 * ROWS, rel=0.15)
    assert set(data.table.id.iloc[data.rows["test"]]) <= set(tested)
    assert not set(data.table.id.iloc[data.fitting_rows]) & set(tested)
    if folds == 1:
        assert len(trained) == len(set(trained))
        return
    assert set(np.bincount(np.concatenate([*map(np.unique, trained)]))) == {0, 2}
    for fold, own in enumerate(trained):
        assert not set(own) & set(data.table.id.iloc[data.rows["train"][data.fold_of_row == fold]])


def test_the_streamed_rows_are_the_prepared_rows(frame, small_limits):
    frame["w"] = 1 + frame.id % 3
    save(frame)
    data = streamed(folds=1, weight="w")
    batches = [*data.train_dataloader()]
    rows = frame.iloc[numbers_in(batches)]
    features, weights = (
        torch.cat([getattr(x, name) for x in batches]) for name in ("features", "weights")
    )
    assert_identical(features, data.preparation.features(rows).float())
    assert weights.numpy() == pytest.approx(rows.w / rows.w.mean())


def test_the_preparation_never_sees_a_test_row(frame, small_limits):
    before = streamed(auto_group=False, scaling="robust")
    tested = [
        x
        for batch in streamed(auto_group=False).test_dataloader()
        for x in batch[1].long().flatten().tolist()
    ]
    statistics = before.preparation.statistics
    frame.loc[tested, ["a", "b"]] *= 100
    save(frame)
    assert streamed(auto_group=False, scaling="robust").preparation.statistics == statistics


@pytest.mark.parametrize("folds", [1, 4])
@pytest.mark.parametrize(
    "by", [{"group": "shop"}, {"time": "day"}, {"group": "shop", "time": "day"}], ids=str
)
def test_splits_by_group_and_time_hold_for_all_rows(frame, small_limits, by, folds):
    data = streamed(folds=folds, **by)
    trained, tested = (
        np.atleast_2d(numbers_in(data.train_dataloader())),
        numbers_in(data.test_dataloader()),
    )
    validated = data.table.id.iloc[data.rows["val"]].to_numpy(int)
    held = [validated] if folds == 1 else [validated[data.fold_of_row == k] for k in range(folds)]
    begins = frame.groupby("shop").day.transform("min") if len(by) == 2 else frame.day
    assert len(tested) == pytest.approx(0.2 * ROWS, rel=0.4)
    for own, checked in zip(trained, held, strict=True):
        for later in (x for x in (checked, tested) if len(x)):
            assert "group" not in by or not set(frame.shop[own]) & set(frame.shop[later])
            assert "time" not in by or begins[own].max() < begins[later].min()
    assert folds == 1 or len({*trained.ravel(), *tested}) == ROWS


def test_a_group_of_the_test_file_is_not_trained_on(frame, small_limits):
    frame[frame.shop == 7].head(2).to_csv("test.csv", index=False)
    data = streamed(folds=1, val_size=0, group="shop", test_path="test.csv")
    assert sorted(numbers_in(data.train_dataloader())) == frame.id[frame.shop != 7].tolist()
    assert len(numbers_in(data.test_dataloader())) == 2


def test_copies_stay_together_and_rows_that_agree_by_chance_do_not(frame, small_limits):
    thrice = pd.concat([frame[["a", "b"]][:1000]] * 3).assign(id=range(ROWS))
    save(thrice)
    tested = numbers_in(streamed().test_dataloader())
    assert set(np.bincount(tested % 1000)) == {0, 3}

    save(frame[["a", "b"]].gt(0).assign(id=range(ROWS)))
    tested = numbers_in(streamed().test_dataloader())
    assert frame.loc[tested, ["a", "b"]].gt(0).value_counts().min() > 100


@pytest.mark.parametrize("seed", range(3))
def test_no_class_is_missed_for_being_rare(frame, small_limits, seed):
    labels = np.where(frame.y, "yes", "no").astype(object)
    labels[100::150] = [f"once{number}" for number in range(20)]
    save(frame[["a", "b"]].assign(y=labels))
    data = streamed(target="y", task="auto", folds=1, split_seed=seed)
    assert len(torch.cat([batch[1] for batch in data.train_dataloader()]).unique()) == 22


def test_a_row_counter_is_recognised_in_a_sample(frame, small_limits):
    save(frame.sort_values("y")[["a", "y"]].assign(No=range(ROWS)))
    assert streamed(target="y", task="auto").preparation.schema.inputs == ["a"]


def test_sorted_files_give_batches_like_the_whole(frame, small_limits):
    batches = streamed(folds=1, batch_size=100).train_dataloader()
    means = np.array([batch[1].mean() for batch in batches][:-1]) / ROWS
    assert means.std() < 2 * np.sqrt(1 / 12 / 100)  # twice that of a perfect shuffle


@pytest.mark.parametrize(
    ("flags", "order"),
    [
        ("--data.folds 1", "y"),
        pytest.param("", "id", marks=slow),
        pytest.param("--data.time day", "id", marks=slow),
    ],
)
def test_it_scores_as_in_memory_even_when_sorted(cli, frame, small_limits, flags, order):
    frame[2000:].to_csv("test.csv", index=False)
    save(frame[:2000].sort_values(order))
    command = f"{FIT} --data.test_path test.csv {flags}"
    whole, streaming = (cli(f"{command} --data.stream_above {x}").run.metrics for x in (400, 0))
    assert streaming["test/loss"] == pytest.approx(whole["test/loss"], abs=0.03)
    assert streaming["test/accuracy"] > 0.85


@pytest.mark.slow
def test_scores_are_of_every_test_row_and_the_other_commands_work(cli, frame, small_limits):
    frame["y"] = (frame.amount > 2.5).astype(int)
    save(frame)
    outcome = cli(f"{FIT} --trainer.max_epochs 8 --baselines true --threshold f1", logs=True)
    run, scores = outcome.run.path, outcome.run.metrics
    assert "a sample of" in outcome.out and "a sample of" in (run / "report.html").read_text()
    assert "against/boosting/difference" in scores
    assert len(pd.read_csv(run / "out_of_fold.csv")) < 1000

    cli(f"predict --ckpt_path {run} --keep y")
    rows = pd.read_csv("predictions.csv")
    assert f"{len(rows):,} test rows" in outcome.out
    actual, chance = rows.y_actual, rows.probability_1
    assert frame.y[750 * rows.file.str[0].astype(int) + rows.row].tolist() == actual.tolist()
    for name, expected in {
        "loss": metrics.log_loss(actual, chance),
        "accuracy": metrics.accuracy_score(actual, rows.y),
        "f1": metrics.f1_score(actual, rows.y),
        "auroc": metrics.roc_auc_score(actual, chance),
        "average_precision": metrics.average_precision_score(actual, chance),
    }.items():
        assert scores[f"test/{name}"] == pytest.approx(expected, abs=1e-4), name

    shutil.rmtree("cache")
    shutil.copytree("parts", "moved", copy_function=shutil.copy)
    assert f"{scores['test/loss']:.4f}" in cli(f"test --ckpt_path {run} --data.path moved").out
    assert sum(x.stat().st_size for x in Path("cache").glob("*/*.rows")) == len(rows) * 4 * (
        litmlp.load(run).data.num_features + 1
    )
    assert f"{scores['val/loss']:.4f}" in cli(f"validate --ckpt_path {run}").out
    assert "a sample of" in cli(f"explain --ckpt_path {run}").out
    everything = metrics.log_loss(frame.y, litmlp.load(run).predict_proba("parts")[1])
    assert f"{everything:.4f}" in cli(f"test --ckpt_path {run} --input parts").out


@pytest.mark.parametrize(
    "flags",
    [
        "--data.target amount --interval 0.9",
        "--data.target [amount,c]",
        "--data.target shop --data.task classification",
    ],
)
def test_other_tasks_and_weights_are_scored_on_every_test_row(cli, frame, small_limits, flags):
    save(frame.assign(w=frame.id % 3, shop=frame.shop // 10))
    run = cli(f"fit {STREAM} {flags} --data.weight w --data.folds 2 --trainer.max_epochs 2").run
    cli(f"predict --ckpt_path {run.path} --keep all")
    rows = pd.read_csv("predictions.csv")
    if "shop" in flags:
        name, expected = (
            "f1",
            metrics.f1_score(rows.shop_actual, rows.shop, average="macro", sample_weight=rows.w),
        )
    else:
        name = "rmse" if "interval" in flags else "amount/rmse"
        expected = metrics.root_mean_squared_error(
            rows.amount_actual, rows.amount, sample_weight=rows.w
        )
    assert run.metrics[f"test/{name}"] == pytest.approx(expected, rel=1e-3)


def test_r2_is_that_of_all_test_rows_where_a_few_are_most_of_the_variance(cli, frame, small_limits):
    save(frame.assign(amount=frame.c + 100 * (frame.id % 500 == 0)))
    run = cli(f"fit {STREAM} --data.target amount --data.drop [id] --trainer.max_epochs 9").run
    cli(f"predict --ckpt_path {run.path} --keep amount")
    rows = pd.read_csv("predictions.csv")
    assert 1 <= (rows.amount_actual > 50).sum() < 3  # so one of the three parts has none
    expected = metrics.r2_score(rows.amount_actual, rows.amount)
    assert run.metrics["test/r2"] == pytest.approx(expected, abs=0.01)


def test_a_texts_scores_never_see_their_own_rows_target(customers):
    customers["y"] = np.random.default_rng(0).integers(2, size=len(customers))
    save(customers[["comment", "y"]])
    data = streamed(target="y", task="auto", folds=1, batch_size=None)
    (features, _), expected = next(iter(data.train_dataloader())), data.tensors("train")[0]
    torch.testing.assert_close(features.sort(dim=0).values, expected.sort(dim=0).values)


def test_it_works_under_a_stock_trainer(frame, small_limits):
    data, model = streamed(target="y", task="auto", drop=["amount"], scaling="standard"), LitMLP()
    trainer = bare_trainer(max_epochs=5)
    trainer.fit(model, data)
    assert trainer.test(model, data, verbose=False)[0]["test/accuracy"] > 0.7


@slow
def test_it_is_swept_fine_tuned_and_exported(cli, frame, small_limits):
    short = "--data.folds 2 --trainer.max_epochs 2"
    run = cli(f"{FIT} {short}").run
    tuned = cli(f"{FIT} {short} --init_from {run.path}").run
    assert tuned.metrics["test/loss"] < run.metrics["test/loss"]
    assert "checked it against ONNX Runtime" in cli(f"export --ckpt_path {run.path}").out
    cli(f"{FIT.replace('fit', 'sweep')} {short} --vary lr [0.004,0.0001] --seeds 2")
    (table,) = Path("lightning_logs").rglob("sweep.csv")
    assert pd.read_csv(table)["test/loss"][0] == pytest.approx(run.metrics["test/loss"], abs=1e-3)


# Stopping, and what can go wrong.


@pytest.mark.parametrize("flags", ["--data.folds 1", "--data.folds 2 --trainer.precision 64-true"])
def test_it_resumes_exactly_and_reads_only_what_is_left(
    cli, frame, small_limits, monkeypatch, flags
):
    command = f"{FIT} --data.batch_size 64 --trainer.max_epochs 1 --data.test_size 0 {flags}"
    whole = cli(command).run
    steps = whole.checkpoint("last")["global_step"]
    stopping = command, probe("SignalOnce", batch=steps - 4), "--name", "stopped", "--resume"
    with monkeypatch.context() as patch:
        patch.setenv("PROBE_ARMED", "1")
        cli(*stopping, status=130)

    read, counts = Shards.read, []
    monkeypatch.setattr(Shards, "read", lambda *a: counts.append(a[3] - a[2]) or read(*a))
    monkeypatch.setattr("litmlp.data.streaming.pieces.read_parts", None)
    assert_identical(cli(*stopping).run.weights("last"), whole.weights("last"))
    assert 0 < sum(counts) < 64 * steps / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "how"),
    [
        *(("parts/2*", how) for how in ("changed", "cut short", "vanished")),
        ("cache/*/3.rows", "cut short"),
    ],
)
def test_a_damaged_file_gives_one_error_and_the_run_goes_on_later(
    cli, frame, small_limits, monkeypatch, pattern, how
):
    command = (
        f"{FIT} --data.folds 1 --trainer.max_epochs 3",
        probe("DamageAt", step=5, pattern=pattern, how=how),
    )
    whole = cli(*command, "--name", "whole").run
    with monkeypatch.context() as patch:
        patch.setenv("PROBE_ARMED", "1")
        error = cli(*command, "--resume", status=2).err
    assert error.count("\n") == 1 and how in error
    assert ("2.parquet" if "parts" in pattern else "3.rows") in error
    save(frame)
    assert_identical(cli(*command, "--resume").run.weights("last"), whole.weights("last"))


@pytest.mark.parametrize("use", ["check", "checksum"])
def test_a_file_that_vanishes_between_two_system_calls_is_named_as_such(monkeypatch, frame, use):
    path, stat = Path("parts/2.parquet"), Path.stat
    piece = pieces_of({"path": find_files(path, "path", Notes())})[0]

    def stat_and_delete(self, **options):
        status = stat(self, **options)
        self.unlink()
        return status

    with monkeypatch.context() as patch, pytest.raises(LitmlpError, match="has vanished"):
        patch.setattr(Path, "stat", stat_and_delete)
        for _ in range(2):
            getattr(piece, use)()


def test_a_score_that_one_test_row_makes_nan_is_left_out_as_in_memory(frame, small_limits):
    settings = {"target": "amount", "drop": ["id", "day", "shop", "y"], "folds": 1}
    data = streamed(**settings)
    features, _ = next(iter(data.test_dataloader()))[:2]

    class FailsOnce(torch.nn.Linear):
        def forward(self, rows):
            is_that_row = (rows == features[0]).all(dim=-1, keepdim=True)
            return super().forward(rows).masked_fill(is_that_row, torch.nan)

    options = {"max_steps": 1, "save": False, "verbose": False}
    scores = litmlp.fit(LitMLP(network=FailsOnce), data, **options).scores
    assert {"val/loss", "val/rmse"} <= set(scores)
    assert not {"test/loss", "test/rmse", "test/r2"} & set(scores)


def test_a_change_outside_the_sample_is_noticed(cli, refused, frame, small_limits):
    run = cli(f"{FIT} --trainer.max_steps 1").run
    unsampled = min(set(frame.id) - set(streamed(target="y", task="auto").table.id))
    frame.loc[unsampled, "a"] += 1
    save(frame)
    assert "data has changed" in refused(f"test --ckpt_path {run.path}")


def test_a_full_cache_disk_gives_one_error_and_leaves_no_half_file(
    cli, refused, frame, monkeypatch
):
    def fsync(descriptor):
        if [*Path("cache").glob("*/.2.rows*")]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fsync)
        assert re.search("No space left.*--data.cache_dir", refused(FIT))
        assert not [*Path("cache").glob("*/.*")]
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10))
        assert "needs 0.0 MB" in refused(FIT)
    cli(f"{FIT} --trainer.max_steps 1")


def test_jobs_that_share_a_cache_do_each_piece_once():
    done = []

    def work(job, path):
        done.append(job)
        path.write_text(str(job))
        return {"square": job**2}

    def results(start):
        return Cache(Path("cache"), "key", ".txt").results(range(40), work, "", start=start)

    with ThreadPoolExecutor(6) as pool:
        found = [*pool.map(results, [0, 0, 0, 0.3, 0.5, 0.5])]
    assert sorted(done) == list(range(40))
    assert all([facts["square"] for facts in each] == [k**2 for k in range(40)] for each in found)
    Path("file").touch()
    with pytest.raises(LitmlpError, match="Cannot write the cache"):
        Cache(Path("file"), "key", ".txt").results([1], work, "")


# Real processes.


@slow
@pytest.mark.parametrize(("ranks", "folds"), [(1, 1), (2, 1), (3, 1), (3, 2)])
def test_the_ranks_share_every_row_and_score_as_one_device(cli, frame, ranks, folds):
    save(frame[:1005], files=2)  # fewer files than ranks, and a last batch that lacks rows
    flags = f"--data.target id --data.task regression --data.scaling none --data.folds {folds}"
    command = f"fit {STREAM} {flags} --data.val_size 0 --data.batch_size 89 --trainer.max_epochs 2"
    devices = f"--trainer.devices {ranks} --trainer.accelerator cpu"
    outcome = finish(launch(f"{command} {devices}", probe("NoteRows")))
    assert outcome.err == ""

    data = streamed(folds=folds, val_size=0)
    expected = np.atleast_2d(numbers_in(data.train_dataloader()))
    noted = [
        json.loads(x) for k in range(ranks) for x in Path(f"trained{k}").read_text().splitlines()
    ]
    for epoch in 0, 1:
        for member, own in enumerate(expected):
            counted = (x[member] for e, weight, x in noted if e == epoch and weight)
            seen = [row for x in counted for row in (x[:1] if x == x[:1] * 2 else x)]
            assert len(seen) == len(own) and set(seen) == set(own)
    tested = [sum(map(int, Path(f"tested{k}").read_text().split())) for k in range(ranks)]
    assert max(tested) - min(tested) <= 3 and sum(tested) == 804 + 2 * 201

    run, scores = outcome.run.path, outcome.run.metrics
    assert f"{scores['test/rmse']:.4f}" in cli(f"test --ckpt_path {run}").out


@slow
@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out"])
def test_the_ranks_share_the_files_to_predict(cli, frame, output):
    run = cli(f"{FIT} --trainer.max_steps 5").run.path
    command, read = (
        f"predict --ckpt_path {run} --input parts",
        pd.read_csv if "csv" in output else pd.read_parquet,
    )
    if "." in output:  # what a stopped command left for a file that has no rows now
        frame[:0].to_parquet("parts/4.parquet", index=False)
        Path(f".{output}.parts").mkdir()
        Path(f".{output}.parts/4{Path(output).suffix}").write_text("file,row\nold,0\n")
    three = finish(
        launch(f"{command} --output {output} --trainer.devices 3 --trainer.accelerator cpu")
    )
    assert three.out.count("Wrote 3,000 predictions") == 1
    cli(f"{command} --output one_{output}")
    pd.testing.assert_frame_equal(read(output), read(f"one_{output}"), atol=1e-6)
    assert not [*Path().glob(".out*")]
