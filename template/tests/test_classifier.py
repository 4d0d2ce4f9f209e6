import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning import Trainer, seed_everything
from sklearn.datasets import load_iris

from template_project.datamodule import CSVFile
from template_project.module import Classifier
from template_project.network import MLP
from template_project.preprocessing import Preprocessor

ROOT = Path(__file__).parents[1]
PACKAGE = "template_project"


@pytest.mark.parametrize(("num_classes", "output_size"), [(2, 1), (3, 3)])
def test_classifier_learns_iris(tmp_path, num_classes, output_size):
    iris = load_iris(as_frame=True)
    iris.frame.query(f"target < {num_classes}").to_csv(tmp_path / "iris.csv")
    data = CSVFile(tmp_path / "iris.csv", "target", Preprocessor(scaled=iris.feature_names))
    seed_everything(0)
    module = Classifier(
        MLP(4, [16], output_size),
        optimizer=partial(torch.optim.Adam, lr=0.05),
        scheduler=torch.optim.lr_scheduler.ReduceLROnPlateau,
        num_classes=num_classes,
    )
    trainer = Trainer(accelerator="cpu", max_epochs=20, logger=False, enable_checkpointing=False)
    trainer.fit(module, data)
    (metrics,) = trainer.test(module, data)
    (predictions,) = trainer.predict(module, data)

    is_correct = predictions["class_index"] == data.get_dataset("test").tensors[1]
    assert metrics["test/accuracy"] == pytest.approx(is_correct.float().mean().item())
    assert metrics["test/accuracy"] > 0.85


@pytest.mark.slow
def test_command_line_writes_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"), prepend=os.pathsep)
    command = [sys.executable, "-m", PACKAGE, "fit"]
    for name in "default.yaml", "trainer/debug.yaml":
        command += ["--config", ROOT / "configs" / name]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert list(tmp_path.glob("lightning_logs/**/*.ckpt"))
