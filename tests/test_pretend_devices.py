"""Every command on a pretend CUDA and MPS device."""

import numpy as np
import pandas as pd
import pytest
import torch
from pretend_device import pretend_device
from probes import probe
from support import ROOT, mostly_slow

from litmlp.networks import Encoding, TabularMLP
from litmlp.tables import Statistics

GPU = f"--config {ROOT}/configs/trainer/gpu.yaml"
TABLE = "--data.path t.csv --data.folds 2 --model.network.hidden [8] --data.batch_size 50"
TABLE += " --model.patience null"
RUNS = {
    "recipe": "--recipe xor --model.scheduler StepLR --model.scheduler.step_size 2",
    "members": "--recipe circles --model.members 2 --model.network.norm batch --model.optimizer SGD",
    "classes": f"{TABLE} --data.target Churn --threshold f1 --trainer.gradient_clip_val 1",
    "numbers": f"{TABLE} --data.target spend --data.folds 1",
    "streamed": f"{TABLE} --data.target Churn --data.weight spend --data.stream_above 0",
}


@pytest.fixture(autouse=True)
def table(customers):
    customers.assign(town=[f"t{row % 60}" for row in range(400)]).to_csv("t.csv", index=False)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_the_device_objects_as_a_real_one_would(kind):
    with pretend_device(kind):
        there = torch.ones(2).to(kind)
        assert (there + 1).device.type == kind
        assert there.cpu().numpy().tolist() == [1, 1]
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()
        if kind == "mps":
            with pytest.raises(TypeError, match="float64"):
                there.double()


@pytest.mark.slow
@pytest.mark.parametrize("kind", mostly_slow(["cuda", "mps"]))
@pytest.mark.parametrize("name", mostly_slow(RUNS, quick=2))
def test_a_run_stops_resumes_and_is_used_as_on_the_cpu(cli, kind, name):
    fit, stop = f"fit {RUNS[name]} --trainer.max_steps 8", probe("SignalAt", batch=3)
    on_cpu = cli(fit, "--name", "cpu").run
    cli(f"predict --ckpt_path {on_cpu.path} --output cpu.csv")
    with pretend_device(kind) as device:
        cli(f"{fit} {GPU}", stop, status=130, logs=True)
        run = cli(f"{fit} {GPU} --resume", stop, logs=True).run
        for command in "test", "validate", "predict --output gpu.csv":
            before = device.operations
            cli(f"{command} --ckpt_path {run.path} {GPU}")
            assert device.operations > before
        cli(f"explain --ckpt_path {run.path} {GPU}")
    assert run.metrics == pytest.approx(on_cpu.metrics, rel=1e-3, abs=1e-4)
    pd.testing.assert_frame_equal(pd.read_csv("gpu.csv"), pd.read_csv("cpu.csv"), rtol=1e-3)


@pytest.mark.parametrize("kind", mostly_slow(["cuda", "mps"]))
def test_a_devices_checkpoint_is_exported_there(cli, kind):
    with pretend_device(kind):
        run = cli(f"fit {RUNS['members']} --trainer.max_steps 2 {GPU}").run
        assert "checked it" in cli(f"export --ckpt_path {run.path} {GPU}").out


@pytest.mark.parametrize("share", mostly_slow([0.4, 0.0]), ids=["on the device", "on the host"])
@pytest.mark.parametrize("name", RUNS)
def test_an_ordinary_step_does_not_wait_for_the_device(cli, monkeypatch, name, share):
    monkeypatch.setattr("litmlp.data.loaders.DEVICE_SHARE", share)
    rarely = "--trainer.log_every_n_steps 1000 --trainer.val_check_interval 1000"
    with pretend_device("cuda") as device:
        cli(f"fit {RUNS[name]} {GPU} --trainer.max_epochs 60 --trainer.max_steps 60 {rarely}")
    assert device.steps == 60
    assert device.waits  # the first and the last step log
    assert {line: count for line, count in device.waits.items() if count >= 30} == {}


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("labels", [40, 255, 256, 1000, 70_000])
def test_each_label_finds_its_own_embedding_in_every_precision(labels, precision):
    codes = np.repeat(np.arange(labels), 3)[:, None]
    statistics = Statistics.fit(pd.DataFrame(index=range(len(codes))), codes, "robust", (), {})
    encoding = Encoding(**vars(statistics))
    features = encoding(torch.empty(labels + 1, 0), torch.arange(-1, labels)[:, None])
    network = TabularMLP(features.shape[1], 1, layout=encoding.layout)
    (numbers,) = network.label_numbers(features.to(precision))
    assert numbers.flatten().tolist() == list(range(labels + 1))


def test_true_bfloat16_learns_a_category_of_a_thousand_labels(cli):
    random = np.random.RandomState(0)
    label = random.randint(1000, size=12_000)
    frame = pd.DataFrame({"town": [f"t{each}" for each in label], "y": label % 2})
    frame.to_csv("t.csv", index=False)
    fit = "fit --data.path t.csv --data.target y --data.folds 1 --model.network.hidden [16]"
    run = cli(f"{fit} --trainer.max_steps 300 --trainer.precision bf16-true").run
    assert run.metrics["test/accuracy"] > 0.97
