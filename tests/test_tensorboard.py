"""What a real TensorBoard server shows of a run."""

import io
import subprocess
import sys

import pytest
import requests
from PIL import Image
from support import free_port, wait_for


@pytest.fixture
def tensorboard():
    servers, port = [], free_port()
    session = requests.Session()
    session.trust_env = False  # no proxy

    def get(route, body=None, **parameters):
        if not servers:
            flags = [
                "--logdir=lightning_logs",
                "--host=127.0.0.1",
                f"--port={port}",
                "--load_fast=false",
            ]
            command = [sys.executable, "-m", "tensorboard.main", *flags]
            servers.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        url = f"http://127.0.0.1:{port}/data/plugin/{route}"
        try:
            return session.request("POST" if body else "GET", url, params=parameters, json=body)
        except requests.ConnectionError:
            return None

    yield get
    for server in servers:
        server.kill()
        server.wait()


def test_the_server_shows_curves_histograms_images_and_hparams(cli, tensorboard):
    run, name = cli("fit --recipe circles", logs=True).run, "circles/version_0"
    wait_for(lambda: (tags := tensorboard("scalars/tags")) and "test/accuracy" in tags.text)

    scalars = set(tensorboard("scalars/tags").json()[name])
    assert {
        "train/loss",
        "val/loss",
        "val/auroc",
        "learning_rate",
        "gradient_norm/layer_3",
    } <= scalars
    assert "hp_metric" not in scalars
    curve = tensorboard("scalars/scalars", run=name, tag="val/loss").json()
    assert {step: value for _, step, value in curve} == pytest.approx(run.history["val/loss"])
    assert len(tensorboard("histograms/histograms", run=name, tag="weights/layer_1").json()) == 10

    plots = {f"plots/{path.stem}" for path in run.path.glob("plots/*.png")}
    wait_for(lambda: set(tensorboard("images/tags").json()[name]) == plots | {"boundary/training"})
    frames = tensorboard("images/images", run=name, tag="boundary/training").json()
    first, *_, last = (
        Image.open(io.BytesIO(tensorboard(f"images/individualImage?{frame['query']}").content))
        for frame in frames
    )
    red, _, blue = last.getpixel((last.width // 2, last.height // 2))
    assert red > blue  # the inner ring's colour
    assert first.tobytes() != last.tobytes()

    query = {"allowedStatuses": ["STATUS_SUCCESS", "STATUS_UNKNOWN"], "sliceSize": 5}
    (group,) = wait_for(
        lambda: tensorboard("hparams/session_groups", query).json()["sessionGroups"]
    )
    assert group["hparams"]["model.optimizer.lr"] == 0.01
    shown = {metric["name"]["tag"]: metric["value"] for metric in group["metricValues"]}
    assert shown["test/loss"] == pytest.approx(run.metrics["test/loss"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "plots"),
    [
        ("xor", {"decision_boundary", "confusion_matrix", "roc"}),
        ("digits", {"confusion_matrix", "roc", "calibration"}),
        ("single_point", {"predicted_against_actual"}),
        (
            "titanic --data.data_dir data",
            {
                "confusion_matrix",
                "roc",
                "missing_counts",
                "correlations",
                "calibration",
                "precision_recall",
            },
        ),
    ],
)
def test_each_kind_of_run_gets_its_plots(cli, made_up_data, recipe, plots):
    run = cli(f"fit --recipe {recipe} --trainer.max_epochs 3", logs=True).run
    found = {path.stem for path in run.path.glob("plots/*")}
    assert found == plots | {"learning_curves", "gradient_flow"} | (
        {"layers"} if recipe != "single_point" else set()
    )
