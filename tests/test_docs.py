"""The commands and files in the README and docs work as written."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from probes import probe
from support import ROOT, assert_identical, finish, launch, mostly_slow

import litmlp

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUNNABLE = [page for page in PAGES if "```bash" in page.read_text()]


def save_if_named(text):
    if named := re.match(r"# (\S+\.(py|yaml))\n", text):
        Path(named[1]).write_text(text)
    return named


@pytest.mark.parametrize("page", mostly_slow(RUNNABLE), ids=lambda page: page.name)
def test_a_pages_commands_run(cli, page, made_up_data, passengers, customers, monkeypatch):
    """Blocks that begin with a file's name are saved. Other `python` and `bash` blocks are run."""
    monkeypatch.setattr("pooch.os_cache", lambda name: made_up_data)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path(".cache").mkdir()
    Path(".cache/litmlp").symlink_to(made_up_data)
    passengers.drop(columns="Survived").to_csv(made_up_data / "titanic_test.csv", index=False)
    customers.to_csv("churn.csv", index=False)
    random = np.random.default_rng(0)
    rates = np.exp(np.sin(np.arange(200) % 24 / 4))
    rides = {"casual": random.poisson(20 * rates), "registered": random.poisson(90 * rates)}
    rides |= {"hour": np.arange(200) % 24, "stations": random.integers(1, 4, 200)}
    pd.DataFrame(rides).to_csv("rides.csv", index=False)
    Path("configs").symlink_to(ROOT / "configs")
    ran, names = 0, {}
    for language, text in BLOCK.findall(page.read_text()):
        lacks_shap = "import shap" in text and not find_spec("shap")
        if not save_if_named(text) and language == "python" and not lacks_shap:
            exec(text, names)
        for line in text.replace("\\\n", "").splitlines() if language == "bash" else []:
            program, *arguments = shlex.split(line, comments=True) or [""]
            if program == "./scripts/run":
                cli(*arguments, logs=True)
                ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def save_extension_files(worker_count=2):
    for _, text in BLOCK.findall((ROOT / "docs/extending.md").read_text()):
        save_if_named(text.replace("num_workers=2", f"num_workers={worker_count}"))


EXTENSIONS = {
    "dataset and network": "--config moons.yaml --model.members 2",
    "loss, metric, callback and logger": "--config moons.yaml --config extras.yaml",
    "training step": "--recipe softmax_regression --model noisy.NoisyInputs",
    "pictures": "--data stripes.Stripes --model.network stripes.ConvNet",
}


@pytest.mark.slow
@pytest.mark.parametrize("example", EXTENSIONS)
def test_an_extension_resumes_exactly_on_two_ranks(example, monkeypatch):
    save_extension_files()
    fit = f"fit {EXTENSIONS[example]} --trainer.devices 2 --trainer.max_epochs 4"
    stop = probe("SignalOnce", batch=2 if example != "pictures" else 13)
    whole = finish(launch(fit, stop, "--name", "whole")).run
    with monkeypatch.context() as armed:
        armed.setenv("PROBE_ARMED", "1")
        finish(launch(fit, stop, "--name", "stopped"), 130)
    resumed = finish(launch(fit, stop, "--name", "stopped", "--resume"))
    assert "Going on from step" in resumed.out
    assert_identical(resumed.run.weights("last"), whole.weights("last"))
    assert resumed.run.metrics == whole.metrics


@pytest.mark.slow
def test_the_shap_example_finds_a_known_answer(cli):
    pytest.importorskip("shap")
    random, count = np.random.default_rng(0), 1500
    mood = random.choice(["broken", "lovely"], count)
    rows = pd.DataFrame({"x": random.normal(size=count), "idle": random.normal(size=count)})
    rows["shop"] = random.choice(["north", "south"], count)
    rows["note"] = [f"parcel {number} came and was {word}" for number, word in enumerate(mood)]
    effects = np.column_stack(
        [2 * rows["x"], np.zeros(count), 3 * (rows["shop"] == "south"), 4 * (mood == "lovely")]
    )
    rows.assign(y=effects.sum(axis=1)).to_csv("table.csv", index=False)
    model = litmlp.load(cli("fit --data.path table.csv --data.target y").run.path)
    blocks = BLOCK.findall((ROOT / "docs/using.md").read_text())
    names = {"rows": rows, "model": model, "pd": pd}
    exec(next(text for _, text in blocks if "import shap" in text), names)
    np.testing.assert_allclose(
        names["why"].values, effects[:2] - effects[:100].mean(axis=0), atol=0.25
    )


@pytest.mark.slow
def test_a_loaders_workers_start_with_lightning_imported():
    save_extension_files()
    note = (
        "import os, sys; open(f'found.{os.getpid()}', 'w').write(str('lightning' in sys.modules))"
    )
    Path("stripes.py").write_text(f"{note}\n{Path('stripes.py').read_text()}")
    finish(launch(f"fit {EXTENSIONS['pictures']} --trainer.max_epochs 2"))
    # The program imports the file, and so do two workers in each epoch.
    assert [file.read_text() for file in Path().glob("found.*")] == ["True"] * 5


def test_data_that_is_not_a_table_is_predicted_loaded_and_exported(cli, refused, monkeypatch):
    save_extension_files(worker_count=0)
    monkeypatch.syspath_prepend(".")
    run = cli(f"fit {EXTENSIONS['pictures']} --trainer.max_epochs 3 --model.members 2").run
    opened = "--ckpt_path", run.path, "--config", run.path / "config.yaml"
    assert "50 predictions" in cli("predict", *opened).out
    written = pd.read_csv("predictions.csv", keep_default_na=False)
    assert written["stripes"].tolist() == [
        ["none", "upright", "level"][n % 3] for n in range(800, 850)
    ]

    model = litmlp.load(run.path, trust=["stripes.Stripes", "stripes.ConvNet"])
    pictures = torch.cat([batch for batch, _ in model.data.predict_dataloader()])
    np.testing.assert_allclose(
        model.predict_proba(pictures), written.filter(like="prob"), atol=1e-6
    )
    cli("export", *opened)
    for count in 1, 50:
        labels, chances = onnxruntime.InferenceSession("model.onnx").run(
            None, {"features": pictures[:count].numpy()}
        )
        assert labels.tolist() == written["stripes"][:count].tolist()
        np.testing.assert_allclose(chances, written.filter(like="prob")[:count], atol=1e-5)
    assert "no table" in refused("explain", *opened)
    with pytest.raises(litmlp.LitmlpError, match="takes a tensor"):
        model.predict(written)
