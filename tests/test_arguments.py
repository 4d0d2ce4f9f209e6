"""An argument that would have no effect is rejected, unless a stored run holds it."""

from functools import partial

import pytest
import torch
import yaml
from support import bare_trainer
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau

from litmlp import LitmlpError
from litmlp.data import XOR, Iris, Table
from litmlp.models import LitMLP
from litmlp.networks import MLP, TabularMLP

ONE_CYCLE = partial(OneCycleLR, max_lr=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"patience": 10}, "patience.* got 10"),
        ({"patience": 0}, "patience.* got 0"),
        ({"patience": float("nan")}, "patience"),
        ({"averaging": -1}, "averaging.* got -1"),
        ({"averaging": 100}, "averaging"),
        ({"scheduler_interval": "step"}, "scheduler_interval"),
        ({"scheduler_interval": "step", "scheduler": ReduceLROnPlateau}, "ReduceLROnPlateau"),
        ({"scheduler": ONE_CYCLE, "member_settings": [{"lr": 0.1}, {"lr": 0.2}]}, "overwrites"),
        ({"scheduler": ONE_CYCLE, "parameter_groups": [{"pattern": "0.*", "lr": 1}]}, "lr_scale"),
        ({"network": partial(MLP, hidden=[], dropout=0.5)}, "dropout"),
        ({"network": partial(MLP, hidden=[], norm="layer")}, "norm"),
        ({"network": partial(MLP, activation="none", activation_args={"a": 1})}, "activation_args"),
        ({"network": partial(MLP, init="siren")}, "sine"),
        ({"network": partial(TabularMLP, frequencies=0, frequency_scale=1)}, "frequency_scale"),
        ({"network": partial(TabularMLP, input_scale=False, sparsity=9)}, "sparsity"),
        ({"network": partial(TabularMLP, dropout=-1)}, "dropout"),
    ],
)
def test_ineffective_model_argument_is_rejected(arguments, message):
    with pytest.raises(LitmlpError, match=message):
        bare_trainer(max_epochs=2).fit(LitMLP(**arguments), XOR())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"val_size": 0.3}, "val_size` 0.3 has no effect"),
        ({"val_size": 0}, "val_size` 0 has no effect"),
        ({"val_size": 0.3, "folds": 5}, "val_size` 0.3 has no effect"),
        ({"val_path": "customers.csv", "folds": 5}, "folds` 5 has no effect"),
        ({"val_path": "customers.csv", "val_size": 0.3}, "val_size` 0.3 has no effect"),
        ({"test_path": "customers.csv", "test_size": 0.3}, "test_size` 0.3 has no effect"),
        ({"sheet": "Sheet1"}, "only to workbooks"),
        ({"path": "customers.parquet", "separator": ";"}, "only to text files"),
        ({"kinds": {"Churn": "number"}}, "no effect on Churn"),
        ({"target": "plan", "task": "binary"}, "has 3 classes"),
    ],
)
def test_ineffective_table_argument_is_rejected(customers, arguments, message):
    customers.to_parquet("customers.parquet")
    with pytest.raises(LitmlpError, match=message):
        Table(**{"path": "customers.csv", "target": "Churn"} | arguments).setup("fit")


def test_ineffective_val_size_of_builtin_data_is_rejected():
    for data in XOR(val_size=0.5), Iris(folds=3, val_size=0.5):
        with pytest.raises(LitmlpError, match="val_size"):
            data.train_dataloader()


@pytest.mark.slow
def test_stored_run_with_ineffective_arguments_opens_and_resumes(cli, refused, customers):
    fit = "fit --data.path customers.csv --data.target Churn --data.folds 2 --baselines false"
    run = cli(f"{fit} --trainer.max_epochs 2").run
    expected = cli("test --ckpt_path", run.path).out

    def add_arguments(config):
        config["model"]["init_args"] |= {"patience": 10.0, "averaging": -1.0}
        config["data"]["init_args"] |= {"val_size": 0.3, "sheet": "Sheet1"}
        return config

    config_path = run.path / "config.yaml"
    config_path.write_text(yaml.safe_dump(add_arguments(yaml.safe_load(config_path.read_text()))))
    for name in "best", "last":
        checkpoint = run.checkpoint(name)
        add_arguments(checkpoint["litmlp"]["settings"])
        torch.save(checkpoint, run.path / f"checkpoints/{name}.ckpt")

    assert cli("test --ckpt_path", run.path, "--config", config_path).out == expected
    cli("predict --input customers.csv --ckpt_path", run.path)
    cli("fit --trainer.max_epochs 3 --ckpt_path", run.path)
    assert "no effect" in refused("fit --config", config_path)
